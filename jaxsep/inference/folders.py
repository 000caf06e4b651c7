"""Separating files into folders, so that no output replaces anything but its own earlier version."""

import hashlib
import itertools
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock

from jaxsep.audio.encodings import Encoding
from jaxsep.audio.files import AudioFile, find_files, is_audio, visible
from jaxsep.audio.writing import mark_of, write_sources
from jaxsep.inference.separator import Blocks
from jaxsep.runtime.command import say
from jaxsep.runtime.errors import UserError
from jaxsep.runtime.locks import Busy, take_lock

MARK = "separated by jaxsep from "
PROBE_BYTES = 1 << 16
LOCK = ".separating"


class Outputs:
    """Gives each audio file in `inputs` a folder in `out`: its name less the extension, then -2, -3, ... if taken."""

    def __init__(self, inputs: Iterable[Path], out: Path) -> None:
        self.out, self._taken = out, set[str]()
        self.passed_over: list[Path] = []
        """The other files in the folders among `inputs`."""
        self._names: dict[Path, tuple[Path, Path]] = {}
        for given in inputs:
            found = {given: Path(_real(given).name if given.is_dir() else given.name)}
            if given.is_dir():  # a folder without audio stays in the list, so that it is reported later
                files = find_files(given)
                self.passed_over += itertools.filterfalse(is_audio, files)
                found = {f: f.relative_to(given) for f in files if is_audio(f) and not self._is_output(f)} or found
            for path, name in found.items():
                self._names.setdefault(_real(path), (path, name.with_suffix("")))
        self.inputs = [path for path, _ in self._names.values()]

    def write(self, blocks: Blocks, audio: AudioFile, encoding: Encoding) -> tuple[Path, float]:
        """Streams an input's sources into their folder, and returns it and their gain. A failure leaves nothing."""
        if audio.path.is_dir():
            raise UserError(f"no audio files in {audio.path}; give files, or a folder that holds some")
        blocks, mark = itertools.chain([next(blocks)], blocks), _mark(audio)  # most faults show before a folder is made
        with self._claim(self._names[_real(audio.path)][1], mark) as folder:
            # A file that the user has renamed is theirs to keep.
            earlier = {file for file in folder.glob(f"*{encoding.suffix}") if mark_of(file) == f"{mark} as {file.stem}"}
            written, gain = write_sources(blocks, folder, audio, encoding, mark)
            if earlier.intersection(written):  # the rest of a result that this one replaces would no longer add up
                for file in sorted(earlier.difference(written)):
                    file.unlink()
                    say(f"note: removed {file}, which belonged to the result that this one replaces")
        return folder, gain

    @contextmanager
    def _claim(self, name: Path, mark: str) -> Iterator[Path]:
        numbered = (self.out / (f"{name}-{number}" if number > 1 else name) for number in itertools.count(1))
        untaken = (folder for folder in numbered if str(folder).casefold() not in self._taken)
        with ExitStack() as held:
            for folder in untaken:
                # Another command may finish between the first look and the lock.
                if self._is_free(folder, mark) and _hold(folder, held) and self._is_free(folder, mark):
                    break
                held.close()
            self._taken.add(str(folder).casefold())
            for later in itertools.takewhile(lambda folder: os.path.lexists(folder / LOCK), untaken):
                with ExitStack() as briefly:  # a command that was killed may have had a higher number
                    _hold(later, briefly)
            yield folder

    def _is_free(self, folder: Path, mark: str) -> bool:
        if not folder.is_dir():
            return not os.path.lexists(folder)
        files = filter(is_audio, visible(folder))
        return all(mark_of(file).startswith(mark) and _real(file) not in self._names for file in files)

    def _is_output(self, path: Path) -> bool:
        """A second run over a folder that holds `out` must not separate the first's results."""
        return _real(path).is_relative_to(_real(self.out)) and mark_of(path).startswith(MARK)


def _hold(folder: Path, stack: ExitStack) -> bool:
    """Locks a folder until `stack` closes, unless another command has, and clears what a killed one left in it."""

    def release() -> None:
        (folder / LOCK).unlink(missing_ok=True)
        lock.__exit__(None, None, None)
        with suppress(OSError):
            folder.rmdir()  # only if it is empty

    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = _lock(folder)
    except (Busy, filelock.Timeout):
        return False
    stack.callback(release)
    for partial in folder.glob(f".{'[0-9a-f]' * 32}.partial"):
        partial.unlink()
    return True


def _lock(folder: Path) -> filelock.AcquireReturnProxy:
    try:
        return take_lock(folder / LOCK, "busy")
    except Busy:
        raise
    except UserError:  # a share without locks; a marker that a lost machine leaves only sends results to NAME-2
        return filelock.SoftFileLock(folder / f"{LOCK}.pid").acquire(blocking=False)


def _mark(audio: AudioFile) -> str:
    """Returns a tag that ties an output to its input's path and content, without revealing the path."""
    digest = hashlib.sha256(os.fsencode(_real(audio.path)))
    with audio.path.open("rb") as file:
        size = audio.path.stat().st_size
        for start in (0, size // 2, max(size - PROBE_BYTES, 0)):
            file.seek(start)
            digest.update(b"%d" % size + file.read(PROBE_BYTES))
    if audio.stream is not None:
        digest.update(b"track %d" % audio.stream)
    return MARK + digest.hexdigest()[:16]


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # `resolve` raises on a link to itself
