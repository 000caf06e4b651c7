"""The classical enhancers through `jaxsep.load`, on clips of varied length, beside NumPy and noisereduce."""

from collections.abc import Callable
from functools import partial

import noisereduce
import numpy as np
from threadpoolctl import threadpool_limits

import jaxsep
from profiling.harness import compare
from profiling.peers import classical as peer
from profiling.signals import voice

RATE = 16000
SPECTRAL_GAINS = ("specsub", "wiener", "mmse", "logmmse", "mss-map")


def folder(count: int) -> list[np.ndarray]:
    """Bursts of a harmonic tone in white noise, 1.5 to 8 s long."""
    rng, clips = np.random.default_rng(0), []
    for seconds in rng.uniform(1.5, 8, count):
        time = np.arange(int(seconds * RATE)) / RATE
        bursts = voice(rng.uniform(100, 250), time) * np.maximum(np.sin(2 * np.pi * 2 * time), 0)
        clips.append((0.1 * bursts + 0.025 * rng.standard_normal(len(time))).astype(np.float32))
    return clips


def each(enhance: Callable, clips: list[np.ndarray]) -> Callable[[], list]:
    return lambda: [enhance(clip, RATE) for clip in clips]


def one_thread(call: Callable[[], list]) -> list:
    with threadpool_limits(1, "blas"):
        return call()


def main() -> None:
    for name in peer.GAINS:
        clips = folder(24 if name in SPECTRAL_GAINS else 4)
        plain = each(partial(peer.enhance, name), clips)
        contenders = {"jaxsep": each(jaxsep.load(name), clips)}
        if name in SPECTRAL_GAINS:
            contenders["NumPy"] = plain
            contenders["noisereduce"] = each(noisereduce.reduce_noise, clips)
            contenders["noisereduce, stationary"] = each(partial(noisereduce.reduce_noise, stationary=True), clips)
        else:
            contenders["NumPy, one BLAS thread"] = partial(one_thread, plain)  # threads slow small matrices
        compare(f"{name}, {len(clips)} clips, {sum(map(len, clips)) / RATE:.0f} s", contenders, repeats=3)
