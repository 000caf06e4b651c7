"""model.safetensors: a network's weights, with its settings and a format version. Nothing is pickled."""

import json
from pathlib import Path

import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxsep.models.recipe import Network, Variables
from jaxsep.models.registry import find_recipe
from jaxsep.runtime import settings
from jaxsep.runtime.errors import UserError
from jaxsep.runtime.storage import replacing

FORMAT_VERSION = 1


def write_weights(path: Path, name: str, network: Network, variables: Variables) -> None:
    arrays = {key: np.ascontiguousarray(x) for key, x in flatten_dict(variables, sep="/").items()}
    header = {"format": FORMAT_VERSION, "model": name, "settings": settings.values(network)}
    with replacing(path) as temporary:
        # One entry, since safetensors writes several in no fixed order and equal weights should be equal files.
        temporary.write_bytes(safetensors.numpy.save(arrays, {"jaxsep": json.dumps(header)}))


def read_weights(path: Path) -> tuple[str, Network, Variables]:
    """The model's name, its network and its variables."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads(file.metadata()["jaxsep"])
            if header["format"] != FORMAT_VERSION:
                raise UserError(f"it has format {header['format']!r}, which needs a newer jaxsep")
            recipe = find_recipe(header["model"])
            network = settings.update(recipe.network, header["settings"], "model.")
            if not network.sources or recipe.network.sources not in ((), network.sources):
                raise UserError(f"{header['model']} cannot have the sources {network.sources}")
            arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118 (not a dict)
        check_shapes(network, arrays)
    except UserError as error:
        raise UserError(f"cannot load {path}: {error}") from None
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, AttributeError, RecursionError):
        raise UserError(f"{path} is damaged or is not a jaxsep weights file; give a model.safetensors") from None
    return header["model"], network, unflatten_dict(arrays, sep="/")


def check_shapes(network: Network, arrays: dict[str, np.ndarray]) -> None:
    expected = {key: x.shape for key, x in flatten_dict(network.variable_shapes(), sep="/").items()}
    found = {key: x.shape for key, x in arrays.items()}
    for key in sorted(expected | found):
        if expected.get(key) != found.get(key):
            raise UserError(f"{key!r} has shape {found.get(key)}, where the settings need {expected.get(key)}")
        if arrays[key].dtype != np.float32 or not np.isfinite(arrays[key]).all():
            raise UserError(f"{key!r} is not finite float32")
