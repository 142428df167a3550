"""The JAX backend over several devices. XLA divides the work and adds the communication.

Arrays are copied on the devices of this process, so that it can compute with them alone. Only a
compiled function that is given `split` data runs on all the devices.
"""

import collections
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import NDArray

from keraslite.backend.contract import Array, Arrays
from keraslite.backend.contract.base import Function
from keraslite_jax import cluster, products
from keraslite_jax.backend import JaxBackend, device_name, precise, wide

_AXIS = "batch"


def _copies_on(devices: Sequence[Any]) -> NamedSharding:
    return NamedSharding(Mesh(np.array(devices), (_AXIS,)), PartitionSpec())


def _relabeled(x: Array, sharding: NamedSharding) -> Array:
    """The copies that this process has of `x`, as an array of another mesh. Nothing moves."""
    copies = [shard.data for shard in x.addressable_shards]
    return jax.make_array_from_single_device_arrays(x.shape, sharding, copies)


def _find(names: tuple[str, ...]) -> list[Any]:
    known = {device_name(device): device for device in (*jax.devices(), *jax.devices("cpu"))}
    devices = [known[name] for name in dict.fromkeys(names) if name in known]
    if len(devices) < len(names) or len({device.platform for device in devices}) != 1:
        raise ValueError(
            f"`devices` must name devices of one kind, each once, from {list(known)!s:.300}; "
            f"received {list(names)!s:.300}."
        )
    held = collections.Counter(device.process_index for device in devices)
    even = len(held) == jax.process_count() and len(set(held.values())) == 1
    if not even and list(held) != [jax.process_index()]:
        raise ValueError(
            "`devices` must be this process's own, or equally many of each process; their "
            f"numbers by process are {dict(held)}."
        )
    return sorted(devices, key=lambda device: device.process_index)


class MeshBackend(JaxBackend):
    """What `JaxBackend.spanning` returns."""

    # Numbers the calls that all processes make, and so names the points between them.
    _meetings = 0
    _points = itertools.count()

    def __init__(self, names: tuple[str, ...]) -> None:
        devices = _find(names)
        local = [device for device in devices if device.process_index == jax.process_index()]
        self._everywhere, self._here = _copies_on(devices), _copies_on(local)
        self.process_count = len(devices) // len(local)
        self.process_index = devices.index(local[0]) // len(local)

    # The CPU's form merges the leading axes, and XLA would gather a batch that is not the first.
    matmul = staticmethod(wide(precise(jnp.matmul)))

    @wide
    def from_host(self, x: NDArray[Any], /) -> Array:
        with jax.ensure_compile_time_eval():
            return jax.device_put(x, self._here)

    @wide
    def split(self, x: NDArray[Any], axis: int, /) -> Array:
        sharding = NamedSharding(self._everywhere.mesh, PartitionSpec(*[None] * axis, _AXIS))
        return jax.make_array_from_process_local_data(sharding, x)

    @wide
    def gather(self, x: NDArray[Any], /) -> NDArray[Any]:
        MeshBackend._meetings, MeshBackend._points = self._meetings + 1, itertools.count()
        return cluster.gather(x)

    def follow_first(self) -> None:
        signal = cluster.wait_for if self.process_index else cluster.announce
        signal(f"{self._meetings}/{next(self._points)}")

    def compile(self, fn: Function, /) -> Function:
        alone = self._copying_outputs(fn, self._here)
        together = self._copying_outputs(fn, self._everywhere)

        def run(arrays: Arrays) -> Arrays:
            if any(map(self.is_traced, arrays)):
                return alone(arrays)
            # A new placement of any argument would compile the function again.
            arrays = [x if getattr(x, "committed", False) else self.from_host(x) for x in arrays]
            if all(x.is_fully_addressable for x in arrays):
                return alone(arrays)
            arrays = [
                _relabeled(x, self._everywhere) if x.is_fully_addressable else x for x in arrays
            ]
            with cluster.talking():  # A failure must show before the outputs are committed.
                outputs = jax.block_until_ready(together(arrays))
            return [_relabeled(x, self._here) for x in outputs]

        return run

    def compile_inference(self, fn: Function, /) -> Function:
        # Here the devices divide each batch, so threads do not run steps side by side.
        return self.compile(fn)

    def _copying_outputs(self, fn: Function, copies: NamedSharding) -> Function:
        def on_the_mesh(arrays: Arrays) -> Any:
            with products.divided(True):
                return lax.with_sharding_constraint(fn(arrays), copies)

        return super().compile(on_the_mesh)
