"""Times contenders in turn, so that a noisy machine slows them alike."""

import statistics
import time
from collections.abc import Callable, Mapping

import jax


class Elapsed(float):
    """What a call returns if it timed itself, so that the trip to another process does not count."""


def seconds(call: Callable[[], object]) -> float:
    """The time of one call, including any JAX work in what it returns."""
    start = time.perf_counter()
    result = jax.block_until_ready(call())
    return result if isinstance(result, Elapsed) else time.perf_counter() - start


def compare(
    title: str, contenders: Mapping[str, Callable[[], object]], repeats: int = 7, primed: bool = False
) -> dict[str, float]:
    """Prints each contender's median, spread and first call, and its time relative to the first contender.

    With `primed`, each timed call follows an untimed one, as it does in a loop.
    """
    first_call = {name: seconds(call) for name, call in contenders.items()}
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, call in contenders.items():
            time.sleep(0.05)  # lets the last contender's threads stop spinning
            if primed:
                seconds(call)
            times[name].append(seconds(call))
    medians = {name: statistics.median(values) for name, values in times.items()}
    baseline = next(iter(medians.values()))
    print(f"\n{title}")
    for name, values in times.items():
        print(
            f"  {name:<44}{medians[name]:9.4f} s  ({min(values):.4f} to {max(values):.4f})"
            f"{medians[name] / baseline:7.2f}×   first call {first_call[name]:.1f} s",
            flush=True,
        )
    return medians
