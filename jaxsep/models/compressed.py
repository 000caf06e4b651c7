"""A loss on the compressed spectrum, in which quiet cells count nearly as much as they do to a listener."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float, PRNGKeyArray

from jaxsep import dsp
from jaxsep.dsp.masks import raised
from jaxsep.models.masking import Spectrum, spectrum
from jaxsep.models.recipe import Loss, Objective, Stems, Variables, forward
from jaxsep.runtime.devices import fence
from jaxsep.runtime.settings import setting

COMPRESSION = 0.3
TINY = 1e-24
DEPTH = 1e-6  # of the level: cells below it count as empty

Cells = Float[Array, "batch frames bins"]


def level(power: Cells) -> Float[Array, "batch 1 1"]:
    """A typical cell's power. It is a mean of compressed values, so a rumble or a click hardly moves it."""
    return raised(raised(power + TINY, COMPRESSION).mean((1, 2), keepdims=True), 1 / COMPRESSION)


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
        return Loss(jnp.dot(jnp.array(weights), jnp.array(list(terms.values())), precision="highest"), terms, updated)


def _compress(cells: Spectrum) -> tuple[Cells, Complex[Array, "batch frames bins"]]:
    power = dsp.power(cells) + DEPTH
    magnitude = fence(raised(power, COMPRESSION / 2))
    return magnitude, cells * (magnitude * jax.lax.rsqrt(power))
