"""Writing a recording's sources as files, block by block, so that all appear whole or none does."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np
import soundfile

from jaxsep.audio.encodings import Encoding
from jaxsep.audio.files import BLOCK_SAMPLES, Header
from jaxsep.audio.resample import Block
from jaxsep.runtime.storage import replacing

WAV_LIMIT_BYTES = 3.5 * 2**30  # short of 4 GiB, since a compressed file only estimates its length


def write_sources(
    blocks: Iterable[Mapping[str, Block]], folder: Path, like: Header, encoding: Encoding, comment: str
) -> tuple[list[Path], float]:
    """Writes folder/<source>.<suffix>, and returns the files and their one gain, which is 1 unless they would clip.

    Each file's comment is "<comment> as <source>".
    """
    if encoding.subtype == "FLOAT":
        return _write(blocks, folder, like, encoding, comment), 1.0
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:  # the gain depends on the last sample, so the sources wait in nameless files
        spools: dict[str, IO[bytes]] = {}
        peak = 1.0
        for sources in blocks:
            for name, block in sources.items():
                if name not in spools:
                    encoding.check(block.shape[1], like.rate)
                    spools[name] = stack.enter_context(tempfile.TemporaryFile(dir=folder))
                spools[name].write(block.tobytes())
                peak, channels = max(peak, float(abs(block).max())), block.shape[1]
        replays = zip(*(_replay(spool, channels) for spool in spools.values()), strict=True)
        scaled = ({name: x / peak for name, x in zip(spools, row, strict=True)} for row in replays)
        return _write(scaled, folder, like, encoding, comment), 1 / peak


def comment_of(path: Path) -> str:
    """What `write_sources` put in a file, or nothing for any other file."""
    try:
        with path.open("rb") as raw, soundfile.SoundFile(raw) as file:
            return file.comment
    except (soundfile.LibsndfileError, OSError):
        return ""


def _replay(spool: IO[bytes], channels: int) -> Iterator[Block]:
    spool.seek(0)
    while data := spool.read(4 * channels * BLOCK_SAMPLES):
        yield np.frombuffer(data, np.float32).reshape(-1, channels)


def _write(
    blocks: Iterable[Mapping[str, Block]], folder: Path, like: Header, encoding: Encoding, comment: str
) -> list[Path]:
    large = encoding.container == "WAV" and like.seconds * like.rate * like.channels * 4 > WAV_LIMIT_BYTES
    options = {"subtype": encoding.subtype, "format": "RF64" if large else encoding.container, "closefd": False}
    writers: dict[Path, soundfile.SoundFile] = {}
    try:
        with ExitStack() as renames, ExitStack() as files:  # every file is closed before any is renamed
            for sources in blocks:
                for name, block in sources.items():
                    if (path := folder / f"{name}{encoding.suffix}") not in writers:
                        raw = files.enter_context(renames.enter_context(replacing(path)).open("wb"))
                        writer = soundfile.SoundFile(raw.fileno(), "w", like.rate, block.shape[1], **options)
                        writers[path] = files.enter_context(writer)
                        writer.comment = f"{comment} as {name}"
                    writers[path].write(block)
    except soundfile.LibsndfileError as error:
        raise OSError(f"cannot write to {folder} ({error.error_string}); is the disk full?") from None
    return list(writers)
