"""Compiles a workload, times it, and compares its speed with the hardware's peak."""

import functools
import statistics
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.compilation_cache import compilation_cache

from jaxsep.layers.matmul import precision_of
from jaxsep.profiler.flops import count_flops
from jaxsep.profiler.layers import LISTED_LAYERS, layer_of
from jaxsep.profiler.memory import peak_bytes
from jaxsep.profiler.trace import seconds_by_scope
from jaxsep.profiler.workloads import Workload
from jaxsep.runtime.compilation import compile_everything_afresh
from jaxsep.runtime.devices import on_cpu

WARM_UP = 2
WITHOUT_COMMAND_BUFFERS = {"xla_gpu_enable_command_buffer": ""}
"""Turns command buffers off for a trace, because inside one a library's kernel cannot be tied to its layer."""


def measure(workload: Workload, repeats: int, trace: Path | None, dump: Path | None) -> dict[str, Any]:
    """The workload's figures. With `trace`, one more call is traced into that folder, to find its costliest layers.

    With `dump`, the compiled program is written to that file.
    """
    cached = jax.config.values["jax_enable_compilation_cache"]
    compile_everything_afresh()  # or the compile time would be the cache's
    start = time.perf_counter()
    traced = workload.program.trace(*workload.arguments)
    lowered = traced.lower()
    compiled = lowered.compile()
    compile_seconds = time.perf_counter() - start
    jax.config.update("jax_enable_compilation_cache", cached)
    compilation_cache.reset_cache()
    if dump:
        dump.write_text(compiled.as_text(), "utf-8")

    def call() -> tuple[Any, float, float]:
        start = time.perf_counter()
        result = jax.block_until_ready(compiled(*workload.arguments))
        done = time.perf_counter()
        workload.arguments = workload.advance(workload.arguments, result)
        return workload.while_trips(result), done - start, time.perf_counter() - done

    trips, times, waits = zip(*[call() for _ in range(WARM_UP + repeats)][WARM_UP:], strict=True)
    seconds = statistics.median(times)
    flops = count_flops(traced.jaxpr.jaxpr, trips[-1])
    precision = jnp.dtype(workload.dtype).name
    figures = {
        "precision": precision,
        "compile_seconds": compile_seconds,
        "step_seconds": seconds,
        "step_seconds_min": min(times),
        "step_seconds_max": max(times),
        "audio_seconds_per_second": workload.audio_seconds / seconds,
        "loader_wait": sum(waits) / (sum(waits) + sum(times)),
        "peak_memory_bytes": peak_bytes(compiled),
        "executed_flops": flops.total(),
        "matmul_utilisation": flops.total() / seconds / (workload.devices * matmul_ceiling(precision)),
    }
    if not trace:
        return figures
    if jax.default_backend() == "gpu":
        compiled = lowered.compile(WITHOUT_COMMAND_BUFFERS)
        call()
    arguments = jax.block_until_ready(workload.arguments)  # so that the making of the batch stays out of the trace
    with jax.profiler.trace(trace, create_perfetto_trace=True):
        result = jax.block_until_ready(compiled(*arguments))
    workload.arguments = workload.advance(arguments, result)
    time_shares = _shares(seconds_by_scope(trace, compiled.as_text()), workload.layers)
    flop_shares = _shares(flops, workload.layers)
    ranked = sorted(time_shares | flop_shares, key=lambda name: (-time_shares[name], -flop_shares[name]))
    layers = [{"name": name, "time_share": time_shares[name], "flop_share": flop_shares[name]} for name in ranked]
    return figures | {"layers": layers[:LISTED_LAYERS]}


@functools.cache
def matmul_ceiling(dtype: str) -> float:
    """The operations a second that one device reaches on a large square matmul."""
    size = 2048 if on_cpu() else 8192
    square = jnp.ones((size, size), dtype)
    multiply = jax.jit(lambda x: jnp.dot(x, x, precision=precision_of(x), preferred_element_type=jnp.float32))
    times = []
    for _ in range(5):
        start = time.perf_counter()
        multiply(square).block_until_ready()
        times.append(time.perf_counter() - start)
    return 2 * size**3 / min(times)


def _shares(costs: Mapping[str, float], layers: Collection[str]) -> dict[str, float]:
    shares: dict[str, float] = defaultdict(float)
    total = sum(costs.values())
    for scope, cost in costs.items():
        shares[layer_of(scope, layers)] += cost / total
    return shares
