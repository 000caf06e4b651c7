"""The driver that all methods share. It resamples, cuts, batches and joins the audio, and adds the residual."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxsep.audio.files import AudioFile
from jaxsep.audio.resample import Block, resample_blocks
from jaxsep.audio.samples import MAX_CHANNELS
from jaxsep.audio.stream import Method, Stream
from jaxsep.inference.batching import Batcher
from jaxsep.inference.recording import BlockReader, Mixture, Recording, fit
from jaxsep.inference.windows import from_rows
from jaxsep.runtime.errors import UserError
from jaxsep.runtime.settings import setting

MIN_RATE, MAX_RATE = 1000, 768_000

Blocks = Iterator[dict[str, Block]]


@dataclass(frozen=True)
class Limit:
    """The attenuation limit, which is a setting of every enhancer."""

    limit_db: float | None = setting(None, "turn the noise down by no more than this", 0, 200)

    @property
    def noise_gain(self) -> float:
        """The gain with which the noise is mixed back into the speech."""
        return 0 if self.limit_db is None else 10 ** (-self.limit_db / 20)


class Separator:
    """Separates mixtures into named sources, at each mixture's own rate and length. `jaxsep.load` returns one.

    Args:
        method: Any object whose `stream(rate, channels)` returns a `jaxsep.audio.stream.Stream`.
        limit: The attenuation limit of an enhancer.

    Examples:
        >>> def process(state, windows):
        ...     return state, {"half": windows / 2}
        >>> class Halves:
        ...     def stream(self, rate, channels):
        ...         return Stream(rate=rate, chunk=256, process=process, residual="rest")
        >>> sources = Separator(Halves())(np.ones((1000, 2)), 8000)
        >>> {name: audio.shape for name, audio in sources.items()}
        {'half': (1000, 2), 'rest': (1000, 2)}
    """

    def __init__(self, method: Method, limit: Limit | None = None) -> None:
        self.method, self.noise_gain = method, limit.noise_gain if limit else 0
        self._streams: dict[tuple[int, int], Stream] = {}

    @property
    def model(self) -> Any:
        """The Flax module of a network, to jit, differentiate or export with `variables`. Other methods have None."""
        return getattr(self.method, "model", None)

    @property
    def variables(self) -> Any:
        """The Flax variables of `model`."""
        return getattr(self.method, "variables", None)

    def __call__(self, audio: ArrayLike, rate: int, state: Any = None) -> dict[str, np.ndarray]:
        """Separates a recording that is in memory.

        Args:
            audio: The mixture, of shape (samples,) or (samples, channels). Integers are scaled to ±1.
            rate: Its sample rate in Hz.
            state: A result of `fit`, to use instead of fitting to this recording.

        Returns:
            Each source by name, as float32 in the shape of `audio`. The sources of ICA are of shape (samples,).
        """
        mixture = Mixture.of(audio, rate)
        return self._whole(self.separate_blocks(*mixture, state), mixture, np.ndim(audio))

    def map(self, recordings: Iterable[tuple[ArrayLike, int]]) -> Iterator[dict[str, np.ndarray]]:
        """Separates many recordings in order. Short ones share batches, so this is faster than a call for each.

        Args:
            recordings: Pairs of audio and sample rate, as for a call. They are read lazily.
        """
        finished, upcoming = itertools.tee((Mixture.of(audio, rate), np.ndim(audio)) for audio, rate in recordings)
        for blocks in self.separate_many(mixture for mixture, _ in upcoming):
            yield self._whole(blocks, *next(finished))

    def fit(self, audio: ArrayLike, rate: int) -> Any:
        """Returns what the method estimates from a recording before it separates, such as ICA's mixing matrix.

        Args:
            audio: The mixture, of shape (samples,) or (samples, channels).
            rate: Its sample rate in Hz.
        """
        mixture = Mixture.of(audio, rate)
        return fit(self._stream(rate, mixture.channels), mixture)

    def separate_blocks(self, read: BlockReader, rate: int, channels: int, state: Any = None) -> Blocks:
        """Separates a recording of any length, and yields the sources' blocks of shape (samples, channels) by name.

        Args:
            read: Returns the recording's float32 blocks from its start. Some methods call it twice.
            rate: The sample rate in Hz.
            channels: The number of channels.
            state: A result of `fit`, to use instead of fitting to this recording.
        """
        for blocks in self._separate([(Mixture(read, rate, channels), state)]):
            yield from blocks

    def separate_many(self, mixtures: Iterable[Mixture | AudioFile]) -> Iterator[Blocks]:
        """Separates recordings of any lengths, rates and channels, and fills each batch across them.

        Args:
            mixtures: The recordings, which are read lazily, a few batches ahead.

        Returns:
            For each recording in order, an iterator over its sources' blocks, which ends when the next is taken.
            An error in a recording is raised by its own iterator, and the others go on.
        """
        return self._separate((mixture, None) for mixture in mixtures)

    def _separate(self, mixtures: Iterable[tuple[Mixture | AudioFile, Any]]) -> Iterator[Blocks]:
        batcher = Batcher(Recording(mixture, state, self._stream) for mixture, state in mixtures)
        return (self._blocks(recording, batcher.chunks(recording)) for recording in batcher)

    def _blocks(self, recording: Recording, results: Iterator[tuple[dict[str, np.ndarray], int]]) -> Blocks:
        if not (first := next(results, None)):
            return
        stream, mixture, names = recording.stream, recording.mixture, list(first[0])
        stacks: Iterator[Any] = (
            [rows[:, :length] for rows in sources.values()] for sources, length in itertools.chain([first], results)
        )
        if stream.unordered:
            from jaxsep.inference.talker_order import keep_order  # SciPy is slow to import
            from jaxsep.inference.treble import treble_shares

            stacks = keep_order(map(np.stack, stacks), stream.rate, stream.fade)
        # Side by side as channels, the sources share one cross-fade and one resampler.
        chunks = (np.concatenate([from_rows(rows, mixture.channels) for rows in stack], axis=1) for stack in stacks)
        blocks = recording.join(chunks)
        if recording.tracks_band:
            blocks = (np.concatenate([block, recording.in_band.take(len(block))], 1) for block in blocks if len(block))
        for block in resample_blocks(blocks, stream.rate, int(mixture.rate)):
            if not len(block := block[: recording.pending.length]):
                continue
            if not np.isfinite(block).all():
                raise UserError("the result is not finite; check the weights and the level of the input")
            original = recording.pending.take(len(block))
            if recording.tracks_band:
                block, in_band = np.split(block, [-mixture.channels], axis=1)
            if stream.mutes and (muted := recording.muted.take(len(block))).any():
                block = block * ~np.tile(muted, len(names))
            sources = dict(zip(names, np.split(block, len(names), axis=1), strict=True))
            if stream.above_band and recording.tracks_band:
                sources[stream.above_band] = sources[stream.above_band] + (original - in_band)
            elif recording.tracks_band:
                shares = treble_shares(np.stack(list(sources.values())), int(mixture.rate))
                sources = {name: sources[name] + shares[i] * (original - in_band) for i, name in enumerate(names)}
            if self.noise_gain:
                sources[names[0]] = sources[names[0]] + self.noise_gain * (original - sum(sources.values()))
            if stream.residual:
                sources[stream.residual] = original - sum(sources.values())
            if stream.stems:
                sources = {name: sources[name] for name in stream.stems}
                sources["no_rest" if "rest" in sources else "rest"] = original - sum(sources.values())
            yield sources

    def _whole(self, blocks: Blocks, mixture: Mixture, dimensions: int) -> dict[str, np.ndarray]:
        parts = list(blocks)
        sources = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        stream = self._stream(mixture.rate, mixture.channels)
        named = stream.residual or stream.above_band or stream.stems or stream.unordered
        flat = dimensions == 1 or not named  # ICA's sources have no channels
        return {name: x[:, 0] if flat and x.shape[1] == 1 else x for name, x in sources.items()}

    def _stream(self, rate: int, channels: int) -> Stream:
        if not MIN_RATE <= rate <= MAX_RATE or rate != int(rate):
            raise UserError(f"the rate must be a whole number of Hz from {MIN_RATE} to {MAX_RATE}, not {rate}")
        if channels > MAX_CHANNELS:
            raise UserError(f"{channels} channels are more than {MAX_CHANNELS}; audio is (samples, channels)")
        if (rate, channels) not in self._streams:
            self._streams[rate, channels] = self.method.stream(int(rate), channels)
        return self._streams[rate, channels]
