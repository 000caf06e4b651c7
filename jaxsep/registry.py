"""Every model, method, loss and task, by name. Listing them imports none of them, so `--help` needs no JAX."""

import dataclasses
import inspect
import pkgutil
import re
import sys
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple, TypeVar

from jaxsep import presets as stock
from jaxsep.runtime import plugins
from jaxsep.runtime.errors import UserError, unknown
from jaxsep.runtime.settings import flatten

T = TypeVar("T")


class Entry(NamedTuple):
    """A separator: a model to train, or a method that needs no training. Classes may be given as "module:Class"."""

    task: str
    """The task that it is designed for. A model can be trained for other tasks too."""
    model: str | type | None = None
    """Its `Model` class, or None for a method."""
    inference: str | type = "jaxsep.inference.chunked:ChunkedInference"
    """The dataclass of the settings that follow its name, as in `runs/m2:depth=4`."""


SEPARATORS: dict[str, Entry] = {
    "waveunet": Entry("music", "jaxsep.models.waveunet:WaveUNet"),
    "m1": Entry("music", "jaxsep.models.waveunet:FullScaleUNet"),
    "m2": Entry("music", "jaxsep.models.waveunet:NestedUNet", "jaxsep.inference.chunked:PrunedInference"),
    "demucs": Entry("music", "jaxsep.models.demucs:Demucs"),
    "htdemucs": Entry("music", "jaxsep.models.htdemucs:HTDemucs", "jaxsep.inference.demucs_chunks:DemucsInference"),
    "roformer": Entry("music", "jaxsep.models.roformer:RoFormer", "jaxsep.inference.msst:RoFormerInference"),
    "lstm": Entry("enhancement", "jaxsep.models.mask_networks:Recurrent", "jaxsep.inference.masked:MaskInference"),
    "dnn": Entry("enhancement", "jaxsep.models.mask_networks:FeedForward", "jaxsep.inference.masked:MaskInference"),
    "cnn": Entry("enhancement", "jaxsep.models.mask_networks:Convolutional", "jaxsep.inference.masked:MaskInference"),
    "segan": Entry("enhancement", "jaxsep.models.segan:Generator", "jaxsep.inference.chunked:HalfOverlapInference"),
    "compact": Entry("enhancement", "jaxsep.models.compact:Compact", "jaxsep.inference.chunked:CompactInference"),
    "conv-tasnet": Entry("talkers", "jaxsep.models.conv_tasnet:ConvTasNet"),
    "specsub": Entry("enhancement", inference="jaxsep.classical.gains:SpectralSubtraction"),
    "wiener": Entry("enhancement", inference="jaxsep.classical.gains:Wiener"),
    "mmse": Entry("enhancement", inference="jaxsep.classical.gains:Mmse"),
    "logmmse": Entry("enhancement", inference="jaxsep.classical.gains:LogMmse"),
    "mss-map": Entry("enhancement", inference="jaxsep.classical.gains:MssMap"),
    "subspace": Entry("enhancement", inference="jaxsep.classical.eigenfilter:Subspace"),
    "clsmd": Entry("enhancement", inference="jaxsep.classical.low_rank:LowRankSparse"),
    "fastica": Entry("arrays", inference="jaxsep.ica.methods:FastIca"),
    "sobi": Entry("arrays", inference="jaxsep.ica.methods:Sobi"),
    "vbica": Entry("arrays", inference="jaxsep.ica.methods:Vbica"),
    "vbica-gar": Entry("arrays", inference="jaxsep.ica.methods:VbicaGar"),
    "auxiva": Entry("rooms", inference="jaxsep.ica.array_methods:AuxIva"),
    "ilrma": Entry("rooms", inference="jaxsep.ica.array_methods:Ilrma"),
}
LOSSES: dict[str, str | Callable[..., Any]] = {
    "mae": "jaxsep.losses:mae",
    "mse": "jaxsep.losses:mse",
    "sdr": "jaxsep.losses:sdr",
    "si_sdr": "jaxsep.losses:si_sdr",
    "multi_resolution_stft": "jaxsep.losses:multi_resolution_stft",
    "compressed": "jaxsep.losses:compressed",
    "disturbance": "jaxsep.losses:disturbance",
    "mask": "jaxsep.losses:mask",
    "least-squares": "jaxsep.losses.adversarial:least_squares",
    "log": "jaxsep.losses.adversarial:log_likelihood",
}
TASKS: dict[str, Any] = {
    "music": "jaxsep.tasks.music:MUSIC",
    "enhancement": "jaxsep.tasks.enhancement:ENHANCEMENT",
    "talkers": "jaxsep.tasks.talkers:TALKERS",
    "arrays": "jaxsep.tasks.arrays:ARRAYS",
    "rooms": "jaxsep.tasks.rooms:ROOMS",
}

_registered_by: dict[tuple[str, str], str] = {}
"""Maps each ("model", name) or ("loss", name) that a user registered to the name of the registering module."""


def model_names() -> list[str]:
    """The names of the models that can be trained."""
    return [name for name, entry in SEPARATORS.items() if entry.model]


def method_names() -> list[str]:
    """The names of the methods that need no training."""
    return [name for name, entry in SEPARATORS.items() if not entry.model]


def is_model(name: str) -> bool:
    """Whether `name` is that of a model to train. Installed plugins are imported only for a name that is not ours."""
    if name not in SEPARATORS:
        plugins.load_installed()
    return name in model_names()


def find(name: str) -> Entry:
    """The entry of the model or the method `name`."""
    if not (is_model(name) or name in SEPARATORS):
        raise unknown("model", name, SEPARATORS)
    return SEPARATORS[name]


def find_model(name: str) -> Any:
    """The `Model` class that is called `name`."""
    if not is_model(name):
        raise unknown("model", name, model_names())
    return imported(SEPARATORS[name].model)


def loss_names(kind: str) -> list[str]:
    """The names of the losses that a `kind` such as "mae+si_sdr" sums. Dashes and underscores are the same."""
    return [_spelled(name) for name in kind.split("+")]


def find_loss(name: str) -> Callable[..., Any]:
    """The loss that is called `name`."""
    return imported(LOSSES[_spelled(name)])


def find_task(name: str) -> Any:
    """The `Task` that is called `name`."""
    if name not in TASKS:
        raise unknown("task", name, TASKS)
    return imported(TASKS[name])


def imported(target: Any) -> Any:
    """Imports the object that a "module:name" string refers to. Any other `target` is returned unchanged."""
    return pkgutil.resolve_name(target) if isinstance(target, str) else target


def register_model(
    name: str,
    *,
    task: str = "music",
    defaults: Mapping[str, Any] | None = None,
    presets: Mapping[str, Mapping[str, Any]] | None = None,
) -> Callable[[type[T]], type[T]]:
    """Returns a class decorator that makes a `jaxsep.Model` available to `fit`, `load` and every command.

    Args:
        name: The model's name for `--model`, in lower case.
        task: The task that it is trained for, unless `--task` names another.
        defaults: Default training settings by their dotted names, such as {"loss.kind": "mae"}.
        presets: Such settings for each `--preset`. The task supplies `paper` and `small` if they are left out.

    Examples:
        >>> import flax.linen as nn
        >>> import jaxsep
        >>> @jaxsep.register_model("shares")
        ... class Shares(jaxsep.Model):
        ...     start: float = 0.25
        ...     @nn.compact
        ...     def __call__(self, mixture):
        ...         gains = self.param("gains", nn.initializers.constant(self.start), len(self.sources))
        ...         return gains[:, None, None] * mixture[:, None]
        >>> jaxsep.models.build("shares", start=0.5).start
        0.5
    """

    def register(model: type[T]) -> type[T]:
        if not (isinstance(model, type) and issubclass(model, imported("jaxsep.models.base:Model"))):
            raise UserError(f"the model {name!r} must be a subclass of jaxsep.Model")
        for field in dataclasses.fields(model):  # type: ignore[arg-type]
            if field.default is field.default_factory is dataclasses.MISSING:
                raise UserError(f"{model.__name__}.{field.name} has no default; give it one")
            if field.name != field.name.lower():
                raise UserError(f"{model.__name__}.{field.name} is a setting, and needs a lower-case name")
            if field.name in vars(model) and field.name not in inspect.get_annotations(model):
                raise UserError(f"{model.__name__}.{field.name} has no effect without a type annotation; add one")
            if callable(field.default_factory) and not isinstance(field.default_factory(), Hashable | list):
                raise UserError(f"{model.__name__}.{field.name} cannot be hashed; make it a tuple")
        arguments = inspect.signature(model.__call__).parameters
        for flag, value in training_flags(model).items():
            if arguments[flag].default is not (not value):
                raise UserError(f"{model.__name__} separates by default, so write `{flag}: bool = {not value}`")
        _claim("model", name, SEPARATORS)
        SEPARATORS[name] = Entry(task, model)
        stock.DEFAULTS[name] = flatten(defaults or {})
        stock.PRESETS[name] = {preset: flatten(values) for preset, values in (presets or {}).items()}
        return model

    _check_name("model", name)
    find_task(task)
    return register


def training_flags(model: type) -> dict[str, bool]:
    """The usual switches that the `__call__` of the class `model` takes, each with its value in training."""
    flags = {"train": True, "training": True, "is_training": True, "deterministic": False}
    return {name: flags[name] for name in inspect.signature(model.__call__).parameters if name in flags}


def register_loss(name: str) -> Callable[[T], T]:
    """Returns a decorator that makes a loss available to `fit` and every command.

    The loss takes an estimate and a target, each (batch, sources, samples, channels), and returns one value for
    each example. Its other arguments need defaults, and become `--loss.*` settings. Those that are floats are traced.

    Args:
        name: The loss's name for `--loss.kind`, in lower case.

    Examples:
        >>> import jaxsep
        >>> @jaxsep.register_loss("power")
        ... def power(estimate, target, *, exponent: float = 1.5):
        ...     return (abs(estimate - target) ** exponent).mean((1, 2, 3))
    """

    def register(loss: Any) -> Any:
        if (twin := _known_spelling(name)) not in (None, name):
            raise UserError(f"there is already a loss called {twin!r}; choose another name")
        _claim("loss", name, LOSSES)
        LOSSES[name] = loss
        return loss

    _check_name("loss", name)
    return register


def plugin_of(model: str) -> str | None:
    """The name of the file or the package that registered `model`, or None if the model is one of ours."""
    return plugins.origin(module).name if (module := _registered_by.get(("model", model))) else None


def source_digest(model: str, loss_kind: str = "") -> str | None:
    """A digest of the users' code behind `model` and the losses in `loss_kind`, or None if there is none."""
    find(model)
    used = [("model", model), *(("loss", name) for name in (loss_names(loss_kind) if loss_kind else ()))]
    modules = [_registered_by[key] for key in used if key in _registered_by]
    return plugins.source_digest(modules) if modules else None


def _check_name(kind: str, name: Any) -> None:
    if not (isinstance(name, str) and re.fullmatch(r"[a-z0-9][a-z0-9_-]*", name)):
        raise UserError(f'a {kind} needs a name of lower-case letters, digits, - and _: @register_{kind}("mine")')


def _claim(kind: str, name: str, table: Mapping[str, Any]) -> None:
    """Only the code that registered a name may do so again: a notebook's cell, or a plugin that another imports."""
    module = sys._getframe(2).f_globals.get("__name__", "")
    if name in table and _file_of(_registered_by.get((kind, name), "jaxsep")) != _file_of(module):
        raise UserError(f"there is already a {kind} called {name!r}; choose another name")
    _registered_by[kind, name] = module


def _file_of(module: str) -> str:
    return getattr(sys.modules.get(module), "__file__", None) or module


def _spelled(loss: str) -> str:
    if loss not in LOSSES:
        plugins.load_installed()
    if known := _known_spelling(loss):
        return known
    raise unknown("loss", loss, LOSSES)


def _known_spelling(loss: str) -> str | None:
    return next((known for known in LOSSES if known.replace("-", "_") == loss.strip().lower().replace("-", "_")), None)
