"""What every metric needs: checked inputs, frames, and a way to say "this has no score"."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np
from jaxtyping import Float
from numpy.lib.stride_tricks import sliding_window_view

from jaxsep.audio.samples import MAX_CHANNELS, as_floats
from jaxsep.runtime.errors import UserError

TINY = float(np.finfo(np.float64).tiny)


class Unscorable(UserError):
    """The reference has no score under this metric, whatever the estimate. The message is the reason.

    Examples:
        >>> from jaxsep import metrics
        >>> metrics.si_sdr(np.zeros(100), np.ones(100))
        Traceback (most recent call last):
        jaxsep.metrics.signals.Unscorable: the reference is silent
    """


class Sliceable(Protocol):
    """An array, or anything that reads slices of samples as one does, so that a track can stay on disk."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, samples: slice, /) -> np.ndarray: ...


def check_shapes(reference: Sliceable, estimate: Sliceable) -> None:
    """Refuses an `estimate` whose shape is not that of its `reference`."""
    if reference.shape != estimate.shape:
        raise UserError(f"the reference has shape {reference.shape} and the estimate {estimate.shape}; make them equal")


def is_batch(shape: tuple[int, ...]) -> bool:
    """Whether the first axis counts recordings. One recording is (samples,) or (samples, channels)."""
    if len(shape) != 2:
        return len(shape) > 2
    rows, columns = shape
    if rows >= columns > MAX_CHANNELS:
        raise UserError(
            f"audio of shape {shape} has too many channels to be one recording;"
            " give a batch as (batch, samples, 1), and one recording as (samples, channels)"
        )
    return columns > max(rows, 2)


def batched(metric: Callable[..., float]) -> Callable[..., Any]:
    """Makes a metric of one reference and estimate give an array for a batch, with a score for each recording."""

    @functools.wraps(metric)
    def score(reference: Any, estimate: Any, *arguments: Any, **options: Any) -> Any:
        reference, estimate = (x if hasattr(x, "shape") else np.asarray(x) for x in (reference, estimate))
        if not (is_batch(reference.shape) or is_batch(estimate.shape)):
            return metric(reference, estimate, *arguments, **options)
        check_shapes(reference, estimate)
        pairs = zip(np.asarray(reference), np.asarray(estimate), strict=True)
        return np.array([score(*pair, *arguments, **options) for pair in pairs])

    return score


def finite(samples: np.ndarray) -> np.ndarray:
    """The samples in float64, with integers scaled to ±1, unless one is NaN or infinite."""
    if not np.isfinite(samples).all():
        raise UserError("the audio holds NaN or infinite samples, which have no score; check what made it")
    return as_floats(np.asarray(samples), np.float64)


def spans(length: int, size: int) -> Iterator[slice]:
    """Consecutive slices that cover `length`. Working in them bounds memory and stays in the cache."""
    return (slice(start, min(start + size, length)) for start in range(0, length, size))


def equal_pieces(length: int, longest: int) -> list[slice]:
    """The fewest slices of about equal size that cover `length` samples, with none longer than `longest`."""
    return list(spans(length, math.ceil(length / math.ceil(length / longest))))


def frames(signal: Float[np.ndarray, " samples"], size: int, hop: int) -> Float[np.ndarray, "frames size"]:
    """Every whole frame, as a view."""
    return sliding_window_view(signal, size)[::hop] if len(signal) >= size else np.empty((0, size))


def hann(size: int) -> Float[np.ndarray, " size"]:
    """MATLAB's `hanning`, with no zeros at its ends, which the original speech metrics use."""
    return np.hanning(size + 2)[1:-1]


def frame_energies(
    framed: Float[np.ndarray, "frames size"], window: Float[np.ndarray, " size"]
) -> Float[np.ndarray, " frames"]:
    """The energy of each of the `framed` rows under `window`."""
    return np.concatenate([np.square(framed[span]) @ window**2 for span in spans(len(framed), 128)])
