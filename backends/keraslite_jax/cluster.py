"""Connecting the processes of a run, on `jax.distributed`.

JAX has no public way to choose gloo's address, nor to reach the coordinator's key-value store. So
this file, and no other, uses its private API. Each function imports what it needs, so that a
release that moves those names can break only runs of several processes.
"""

import contextlib
import socket
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

# A process that has been silent for this long is taken for dead, and the others are stopped.
SILENT_SECONDS = 30
_SAVING_MILLISECONDS = 3600 * 1000
_TRANSPORTS = ("gloo", "nccl", "coordination", "collective")
_PREEMPTION_SERVICE = "jax_enable_preemption_service"


def connect(host: str, port: int, count: int, index: int) -> None:
    from jax._src import xla_bridge
    from jax._src.lib import _jax

    if jax.distributed.is_initialized() or xla_bridge.backends_are_initialized():
        raise RuntimeError(
            "Call distribution.initialize once, at the start of the script: before building a "
            "model, listing devices or computing anything."
        )
    own_address = _address_towards(host, port)
    with _keeping_sigterm():
        jax.distributed.initialize(
            f"{host}:{port}",
            count,
            index,
            cluster_detection_method="deactivate",
            heartbeat_timeout_seconds=SILENT_SECONDS,
            coordinator_bind_address=f"{host}:{port}",
        )

    def cpu_client() -> Any:
        # Left alone, gloo listens wherever the machine's name resolves to.
        gloo = _jax.make_gloo_tcp_collectives(_client(), hostname=own_address)
        return xla_bridge.make_cpu_client(gloo)

    if jax.config.values["jax_cpu_collectives_implementation"] == "gloo":
        xla_bridge.register_backend_factory("cpu", cpu_client, fail_quietly=False)


@contextlib.contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Leave out JAX's preemption service, whose handler of SIGTERM only takes note of it."""
    if not jax.config.values.get(_PREEMPTION_SERVICE):
        yield
        return
    jax.config.update(_PREEMPTION_SERVICE, False)
    try:
        yield
    finally:
        jax.config.update(_PREEMPTION_SERVICE, True)


def _address_towards(host: str, port: int) -> str:
    """This machine's address on the route to `host`. Connecting a datagram socket sends nothing."""
    try:
        family, kind, _, _, target = socket.getaddrinfo(
            host.strip("[]"), port, type=socket.SOCK_DGRAM
        )[0]
        with socket.socket(family, kind) as probe:
            probe.connect(target)
            return str(probe.getsockname()[0])
    except OSError as error:
        raise ConnectionError(f"There is no route to the coordinator {host!r}: {error}") from None


def _client() -> Any:
    from jax._src import distributed

    return distributed.global_state.client


def gather(x: NDArray[Any]) -> NDArray[Any]:
    from jax.experimental import multihost_utils

    with talking():
        return np.asarray(multihost_utils.process_allgather(x))


def announce(event: str) -> None:
    with talking():
        _client().key_value_set(f"keraslite/{event}", "done")


def wait_for(event: str) -> None:
    with talking():
        _client().blocking_key_value_get(f"keraslite/{event}", _SAVING_MILLISECONDS)


@contextlib.contextmanager
def talking() -> Iterator[None]:
    """Say what a failure of the transport between processes means."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if not any(name in str(error).lower() for name in _TRANSPORTS):
            raise
        raise ConnectionError(
            f"Process {jax.process_index()} stops, since another worker process of this run has "
            "died or cannot be reached. Start all of them again: with the BackupAndRestore "
            "callback, training carries on from its last backup."
        ) from error
