"""Finding and reading audio files. soundfile reads PCM and lossless ones, and PyAV the rest."""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile

from jaxsep.audio.resample import Block, resample_blocks
from jaxsep.runtime.command import say
from jaxsep.runtime.errors import UserError

LOSSLESS = {".wav", ".wave", ".flac", ".aif", ".aiff", ".aifc", ".au", ".w64", ".rf64", ".sph"}
COMPRESSED = {".mp3", ".m4a", ".m4b", ".mp4", ".aac", ".ogg", ".oga", ".opus", ".wma", ".webm", ".mka", ".caf"}
BLOCK_SAMPLES = 1 << 16
LEAST_BYTES_A_SECOND = 100


def visible(folder: Path) -> list[Path]:
    """A folder's entries in order, less the hidden ones and the litter of macOS archives."""
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))


def is_audio(path: Path) -> bool:
    return path.suffix.lower() in LOSSLESS | COMPRESSED and not path.is_dir()


def find_audio(folder: Path) -> list[Path]:
    """Every audio file below a folder, in order."""
    found = []
    for path in visible(folder):
        if is_audio(path):
            found.append(path)
        elif path.is_dir() and not folder.resolve().is_relative_to(path.resolve()):  # a link may point back up
            found += find_audio(path)
    return found


class Header(NamedTuple):
    rate: int
    channels: int
    seconds: float
    """As the file claims, which compressed ones do only roughly; if it does not say, the most that it could hold."""


class _InOrder(soundfile.SoundFile):
    """soundfile seeks after every read, which fails in a FLAC file that was written to a pipe and has no length."""

    def seekable(self) -> bool:
        return False


@dataclass(frozen=True)
class AudioFile:
    """One audio stream of a file. Any fault in it raises a `UserError` that names the file."""

    path: Path
    stream: int = 0

    @property
    def rate(self) -> int:
        return self.header.rate

    @property
    def channels(self) -> int:
        return self.header.channels

    @cached_property
    def header(self) -> Header:
        with self._open() as file:
            longest = Path(self.path).stat().st_size / LEAST_BYTES_A_SECOND
            if isinstance(file, soundfile.SoundFile):
                seconds = file.frames / file.samplerate if file.frames < 2**62 else longest
                return Header(file.samplerate, file.channels, seconds)
            # Only a decoded frame is sure of its rate and channels: HE-AAC headers understate both.
            for frame in self._frames(file):
                return Header(frame.sample_rate, frame.layout.nb_channels, (file.duration or 0) / 1e6 or longest)
        raise self._empty()

    def blocks(self, rate: int | None = None) -> Iterator[Block]:
        """The float32 samples, a block at a time, at `rate` or the file's own."""
        return resample_blocks(self._checked_blocks(), self.rate, rate or self.rate)

    def read(self, rate: int | None = None) -> Block:
        return np.concatenate(list(self.blocks(rate)))

    def _checked_blocks(self) -> Iterator[Block]:
        samples = 0
        with self._open() as file:
            for block in _read_pcm(file) if isinstance(file, soundfile.SoundFile) else self._decode(file):
                if not np.isfinite(block).all():
                    raise UserError(f"{self.path} has NaN or infinite samples; export it again")
                samples += len(block)
                yield block
        if not samples:
            raise self._empty()

    def _decode(self, container: Any) -> Iterator[Block]:
        import av

        to_float = av.AudioResampler("flt", frame_size=BLOCK_SAMPLES)
        for frame in itertools.chain(self._frames(container), [None]):
            yield from (part.to_ndarray().reshape(-1, self.channels) for part in to_float.resample(frame))

    def _frames(self, container: Any) -> Iterator[Any]:
        """Real MP3s hold stray tags and padding, which a player skips."""
        import av

        decoded, skipped = 0, 0
        for packet in container.demux(audio=self.stream):
            try:
                frames = packet.decode()
            except av.InvalidDataError:
                skipped += 1
                continue
            decoded += len(frames)
            yield from frames
        if skipped > decoded:
            raise self._undecodable("most of it is not audio")
        if skipped:
            say(f"note: skipped {skipped} packets of {self.path} that are damaged or are not audio")

    @contextmanager
    def _open(self) -> Iterator[Any]:
        path = Path(self.path)
        if not path.is_file():
            raise UserError(f"{path} does not exist; check the path")
        if path.suffix.lower() in LOSSLESS:
            try:
                with _InOrder(os.fsencode(path) if os.name == "posix" else path) as file:
                    yield file
            except soundfile.LibsndfileError as error:
                raise self._undecodable(error.error_string) from None
            return

        import av  # slow to import, and most corpora never need it

        try:
            # A playlist in disguise must not make FFmpeg reach for the network.
            arguments: dict[str, Any] = {"options": {"protocol_whitelist": "file"}}
            if int(av.__version__.partition(".")[0]) < 19:  # the last for Python 3.11; it fails on tags in Latin-1
                arguments["metadata_errors"] = "ignore"
            with av.open(str(path.absolute()), **arguments) as container:
                if self.stream >= len(container.streams.audio):
                    raise self._undecodable(f"it has no audio stream {self.stream + 1}")
                yield container
        except UserError:
            raise
        except (av.FFmpegError, ValueError) as error:
            raise self._undecodable(getattr(error, "strerror", None) or str(error)) from None

    def _empty(self) -> UserError:
        return UserError(f"{self.path} is empty: it holds no samples")

    def _undecodable(self, reason: str) -> UserError:
        return UserError(f"cannot decode {self.path} ({reason.rstrip('.')}); replace or remove it")


def _read_pcm(file: soundfile.SoundFile) -> Iterator[Block]:
    while len(block := file.read(BLOCK_SAMPLES, "float32", always_2d=True)):
        yield block
