"""Dividing batches among the devices and processes of a distribution.

A share is the rows of a batch that the devices of this process take. A batch that does not divide
is run whole on every device, since padding would corrupt BatchNormalization.
"""

import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keraslite.backend import processes, selection, tree
from keraslite.backend.tensor import Tensor

_OTHER_DATA = (
    "they were given different data. Give each the same data, in the same order. Or, if each gives "
    "fit and evaluate its own part of every batch, use DataParallel(auto_shard_dataset=False)."
)
_OTHER_STEP = (
    "they are not at the same step. Every process must make the same calls of fit, evaluate and "
    "predict, on as many batches of the same shapes."
)


def is_presplit(mode: str) -> bool:
    """Whether the data that each process gives is already its share."""
    spread = selection.spread
    own = spread is not None and not spread.auto_shard_dataset
    return own and mode != "predict" and processes.count() > 1


def device_count() -> int:
    return 1 if selection.spread is None else len(selection.spread.devices)


def divides(rows: int) -> bool:
    """Whether a whole batch of this size can be dealt out to the devices."""
    return rows % device_count() == 0


def share_of(array: NDArray[Any], axis: int) -> NDArray[Any]:
    return np.split(array, processes.count(), axis)[processes.index()]


def joined(share: NDArray[Any], axis: int) -> NDArray[Any]:
    """The whole, from the share of each process."""
    return np.concatenate(selection.active().gather(share), axis)


def dealt(data: Any, axis: int, is_share: bool) -> Any:
    """Host arrays with their rows along `axis`, as tensors for a compiled function."""
    backend = selection.active()

    def deal(array: NDArray[Any]) -> Any:
        if not divides(array.shape[axis] * (processes.count() if is_share else 1)):
            return backend.from_host(joined(array, axis) if is_share else array)
        return backend.split(array if is_share else share_of(array, axis), axis)

    return tree.map_structure(lambda x: x if x is None else Tensor(deal(x), backend), data)


def passed_round(own: Iterator[Any], example: Any) -> Iterator[Any]:
    """All the batches, where the processes load them in turns. They are nested like `example`."""
    backend = selection.active()
    while True:
        buffer = io.BytesIO()
        for array in tree.flatten(next(own, None)):
            if array is not None:
                np.save(buffer, array)
        in_step("loading")
        sizes = backend.gather(np.array(buffer.tell()))
        if not sizes.any():
            return
        room = 1 << int(sizes.max()).bit_length()  # A few sizes, as each one is compiled.
        parts = backend.gather(np.frombuffer(buffer.getvalue().ljust(room), np.uint8))
        for part in map(io.BytesIO, parts[sizes > 0]):
            arrays = [x if x is None else np.load(part) for x in tree.flatten(example)]
            yield tree.pack_sequence_as(example, arrays)


def require_same(data: Any) -> None:
    processes.agree(data, _OTHER_DATA)


def in_step(where: Any, steps: int = 0) -> int:
    """The least `steps` of any process, once all are known to be at the same place."""
    return processes.agree(where, _OTHER_STEP, steps)


def require_one_model(model: Any, start: Any) -> None:
    """Gradients are shared and weights are not, so the weights must be equal from the start."""
    if processes.count() > 1:
        processes.agree(
            [
                start,
                int(model._keras_engine.shuffle_seed.state),
                [weight.numpy() for weight in model.weights],
            ],
            "they do not start from the same weights, seed and step. Give each the same seed, and "
            "keep checkpoints and backups in a folder that all of them see.",
        )
