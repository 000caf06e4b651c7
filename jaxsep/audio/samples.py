"""Converts the arrays and lists that callers pass as audio into floating-point samples."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from jaxsep.runtime.errors import UserError

MAX_CHANNELS = 256
SURROUND_CHANNELS = 8
"""An axis of at most this length may hold the channels, however short the other axes are."""


def narrow_python_ints(samples: Any) -> Any:
    """Treats Python integers, such as those from `struct.unpack`, as 16-bit samples if they fit in 16 bits."""
    if isinstance(samples, list | tuple | np.ndarray) and (wide := np.asarray(samples)).dtype == np.int64:
        return short if ((short := wide.astype(np.int16)) == wide).all() else wide
    return samples


def as_floats(samples: Any, dtype: DTypeLike = np.float32) -> np.ndarray:
    """Converts samples to floats with full scale at ±1. Integers are read as PCM, with an offset if they are unsigned.

    Args:
        samples: Floats, or integers of 8, 16 or 32 bits, of any shape. A JAX array stays a JAX array.
        dtype: The floating-point type of the result.

    Examples:
        >>> as_floats(np.array([-32768, 16384], np.int16)).tolist()
        [-1.0, 0.5]
    """
    array: Any = samples if hasattr(samples, "__array_namespace__") else np.asarray(samples)
    if array.dtype.kind == "c":
        raise UserError("the audio is complex; give a waveform, not a spectrum")
    if array.dtype.kind not in "iu":
        return array.astype(dtype, copy=False)
    if array.dtype.itemsize > 4:
        raise UserError(f"{array.dtype} samples have no full scale; give floats within ±1, or int16 or int32")
    half = 2.0 ** (8 * array.dtype.itemsize - 1)
    return (array.astype(dtype) - half * (array.dtype.kind == "u")) / half
