"""Time-frequency masks, and the smoothing that Wang and Zhang apply to a masked spectrum."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Complex, Float, Inexact

SMOOTHING_CONTEXT = 1
"""Frames on each side that `smooth_crosstalk` reads."""


def power(spectrum: Complex[Array, "..."]) -> Float[Array, "..."]:
    """|spectrum|², without the square root that makes `abs` slow."""
    return spectrum.real**2 + spectrum.imag**2


def raised(x: Array, exponent: float) -> Array:
    """x ** exponent, in the form that a CPU vectorises."""
    return jnp.exp(exponent * jnp.log(x))


@jax.jit
def ideal_ratio_mask(
    speech: Inexact[ArrayLike, "..."], noise: Inexact[ArrayLike, "..."], exponent: float = 0.5
) -> Float[Array, "..."]:
    """(S² / (S² + N²))^exponent from two spectra or their magnitudes. It is 0 where there is no speech."""
    speech_power, noise_power = power(jnp.asarray(speech)), power(jnp.asarray(noise))
    present = speech_power > 0
    speech_power = jnp.where(present, speech_power, 1)  # keeps the gradient finite at silence
    share = jnp.maximum(speech_power / (speech_power + noise_power), 1e-37)
    return jnp.where(present, raised(share, exponent), 0)


@jax.jit
def smooth_crosstalk(magnitude: Float[ArrayLike, "... frames bins"]) -> Float[Array, "... frames bins"]:
    """Lowers each cell off the harmonic ridges to the mean of its bin in the frames before and after.

    A ridge is a spectral peak with a peak within one bin of it in a neighbouring frame, and the bin on each
    side of it. No cell is raised. The first and last frames stand in for their own missing neighbour.
    """
    magnitude = jnp.asarray(magnitude)
    below, above = _neighbours(magnitude, -1, "constant")
    peak = (magnitude > below) & (magnitude >= above)
    persists = jnp.logical_or(*_neighbours(_widen(peak), -2, "constant"))
    before, after = _neighbours(magnitude, -2, "edge")
    return jnp.where(_widen(peak & persists), magnitude, jnp.minimum(magnitude, (before + after) / 2))


def _neighbours(array: Array, axis: int, mode: str) -> tuple[Array, Array]:
    widths = [(0, 0)] * array.ndim
    widths[axis] = (1, 1)
    padded = jnp.pad(array, widths, mode)
    return jax.lax.slice_in_dim(padded, 0, -2, axis=axis), jax.lax.slice_in_dim(padded, 2, None, axis=axis)


def _widen(cells: Array) -> Array:
    return cells | jnp.logical_or(*_neighbours(cells, -1, "constant"))
