"""The one driver: resampling, channels, windows, batching and the residual, for every method."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxsep.audio.files import BLOCK_SAMPLES
from jaxsep.audio.resample import Block, resample_blocks
from jaxsep.audio.stream import Method, Sources, Stream
from jaxsep.inference.windows import SampleQueue, cut, join, spread_sample, without_offset
from jaxsep.runtime.errors import UserError
from jaxsep.runtime.settings import setting

MAX_CHANNELS = 256
MIN_RATE, MAX_RATE = 1000, 768_000

Reader = Callable[[], Iterable[Block]]
"""Gives a recording's blocks from its start, each time that it is called."""


@dataclass(frozen=True)
class Limit:
    """A setting of every enhancer."""

    limit_db: float | None = setting(None, "turn the noise down by no more than this", 0, 200)

    @property
    def kept(self) -> float:
        """The share of the noise that stays with the speech."""
        return 0 if self.limit_db is None else 10 ** (-self.limit_db / 20)


class Separator:
    """Turns a mixture into named sources, at the mixture's rate and length."""

    def __init__(self, method: Method, limit: Limit | None = None) -> None:
        self.method, self.kept = method, limit.kept if limit else 0
        self._streams: dict[tuple[int, int], Stream] = {}

    def __call__(self, audio: ArrayLike, rate: int, state: Any = None) -> dict[str, np.ndarray]:
        """Separates (samples,) or (samples, channels). `state`, from `fit`, saves fitting again."""
        read, channels = _reader(audio)
        parts = list(self.separate_blocks(read, rate, channels, state))
        sources = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        flat = np.ndim(audio) == 1 or self._stream(rate, channels).residual is None
        return {name: x[:, 0] if flat and x.shape[1] == 1 else x for name, x in sources.items()}

    def fit(self, audio: ArrayLike, rate: int) -> Any:
        """What the method learns from a recording before separating it, such as ICA's mixing matrix."""
        read, channels = _reader(audio)
        return _fit(self._stream(rate, channels), read, int(rate), channels)

    def separate_blocks(self, read: Reader, rate: int, channels: int, state: Any = None) -> Iterator[dict[str, Block]]:
        """Separates a recording of any length, a block at a time."""
        stream, rate = self._stream(rate, channels), int(rate)
        state = _fit(stream, read, rate, channels) if state is None else state
        mixture = SampleQueue()
        names: list[str] = []

        def remembered() -> Iterator[Block]:
            for block in read():
                mixture.push(block)
                yield block

        def chunks() -> Iterator[Block]:
            windows = cut(_prepared(remembered(), rate, stream), stream, channels)
            for sources, lengths in _one_ahead(_process(stream, state, windows)):
                names[:] = sources
                # Side by side as channels, the sources share one cross-fade and one resampler.
                stacked = np.concatenate([_from_rows(x, stream, channels) for x in sources.values()], axis=2)
                yield from (chunk[:length] for chunk, length in zip(stacked, lengths, strict=False))

        for block in resample_blocks(join(chunks(), stream.fade), stream.rate, rate):
            if not len(block := block[: mixture.length]):
                continue
            if not np.isfinite(block).all():
                raise UserError("the result is not finite; check the weights and the level of the input")
            original = mixture.take(len(block))
            sources = dict(zip(names, np.split(block, len(names), axis=1), strict=True))
            if self.kept:
                sources[names[0]] = sources[names[0]] + self.kept * (original - sum(sources.values()))
            if stream.residual:
                sources[stream.residual] = original - sum(sources.values())
            yield sources

    def _stream(self, rate: int, channels: int) -> Stream:
        if not MIN_RATE <= rate <= MAX_RATE or rate != int(rate):
            raise UserError(f"the rate must be a whole number of Hz from {MIN_RATE} to {MAX_RATE}, not {rate}")
        if channels > MAX_CHANNELS:
            raise UserError(f"{channels} channels are more than {MAX_CHANNELS}; audio is (samples, channels)")
        if (rate, channels) not in self._streams:
            self._streams[rate, channels] = self.method.stream(int(rate), channels)
        return self._streams[rate, channels]


def _reader(audio: ArrayLike) -> tuple[Reader, int]:
    samples = np.asarray(audio, np.float32)
    if samples.ndim not in (1, 2) or not samples.size:
        raise UserError(f"audio must be (samples,) or (samples, channels) and not empty, not {samples.shape}")
    if not np.isfinite(samples).all():
        raise UserError("the audio has NaN or infinite samples; remove them first")
    samples = samples.reshape(len(samples), -1)
    starts = range(0, len(samples), BLOCK_SAMPLES)
    return lambda: (samples[start : start + BLOCK_SAMPLES] for start in starts), samples.shape[1]


def _prepared(blocks: Iterable[Block], rate: int, stream: Stream) -> Iterator[Block]:
    """The recording as the method gets it. What is taken out here returns in the residual."""
    return resample_blocks(without_offset(blocks) if stream.residual else blocks, rate, stream.rate)


def _fit(stream: Stream, read: Reader, rate: int, channels: int) -> Any:
    sample = np.zeros((0, channels), np.float32)
    if stream.fit_samples:
        sample = spread_sample(_prepared(read(), rate, stream), stream.fit_samples)
    return stream.fit(_to_rows(sample[None], stream))


def _process(stream: Stream, state: Any, windows: Iterator[tuple[Block, int]]) -> Iterator[tuple[Sources, list[int]]]:
    while batch := list(itertools.islice(windows, stream.batch)):
        filler = [batch[-1][0]] * (stream.batch - len(batch))
        state, sources = stream.process(state, _to_rows(np.stack([w for w, _ in batch] + filler), stream))
        yield sources, [length for _, length in batch]


def _one_ahead(results: Iterator[Any]) -> Iterator[Any]:
    """Starts each result before handing over the last, so that the device works while the host writes."""
    waiting = list(itertools.islice(results, 1))
    for result in results:
        yield waiting.pop()
        waiting.append(result)
    yield from waiting


def _to_rows(windows: np.ndarray, stream: Stream) -> np.ndarray:
    """(chunks, samples, channels) -> a row for each group of channels. The last is repeated to fill one."""
    chunks, samples, channels = windows.shape
    groups = -(-channels // stream.channels)
    if channels % stream.channels:
        windows = windows[..., np.minimum(np.arange(groups * stream.channels), channels - 1)]
    grouped = windows.reshape(chunks, samples, groups, stream.channels).swapaxes(1, 2)
    return grouped.reshape(chunks * groups, samples, stream.channels)


def _from_rows(rows: ArrayLike, stream: Stream, channels: int) -> np.ndarray:
    """Undoes `_to_rows`, averaging the copies of a repeated channel."""
    grouped = np.asarray(rows).reshape(stream.batch, -1, *np.shape(rows)[1:])
    chunks = grouped.swapaxes(1, 2).reshape(stream.batch, stream.chunk, -1)
    if chunks.shape[2] <= channels:
        return chunks
    return np.concatenate([chunks[..., : channels - 1], chunks[..., channels - 1 :].mean(2, keepdims=True)], 2)
