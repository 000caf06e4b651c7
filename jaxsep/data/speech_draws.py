"""Draws one example of noisy speech, either from a recorded pair or by adding noise to clean speech."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Float, Int

from jaxsep.audio.levels import noise_gain
from jaxsep.data.augmentation import random_bandpass, random_filters, random_pause
from jaxsep.data.cache import Format
from jaxsep.data.clips import Clip
from jaxsep.data.examples import CropPositions, Example, Table
from jaxsep.data.recordings import Timeline
from jaxsep.data.rng import Rng

if TYPE_CHECKING:
    from jaxsep.data.speech import SpeechMixing

FILTER_SCALES = np.array([1, 1.5, 1.5])  # multiples of `filter_db` for the speech and for each of the two noises
UNEVEN_DB = 10, 45


class PairDraw(struct.PyTreeNode):
    """Draws the same crop of a clean clip and of its noisy version, the next clip. The noise is their difference."""

    pairs: Timeline

    def __call__(self, rng: Rng) -> Example[CropPositions]:
        pair, start = self.pairs.sample(rng)
        return Example(
            CropPositions(2 * pair + jnp.arange(2), jnp.full(2, start)), jnp.array([[1, 0], [-1, 1]], jnp.float32)
        )


class NoisyDraw(struct.PyTreeNode):
    """Draws a crop of an utterance and one or two of noise. The clips are the utterances, then each kind of noise."""

    utterances: Timeline
    lengths: Int[Table, " clips"]
    levels: Float[Table, " clips"]
    kinds: Int[Table, "kinds 2"]
    """The index of the first clip of each kind of noise, and its number of clips. The last kind is synthetic."""
    mixing: "SpeechMixing" = struct.field(pytree_node=False)
    form: Format = struct.field(pytree_node=False)

    @classmethod
    def of(
        cls, mixing: "SpeechMixing", form: Format, utterances: Timeline, clips: Sequence[Clip], counts: Sequence[int]
    ) -> "NoisyDraw":
        """`counts` says how many of the last `clips` belong to each kind of noise."""
        lengths = np.array([clip.samples for clip in clips], np.int32)
        levels = np.array([clip.rms for clip in clips], np.float32)
        firsts = len(clips) - sum(counts) + np.cumsum(counts) - counts
        return cls(utterances, lengths, levels, np.stack([firsts, counts], 1).astype(np.int32), mixing, form)

    def __call__(self, rng: Rng) -> Example[CropPositions]:
        mixing, layers = self.mixing, 2 if self.mixing.layered else 1
        speech, start = self.utterances.sample(rng, 1)
        recorded = len(self.kinds) - 1
        kinds = jnp.where(rng.bernoulli(mixing.generated, layers), recorded, rng.randint(recorded, layers))
        firsts, counts = self.kinds[kinds].T
        noises = firsts + rng.randint(counts, layers)
        positions = CropPositions(
            jnp.append(speech, noises), jnp.append(start, rng.randint(self.lengths[noises], layers))
        )

        gains = noise_gain(self.levels[speech], self.levels[noises], rng.choice(mixing.snrs))
        if mixing.layered:
            quieter = rng.bernoulli(mixing.layered) * 10 ** (rng.uniform(-15, 0) / 20)
            gains *= jnp.append(1, quieter) / jnp.sqrt(1 + quieter**2)
        example = Example(positions, jnp.eye(2, 1 + layers, dtype=jnp.float32).at[1, 1:].set(gains))

        if mixing.pauses or mixing.uneven:
            example = self._with_pause(example, rng)
        if mixing.filter_db or mixing.narrow:
            filters = random_filters(mixing.filter_db * FILTER_SCALES[: 1 + layers], rng)
            bandpass = jnp.where(rng.bernoulli(mixing.narrow), random_bandpass(self.form.rate, rng), 1)
            example = example._replace(responses=filters * bandpass)
        return example

    def _with_pause(self, example: Example[CropPositions], rng: Rng) -> Example[CropPositions]:
        """Silences one end of the speech or of every crop, or else makes that end of the speech louder."""
        mixing, is_speech = self.mixing, np.arange(example.gains.shape[1]) == 0
        paused, span = rng.bernoulli(mixing.pauses), random_pause(self.form.segment, rng)
        silenced = paused & (is_speech | (rng.bernoulli(mixing.mutes) if mixing.mutes else False))
        if not mixing.uneven:
            return example._replace(pauses=silenced[:, None] * span)
        # The SNR stays that of the quiet part, so that a quiet talker is never buried in the noise.
        louder = is_speech & ~paused & rng.bernoulli(mixing.uneven / max(1 - mixing.pauses, mixing.uneven))
        gains = louder * 10 ** (rng.uniform(*UNEVEN_DB) / 20)
        return example._replace(pauses=(silenced | louder)[:, None] * span, pause_gains=gains)
