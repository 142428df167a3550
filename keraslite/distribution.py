"""Training one model on several devices and hosts.

Common arguments:
    device_type: "cpu", "gpu" or "tpu". None stands for the fastest kind that is present.
"""

import atexit
import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from keraslite import arguments
from keraslite.backend import processes, seeds, selection
from keraslite.utils import set_random_seed

_VARIABLE = "KERAS_DISTRIBUTION_{}"


def list_devices(device_type: str | None = None) -> list[str]:
    """Names such as `gpu:0`, over all processes. By default, those of the fastest kind."""
    backend = selection.choice().implementation
    if device_type is None:
        return backend.devices()
    kind = arguments.one_of("device_type", str(device_type).lower(), ("cpu", "gpu", "tpu"))
    return backend.devices_of(kind) or [x for x in backend.devices() if x.startswith(kind)]


def get_device_count(device_type: str | None = None) -> int:
    """The length of `list_devices(device_type)`."""
    return len(list_devices(device_type))


class DataParallel:
    """Every device holds the whole model and takes an equal part of each batch.

    Args:
        device_mesh: Not supported. Give `devices`.
        devices: Names from `list_devices`. By default, all of them.
        auto_shard_dataset: Whether all processes are given the same data. If not, each gives `fit`
            and `evaluate` its own part of every batch.
    """

    def __init__(
        self,
        device_mesh: Any = None,
        devices: Sequence[Any] | None = None,
        auto_shard_dataset: bool = True,
    ) -> None:
        arguments.refuse("DataParallel", device_mesh=device_mesh)
        names = list_devices() if devices is None else np.ravel(devices).tolist()
        self.devices = tuple(_device_name(device) for device in names)
        self.auto_shard_dataset = auto_shard_dataset
        backend = selection.spanning(selection.choice().implementation, self.devices)
        self.num_model_replicas = len(self.devices)
        self.num_processes = self.num_data_shards = backend.process_count
        self.data_shard_id = backend.process_index

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Use this distribution within a `with` block."""
        previous = distribution()
        set_distribution(self)
        try:
            yield
        finally:
            set_distribution(previous)

    def __repr__(self) -> str:
        return f"<DataParallel devices={list(self.devices)}>"


def _device_name(device: Any) -> str:
    if hasattr(device, "platform"):
        return f"{device.platform}:{device.id}"
    return str(device).strip().lower()


def set_distribution(value: DataParallel | None) -> None:
    """Run everything from now on under `value`, or on one device. Existing models follow.

    Args:
        value: A `DataParallel`, or None to go back to one device.
    """
    if value is not None:
        if not isinstance(value, DataParallel):
            raise TypeError(f"A distribution is a DataParallel() or None; received {value!r:.80}.")
        selection.spanning(selection.choice().implementation, value.devices)
    selection.spread = value


def distribution() -> DataParallel | None:
    """The distribution in force, if any."""
    return selection.spread if isinstance(selection.spread, DataParallel) else None


def initialize(
    job_addresses: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
) -> None:
    """Join this process to the others of a run. Call it before building a model.

    A missing argument comes from the environment, as in `KERAS_DISTRIBUTION_PROCESS_ID`. Processes
    with different seeds take that of process 0.

    Args:
        job_addresses: The `host:port` of process 0, or that of every process, between commas.
            Process 0 listens there and nowhere else.
        num_processes: How many processes take part. A list of all the addresses implies it.
        process_id: This process's number among them, from 0.
    """
    addresses = str(_given("job_addresses", job_addresses)).split(",")
    listed = len(addresses) if len(addresses) > 1 else None
    count = _number("num_processes", _given("num_processes", num_processes, listed), 1)
    index = _number("process_id", _given("process_id", process_id), 0)
    if listed not in (None, count):
        raise ValueError(f"`job_addresses` lists {listed} jobs, but `num_processes` is {count}.")
    if index >= count:
        raise ValueError(f"`process_id` must be from 0 to {count - 1}; received {index}.")
    host, _, port = addresses[0].strip().rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise ValueError(f"`job_addresses` must start with host:port; received {addresses[0]!r}.")
    backend = selection.choice().implementation
    backend.connect(host, int(port), count, index)
    everyone = selection.spanning(backend, tuple(backend.devices()))
    atexit.register(processes.leave, everyone, os.getpid())
    states = everyone.gather(seeds.global_generator.state.numpy())
    if (states != states[0]).any():
        set_random_seed(int(states[0]) % 2**32)


def _given(name: str, value: Any, default: Any = None) -> Any:
    variable = _VARIABLE.format(name.upper())
    if value is None:
        value = os.environ.get(variable, "").strip() or default
    if value is None:
        raise ValueError(f"initialize needs `{name}`, or the environment variable {variable}.")
    return value


def _number(name: str, value: Any, least: int) -> int:
    spelled = isinstance(value, str) and value.isdecimal()
    return arguments.integer(name, int(value) if spelled else value, least)
