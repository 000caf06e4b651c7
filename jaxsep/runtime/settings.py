"""Settings are dataclass fields. Flags, TOML files, model names and weights files all set them here."""

import dataclasses
import math
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeVar

from jaxsep.runtime.errors import UserError, unknown

T = TypeVar("T")
MAX_ITEMS = 4096
_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def setting(default: Any, help: str, low: float = -math.inf, high: float = math.inf, **metadata: Any) -> Any:
    """A dataclass field with a line of help and, for numbers, an inclusive range."""
    return dataclasses.field(default=default, metadata={"help": help, "low": low, "high": high, **metadata})


def fields(config: Any) -> dict[str, dataclasses.Field]:
    """The settings of a dataclass: its fields, less those that Flax adds to a module and those marked internal."""
    own = (f for f in dataclasses.fields(config) if f.name not in ("parent", "name"))
    return {f.name: f for f in own if not f.metadata.get("internal")}


def values(config: Any) -> dict[str, Any]:
    return {name: getattr(config, name) for name in fields(config)}


def flatten(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """{"model": {"batch-size": 1}} -> {"model.batch_size": 1}."""
    flat = {}
    for key, value in table.items():
        name = prefix + key.strip().lower().replace("-", "_")
        flat.update(flatten(value, f"{name}.") if isinstance(value, Mapping) else {name: value})
    return flat


def update(config: T, changes: Mapping[str, Any], prefix: str = "") -> T:
    """A copy of a dataclass with `changes` applied. Values may be text, and are checked."""
    known = fields(config)
    hints = typing.get_type_hints(type(config)) if changes else {}
    parsed = {}
    for name, value in changes.items():
        if name not in known:
            raise unknown("setting", prefix + name, (prefix + other for other in known))
        parsed[name] = _parse(prefix + name, value, hints[name], known[name].metadata)
    return dataclasses.replace(config, **parsed)  # type: ignore[type-var]


def update_all(configs: Sequence[Any], changes: Mapping[str, Any], prefix: str = "") -> list[Any]:
    """`update` for several dataclasses that share one set of names."""
    known = [name for config in configs for name in fields(config)]
    for name in changes.keys() - known:
        raise unknown("setting", prefix + name, (prefix + other for other in known))
    return [update(each, {k: x for k, x in changes.items() if k in fields(each)}, prefix) for each in configs]


def _parse(name: str, value: Any, kind: Any, limits: Mapping[str, Any]) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    word = str(value).strip().lower()
    if origin in (types.UnionType, typing.Union):  # X | None
        return None if word == "none" else _parse(name, value, arguments[0], limits)
    if origin is tuple:
        items = [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value
        items = items if isinstance(items, list | tuple) else [items]
        if len(items) > MAX_ITEMS:
            raise UserError(f"{name} has {len(items):,} items; give at most {MAX_ITEMS:,}")
        return tuple(_parse(name, item, arguments[0], limits) for item in items)
    if origin is Literal:
        choices = {str(choice): choice for choice in arguments}
        if word not in choices:
            raise unknown(name, str(value), choices)
        return choices[word]
    if kind is bool:
        if word not in _TRUTH:
            raise UserError(f"{name} must be true or false, not {value!r}")
        return _TRUTH[word]
    if kind in (int, float):
        return _parse_number(name, word, kind, limits.get("low", -math.inf), limits.get("high", math.inf))
    if not isinstance(value, str):
        raise UserError(f"{name} must be text, not {value!r}")
    if not word:
        raise UserError(f"{name} is empty; give it a value or leave it out")
    return value


def _parse_number(name: str, word: str, kind: type, low: float, high: float) -> Any:
    try:
        number = float(word)
    except ValueError:
        number = math.nan
    if not math.isfinite(number) or (kind is int and not number.is_integer()):
        raise UserError(f"{name} must be {'a whole' if kind is int else 'a'} number, not {word!r}")
    if not low <= number <= high:
        bound = f"at least {low:.10g}" if number < low else f"at most {high:.10g}"
        raise UserError(f"{name} must be {bound}, not {word}")
    return kind(number)
