"""Run folders, on a disk or in a bucket: locking them, and checking that a command may resume their run."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from jaxsep.audio.files import visible
from jaxsep.inference.shipped import WEIGHTS_NAME
from jaxsep.runtime.buckets import as_path, download, is_remote, retried, upload
from jaxsep.runtime.command import say
from jaxsep.runtime.errors import UserError
from jaxsep.runtime.identity import digest
from jaxsep.runtime.locks import Busy, take_lock
from jaxsep.runtime.storage import cache_folder
from jaxsep.training.config import Config
from jaxsep.training.recordings import RECORDINGS_NAME
from jaxsep.training.settings_file import read_settings
from jaxsep.training.trackers import TRACKER_NAME

CONFIG_NAME, METRICS_NAME, EVENTS_NAME = "config.toml", "metrics.jsonl", "tensorboard"
ATTEMPTS, LAST_ATTEMPTS = 3, 8  # of an upload; training would wait for more at its next checkpoint


def run_folder(place: Path | str) -> "RunFolder":
    """The run folder at `place`, which is local or under gs://."""
    return BucketFolder(place) if is_remote(place) else RunFolder(place)


class RunFolder:
    """A run folder on a file system."""

    def __init__(self, place: Path | str) -> None:
        self.path = as_path(place, "--out")
        self.config = self.path / CONFIG_NAME
        self.weights = self.path / WEIGHTS_NAME
        self.checkpoints = self.path / "checkpoints"

    def saved_steps(self) -> list[int]:
        # In a bucket, `is_dir` would take a network failure for a run without checkpoints.
        found = self.checkpoints.iterdir() if self.checkpoints.exists() else ()
        return sorted(int(path.name) for path in found if path.name.isdigit())

    def stored_config(self) -> Config | None:
        """The settings of the run that is here, if it has saved anything."""
        if not self.path.exists():
            return None
        stored = read_settings(self.config) if self.config.exists() and self.checkpoints.is_dir() else {}
        if self.weights.exists() and not self.saved_steps():
            raise UserError(f"{self.path} has weights but no checkpoint to resume; use another --out, with --init-from")
        ours = {"model", "model.sources", "epoch_steps"} <= stored.keys()
        if not (ours or (self.path.is_dir() and self._is_bare())):
            raise UserError(f"{self.path} exists and is not a run folder; choose another --out")
        if not self.saved_steps():
            return None
        return Config.resolve(stored.pop("model", ""), changes=stored)

    def check_resumable(self, config: Config) -> None:
        if not (stored := self.stored_config()):
            return
        old, new = stored.identity(), config.identity()
        if changed := [name for name in new if old.get(name) != new[name]]:
            most = 1 if {"model", "task"} & set(changed) else 3  # the others would only follow from these
            listed = ", ".join(f"{name} = {old.get(name)}, not {new[name]}" for name in changed[:most])
            raise UserError(f"{self.path} was trained with {listed}; repeat its settings or choose another --out")

    @contextmanager
    def claim(self, config: Config) -> Iterator[Path]:
        """Locks the folder against other processes, and yields the local folder to work in."""
        self.path.mkdir(parents=True, exist_ok=True)
        busy = f"another process is training in {self.path}; wait or choose another --out"
        with take_lock(self.path / ".lock", busy):
            self.check_resumable(config)
            self.checkpoints.mkdir(exist_ok=True)
            for leftover in self.path.glob(".*.partial"):
                leftover.unlink()
            yield self.path

    def publish(self, work: Path, step: int, last: bool = False) -> None:
        """Uploads `work` up to the checkpoint of `step`, if the run is remote. `last` marks the final upload."""

    def _is_bare(self) -> bool:
        """Whether the folder is empty, or holds only what a run leaves if killed before it writes its settings."""
        return all(path.name == "checkpoints" and not visible(path) for path in visible(self.path))


class BucketFolder(RunFolder):
    """A run under gs://. Objects cannot be appended to or locked, so the work is done in a local copy.

    The newest command owns the run, as it should after a preemption. An older one stops at its next upload.
    The copy stays until it has been uploaded, and the next command on this machine goes on from it.
    """

    COMPLETE = ".uploaded"

    def saved_steps(self) -> list[int]:
        return [step for step in super().saved_steps() if self._marker(step).exists()]

    def stored_config(self) -> Config | None:
        retried(self.path.exists, 1)  # so that a lack of credentials is reported in one line
        return super().stored_config()

    @contextmanager
    def claim(self, config: Config) -> Iterator[Path]:
        self.check_resumable(config)
        owner = self.path / ".owner"
        with ExitStack() as stack:
            self._token = owner.read_text() if owner.exists() else ""
            self._unsent = bool(self._copy(config).saved_steps())
            try:
                if self._unsent:
                    stack.enter_context(self._copy(config).claim(config))
            except Busy:  # the last owner still runs on this machine
                self._unsent = False
            if not self._unsent:
                self._token = uuid.uuid4().hex
                owner.write_text(self._token)
                stack.enter_context(self._copy(config).claim(config))
            work = self._copy(config).path
            stack.callback(self._remove_if_sent, work)
            if not self._unsent and (steps := self.saved_steps()):
                retried(lambda: self._download(work, steps[-1]), ATTEMPTS)
            yield work

    def _copy(self, config: Config) -> RunFolder:
        """The local copy of the command that holds the token."""
        return RunFolder(cache_folder(config.cache) / "runs" / digest([str(self.path), self._token]))

    def _remove_if_sent(self, work: Path) -> None:
        if not self._unsent and not any(work.glob("wandb/offline-run-*")):  # `wandb sync` needs those
            shutil.rmtree(work, ignore_errors=True)

    def _download(self, work: Path, step: int) -> None:
        for name in (CONFIG_NAME, METRICS_NAME):
            download(self.path / name, work / name)
        if (self.path / TRACKER_NAME).exists():
            download(self.path / TRACKER_NAME, work / TRACKER_NAME)
        unfinished = work / "checkpoints" / f"{step}.partial"
        download(self.checkpoints / str(step), unfinished)
        unfinished.rename(unfinished.with_suffix(""))

    def publish(self, work: Path, step: int, last: bool = False) -> None:
        self._unsent = True
        try:
            retried(lambda: self._upload(work, step), LAST_ATTEMPTS if last else ATTEMPTS)
            self._unsent = False
        except OSError as error:
            failure = f"cannot upload step {step} to {self.path}: {error}"
            if last:
                raise OSError(f"{failure}; the run is kept in {work}, and the same command uploads it") from None
            say(f"note: {failure}; training goes on, and tries again")

    def _upload(self, work: Path, step: int) -> None:
        if (self.path / ".owner").read_text() != self._token:
            raise UserError(f"another command has taken over {self.path}, so this one stops")
        complete = self.saved_steps()
        (self.checkpoints / ".keep").write_text("")  # an object store has no empty folders
        for name in (CONFIG_NAME, RECORDINGS_NAME, METRICS_NAME, EVENTS_NAME):
            upload(work / name, self.path / name)
        if step not in complete:
            upload(work / "checkpoints" / str(step), self.checkpoints / str(step))
            self._marker(step).write_text("whole")  # only now, so that a marked checkpoint has all that it needs
        for name in (WEIGHTS_NAME, TRACKER_NAME):
            if (work / name).exists():
                upload(work / name, self.path / name)
        for old in set(super().saved_steps()) - set(sorted({*complete, step})[-2:]):
            if old < step:
                (self.checkpoints / str(old)).rmtree()

    def _marker(self, step: int) -> Any:
        return self.checkpoints / str(step) / self.COMPLETE
