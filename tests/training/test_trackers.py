import json
import shutil
import subprocess
import sys
import threading
import time
from importlib.util import find_spec
from pathlib import Path

import pytest

from jaxsep import UserError
from jaxsep.training import trackers

LOOPBACK_ONLY = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]


def losses(folder):
    return [[row["step"], row["loss"]] for row in map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())]


@pytest.mark.slow
@pytest.mark.parametrize("tracker", ["wandb", "mlflow"])
def test_the_real_client_holds_one_run_for_each_folder_with_every_step_once(tracker, speech, tmp_path):
    if not find_spec(tracker):
        pytest.skip(f"needs {tracker}")
    if not shutil.which("unshare") or subprocess.run([*LOOPBACK_ONLY, "ip", "link", "set", "lo", "up"]).returncode:
        pytest.skip("needs a network namespace with only loopback")
    command = [*LOOPBACK_ONLY, sys.executable, Path(__file__).with_name("tracked_runs.py"), tracker, tmp_path, speech]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert ran.returncode == 0 and f"note: {tracker}" not in ran.stderr, ran.stderr

    resumed, *trials = sorted(json.loads(ran.stdout), key=lambda run: run["name"] != "run")
    assert resumed["loss"] == losses(tmp_path / "run") and (len(resumed["loss"]), resumed["steps"]) == (6, 6)
    assert [run["sweep"] for run in [resumed, *trials]] == [None, "seeds", "seeds"]
    for trial in trials:
        folder = tmp_path / "seeds" / "trials" / trial["name"]
        summary = json.loads(next(folder.glob("scores/*/summary.json")).read_text())
        assert trial["loss"] == losses(folder)
        assert trial["scores"]["valid/si_sdr"] == pytest.approx(summary["dnn"]["speech"]["si_sdr"], abs=1e-6)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """A run folder, and a client whose `log` the test supplies."""

    class Client:
        def __init__(self, run_id, run_name, folder, settings):
            self.id = run_id or "first"

        def close(self, *_):
            pass

        @staticmethod
        def write(*steps):
            with (tmp_path / "metrics.jsonl").open("a") as file:
                file.writelines(json.dumps({"step": step, "loss": None}) + "\n" for step in steps)

    (tmp_path / "config.toml").write_text("steps = 1")
    Client.write()
    monkeypatch.setattr(trackers, "_Mlflow", Client)
    for name in ("POLL_SECONDS", "RETRY_SECONDS"):
        monkeypatch.setattr(trackers, name, 0.01)
    return Client


def test_a_tracker_that_fails_is_noted_once_and_catches_up(run, tmp_path, capsys):
    sent, failures = [], threading.Semaphore(0)

    def fail(self, rows):
        failures.release()
        raise ConnectionError("no route\nto the server")

    run.log = fail
    with trackers.tracking("mlflow", tmp_path):
        run.write(1, 2)
        assert all(failures.acquire(timeout=60) for _ in range(3))
        run.log = lambda self, rows: sent.extend(rows)
        run.write(3)
    assert sent == [{"step": step} for step in (1, 2, 3)]
    (note,) = capsys.readouterr().err.splitlines()
    assert "mlflow failed (ConnectionError: no route); training goes on" in note


def test_a_tracker_that_hangs_delays_only_the_end_and_not_for_long(run, tmp_path, monkeypatch, capsys):
    release, start = threading.Event(), time.monotonic()
    run.log = lambda self, rows: release.wait(60)
    monkeypatch.setattr(trackers, "CLOSE_SECONDS", 0.05)
    with trackers.tracking("mlflow", tmp_path):
        run.write(*range(1, 2000))
    assert time.monotonic() - start < 30 and "does not answer" in capsys.readouterr().err
    release.set()


def test_steps_that_are_taken_again_after_a_kill_are_not_sent_again(run, tmp_path):
    sent = []
    run.log = lambda self, rows: sent.extend(row["step"] for row in rows)
    for steps in (range(1, 700), range(1, 1200)):
        (tmp_path / "metrics.jsonl").write_text("")
        with trackers.tracking("mlflow", tmp_path):
            run.write(*steps)
    assert sent == list(range(1, 1200))


def test_a_missing_client_is_refused_with_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(UserError, match=r"pip install 'jaxsep\[wandb\]'"):
        trackers.check_tracker("wandb")
