"""Sends a run's settings and metrics to Weights & Biases or MLflow.

A thread follows metrics.jsonl. So a slow or broken tracker never holds training up, and catches up once it works.
"""

import importlib.util
import itertools
import json
import os
import re
import threading
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from jaxsep.runtime.command import say
from jaxsep.runtime.errors import UserError
from jaxsep.runtime.locks import take_lock
from jaxsep.runtime.storage import cache_folder, replacing
from jaxsep.training.settings_file import read_settings

TRACKER_NAME = "tracker.json"
PROJECT = "jaxsep"
POLL_SECONDS, RETRY_SECONDS, CLOSE_SECONDS = 2, 60, 60
ROWS_A_BATCH = 500
Row = dict[str, float]
_unanswered: list[threading.Thread] = []


def check_tracker(tracker: str | None) -> None:
    """Refuses a tracker whose client is not installed, before any training.

    Args:
        tracker: "wandb", "mlflow" or None.

    Examples:
        >>> check_tracker(None)
    """
    if tracker and not importlib.util.find_spec(tracker):
        raise UserError(f"--tracker {tracker} needs its client; run `pip install 'jaxsep[{tracker}]'`")


@contextmanager
def tracking(
    tracker: str | None, folder: Path, scores: Mapping[str, float] | None = None, name: str | None = None
) -> Iterator[None]:
    """Within the block, the rows of a run's metrics.jsonl go to the tracked run that the folder belongs to.

    Args:
        tracker: "wandb", "mlflow" or None.
        folder: A run folder with its config.toml. Its tracker.json keeps the tracked run's id and the last step sent.
        scores: Final scores to add to the tracked run.
        name: What the tracker calls the run; by default the folder's name.

    Examples:
        >>> with tracking(None, Path("runs/m1")):
        ...     pass
    """
    if not tracker:
        yield
        return
    follower = _Follower(tracker, folder, scores or {}, name or folder.name)
    follower.start()
    try:
        yield
    finally:
        follower.ended.set()
        # The runs of a pack end one after another, and one long wait is enough to tell that the tracker hangs.
        follower.join(POLL_SECONDS if any(other.is_alive() for other in _unanswered) else CLOSE_SECONDS)
        if follower.is_alive():
            _unanswered.append(follower)
            say(f"note: {tracker} does not answer; metrics.jsonl has every row")


class _Follower(threading.Thread):
    def __init__(self, tracker: str, folder: Path, scores: Mapping[str, float], name: str) -> None:
        super().__init__(name=name, daemon=True)
        self.tracker, self.folder, self.scores = tracker, folder, scores
        self.ended = threading.Event()
        self._client: _Wandb | _Mlflow | None = None

    def run(self) -> None:
        for attempt in itertools.count():
            last = self.ended.is_set()
            try:
                return self._follow()
            except Exception as error:  # the clients raise anything
                if not attempt:
                    cause = f"{type(error).__name__}: {error}".partition("\n")[0]
                    say(f"note: {self.tracker} failed ({cause}); training goes on, and metrics.jsonl has every row")
            if last:
                return
            self.ended.wait(RETRY_SECONDS)

    def _follow(self) -> None:
        file, known = self.folder / TRACKER_NAME, {}
        with suppress(FileNotFoundError, ValueError):
            known = json.loads(file.read_bytes())
        state = known.setdefault(self.tracker, {"id": None, "step": 0})

        def remember(**changes: Any) -> None:
            state.update(changes)
            with replacing(file) as temporary:
                temporary.write_text(json.dumps(known))

        if not self._client:
            settings = read_settings(self.folder / "config.toml")
            client = _Wandb if self.tracker == "wandb" else _Mlflow
            self._client = client(state["id"], self.name, self.folder, settings)
        remember(id=self._client.id, step=state["step"] if state["id"] == self._client.id else 0)
        for batch in self._batches():
            # After a kill, the steps since the last checkpoint are taken again, and were sent already.
            if rows := [row for row in batch if row["step"] > state["step"]]:
                self._client.log(rows)
                remember(step=rows[-1]["step"])
        self._client.close(self.scores, int(state["step"]))

    def _batches(self) -> Iterator[list[Row]]:
        with (self.folder / "metrics.jsonl").open("rb") as file:
            while True:
                last, lines = self.ended.is_set(), list(itertools.islice(file, ROWS_A_BATCH))
                if lines and not lines[-1].endswith(b"\n"):  # it is still being written
                    file.seek(-len(lines.pop()), os.SEEK_CUR)
                if lines:
                    yield [{name: x for name, x in json.loads(line).items() if x is not None} for line in lines]
                if len(lines) < ROWS_A_BATCH:
                    if last:
                        return
                    self.ended.wait(POLL_SECONDS)


def _sweep_of(folder: Path) -> str | None:
    """The name of the sweep whose trial the run is."""
    return folder.absolute().parents[1].name if (folder / ".trial.json").exists() else None


class _Wandb:
    def __init__(self, run_id: str | None, run_name: str, folder: Path, settings: dict[str, Any]) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        self.id = run_id or uuid.uuid4().hex[:16]
        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", PROJECT),
            dir=os.environ.get("WANDB_DIR", folder),
            id=self.id,
            name=run_name,
            group=_sweep_of(folder),
            config=settings,
            allow_val_change=True,
            resume="allow",
            reinit="create_new",  # the trials of a pack share a process
            settings=wandb.Settings(console="off", quiet=True, finish_timeout=CLOSE_SECONDS),
        )

    def log(self, rows: Sequence[Row]) -> None:
        for row in rows:
            self._run.log({name: x for name, x in row.items() if name != "step"}, step=int(row["step"]), commit=True)

    def close(self, scores: Mapping[str, float], step: int) -> None:
        self._run.summary.update(dict(scores))
        self._run.finish()


class _Mlflow:
    def __init__(self, run_id: str | None, run_name: str, folder: Path, settings: dict[str, Any]) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        from mlflow import MlflowClient, MlflowException
        from mlflow.entities import Param, RunTag

        cache_folder().mkdir(parents=True, exist_ok=True)
        with take_lock(cache_folder() / "mlflow.lock"):  # trials that start together would each create the database
            self._client = client = MlflowClient()
        if run_id:
            try:
                client.get_run(run_id)
            except MlflowException as error:
                if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                    raise
                run_id = None  # it is in another store, such as the default one of another working folder
        if not run_id:
            name = os.environ.get("MLFLOW_EXPERIMENT_NAME", PROJECT)
            found = client.get_experiment_by_name(name)
            experiment = found.experiment_id if found else client.create_experiment(name)
            tags = {"sweep": sweep} if (sweep := _sweep_of(folder)) else {}
            run_id = client.create_run(experiment, tags=tags, run_name=run_name).info.run_id
        self.id: str = run_id
        client.update_run(run_id, "RUNNING")
        # A parameter can never change, so a new value, as of `steps` on a resume, becomes a tag.
        stored, texts = client.get_run(run_id).data.params, {name: str(x) for name, x in settings.items()}
        client.log_batch(
            run_id,
            params=[Param(name, x) for name, x in texts.items() if name not in stored],
            tags=[RunTag(name, x) for name, x in texts.items() if stored.get(name, x) != x],
        )

    def log(self, rows: Sequence[Row]) -> None:
        from mlflow.entities import Metric

        now = int(1000 * time.time())
        values = ((name, x, int(row["step"])) for row in rows for name, x in row.items() if name != "step")
        metrics = [Metric(re.sub(r"[^\w./ -]", "_", name), x, now, step) for name, x, step in values]
        self._client.log_batch(self.id, metrics)

    def close(self, scores: Mapping[str, float], step: int) -> None:
        self.log([{**scores, "step": step}])
        self._client.set_terminated(self.id)
