"""Filling in the settings that depend on the data and the devices."""

import os
from pathlib import Path
from typing import Any

from jaxsep import registry
from jaxsep.inference.hub import PUBLISHED, means_published
from jaxsep.inference.shipped import SHIPPED, SHIPPED_CONFIG, means_shipped
from jaxsep.runtime.buckets import as_path, is_remote
from jaxsep.runtime.storage import cache_folder, local_path
from jaxsep.training.config import LIMITS, Config
from jaxsep.training.settings_file import read_settings
from jaxsep.training.trackers import check_tracker

DEMO_VERSION = 1  # raise it when the generated audio changes
DEMO_LIMITS = {"steps": 600, "minutes": 1}


def complete(config: Config, stored: Config | None = None) -> Config:
    """Prepares the process, and fills in what `config` leaves open. `stored` is the config of a run to resume."""
    from jaxsep.runtime import hosts
    from jaxsep.runtime.devices import prepare_process

    check_tracker(config.tracker)
    if config.deterministic:
        os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_gpu_deterministic_ops=true"
    prepare_process(config.cache)
    hosts.join(config.coordinator, config.hosts, config.host_index)
    with hosts.together():
        return _filled_in(config, stored)


def _filled_in(config: Config, stored: Config | None) -> Config:
    from jaxsep.runtime.devices import data_mesh

    values, before = config.values(), stored.values() if stored else {}
    demo = {} if config.data else registry.find_task(config.task).write_demo(demo_folder(config))
    filled = {name: values[name] or value for name, value in demo.items()}
    for name, field in config.fields().items():
        if field.metadata.get("path") and (value := filled.get(name) or values[name]):
            # `--init-from compact --out compact` must not come to name the run's own weights.
            filled[name] = value if before.get(name) == value else absolute(name, value)
    filled |= _inherited(config, before)
    wanted = filled.get("model.sources", config.model.sources)
    filled["model.sources"] = config.mixing.source_names(filled["data"], wanted)
    implied = implied_defaults(config)
    filled |= {name: before[name] for name in implied if name in before} if stored else implied
    if "batch_size" not in config.stated:
        multiple = data_mesh(config.devices).size * config.accumulate
        filled["batch_size"] = before.get("batch_size", -(-config.batch_size // multiple) * multiple)
    return config.update(filled)


def _inherited(config: Config, before: dict[str, Any]) -> dict[str, Any]:
    """A published model's users do not know its settings, so those that they leave out come from its weights."""
    if not (config.init_from and config.name in (*PUBLISHED, "roformer")):
        return {}
    from jaxsep.inference.loading import ModelSpec
    from jaxsep.inference.weights import read_single_model

    kept = {*config.stated, "model.segment"} if config.preset else config.stated
    names = [name for name in config.fields() if name.startswith("model.") and name not in kept]
    if before:
        return {name: before[name] for name in names if name in before}
    start = read_single_model(ModelSpec.parse(config.init_from).weights)
    return {name: getattr(start.model, name.removeprefix("model.")) for name in names if start.name == config.name}


def implied_defaults(config: Config) -> dict[str, Any]:
    """The defaults that follow from the other settings of `config`."""
    implied: dict[str, Any] = {}
    if config.init_from:  # fine-tuning is for the user's own noise
        implied["mix.generated"] = 0
        if config.init_from == SHIPPED and config.task == "enhancement":  # or it would unlearn what these taught it
            kept = ("mix.uneven",) if {"loss.kind", "loss.weights"} & config.stated.keys() else ("mix.uneven", "loss.")
            implied |= {name: x for name, x in read_settings(SHIPPED_CONFIG).items() if name.startswith(kept)}
    elif not registry.find_task(config.task).sources_add_up and _may_have_residual(config) and _is_noisy(config):
        implied |= {"model.difference": False, "model.residual": False}  # the last talker would get all the noise
    return {name: value for name, value in implied.items() if name in config.fields().keys() - config.stated.keys()}


def _may_have_residual(config: Config) -> bool:
    """In a user's model, `difference` and `residual` may mean something else."""
    from jaxsep.models.roformer import RoFormer
    from jaxsep.models.waveunet import WaveUNet

    return isinstance(config.model, RoFormer | WaveUNet)


def _is_noisy(config: Config) -> bool:
    folder = config.values().get("mix.folder")
    if config.data and not (folder or config.noise):  # the data may have only the noisy mixtures
        folder = registry.find_task(config.task).find_corpus(config.data, "train").mixture_folder
    return bool(config.noise) or folder == "mix_both"


def as_demo(config: Config) -> Config:
    """For a `config` without data: the small preset and a minute's training, unless it states others."""
    limits = {} if any(limit in config.stated for limit in LIMITS) else DEMO_LIMITS
    return Config.resolve(config.name, config.preset or "small", {**limits, **config.stated})


def demo_folder(config: Config) -> Path:
    """Where the generated audio for the task of `config` is kept."""
    return cache_folder(config.cache) / f"demo-{config.task}-{DEMO_VERSION}"


def absolute(name: str, path: Any) -> Any:
    """A path setting as it is stored, so that it means the same from any working folder."""
    if not isinstance(path, str):
        return tuple(absolute(name, each) for each in path)
    if name != "init_from":
        return str(local_path(path, f"--{name}").resolve())
    is_named = is_remote(path) or means_shipped(path) or means_published(path)
    if is_named:
        return path
    from jaxsep.inference.weights import BAG_SUFFIXES

    given = as_path(path, "--init-from")  # a bag in the Hub's cache links to a file without its suffix or its members
    return str(given.parent.resolve() / given.name if given.suffix.lower() in BAG_SUFFIXES else given.resolve())
