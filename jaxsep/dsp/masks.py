"""Time-frequency masks, and the smoothing that Wang and Zhang apply to a masked spectrum."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Inexact

from jaxsep.dsp.fourier import pad_axis

SMOOTHING_CONTEXT = 1
"""The number of frames on each side that `smooth_crosstalk` reads."""


def power(spectrum: Inexact[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Returns the squared magnitude, without the square root that makes `abs` slow.

    Args:
        spectrum: A complex spectrum, or its magnitude, of any shape.

    Examples:
        >>> import jax.numpy as jnp
        >>> power(jnp.array([3 + 4j])).tolist()
        [25.0]
    """
    return spectrum.real**2 + spectrum.imag**2


def raised(x: Array, exponent: float) -> Array:
    """Computes x ** exponent in a form that the CPU compiler vectorises."""
    return jnp.exp(exponent * jnp.log(x))


@jax.jit
def ideal_ratio_mask(
    speech: Inexact[ArrayLike, "..."], noise: Inexact[ArrayLike, "..."], exponent: float = 0.5
) -> Float[Array, "..."]:
    """Computes the ideal ratio mask, (S² / (S² + N²)) ** exponent.

    Args:
        speech: The spectrum S of the clean speech, or its magnitude, of any shape.
        noise: The spectrum N of the noise, or its magnitude, of the same shape.
        exponent: The power to which the ratio is raised.

    Returns:
        A mask of the same shape, with values from 0 to 1. It is 0 where there is no speech.

    Examples:
        >>> import numpy as np
        >>> round(float(ideal_ratio_mask(np.float32(3), np.float32(4))), 3)
        0.6
    """
    speech_power, noise_power = power(jnp.asarray(speech)), power(jnp.asarray(noise))
    present = speech_power > 0
    speech_power = jnp.where(present, speech_power, 1)  # keeps the gradient finite at silence
    ratio = jnp.maximum(speech_power / (speech_power + noise_power), 1e-37)
    return jnp.where(present, raised(ratio, exponent), 0)


@jax.jit
def smooth_crosstalk(magnitude: Float[ArrayLike, "... frames bins"]) -> Float[Array, "... frames bins"]:
    """Lowers each time-frequency bin off the harmonic ridges to the mean of its two neighbours in time.

    A ridge is a spectral peak that has a peak within one bin of it in a neighbouring frame, together with the bin on
    each side of it. No value is raised. The first and last frames stand in for their own missing neighbour.

    Args:
        magnitude: A magnitude spectrogram of shape (..., frames, bins).

    Returns:
        The smoothed magnitudes, of the same shape.

    Examples:
        >>> import numpy as np
        >>> click = np.array([[0.0, 0.0], [9.0, 9.0], [0.0, 0.0]])
        >>> float(smooth_crosstalk(click).max())
        0.0
    """
    magnitude = jnp.asarray(magnitude)
    below, above = _neighbours(magnitude, -1, "constant")
    peak = (magnitude > below) & (magnitude >= above)
    persists = jnp.logical_or(*_neighbours(_widen(peak), -2, "constant"))
    before, after = _neighbours(magnitude, -2, "edge")
    return jnp.where(_widen(peak & persists), magnitude, jnp.minimum(magnitude, (before + after) / 2))


def _neighbours(array: Array, axis: int, mode: str) -> tuple[Array, Array]:
    padded = pad_axis(array, axis, 1, 1, mode)
    return jax.lax.slice_in_dim(padded, 0, -2, axis=axis), jax.lax.slice_in_dim(padded, 2, None, axis=axis)


def _widen(mask: Array) -> Array:
    return mask | jnp.logical_or(*_neighbours(mask, -1, "constant"))
