"""Training examples: how a batch is drawn at random, and how the training step mixes it.

A draw chooses the position of each crop and the gains and filters with which the crops are mixed. The `resident` or the
`streaming` module then replaces the positions by the audio.
"""

from typing import Generic, NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float, Int, UInt32

from jaxsep import dsp
from jaxsep.audio.files import AudioFile
from jaxsep.data.augmentation import fades
from jaxsep.data.cache import Format
from jaxsep.data.clips import Clip
from jaxsep.data.rng import Rng

KEY_MULTIPLIER = np.uint32(0x9E3779B9)  # keeps one seed's late examples distinct from a nearby seed's first ones

Crops = TypeVar("Crops")
Table = np.ndarray | Array
Cursor = UInt32[Table, "3"]
"""A position in the stream of examples: the seed, then the high and the low 32 bits of the example's index."""


class CropPositions(NamedTuple):
    """The clip from which each crop is taken, and the sample at which it starts."""

    clips: Int[Array, "*batch crops"]
    """Indices into `Examples.clips`."""
    starts: Int[Array, "*batch crops"]


class Example(NamedTuple, Generic[Crops]):
    """One training example before mixing or, with a leading axis on every field, a batch of them."""

    crops: Crops
    """Float16 audio of shape (crops, samples, channels) or, before it has been read, its `CropPositions`."""
    gains: Float[Array, "*batch sources crops"]
    """Each source is this weighted sum of the crops."""
    swapped: Bool[Array, "*batch crops"] | None = None
    """Whether to exchange a crop's channels."""
    responses: Float[Array, "*batch crops frequencies"] | None = None
    """The magnitude response of each crop's filter, from 0 Hz to half the rate. Filtering preserves the level."""
    pauses: Int[Array, "*batch crops 2"] | None = None
    """How many samples to silence at each crop's start and at its end."""
    pause_gains: Float[Array, "*batch crops"] | None = None
    """The gain in each crop's pause, if it is not zero. One above 1 makes that end of the crop the louder one."""


class Draw(Protocol):
    """Draws one example. It is a pytree whose leaves are its lookup tables, so they are not compiled as constants."""

    def __call__(self, rng: Rng) -> Example[CropPositions]: ...


class Examples(NamedTuple):
    """An endless stream of random examples from one split of a corpus."""

    draw: Draw
    clips: list[Clip]
    form: Format
    files: list[list[AudioFile]]
    """The files of each song or utterance, followed by those of each kind of noise."""
    names: list[str]
    """The names of the songs or utterances."""


def cursor_at(seed: int, example: int) -> Cursor:
    """Returns the cursor of the example with this index. An index needs more than 32 bits after a day on eight GPUs."""
    return np.array([seed, *divmod(example, 2**32)], np.uint32)


def advance_cursor(cursor: Cursor, examples: int | Array) -> Cursor:
    """Moves a cursor forward by a number of examples."""
    seed, high, low = cursor
    moved = low + jnp.uint32(examples)
    return jnp.stack([seed, high + (moved < low), moved])


def draw_batch(draw: Draw, cursor: Cursor, rows: Int[Array, " batch"]) -> Example[CropPositions]:
    """Draws the given rows of the batch that starts at `cursor`. An example depends only on the seed and its index."""

    def example(row: Array) -> Example[CropPositions]:
        seed, high, low = advance_cursor(cursor, row)
        # The index goes into the key directly, because `fold_in` would add a third to the compilation time.
        return draw(Rng(jax.random.wrap_key_data(jnp.stack([~seed ^ high * KEY_MULTIPLIER, low]), impl="threefry2x32")))

    return jax.vmap(example)(rows)


def shapes_of(draw: Draw, form: Format, size: int) -> Example:
    """Returns the `jax.ShapeDtypeStruct`s of a batch of `size` examples whose audio has been read."""
    drawn = jax.eval_shape(draw_batch, draw, cursor_at(0, 0), np.arange(size))
    crops = jax.ShapeDtypeStruct((*drawn.crops.clips.shape, form.segment, form.channels), jnp.float16)
    return drawn._replace(crops=crops)


def mix(batch: Example) -> Float[Array, "batch sources samples channels"]:
    """Applies a batch's gains and augmentations to its crops.

    Args:
        batch: Examples whose crops have the shape (batch, crops, samples, channels).

    Returns:
        The sources, of shape (batch, sources, samples, channels). Their sum is the mixture.

    Examples:
        >>> crops = np.ones((1, 2, 4, 1), np.float16)
        >>> mix(Example(crops, gains=np.array([[[1.0, 0.0], [0.0, 0.5]]])))[0, :, 0, 0].tolist()
        [1.0, 0.5]
    """
    crops = batch.crops
    if batch.swapped is not None:
        crops = jnp.where(batch.swapped[:, :, None, None], crops[..., ::-1], crops)
    crops = jnp.asarray(crops, jnp.float32)
    if batch.pauses is not None:
        gains = fades(batch.pauses, crops.shape[2])
        if batch.pause_gains is not None:
            gains += (1 - gains) * batch.pause_gains[..., None]
        crops *= gains[..., None]
    if batch.responses is None:
        return _weighted_sums(batch.gains, crops)
    # The crops are summed as spectra, so that there is one inverse transform for each source and not for each crop.
    spectra = _weighted_sums(batch.gains, _filtered_spectra(crops, batch.responses))
    return dsp.irfft(spectra, crops.shape[2]).swapaxes(2, 3)


def _weighted_sums(gains: Float[Array, "batch sources crops"], crops: Array) -> Array:
    terms = [gains[:, :, index, None, None] * crops[:, None, index] for index in range(crops.shape[1])]
    return sum(terms[1:], terms[0])


def _filtered_spectra(
    crops: Float[Array, "batch crops samples channels"], responses: Array
) -> Complex[Array, "batch crops channels bins"]:
    spectra = dsp.rfft(crops.swapaxes(2, 3))
    positions = np.fft.rfftfreq(crops.shape[2]) * 2 * (responses.shape[2] - 1)
    low, high = (responses[:, :, None, rounding(positions).astype(int)] for rounding in (np.floor, np.ceil))
    gains = low + (high - low) * (positions % 1).astype(np.float32)
    power = dsp.power(spectra)
    gains *= jnp.sqrt(power.sum((2, 3), keepdims=True) / ((power * gains**2).sum((2, 3), keepdims=True) + 1e-20))
    return spectra * gains
