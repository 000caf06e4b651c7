"""The sizes at which the models are benchmarked, and our side of each benchmark. It needs no peer."""

import functools
from collections.abc import Callable

from jaxsep import registry
from jaxsep.data.examples import mix
from jaxsep.runtime.devices import jit_with_fences, on_cpu
from jaxsep.training.config import Config
from jaxsep.training.objective import training_model
from jaxsep.training.trainer import Trainer

Calls = tuple[Callable[[], object], Callable[[], object]]  # a training step, and inference

# On one accelerator, at paper size.
BATCHES = {"m1": 16, "m2": 16, "waveunet": 16, "demucs": 16, "segan": 256, "lstm": 256, "compact": 64}
BATCHES |= {"dnn": 256, "cnn": 256, "conv-tasnet": 16, "roformer": 2, "htdemucs": 8}
# Shapes that nothing was tuned to: odd lengths, a batch of one, mono, and the other growth and norm.
MONO = {"batch_size": 1, "model.channels": 1, "model.segment": 50_021}
ODD = {
    "waveunet": MONO,
    "m1": {"batch_size": 3, "model.segment": 20_011, "model.growth": "add", "model.norm": "batch"},
    "m2": MONO | {"model.growth": "add", "model.norm": "batch"},
    "demucs": MONO,
    "htdemucs": MONO,
    "conv-tasnet": MONO | {"model.segment": 20_011},
    "roformer": MONO | {"model.layout": "mel"},
    "segan": {"batch_size": 1, "model.segment": 11 * 2048},
} | dict.fromkeys(["lstm", "dnn", "cnn", "compact"], MONO | {"model.segment": 160_001})
# The twins have no Muon, no random filters and no averaging, and the waveform ones only the papers' loss.
LIKE_THE_TWINS = {"average": 0, "clip_norm": None}
MUSIC = {"loss.kind": "mae", "optimizer": "adam"}
COMPACT = {"optimizer": "adam", "weight_decay": 0, "mix.filter_db": 0, "mix.narrow": 0, "mix.generated": 0}


def request(model: str, shape: str) -> Config:
    music = registry.find(model).task == "music"
    changes = LIKE_THE_TWINS | {"devices": 1} | (MUSIC if music else COMPACT if model == "compact" else {})
    if model == "roformer":  # msst would also drop attention weights, and it has no magnitudes
        changes |= {"model.dropout": 0, "model.magnitudes": False, "weight_decay": 0}
        if shape != "small" and on_cpu():  # all six blocks and four masks would need over 8 GB
            changes |= {"model.depth": 2, "model.sources": ("vocals", "other"), "model.residual": True}
    if shape == "odd":
        changes |= ODD[model]
    elif shape == "paper" and on_cpu() and model in ("conv-tasnet", "htdemucs"):
        changes |= {"batch_size": 1}
    elif shape == "paper" and on_cpu():
        changes |= {"batch_size": 2, "model.segment": 32768} if music else {"batch_size": 8 if model == "segan" else 16}
    elif shape == "paper":
        changes["batch_size"] = BATCHES[model]
    return Config.resolve(model, "small" if shape == "small" else "paper", changes)


def ours(trainer: Trainer) -> Calls:
    state, batch = trainer.initial_state(), next(trainer.batches())
    mixture, compiled = mix(batch).sum(1), functools.cache(lambda: trainer.compile(state))
    separate = jit_with_fences(training_model(trainer.config).apply)

    def step() -> object:
        nonlocal state
        state, metrics = compiled()(state, trainer.traced, batch)
        return state, metrics

    return step, lambda: separate(state.weights, mixture)
