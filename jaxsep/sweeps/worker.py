"""What every job of a sweep does first: set its process up, and claim its trials."""

import io
import itertools
import os
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr
from typing import TextIO, TypeVar

import jax

from jaxsep import registry
from jaxsep.runtime.devices import prepare_heap
from jaxsep.runtime.errors import UserError
from jaxsep.runtime.locks import take_lock
from jaxsep.runtime.plugins import load_plugins
from jaxsep.sweeps.records import Record, Store
from jaxsep.sweeps.resources import ONE_TPU_HOST
from jaxsep.sweeps.stated import loss_of
from jaxsep.sweeps.trials import Trial
from jaxsep.training.stopping import on_stop_signals

T = TypeVar("T")


class Interrupted(Exception):
    """The job was told to stop, and has saved its place."""


class Lost(Exception):
    """The job ended without a result for its trials, as when its process dies."""


def run_job(job: Callable[[], T], plugins: Sequence[str] = (), on_host: bool = False) -> T:
    """Runs a job in a worker's process.

    Args:
        job: The job.
        plugins: Those that the sweep's command has loaded.
        on_host: Whether to keep the process off the accelerators, which are training.
    """
    os.environ.update(ONE_TPU_HOST)
    if on_host:
        jax.config.update("jax_platforms", "cpu")
    prepare_heap()  # a job begins by hashing its data in threads
    try:
        load_plugins(plugins)
    except Exception as error:  # such as a file that only the sweep's own machine has
        raise Lost(f"a worker cannot load a plugin: {_one_line(error)}") from None
    return job()


class _Stop(BaseException):
    """It passes through the `except Exception` of whatever a signal interrupts."""


@contextmanager
def raising_on_stop() -> Iterator[None]:
    """The first stop signal ends the block with `Interrupted`, so that files and processes are cleaned up."""
    signals = itertools.count()

    def stop() -> None:
        if not next(signals):
            raise _Stop

    try:
        with on_stop_signals(stop):
            yield
    except _Stop:
        raise Interrupted from None


@contextmanager
def claimed(trials: Sequence[Trial], store: Store) -> Iterator[list[Record]]:
    """Locks `trials` in `store`, sends stderr to their logs, and yields their records, which are written at the end.

    The caller may replace a record in the list. A lone trial's failure goes into its record, and a pack's is `Lost`.
    """
    if not store.logs.is_dir():
        raise Lost(f"a worker cannot see {store.out}; put --out on a file system that all nodes share")
    for trial in trials:  # its results would be recorded under the digest of other code
        if trial.plugin_digest and registry.source_digest(trial.model, loss_of(trial.settings)) != trial.plugin_digest:
            raise Lost("its plugin was edited after the sweep began, or differs on this node; run the sweep again")
    with ExitStack() as stack:
        store.active.mkdir(exist_ok=True)
        # This waits for any other process that has a trial. Taking the locks in order rules out a deadlock.
        for trial in sorted(trials, key=lambda trial: trial.name):
            stack.enter_context(take_lock(store.lock(trial)))
            (store.active / trial.name).touch()
            stack.callback((store.active / trial.name).unlink, missing_ok=True)
        logs = [stack.enter_context(store.log(trial).open("a", 1, "utf-8", "replace")) for trial in trials]
        records, failure = [store.read(trial) for trial in trials], None
        for trial, record, log in zip(trials, records, logs, strict=True):
            record.error = None
            log.write(f"{trial.label}\n")
        try:
            with redirect_stderr(_Tee(logs)), _timing_compiles() as seconds:
                yield records
        except Interrupted:
            raise
        except Exception as error:
            failure = error
        for trial, record in zip(trials, records, strict=True):
            record.compile_seconds += sum(seconds) / len(trials)
            if failure:
                record_failure(trial, record, store, failure)
                record.error = None if trials[1:] else record.error
            store.write(trial, record)
        if failure and trials[1:]:
            raise Lost(_one_line(failure))


def record_failure(trial: Trial, record: Record, store: Store, error: BaseException) -> None:
    """Puts the `error` in the `record` of `trial`, and in its log in `store`."""
    record.error = _one_line(error)
    with store.log(trial).open("a", encoding="utf-8", errors="replace") as log:
        log.writelines([f"error: {error}\n"] if _is_expected(error) else traceback.format_exception(error))


def _is_expected(error: BaseException) -> bool:
    return isinstance(error, UserError | OSError)


def _one_line(error: BaseException) -> str:
    return (str(error) if _is_expected(error) else f"{type(error).__name__}: {error}").partition("\n")[0]


class _Tee(io.TextIOBase):
    def __init__(self, files: Sequence[TextIO]) -> None:
        self._files = files

    def write(self, text: str) -> int:
        for file in self._files:
            if not file.closed:  # a library may keep stderr for longer than the job
                file.write(text)
        return len(text)


@contextmanager
def _timing_compiles() -> Iterator[list[float]]:
    """Collects the times that XLA spends compiling, or fetching from the cache what another trial compiled."""
    seconds: list[float] = []

    def listen(event: str, duration_secs: float, **kwargs: str | int) -> None:
        if event == "/jax/core/compile/backend_compile_duration":
            seconds.append(duration_secs)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seconds
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
