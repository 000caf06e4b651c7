"""Coordinates the hosts of a multi-host training run. On a single host, none of this has any effect."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import NamedSharding, PartitionSpec

from jaxsep.runtime import hardware
from jaxsep.runtime.command import say
from jaxsep.runtime.compilation import compile_everything_afresh
from jaxsep.runtime.devices import data_mesh
from jaxsep.runtime.errors import UserError

T = TypeVar("T")
LOST_HOST_SECONDS = 30
LATE_HOST_SECONDS = 900


def join(coordinator: str | None, count: int | None, index: int | None) -> None:
    """Connects to the other hosts. This must happen before JAX uses a device.

    Args:
        coordinator: The ADDRESS:PORT of host 0, or "auto" to detect the cluster. With None, there is either one host or
            the hosts are already connected.
        count: The number of hosts.
        index: This host's index, counted from 0.
    """
    if coordinator and not jax.distributed.is_initialized():
        _connect(coordinator, count, index)
    if jax.process_count() > 1:
        if not jax.distributed.is_initialized():  # a TPU pod joins by itself, but Orbax needs JAX's coordinator
            raise UserError("this machine is one of several hosts; add --coordinator auto on all of them")
        compile_everything_afresh()
        # The first collective on a set of devices has a short timeout, so it is run while the hosts are in step.
        gather([0])


def _connect(coordinator: str, count: int | None, index: int | None) -> None:
    # JAX would install its own SIGTERM handler, but the training loop's handler works for any number of hosts.
    jax.config.update("jax_enable_preemption_service", False)
    # Only "auto" may probe for a cluster. Otherwise the coordinator listens at the given address and no other.
    given = coordinator != "auto"
    say(f"waiting up to {LATE_HOST_SECONDS // 60} minutes for the other hosts")
    try:
        jax.distributed.initialize(
            coordinator if given else None,
            count,
            index,
            local_device_ids=None if given else hardware.gpus_of_this_task(),
            cluster_detection_method="deactivate" if given else None,
            coordinator_bind_address=coordinator if given else None,
            initialization_timeout=LATE_HOST_SECONDS,
            heartbeat_timeout_seconds=LOST_HOST_SECONDS,
            shutdown_timeout_seconds=LOST_HOST_SECONDS,
        )
    except ValueError as error:
        raise UserError(
            f"JAX found no cluster ({error}); give --coordinator ADDRESS:PORT, --hosts and --host-index,"
            " or on Kubernetes install jax[k8s]"
        ) from None


def is_leader() -> bool:
    """Whether this is the host that reads and writes the run folder."""
    return jax.process_index() == 0


def gather(values: Sequence[float]) -> np.ndarray:
    """Gathers `values` from every host into an array with one row for each host."""
    if jax.process_count() == 1:
        return np.array([values])
    # This uses the training mesh, because `process_allgather` would connect other, smaller sets of devices.
    mesh, each = data_mesh(), jax.local_device_count()
    rows = np.tile(np.array(values, np.float32), (each, 1))
    split = jax.make_array_from_process_local_data(NamedSharding(mesh, PartitionSpec("batch")), rows)
    return np.asarray(jax.jit(_identity, out_shardings=NamedSharding(mesh, PartitionSpec()))(split))[::each]


def _identity(rows: jax.Array) -> jax.Array:
    return rows


def replicate(tree: Any, replicated: NamedSharding) -> Any:
    """Puts host arrays, which are the same on every host, on all the devices of `replicated`."""
    return jax.tree.map(lambda x: jax.make_array_from_process_local_data(replicated, x), tree)


def from_leader(tree: T) -> T:
    """Broadcasts the leader's arrays to every host. The other hosts must pass arrays of the same shapes."""
    return tree if jax.process_count() == 1 else jax.device_get(multihost_utils.broadcast_one_to_all(tree))


def text_from_leader(text: str) -> str:
    """Broadcasts the leader's text to every host."""
    encoded = np.frombuffer(text.encode(), np.uint8)
    return from_leader(np.resize(encoded, int(gather([len(encoded)])[0, 0]))).astype(np.uint8).tobytes().decode()


@contextmanager
def together() -> Iterator[None]:
    """Waits at the end of the block for every host, and raises an error on all of them if the block fails on one."""
    try:
        yield
    except (UserError, OSError):
        gather([True])
        raise
    if (failed := np.flatnonzero(gather([False]))).size:
        raise UserError(f"host {failed[0]} has stopped; see its message")
