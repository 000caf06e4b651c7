"""Decodes each file once, so that training reads only raw samples.

An entry is float16 samples, whose rounding stays 66 dB below the signal at any level, then the file's RMS as a
float64. It is named by the file's path, size and times, and appears by a rename, so runs can share the folder.
"""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float16
from rich.console import Console
from rich.progress import track

from jaxsep.audio.files import AudioFile
from jaxsep.runtime.errors import UserError
from jaxsep.runtime.storage import replacing


class Format(NamedTuple):
    """The examples that a network takes."""

    sources: tuple[str, ...]
    rate: int
    channels: int
    segment: int


class Clip(NamedTuple):
    source: AudioFile
    entry: Path
    samples: int
    rms: float

    def read_into(self, crop: Float16[np.ndarray, "samples channels"], start: int) -> int:
        """Fills `crop` from `start` on, as far as the clip goes, and returns the number of samples."""
        count = max(min(len(crop), self.samples - start), 0)
        with self.entry.open("rb", buffering=0) as file:
            file.seek(start * crop.strides[0])
            file.readinto(crop[:count].data)
        return count

    def loop_into(self, crop: Float16[np.ndarray, "samples channels"], start: int) -> None:
        """Fills all of `crop`, starting over at the clip's end."""
        filled = self.read_into(crop, start)
        while filled < len(crop):
            filled += self.read_into(crop[filled:], 0)


def decode_all(files: Sequence[AudioFile], rate: int, channels: int, cache: Path) -> dict[AudioFile, Clip]:
    console = Console(stderr=True)
    pool = ThreadPoolExecutor(os.cpu_count())
    try:
        clips = pool.map(lambda file: _clip(file, rate, channels, cache), files)
        shown = track(clips, "decoding", len(files), console=console, transient=True, disable=not console.is_terminal)
        return {clip.source: clip for clip in shown}
    finally:
        pool.shutdown(cancel_futures=True)  # a bad file is reported at once


def _clip(file: AudioFile, rate: int, channels: int, cache: Path) -> Clip:
    status = file.path.stat()
    identity = (
        file.path.resolve(),
        file.stream,
        status.st_size,
        status.st_mtime_ns,
        status.st_ctime_ns,
        rate,
        channels,
    )
    entry = cache / "audio" / f"{hashlib.sha256(ascii(identity).encode()).hexdigest()[:32]}.f16"
    if not entry.exists():
        _decode(file, rate, channels, entry)
    size = entry.stat().st_size - 8
    return Clip(file, entry, size // (2 * channels), float(np.fromfile(entry, np.float64, offset=size)[0]))


def _decode(file: AudioFile, rate: int, channels: int, entry: Path) -> None:
    if file.channels > channels > 1:
        raise UserError(f"{file.path} has {file.channels} channels; training takes mono or stereo, so mix it down")
    energy, count = 0.0, 0
    with replacing(entry) as temporary, temporary.open("wb") as output:
        for block in file.blocks(rate):
            if file.channels != channels:
                block = block.mean(1, keepdims=True).repeat(channels, 1)
            if abs(block).max(initial=0) > np.finfo(np.float16).max:
                raise UserError(f"{file.path} peaks far above full scale; normalise it")
            energy, count = energy + np.square(block, dtype=np.float64).sum(), count + block.size
            output.write(block.astype(np.float16).tobytes())
        output.write(np.float64(np.sqrt(energy / count)).tobytes())
