"""Training examples. The host only reads crops and draws numbers; the device does the arithmetic."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Float16

from jaxsep import dsp
from jaxsep.audio.files import AudioFile
from jaxsep.data.cache import Clip, Format, decode_all
from jaxsep.data.corpus import common_length
from jaxsep.runtime.command import say

PREFETCHED_BATCHES = 4


class Example(NamedTuple):
    """One example or, with a leading axis on every field, a batch."""

    crops: Float16[np.ndarray, "*batch crops samples channels"]
    gains: Float[np.ndarray, "*batch sources crops"]
    """Each source is this weighted sum of the crops."""
    swapped: Bool[np.ndarray, "*batch crops"]
    """Whether to exchange a crop's channels."""
    responses: Float[np.ndarray, "*batch crops frequencies"] | None = None
    """A filter for each crop, from 0 Hz to half the rate. It changes the colour and keeps the level."""


class Examples(NamedTuple):
    """An endless supply of examples from one part of a corpus."""

    draw: Callable[[np.random.Generator], Example]
    contents: list[tuple[str, int]]
    """The name and length of each song or utterance."""
    noise: Sequence[list[int]] = ()
    """The lengths of each kind's recordings."""

    def batches(
        self, size: int, seed: int, start: int = 0, stop: int | None = None, share: slice = slice(None)
    ) -> Iterator[Example]:
        """A share of each batch. Batch n depends on the seed and n alone, so resuming is slicing."""
        import grain  # slow to import, and inference never needs it

        examples = grain.MapDataset.range(2**48).random_map(lambda _, rng: self.draw(rng), seed=seed)

        def read(number: int) -> Example:
            drawn: list[Any] = [examples[number * size + index] for index in range(size)[share]]
            return jax.tree.map(lambda *fields: np.stack(fields), *drawn)

        batches = grain.MapDataset.range(start, stop or 2**31).map(read)
        return iter(batches.to_iter_dataset(grain.ReadOptions(2, PREFETCHED_BATCHES)))


class Recordings:
    """Groups of files that belong together, such as a song's stems, decoded at each playing speed."""

    def __init__(self, files: list[list[AudioFile]], speeds: Sequence[float], form: Format, cache: Path) -> None:
        self.groups: list[list[Clip]] = []
        for speed in speeds or (1,):
            rate = round(form.rate / speed)
            clips = decode_all([file for group in files for file in group], rate, form.channels, cache)
            self.groups += [_aligned([clips[file] for file in group], rate) for group in files]
        self.segment, self.ends = form.segment, np.cumsum([group[0].samples for group in self.groups])

    def place(self, rng: np.random.Generator) -> tuple[list[Clip], int]:
        """A group, drawn by its length, and where a crop of it starts."""
        group = self.groups[self.ends.searchsorted(rng.integers(self.ends[-1]), "right")]
        return group, int(rng.integers(max(group[0].samples - self.segment, 0) + 1))


def _aligned(clips: list[Clip], rate: int) -> list[Clip]:
    """Clips that belong together, trimmed to one length."""
    length, trimmed = common_length([(clip.source.path, clip.samples) for clip in clips], rate)
    if trimmed > 1:  # resampling may round differently
        say(f"note: {clips[0].source.path} and its fellows differ by {trimmed} samples, and are trimmed")
    return [clip._replace(samples=length) for clip in clips]


def mix(batch: Example) -> Float[Array, "batch sources samples channels"]:
    """The sources of a batch. Their sum is the mixture."""
    crops = jnp.where(batch.swapped[:, :, None, None], batch.crops[..., ::-1], batch.crops).astype(jnp.float32)
    if batch.responses is not None:
        crops = _filtered(crops, batch.responses)
    terms = [batch.gains[:, :, index, None, None] * crops[:, None, index] for index in range(crops.shape[1])]
    return sum(terms[1:], terms[0])


def _filtered(crops: Float[Array, "batch crops samples channels"], responses: np.ndarray) -> Array:
    spectra = jnp.fft.rfft(crops.swapaxes(2, 3))
    places = np.fft.rfftfreq(crops.shape[2]) * 2 * (responses.shape[2] - 1)
    low, high = (responses[:, :, None, rounded(places).astype(int)] for rounded in (np.floor, np.ceil))
    gains = low + (high - low) * (places % 1).astype(np.float32)
    power = dsp.power(spectra)
    gains *= jnp.sqrt(power.sum((2, 3), keepdims=True) / ((power * gains**2).sum((2, 3), keepdims=True) + 1e-20))
    return jnp.fft.irfft(spectra * gains, crops.shape[2]).swapaxes(2, 3)
