"""Each model's training step and inference, beside PyTorch in each of its modes.

python -m profiling.bench_models [MODEL ...] [--shape odd|small] [--compile] [--set NAME=VALUE ...] runs a part.
"""

import argparse
import functools
import multiprocessing
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack

import jax
import numpy as np

from jaxsep.data.examples import mix
from jaxsep.models.registry import find_recipe
from jaxsep.runtime.devices import jit_with_fences, on_cpu, prepare_process
from jaxsep.training.request import Request, complete
from jaxsep.training.trainer import Trainer
from profiling.harness import compare
from profiling.twins import TWINS
from profiling.twins.runner import Mode, TwinProcess

Calls = tuple[Callable[[], object], Callable[[], object]]  # a training step, and inference


PRECISIONS = ["float32", "bfloat16"]
# Shapes that nothing was tuned to: odd lengths, a batch of one, mono, and the other growth and norm.
MONO = {"batch_size": 1, "model.channels": 1, "model.segment": 50_021}
ODD = {
    "waveunet": MONO,
    "m1": {"batch_size": 3, "model.segment": 20_011, "model.growth": "add", "model.norm": "batch"},
    "m2": MONO | {"model.growth": "add", "model.norm": "batch"},
    "demucs": MONO,
    "segan": {"batch_size": 1, "model.segment": 11 * 2048},
} | dict.fromkeys(["lstm", "dnn", "cnn", "compact"], MONO | {"model.segment": 160_001})
# The twins have no Muon, no random filters and no averaging, and the waveform ones only the papers' loss.
LIKE_THE_TWINS = {"average": 0, "clip_norm": None}
COMPACT = {"optimizer": "adam", "weight_decay": 0, "mix.filter_db": 0, "mix.narrow": 0, "mix.generated": 0}


def request(model: str, shape: str) -> Request:
    music = find_recipe(model).task == "music"
    changes = (
        LIKE_THE_TWINS | {"devices": 1} | ({"loss.kind": "mae"} if music else COMPACT if model == "compact" else {})
    )
    if shape == "odd":
        changes |= ODD[model]
    elif shape == "paper" and on_cpu():
        changes |= {"batch_size": 2, "model.segment": 32768} if music else {"batch_size": 8 if model == "segan" else 16}
    elif shape == "paper":
        changes["batch_size"] = 16 if music else 256
    return Request(model, "small" if shape == "small" else "paper", changes)


def ours(trainer: Trainer) -> Calls:
    state, batch = trainer.initial_state(), next(trainer.batches())
    mixture, compiled = mix(batch).sum(1), functools.cache(lambda: trainer.compile(state))
    separate = jit_with_fences(functools.partial(trainer.steps.network.apply, method="separate"))

    def step() -> object:
        nonlocal state
        state, metrics = compiled()(state, trainer.knobs, batch)
        return state, metrics

    return step, lambda: separate(state.weights, mixture)


def benchmark(wanted: Request, precisions: Sequence[str], with_compile: bool, with_variants: bool) -> None:
    trainers = {p: Trainer(complete(wanted._replace(changes=wanted.changes | {"precision": p}))) for p in precisions}
    contenders = {f"jaxsep {precision}": ours(trainer) for precision, trainer in trainers.items()}

    trainer, device = trainers[precisions[0]], "cpu" if on_cpu() else "cuda"
    job = trainer.config, jax.device_get(trainer.initial_state().variables), np.asarray(mix(next(trainer.batches())))
    with ExitStack() as stack:
        peer = stack.enter_context(TwinProcess(*job, device, tuned_malloc=True))
        modes = {"float32" if p == "float32" else "autocast": Mode(autocast=p != "float32") for p in precisions}
        for name, mode in modes.items():
            contenders[f"PyTorch {name}"] = peer.calls(mode)
        if with_compile:
            name, mode = list(modes.items())[-1]
            contenders[f"PyTorch {name}, torch.compile"] = peer.calls(mode._replace(compiled=True))
        if with_variants:
            untuned = stack.enter_context(TwinProcess(*job, device, tuned_malloc=False))
            for name, mode in modes.items():
                contenders[f"PyTorch {name}, default malloc"] = untuned.calls(mode)
                contenders[f"PyTorch {name}, mixing first"] = peer.calls(mode._replace(mix_first=True))
        size = f"{trainer.options.batch_size} × {trainer.config.network.segment}"
        for index, work in enumerate(("training step", "inference")):
            timed = {name: calls[index] for name, calls in contenders.items()}
            compare(f"{wanted.model} {work}, {wanted.preset} preset, {size}", timed, primed=True)


def main(argv: Sequence[str] = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(TWINS), metavar="MODEL")
    parser.add_argument("--shape", choices=["paper", "odd", "small"], default="paper", help="small is the preset")
    parser.add_argument("--precision", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    parser.add_argument("--compile", action="store_true", help="time torch.compile too, which takes minutes")
    parser.add_argument("--set", nargs="+", default=[], metavar="NAME=VALUE", help="training settings")
    arguments = parser.parse_args(argv)
    for model in arguments.models:  # a process each, since one never returns its memory
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            process.submit(_one_model, model, arguments).result()


def _one_model(model: str, arguments: argparse.Namespace) -> None:
    prepare_process()
    wanted = request(model, arguments.shape)
    wanted.changes.update(item.split("=") for item in arguments.set)
    benchmark(wanted, arguments.precision, arguments.compile, model == "m1" and arguments.shape == "paper")


if __name__ == "__main__":
    main(sys.argv[1:])
