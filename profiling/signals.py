"""Test signals that the benchmarks share."""

import numpy as np


def voice(pitch: float | np.ndarray, time: np.ndarray) -> np.ndarray:
    """A harmonic tone with vibrato."""
    cycles = pitch * (time + 0.005 * np.sin(2 * np.pi * 3 * time))
    return sum(np.sin(2 * np.pi * harmonic * cycles) / harmonic for harmonic in range(1, 12))
