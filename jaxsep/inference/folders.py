"""Separating files into folders, so that no output replaces anything but its own earlier version."""

import hashlib
import itertools
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from jaxsep.audio.encodings import Encoding
from jaxsep.audio.files import AudioFile, find_audio, is_audio, visible
from jaxsep.audio.writing import comment_of, write_sources
from jaxsep.inference.separator import Separator
from jaxsep.runtime.errors import UserError

TAG = "separated by jaxsep from "


def plan_outputs(inputs: Iterable[Path], out: Path) -> dict[Path, Path]:
    """The folder for each audio file in `inputs`: its name less the extension, then -2, -3, ... if taken."""
    names: dict[Path, tuple[Path, Path]] = {}
    for given in inputs:
        found = [given]
        if given.is_dir():
            found = find_audio(given)
            if out.resolve().is_relative_to(given.resolve()):  # a second run must not separate the first's output
                found = [path for path in found if not comment_of(path).startswith(TAG)]
            if not found:
                raise UserError(f"no audio files in {given}; give files, or a folder that holds some")
        for path in found:
            name = path.relative_to(given) if given.is_dir() else Path(path.name)
            names.setdefault(path.resolve(), (path, name.with_suffix("")))

    plan, taken = {}, set()
    for path, name in names.values():
        numbered = (out / (f"{name}-{number}" if number > 1 else name) for number in itertools.count(1))
        plan[path] = next(f for f in numbered if str(f).casefold() not in taken and _is_free(f, path))
        taken.add(str(plan[path]).casefold())
    return plan


def separate_file(separator: Separator, path: Path, folder: Path, encoding: Encoding) -> float:
    """Streams one file into folder/<source>.<suffix>, and returns the sources' gain. A failure leaves nothing."""
    audio = AudioFile(path)
    try:
        blocks = separator.separate_blocks(audio.blocks, audio.rate, audio.channels)
        own = (file for file in visible(folder) if comment_of(file) == _tag(path)) if folder.is_dir() else ()
        earlier = {file for file in own if file.suffix == encoding.suffix}
        written, gain = write_sources(blocks, folder, audio.header, encoding, _tag(path))
    finally:
        with suppress(OSError):
            folder.rmdir()  # only if it is empty
    if earlier.intersection(written):  # the rest of a result that this one replaces would no longer add up
        for file in earlier.difference(written):
            file.unlink()
    return gain


def _tag(path: Path) -> str:
    """Marks an output with its input, without giving the path away."""
    return TAG + hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:16]


def _is_free(folder: Path, source: Path) -> bool:
    if not folder.is_dir():
        return not folder.exists()
    return all(comment_of(path) == _tag(source) for path in visible(folder) if is_audio(path))
