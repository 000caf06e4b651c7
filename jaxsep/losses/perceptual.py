"""A loss on how audible the errors in speech are."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsep import dsp
from jaxsep.dsp.masks import raised
from jaxsep.dsp.speech_spectrum import N_FFT, TINY, spectrum
from jaxsep.layers.matmul import matmul
from jaxsep.losses.signature import MixtureBatch, PerExample, SourceBatch
from jaxsep.losses.waveform import example_means, mixture_of
from jaxsep.models.base import Model

BANDS = 48
LISTENING_LEVEL = 3e8  # the power of the target's speech band, where 1 is 0 dB SPL
QUIET_TARGET = 0.01  # of the mixture's power; a fainter target is not turned up any further
ZWICKER = 0.23  # loudness grows as the power raised to this exponent

Bands = Float[Array, "batch sources channels frames bands"]


def disturbance(
    estimate: SourceBatch, target: SourceBatch, *, mixture: MixtureBatch | None = None, model: Model | None = None
) -> PerExample:
    """The audible difference in loudness over Bark bands, roughly in the points that PESQ takes off.

    After Martín-Doñas, Gomez, Gonzalez and Peinado, "A Deep Learning Loss Function Based on the Perceptual Evaluation
    of the Speech Quality". Added sound costs more than missing sound. The bands follow Zwicker and Terhardt's formulas,
    and the spectrum's tilt is not forgiven. It ignores the phase and much of the level, so sum it with another loss.

    Args:
        estimate: An array of shape (batch, sources, samples, channels).
        target: The true sources, of the same shape.
        mixture: An array of shape (batch, samples, channels); by default the sum of the targets.
        model: The model, whose `rate` is that of the audio; by default 16 kHz. Its frames have 512 samples at any rate.

    Examples:
        >>> import jax
        >>> target, noise = jax.random.normal(jax.random.key(0), (2, 1, 1, 4096, 1))
        >>> (disturbance(target + 0.1 * noise, target) < disturbance(target + noise, target)).tolist()
        [True]
    """
    pool, threshold, width, speech_band = _bark_bands(model.rate if model else 16000)
    signals = estimate, target, mixture_of(target, mixture)[:, None]
    ours, theirs, mixed = (matmul(dsp.power(spectrum(jnp.asarray(x).mT)), pool, jnp.float32) for x in signals)
    true_level, mixed_level = (
        (x * speech_band).sum(4, keepdims=True).mean((2, 3), keepdims=True) for x in (theirs, mixed)
    )
    level = jnp.maximum(true_level, QUIET_TARGET * mixed_level) + TINY
    ours, theirs = (x / level * LISTENING_LEVEL for x in (ours, theirs))

    # A listener adapts to each frame's gain.
    our_sum, true_sum = ((x * (x > threshold)).sum(4, keepdims=True) for x in (ours, theirs))
    ours *= ((true_sum + 5e3) / (our_sum + 5e3)).clip(3e-4, 5)

    heard, true = _loudness(ours, threshold), _loudness(theirs, threshold)
    audible = jnp.maximum(abs(heard - true) - 0.25 * jnp.minimum(heard, true), 0)
    excess = raised((ours + 50) / (theirs + 50), 1.2)
    added = audible * jnp.where(excess < 3, 0, jnp.minimum(excess, 12))
    symmetric = width * jnp.sqrt(BANDS * jnp.square(audible).sum(4) + 1e-8)
    emphasis = raised((true_sum[..., 0] + 1e5) / 1e7, -0.04)  # errors stand out in quiet frames
    return 0.1 * _over_frames(emphasis * symmetric) + 0.0309 * _over_frames(emphasis * width * added.sum(4))


def _bark_bands(rate: int) -> tuple[np.ndarray, np.ndarray, float, np.ndarray]:
    """The matrix from bins to bands, each band's threshold of hearing, their width in Bark, and which carry speech."""
    khz = np.fft.rfftfreq(N_FFT, 1000 / rate)
    barks = 13 * np.arctan(0.76 * khz) + 3.5 * np.arctan((khz / 7.5) ** 2)
    centres, width = np.linspace(barks[2], barks[-1], BANDS, retstep=True)
    pool = np.maximum(1 - abs(barks[:, None] - centres) / width, 0).astype(np.float32)
    at = np.interp(centres, barks, khz)
    threshold_db = 3.64 * at**-0.8 - 6.5 * np.exp(-0.6 * (at - 3.3) ** 2) + 1e-3 * at**4
    return pool, 10 ** (np.minimum(threshold_db, 100) / 10), float(width), (at > 0.3) & (at < 3.4)


def _loudness(power: Bands, threshold: np.ndarray) -> Bands:
    """Zwicker's law, in sones per Bark."""
    return jnp.maximum(0.187 * (2 * threshold) ** ZWICKER * (raised(0.5 + 0.5 * power / threshold, ZWICKER) - 1), 0)


def _over_frames(values: Float[Array, "batch sources channels frames"]) -> PerExample:
    """A cubic mean, since the worst moments decide. It levels off at 45, where a frame is already ruined."""
    return raised(example_means((45 * jnp.tanh(values / 45)) ** 3) + 1e-9, 1 / 3)
