"""The SDR of BSS Eval v3 (Vincent, Gribonval and Févotte, 2006), from which MIR-1K's GNSDR is made."""

from collections.abc import Sequence

import numpy as np

from jaxsep.metrics.projection import correlate, fit_filters
from jaxsep.metrics.ratios import decibels, products
from jaxsep.metrics.signals import Sliceable, batched


@batched
def filtered_sdr(reference: Sliceable, estimate: Sliceable) -> float:
    """SDR in dB over a whole track, which forgives any filter of 512 taps, as `bss_eval_sources` does.

    The score is held within -50 and 100 dB. Each channel of the estimate may draw on all of the reference's.

    Args:
        reference: The true source: (samples,), (samples, channels), or a batch of either, which gives an array.
        estimate: Its estimate, of the same shape.

    Examples:
        >>> source = np.pad(np.random.default_rng(0).standard_normal(2000), (0, 10))
        >>> filtered_sdr(source, 0.5 * np.roll(source, 10))
        100.0
    """
    return filtered_sdrs(reference, [estimate])[0]


def filtered_sdrs(reference: Sliceable, estimates: Sequence[Sliceable]) -> list[float]:
    """`filtered_sdr` of several `estimates` of one recording, with the work on their `reference` done once."""
    energies = [products(reference, estimate)[2] for estimate in estimates]
    signals = [x if len(x.shape) == 2 else x[:][:, None] for x in (reference, *estimates)]
    auto, cross = np.split(correlate(signals[:1], signals), [signals[0].shape[1]], axis=1)
    # The target is an orthogonal projection of the estimate, so its energy is their inner product.
    targets = np.einsum("oit,iot->o", fit_filters(auto, cross), cross).reshape(len(estimates), -1).sum(1)
    return [decibels(target, energy - target) for target, energy in zip(targets, energies, strict=True)]
