"""Random changes to speech and noise that stand in for other microphones, rooms and lines."""

import numpy as np
from jaxtyping import Float, Float16

POINTS = 257
"""Frequencies of a filter's response, evenly spaced from 0 to half the rate."""
OCTAVES = np.log2(np.arange(POINTS) + 1.0)
FADE_SAMPLES = 512

Response = Float[np.ndarray, " points"]


def random_filter(spread_db: float, rng: np.random.Generator) -> Response:
    """A tilt, and a gain in each octave."""
    knots = np.arange(9)
    gains_db = spread_db * (rng.standard_normal(len(knots)) + rng.normal(0, 0.3) * (knots - 4))
    return 10 ** (np.interp(OCTAVES, knots, gains_db) / 20)


def random_line(rate: int, rng: np.random.Generator) -> Response:
    """The band of a telephone line, or of a recording at a lower rate."""
    hertz = np.linspace(1, rate / 2, POINTS)
    low, high = rng.choice([1, rng.uniform(100, 350)]), rng.choice([rng.uniform(3300, 4000), rng.uniform(4000, 7000)])
    return np.clip((high - hertz) / 200, 0, 1) / np.sqrt(1 + (low / hertz) ** 6)


def add_pause(crop: Float16[np.ndarray, "samples channels"], rng: np.random.Generator) -> None:
    """Silences the start or the end of a crop, and now and then all of it."""
    crop = crop[:: rng.choice([1, -1])]
    length = int(len(crop) * (1 if rng.random() < 0.08 else rng.uniform(0.1, 0.7)))
    crop[:length] = 0
    fading = crop[length : length + FADE_SAMPLES]
    fading *= np.arange(len(fading))[:, None] / FADE_SAMPLES
