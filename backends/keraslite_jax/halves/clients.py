"""Two XLA clients, each with threads on its own half of the cores, and the swaps between them.

The devices of one client share its threads. JAX has no public way to make another client, nor to
load a compiled program into one, so this module uses jaxlib's.
"""

import contextlib
import functools
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any, TypeAlias

import jax
import numpy as np
from jaxlib import xla_client

from keraslite.backend.contract import Array, Arrays

# Holds the arrays of one swap, or None once the sender has stopped.
Mailbox: TypeAlias = SimpleQueue[Arrays | None]

_ABANDONED = "The other half of the batch has stopped."
_starting = threading.Lock()
# By the id of a result that is still alive, each side's copy. The next call is given the weights.
_copies: dict[int, tuple[Any, Sequence[Array]]] = {}


def cores_a_half() -> int:
    """0 where threads cannot be kept to cores."""
    return len(os.sched_getaffinity(0)) // 2 if hasattr(os, "sched_setaffinity") else 0


def swap(arrays: Arrays) -> Arrays:
    """As `buffer_callback`, but each client names the callback as it loads the program."""
    specs = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in arrays]
    call = jax.ffi.ffi_call("xla_buffer_python_cpu_callback", specs)
    return list(call(*arrays, index=np.uint64(0)))


class _Place:
    def __init__(self, device: Any) -> None:
        self.devices, self._sharding = (device,), jax.sharding.SingleDeviceSharding(device)

    def put(self, x: Array, aval: Any) -> Array:
        """`x` here, uncopied. `jax.device_put` takes five times as long."""
        return xla_client.batched_device_put(
            aval, self._sharding, [np.asarray(x)], self.devices, False, enable_x64=True
        )


class _Side(_Place):
    def __init__(self, cores: Sequence[int]) -> None:
        self.thread = ThreadPoolExecutor(1, "keraslite-half")
        with contextlib.suppress(OSError):  # A sandbox may forbid it, which only costs speed.
            self.thread.submit(os.sched_setaffinity, 0, cores).result()
        # A client has a thread for each core of its maker, and they inherit those cores.
        made = self.thread.submit(xla_client.make_cpu_client, asynchronous=False, num_devices=1)
        self._client = made.result()
        super().__init__(self._client.devices()[0])

    def load(self, serialized: bytes) -> Any:
        devices = xla_client.DeviceList(self.devices)
        return self._client.deserialize_executable(serialized, devices, None, [self._on_swap])

    def run(self, executable: Any, arrays: Arrays, inbox: Mailbox, outbox: Mailbox) -> Any:
        self._inbox, self._outbox = inbox, outbox
        try:
            results = executable.execute_sharded(arrays, with_tokens=True)
            results.consume_token().block_until_ready()
            return results
        finally:
            outbox.put(None)

    def _on_swap(self, _: Any, *buffers: Any) -> None:
        count = len(buffers) // 2
        # Copied, so that neither half need wait until the other has read.
        self._outbox.put([np.asarray(x).copy() for x in buffers[:count]])
        if (received := self._inbox.get()) is None:
            raise RuntimeError(_ABANDONED)
        for result, x in zip(buffers[count:], received, strict=True):
            np.asarray(result)[...] = x


@functools.cache
def _sides() -> list[_Side]:
    cores, count = sorted(os.sched_getaffinity(0)), cores_a_half()
    return [_Side(cores[side::2][:count]) for side in (0, 1)]


def on_both(executable: Any, avals: Sequence[Any]) -> Callable[[Arrays], Arrays]:
    """Runs `executable(side, *arrays)` on each side. Both must find the same results."""
    serialized = executable.client.serialize_executable(executable)
    home = _Place(*executable.local_devices())
    with _starting:
        sides = _sides()
    loaded = [job.result() for job in [x.thread.submit(x.load, serialized) for x in sides]]
    numbers = [side.put(np.int32(i), jax.typeof(np.int32(i))) for i, side in enumerate(sides)]

    def copies_of(x: Array, aval: Any) -> Sequence[Array]:
        return _copies[id(x)][1] if id(x) in _copies else [side.put(x, aval) for side in sides]

    def brought_home(*copies: Array) -> Array:
        result = home.put(copies[0], copies[0].aval)
        _copies[id(result)] = (
            weakref.ref(result, functools.partial(_copies.pop, id(result))),
            copies,
        )
        return result

    def run(arrays: Arrays) -> Arrays:
        operands = zip(numbers, *map(copies_of, arrays, avals), strict=True)
        return list(map(brought_home, *_run_together(sides, loaded, list(map(list, operands)))))

    return run


def _run_together(sides: list[_Side], loaded: list[Any], operands: list[Arrays]) -> list[Arrays]:
    boxes: list[Mailbox] = [SimpleQueue(), SimpleQueue()]
    try:
        with _starting:  # Both sides must take the calls of several threads in one order.
            jobs = [
                side.thread.submit(side.run, loaded[i], operands[i], boxes[i], boxes[1 - i])
                for i, side in enumerate(sides)
            ]
        errors = [error for job in jobs if (error := job.exception())]
    finally:
        for box in boxes:  # After Ctrl-C, this ends the halves at their next swap.
            box.put(None)
    if errors:
        raise min(errors, key=lambda error: _ABANDONED in str(error))
    # Here, since two threads that both make many arrays would queue for the interpreter's lock.
    return [[x for (x,) in job.result().disassemble_into_single_device_arrays()] for job in jobs]
