"""One run: how far it has come, its best weights, and what it writes to its folder."""

import json
import math
import statistics
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxsep.inference.loading import load
from jaxsep.inference.separator import Separator
from jaxsep.inference.shipped import WEIGHTS_NAME
from jaxsep.inference.weights import Weights, write_weights
from jaxsep.models.base import Variables
from jaxsep.runtime import hosts
from jaxsep.runtime.command import say
from jaxsep.runtime.errors import UserError
from jaxsep.runtime.storage import replacing
from jaxsep.training import checkpoints
from jaxsep.training.config import Config
from jaxsep.training.folder import CONFIG_NAME, EVENTS_NAME, METRICS_NAME, RunFolder
from jaxsep.training.logs import Logs
from jaxsep.training.recordings import write_recordings
from jaxsep.training.step import State
from jaxsep.training.trackers import tracking
from jaxsep.training.trainer import Trainer, starting_weights, to_host

Row = dict[str, Any]
OnMetrics = Callable[[int, dict[str, float]], object]

# The attributes that a checkpoint holds, by their stored names.
PROGRESS = {
    "data_digest": "_data_digest", "untrained": "initial_scores", "step": "step", "seconds": "seconds",
    "best_step": "best_step", "best": "scores",
}  # fmt: skip


class Run:
    """A training run, as `jaxsep.fit` returns it. Every host has one, and only the leader's writes anything.

    Attributes:
        config: its settings.
        folder: the path of its run folder.
        scores: the validation scores of its best weights: "valid_loss", "valid_sdr", and "valid_sdr_" + each source.
            Talkers have "valid_si_sdr" and its improvement, "valid_si_sdri", in place of each source's SDR.
        initial_scores: the same, before training.
        step: the steps that it has taken, over all resumes.
        best_step: the step of its best weights.
        seconds: how long it has trained, over all resumes.
        reason: why it stopped.
        parameters: the number of parameters in its model.
    """

    def __init__(self, config: Config, folder: RunFolder, on_metrics: OnMetrics | None = None) -> None:
        self.config, self.folder, self.on_metrics = config, folder.path, on_metrics
        self.scores: dict[str, float] = {}
        self.initial_scores: dict[str, float] = {}
        self.step, self.best_step, self.seconds, self.parameters = 0, 0, 0.0, 0
        self.reason = ""
        self.best_weights: Variables = {}
        self._store, self._resources = folder, ExitStack()
        self._data_digest, self._stopped_by_callback = "", False
        self._logs: Logs | None = None
        self._publishing: Future[None] | None = None
        self._saved_step, self._exported_step = 0, -1

    @cached_property
    def separator(self) -> Separator:
        """What `jaxsep.load` gives for the run's best weights."""
        return load(self.folder / WEIGHTS_NAME)

    @property
    def throughput(self) -> float:
        """The median training speed, in seconds of audio per second."""
        return statistics.median(self._logs.speeds) if self._logs and self._logs.speeds else math.nan

    @property
    def curve(self) -> list[tuple[int, float, float]]:
        """The step, the SDR and the loss of each validation, and of the best weights."""
        rows = {self.best_step: self.scores} if self.scores else {}
        rows |= self._logs.validations if self._logs else {}
        return [(step, rows[step]["valid_sdr"], rows[step]["valid_loss"]) for step in sorted(rows)]

    def __repr__(self) -> str:
        return f"<Run {self.folder}: {self.reason or 'training'} at step {self.step}>"

    def open(self, trainer: Trainer) -> State:
        """Claims the folder until `close`, and returns the state to go on from. A refusal changes nothing there."""
        with hosts.together():
            start, saved_step = None, 0
            if hosts.is_leader():
                start = None if self._store.saved_steps() else starting_weights(self.config)
                self._work: Path = self._resources.enter_context(self._store.claim(self.config))
                saved_step = max(RunFolder(self._work).saved_steps(), default=0)
        self.parameters, self._audio_seconds = trainer.parameters, trainer.audio_seconds
        if hosts.gather([saved_step > 0]).any():
            state = self._resume(trainer, saved_step)
        else:
            state = trainer.initial_state(start, self.config)
            self.best_weights = to_host(state.weights)
        self._data_digest = trainer.data_digest
        return state

    def begin(self, scores: dict[str, float] | None) -> None:
        """Starts the logs. If the run has no scores yet, `scores` are those of its `best_weights`."""
        if not self.step:
            self.initial_scores = scores or {}
        if not self.scores and scores and math.isfinite(scores["valid_loss"]):
            self.scores = scores
        self._last_logged = self.step, 0.0, 0.0
        if hosts.is_leader():
            with replacing(self._work / CONFIG_NAME) as temporary:
                temporary.write_text(self.config.to_toml(), "utf-8")
            write_recordings(self.config, self._work)
            self._logs = Logs(self._work / METRICS_NAME, self._work / EVENTS_NAME, self.step)
            self._resources.enter_context(tracking(self.config.tracker, self._work, name=self.folder.name))
            self._resources.enter_context(closing(self._logs))
            manager = checkpoints.checkpoint_manager(self._work / "checkpoints")
            self._checkpoints = self._resources.enter_context(manager)
            self._publisher = self._resources.enter_context(ThreadPoolExecutor(1))

    def reason_to_stop(self) -> str:
        """The limit that the run has reached, if any."""
        config = self.config
        if config.steps and self.step >= config.steps:
            return "reached its steps"
        if config.minutes is not None and self.step and self.seconds >= 60 * config.minutes:
            return "used its minutes"
        if config.patience and self.step - self.best_step >= config.patience * config.epoch_steps:
            return "stopped improving"
        return "was stopped by its callback" * self._stopped_by_callback

    def is_due(self) -> bool:
        """Whether the loop must `pause` after this step."""
        watched = self.on_metrics and self.step % self.config.log_every == 0
        return bool(watched or self._ends_epoch() or self._ends_interval() or self.reason_to_stop())

    def log(self, row: Row, always: bool = False) -> None:
        """Logs a step's `row` of metrics if `log_every` or `always` asks for it, and stops a run that has diverged."""
        if self.reason:
            return
        step, elapsed, waited, streak = (row.pop(name) for name in ("step", "elapsed", "waited", "streak"))
        if always or step % self.config.log_every == 0:
            steps, seconds, waiting = np.subtract((step, elapsed, waited), self._last_logged).tolist()
            self._last_logged = step, elapsed, waited
            row |= {"audio_seconds_per_second": steps * self._audio_seconds / seconds, "loader_wait": waiting / seconds}
            if self._logs:
                limits = (self.step, self.config.steps), (self.seconds / 60, self.config.minutes)
                self._logs.write({"step": step} | row, max((x / limit for x, limit in limits if limit), default=None))
            if self.on_metrics:
                answer = self.on_metrics(step, {name: float(value) for name, value in row.items()})
                stop = isinstance(answer, bool | np.bool_ | jax.Array) and bool(answer)
                self._stopped_by_callback = bool(hosts.gather([stop]).any())
        if streak >= self.config.max_bad_steps:
            raise UserError(
                f"{streak} steps in a row were not finite, up to step {step}; any checkpoint is from before them."
                " Train again with a lower --learning-rate"
            )

    def pause(self, row: Row, state: Callable[[], State], scores: Callable[[], Row], interrupted: bool) -> None:
        """Logs the latest step, and then validates, saves and finishes as far as each is due.

        Args:
            row: the step's metrics.
            state: gives the run's state.
            scores: validates its weights.
            interrupted: whether a signal has asked it to save and stop.
        """
        if self.reason:
            return
        due, finite = interrupted or self.is_due(), not row["streak"]
        if self._ends_epoch():
            self._keep_if_best(state, scores())
        self.log(row | (scores() if self._ends_epoch() or self.reason_to_stop() else {}), due)
        reason = self.reason_to_stop() or "interrupted" * interrupted
        if reason or (finite and self._ends_interval()):
            self._save(state())
        if reason:
            self.finish(reason, state, scores)

    def finish(self, reason: str, state: Callable[[], State], scores: Callable[[], Row]) -> None:
        """Ends the run for `reason`, exports its best weights and publishes its folder. The rest is as in `pause`."""
        # The last weights may be the best. They stay out of the checkpoint, so stopping never changes a run.
        if not self._ends_epoch() and reason != "interrupted":
            self._keep_if_best(state, scores())
        with hosts.together():
            if self._logs:
                self._wait()
                if self.scores and reason != "interrupted":
                    self._export(self.best_step, self.best_weights)
                self._store.publish(self._work, self._saved_step, last=True)
        self.reason = reason

    def close(self) -> None:
        """Waits for any save to finish, and unlocks the folder."""
        self._resources.close()
        self.best_weights = {}

    def trace(self) -> Any:
        """A context in which the steps are recorded for XProf and Perfetto."""
        return jax.profiler.trace(self._work / EVENTS_NAME, create_perfetto_trace=True) if self._logs else ExitStack()

    def _ends_epoch(self) -> bool:
        return self.step % self.config.epoch_steps == 0

    def _ends_interval(self) -> bool:
        return self.step % (self.config.checkpoint_every or self.config.epoch_steps) == 0

    def _keep_if_best(self, state: Callable[[], State], scores: Row) -> None:
        if scores["valid_loss"] < self.scores.get("valid_loss", math.inf):
            self.scores, self.best_step, self.best_weights = scores, self.step, to_host(state().weights)

    def _save(self, state: State) -> None:
        """Saves a checkpoint in the background. The best weights follow it, so they never lack a checkpoint."""
        if self._logs:
            self._wait()
            self._logs.sync()
            self._saved_step = self.step
            progress = {stored: getattr(self, name) for stored, name in PROGRESS.items()}
            arrays = {"state": to_host(state), "best": self.best_weights}
            checkpoints.save_checkpoint(self._checkpoints, self.step, arrays, progress)
            self._publishing = self._publisher.submit(self._after_save, self.best_step, self.best_weights)

    def _wait(self) -> None:
        if self._publishing:
            self._publishing.result()

    def _resume(self, trainer: Trainer, step: int) -> State:
        like = {"state": trainer.state_shapes, "best": trainer.state_shapes.weights}
        with hosts.together():
            if hosts.is_leader():
                arrays, progress = checkpoints.load_checkpoint(self._work / "checkpoints", step, like)
            else:
                arrays, progress = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), like), {}
        for stored, value in json.loads(hosts.text_from_leader(json.dumps(progress))).items():
            setattr(self, PROGRESS[stored], value)
        with hosts.together():
            trainer.check_same_data(self._data_digest)
        arrays = hosts.from_leader(arrays)
        self.best_weights, self._saved_step, self._exported_step = arrays["best"], self.step, self.best_step
        say(f"resuming at step {self.step}")
        if self._data_digest != trainer.data_digest:
            self.scores = {}
            say(
                "note: this release draws other examples and may hold out other files than the one that began the run,"
                ' so the best weights are scored again; "before" is not'
            )
        return trainer.replicate(arrays["state"])

    def _after_save(self, best_step: int, best_weights: Variables) -> None:
        checkpoints.wait_for_checkpoint(self._checkpoints)
        if best_step > self._exported_step:
            self._export(best_step, best_weights)
        self._store.publish(self._work, self._saved_step)

    def _export(self, step: int, variables: Variables) -> None:
        config = self.config
        write_weights(self._work / WEIGHTS_NAME, Weights(config.name, config.model, variables, config.task))
        self._exported_step = step
