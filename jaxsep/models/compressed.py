"""The compressed spectrum: what the compact model sees of it, and a loss on it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, PRNGKeyArray

from jaxsep import dsp
from jaxsep.dsp.fourier import pad_axis
from jaxsep.layers.matmul import matmul, store
from jaxsep.models.masking import BINS, Spectrum, spectrum
from jaxsep.models.recipe import Loss, Objective, Stems, Variables, forward
from jaxsep.runtime.devices import fence
from jaxsep.runtime.settings import setting

COMPRESSION = 0.3
BANDS, SLOTS = 32, 4
"""A band has four slots, each of one bin up to 2 kHz, of two up to 4 kHz, and of four above."""
CENTRES = np.concatenate([np.arange(64), np.arange(64.5, 128, 2), np.arange(129.5, 256, 4)])
SPREAD = np.stack([np.interp(np.arange(BINS), CENTRES, row) for row in np.eye(len(CENTRES))]).astype(np.float32)
POOL = (SPREAD / SPREAD.sum(1, keepdims=True)).T
TINY = 1e-24
DEPTH = 1e-6  # of the level: cells below it count as empty

Cells = Float[Array, "batch frames bins"]


def raised(x: Array, exponent: float) -> Array:
    """x ** exponent, in the form that a CPU vectorises."""
    return jnp.exp(exponent * jnp.log(x))


def level(power: Cells) -> Float[Array, "batch 1 1"]:
    """A typical cell's power. It is a mean of compressed values, so a rumble or a click hardly moves it."""
    return raised(raised(power + TINY, COMPRESSION).mean((1, 2), keepdims=True), 1 / COMPRESSION)


def describe(noisy: Spectrum) -> tuple[Float[Array, "frames batch bands features"], Cells]:
    """Each band's features, which are the same at any input level, and each bin's log height above its floor."""
    power = fence(dsp.power(noisy))
    power = fence(power / level(power) + DEPTH)
    pooled = matmul(power, POOL, jnp.float32)
    padded = jnp.pad(pooled, ((0, 0), (2, 2), (0, 0)), "reflect")
    smooth = fence(sum(padded[:, i : i + pooled.shape[1]] for i in range(5)) / 5)

    # A harmonic mean follows the quiet frames. Digital silence says nothing about the noise, and is left out.
    sounding = pad_axis(pooled.max(2, keepdims=True) > 2 * DEPTH, 1, 2, 2)
    weights = fence(jnp.stack([sounding[:, i : i + pooled.shape[1]] for i in range(5)]).all(0) + 1e-12)
    weights /= weights.sum(1, keepdims=True)
    log_floor = fence(-jnp.log((weights / smooth).sum(1, keepdims=True)))
    log_power = fence(jnp.log(pooled))
    log_mean = fence((weights * log_power).sum(1, keepdims=True))

    # A mask ignores the absolute phase, so each cell's is given relative to the frame before and the bin below.
    unit = fence(noisy * jax.lax.rsqrt(dsp.power(noisy) + TINY))
    advance = unit * pad_axis(unit[:, :-1], 1, 1, 0).conj() * (1 - 2 * (np.arange(BINS) % 2))
    delay = unit * pad_axis(unit[..., :-1], 2, 1, 0).conj()
    magnitude = fence(jnp.exp(COMPRESSION / 2 * log_power))
    turns = [matmul(fence(x), POOL, jnp.float32) for z in (advance, delay) for x in (z.real, z.imag)]
    heights = [log_power - log_floor, log_power - log_mean, jnp.log(smooth) - log_floor]
    features = [magnitude - 1, *(x / 4 for x in heights), *(x * magnitude / 2 for x in turns)]
    above_floor = (jnp.log(power) - matmul(log_floor, SPREAD, jnp.float32)).clip(-8, 12) / 8
    return _in_bands(jnp.stack(fence(features), -1)), fence(above_floor)


def _in_bands(slots: Float[Array, "batch frames slots features"]) -> Float[Array, "frames batch bands _"]:
    """A band's own slots, and half of each neighbour's."""
    halves = store(pad_axis(slots.swapaxes(0, 1), 2, SLOTS // 2, SLOTS // 2))
    halves = halves.reshape(*halves.shape[:2], BANDS + 1, -1)
    return fence(jnp.concatenate([halves[:, :, :-1], halves[:, :, 1:]], -1))


def to_bins(x: Float[Array, "frames batch bands values*slots"]) -> Float[Array, "values batch frames bins"]:
    slots = store(x.reshape(*x.shape[:3], -1, SLOTS).transpose(3, 1, 0, 2, 4))
    return matmul(slots.reshape(*slots.shape[:3], -1), SPREAD, jnp.float32)


class CompressedLoss(Objective):
    """Distances between the compressed spectra of the estimate and the speech, and their SNR."""

    phase: float = setting(0.3, "weight of the complex distance; the magnitudes' has the rest", 0, 1)
    oversuppression: float = setting(0.5, "extra weight of magnitudes that are too low", 0)
    snr: float = setting(0.003, "weight of the waveform's error in dB", 0)

    def loss(self, network: Any, variables: Variables, sources: Stems, key: PRNGKeyArray | None) -> Loss:
        mixture, speech = sources.sum(1), sources[:, 0]
        estimate, updated = forward(network, variables["network"], key, mixture)
        scale = jax.lax.rsqrt(level(dsp.power(spectrum(mixture))))
        (size, ours), (true_size, theirs) = (_compress(spectrum(x) * scale) for x in (estimate, speech))
        error, total = (jnp.square(x).mean((1, 2)) for x in (estimate - speech, mixture))
        terms = {
            "magnitude": jnp.square(size - true_size).mean(),
            "complex": dsp.power(ours - theirs).mean(),
            "oversuppression": jnp.square(jnp.maximum(true_size - size, 0)).mean(),
            "error_db": 10 * jnp.log10(error / (total + 1e-12) + 1e-3).mean(),
        }
        weights = [1 - self.phase, self.phase, self.oversuppression, self.snr]
        return Loss(sum(w * x for w, x in zip(weights, terms.values(), strict=True)), terms, updated)


def _compress(cells: Spectrum) -> tuple[Cells, Complex[Array, "batch frames bins"]]:
    power = dsp.power(cells) + DEPTH
    magnitude = fence(raised(power, COMPRESSION / 2))
    return magnitude, cells * (magnitude * jax.lax.rsqrt(power))
