"""Losses: functions of an estimate and a target that give one value for each example. Lower is better.

Both arguments have the shape (batch, sources, samples, channels). Every loss suits every model.
"""

from jaxsep.losses.combining import best_order, permutation_invariant, weighted_sum
from jaxsep.losses.perceptual import disturbance
from jaxsep.losses.spectral import compressed, mask, multi_resolution_stft
from jaxsep.losses.waveform import mae, mse, sdr, si_sdr

__all__ = [
    "best_order",
    "compressed",
    "disturbance",
    "mae",
    "mask",
    "mse",
    "multi_resolution_stft",
    "permutation_invariant",
    "sdr",
    "si_sdr",
    "weighted_sum",
]
