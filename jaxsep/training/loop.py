"""The one training loop, for a run on any devices and hosts, or for a pack of runs on one device."""

import functools
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from typing import Any

import jax

from jaxsep.runtime import hardware, hosts
from jaxsep.runtime.command import say
from jaxsep.runtime.devices import on_cpu
from jaxsep.runtime.sharing import check_hosts_share
from jaxsep.training.config import Config
from jaxsep.training.folder import RunFolder
from jaxsep.training.run import OnMetrics, Row, Run
from jaxsep.training.step import State
from jaxsep.training.stopping import stop_requests, voting
from jaxsep.training.trainer import Trainer

STEPS_QUEUED = 4  # on an accelerator, which would otherwise idle whenever the host is late by a step

Guard = Callable[[Run], AbstractContextManager[Any]]
"""A context manager round all the work for one run. In a pack, it keeps one run's failure from ending the others."""


def train(config: Config, folder: RunFolder, on_metrics: OnMetrics | None = None) -> Run:
    """Trains in `folder`, or resumes the run there, and leaves the best weights in it.

    Args:
        config: as `complete` returns it.
        folder: as `run_folder` returns it.
        on_metrics: called with each logged step and its metrics. If it returns True, the run stops.
    """
    check_hosts_share(folder.path)
    with hosts.together():
        hardware.check_gpu_is_used()
        if hosts.is_leader():
            folder.check_resumable(config)
        trainer = Trainer(config)  # bad data is refused before anything is written
    trainer.check_hosts_agree()
    if hosts.gather([on_metrics is not None]).any():  # all hosts must pause at the same steps
        on_metrics = on_metrics or (lambda *_: None)
    with closing(Run(config, folder, on_metrics)) as run:
        state = run.open(trainer)
        say(trainer.describe())
        begin_runs(trainer, [run], nullcontext)
        with stop_requests() as requested:  # to the end, since a second signal must not cut the last save short
            take_steps(trainer, [run], state, requested, nullcontext)
    hosts.gather([0])  # the leader may have waited for its tracker longer than JAX waits for a host at exit
    return run


def begin_runs(trainer: Trainer, runs: Sequence[Run], guard: Guard) -> None:
    """Scores the starting weights of those opened `runs` that need it, and starts their logs."""
    unscored = not all(run.scores for run in runs)
    scores = trainer.validate(trainer.stack([run.best_weights for run in runs])) if unscored else [None] * len(runs)
    for run, found in zip(runs, scores, strict=True):
        with guard(run), hosts.together():
            run.begin(found)


def take_steps(trainer: Trainer, runs: Sequence[Run], state: State, requested: threading.Event, guard: Guard) -> None:
    """Trains the `runs` from `state` until each has finished, or until a stop is `requested`."""
    for run, (its_state, its_scores) in zip(runs, _views(trainer, state, len(runs)), strict=True):
        with guard(run):
            if not run.reason and (reason := run.reason_to_stop()):
                run.finish(reason, its_state, its_scores)
    if all(run.reason for run in runs):
        return

    step, batches = trainer.compile(state), trainer.batches(*(run.step for run in runs))
    first_traced, last_traced = trainer.config.trace_steps or (0, 0)
    unread: deque[tuple[list[int], Any]] = deque()
    vote, seconds_before = voting(requested), [run.seconds for run in runs]
    origin, waited = time.perf_counter(), 0.0

    def read() -> list[Row]:
        """Each run's metrics of the oldest unread step, with the time so far spent stepping and waiting for data."""
        steps, metrics = unread.popleft()
        rows, clock = trainer.rows(metrics), {"elapsed": time.perf_counter() - origin, "waited": waited}
        return [{"step": number} | row | clock for number, row in zip(steps, rows, strict=True)]

    with ExitStack() as tracing:
        while active := [run for run in runs if not run.reason]:
            for run in active:
                run.step += 1
            if runs[0].step == first_traced:
                tracing.enter_context(runs[0].trace())
            asked = time.perf_counter()
            batch = next(batches)
            waited += time.perf_counter() - asked
            state, metrics = step(state, trainer.traced, batch)
            unread.append(([run.step for run in runs], jax.copy_to_host_async(metrics)))
            if runs[0].step == last_traced:
                jax.block_until_ready(metrics)
                tracing.close()

            interrupted, seconds = vote(metrics, any(run.is_due() for run in active))
            for run in active:
                run.seconds = seconds_before[runs.index(run)] + seconds
            pausing = interrupted or any(run.is_due() for run in active)
            # Metrics are read late, so that the device always has work queued.
            while len(unread) > (1 if pausing or on_cpu() else STEPS_QUEUED):
                for run, row in zip(runs, read(), strict=True):
                    with guard(run):
                        run.log(row)
            if pausing:
                rows, paused = read(), time.perf_counter()
                for run, row, views in zip(runs, rows, _views(trainer, state, len(runs)), strict=True):
                    with guard(run):
                        run.pause(row, *views, interrupted)
                origin += time.perf_counter() - paused


def _views(trainer: Trainer, state: State, count: int) -> list[tuple[Callable[[], State], Callable[[], Row]]]:
    """For each run, functions that give its state and its validation scores. The work is done once, if at all."""
    states = functools.cache(lambda: trainer.unstack(state))
    scores = functools.cache(lambda: trainer.validate(state.weights))

    def pick(whole: Callable[[], list], index: int) -> Any:
        return whole()[index]

    return [(functools.partial(pick, states, i), functools.partial(pick, scores, i)) for i in range(count)]
