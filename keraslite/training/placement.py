"""All that the trainer knows of devices and processes. With one CPU, none of it does anything.

A shard is the rows of a batch that the devices of this process take. A batch that does not divide
is run whole on every device, since padding would corrupt BatchNormalization.
"""

import contextlib
import io
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keraslite.backend import processes, selection
from keraslite.backend.tensor import Tensor
from keraslite.training.data.arrays import is_text
from keraslite.training.data.blocks import Batch, Block, map_arrays
from keraslite.training.data.triples import Triple, length_of
from keraslite.workers import Threads

_OTHER_DATA = (
    "they were given different data. Give each the same data, in the same order. Or, if each gives "
    "fit and evaluate its own part of every batch, use DataParallel(auto_shard_dataset=False)."
)
_OTHER_STEP = (
    "they are not at the same step. Every process must make the same calls of fit, evaluate and "
    "predict, on as many batches of the same shapes."
)
_OTHER_START = (
    "they do not start from the same weights, seed and step. Give each the same seed, and keep "
    "checkpoints and backups in a folder that all of them see."
)


class Sharding:
    """Which part of its data this process reads, in one pass over it."""

    def __init__(self, predicts: bool, has_text: bool) -> None:
        several = is_multiprocess()
        # Whether the data that each process gives is already its shard.
        self.is_presplit = several and not predicts and not selection.spread.auto_shard_dataset
        # Text cannot pass between processes, which an uncompiled step would need.
        self.splits = several and not self.is_presplit and not has_text

    def own_rows(self, size: int) -> slice | None:
        """This process's shard of a batch, or None if it needs the whole."""
        return _own_rows(size) if self.splits and size % _device_count() == 0 else None

    def shard(self, data: Triple) -> Batch:
        if (own := self.own_rows(length_of(data))) is None:
            return Batch(data)
        return Batch(map_arrays(lambda array: array[own], data), is_shard=True)

    def require_same(self, data: Triple) -> None:
        """Compare a whole batch among the processes, before each reads only its shards."""
        if self.splits:
            processes.agree(data, _OTHER_DATA)

    def own_turns(self, indices: Iterable[int]) -> Iterable[int]:
        """The batches that this process loads for all."""
        step = processes.count() if self.splits else 1
        return itertools.islice(indices, processes.index() % step, None, step)

    def exchanged(self, own: Iterator[Triple], example: Callable[[], Triple]) -> Iterator[Batch]:
        """All the batches, from those of `own_turns`. They are nested like `example()`."""
        return map(self.shard, _all_gathered(own, example()) if self.splits else own)

    def mark(self, block: Block) -> Block:
        if self.is_presplit:
            block.is_shard, block.rows = True, None
        return block


def is_multiprocess() -> bool:
    return processes.count() > 1


def is_distributed() -> bool:
    return selection.spread is not None


def _device_count() -> int:
    return 1 if selection.spread is None else len(selection.spread.devices)


def _own_rows(size: int) -> slice:
    height = size // processes.count()
    return slice(processes.index() * height, (processes.index() + 1) * height)


def _joined(shard: NDArray[Any], axis: int) -> NDArray[Any]:
    return np.concatenate(selection.active().gather(shard), axis)


def _all_gathered(own: Iterator[Triple], example: Triple) -> Iterator[Triple]:
    backend = selection.active()
    while True:
        buffer = io.BytesIO()
        map_arrays(lambda array, file=buffer: np.save(file, array), next(own, None))
        agree("loading")
        sizes = backend.gather(np.array(buffer.tell()))
        if not sizes.any():
            return
        room = 1 << int(sizes.max()).bit_length()  # A few sizes, as each one is compiled.
        parts = backend.gather(np.frombuffer(buffer.getvalue().ljust(room), np.uint8))
        for part in map(io.BytesIO, parts[sizes > 0]):
            yield map_arrays(lambda _, file=part: np.load(file), example)


def agree(where: Any, steps: int = 0) -> int:
    """The least `steps` of any process, once all are known to be at the same place."""
    return processes.agree(where, _OTHER_STEP, steps)


def require_same_start(state: Callable[[], Any]) -> None:
    """Gradients are shared and weights are not, so the weights must be equal from the start."""
    if is_multiprocess():
        processes.agree(state(), _OTHER_START)


def whole_batch(block: Block, index: int) -> Batch:
    """One batch of a block, with the rows of all processes."""
    data = block.batch(index)
    if block.is_shard:
        data = map_arrays(lambda array: _joined(array, 0), data)
    size = length_of(data)
    return Batch(data, None if block.rows is None else block.rows[index * size :][:size])


def batches_to_merge(rows: int, batch_size: int) -> int:
    """The largest power of two of batches that gives no device more than `rows`."""
    return 1 << max((rows * _device_count() // batch_size).bit_length() - 1, 0)


def padded_size(rows: int) -> int:
    """The next size that gives each device a power of two of rows."""
    devices = _device_count()
    return devices << ((rows - 1) // devices).bit_length()


def place(data: Any, eager: bool = False) -> Any:
    """A batch of host arrays that nobody will change, as tensors. An eager step gets it whole."""
    if selection.spread is None or eager:
        return map_arrays(lambda array: array if is_text(array) else Tensor(array), data)
    processes.agree(data, _OTHER_DATA)
    return _distributed(data, 0, is_shard=False)


def place_block(block: Block, beforehand: bool) -> None:
    """As `place`. A dispatch moves its own arguments fastest, so moving `beforehand` is rare."""
    if selection.spread is not None:
        if not block.is_shard:
            processes.agree(map_arrays(lambda x: x[: block.count], block.data), _OTHER_DATA)
        block.placed = _distributed(block.data, 1, block.is_shard)
    elif beforehand:
        backend = selection.active()
        block.placed = map_arrays(lambda x: Tensor(backend.from_host(x), backend), block.data)
    else:
        block.placed = place(block.data)


def _distributed(data: Any, axis: int, is_shard: bool) -> Any:
    backend = selection.active()

    def distribute(array: NDArray[Any]) -> Any:
        size = array.shape[axis] * (processes.count() if is_shard else 1)
        if size % _device_count():
            return backend.from_host(_joined(array, axis) if is_shard else array)
        own = slice(None) if is_shard else _own_rows(size)
        return backend.split(array[(slice(None),) * axis + (own,)], axis)

    return map_arrays(lambda array: Tensor(distribute(array), backend), data)


def prefetched_to_device(
    blocks: Iterator[Block], is_eager: Callable[[Triple], bool], streamed: bool
) -> Generator[Block, None, None]:
    """The same blocks. Each moves to an accelerator in the background while the one before runs.

    They are read there too, unless they are `streamed`: a user's code stays on the user's thread.
    """
    if not selection.active().has_own_memory():
        yield from blocks
        return

    def fetch(supply: Iterator[Block]) -> Block | None:
        if (block := next(supply, None)) is not None and not is_eager(block.data):
            # Placing a whole batch consults the other processes, which only the main thread may.
            rows = length_of(block.batch(0)) * processes.count()
            if not is_multiprocess() or (block.is_shard and rows % _device_count() == 0):
                place_block(block, beforehand=True)
        return block

    with contextlib.closing(Threads(1)) as thread:
        block = fetch(blocks)  # Here, as the first may build the model and consult other processes.
        while block is not None:
            try:
                supply = iter(list(itertools.islice(blocks, 1))) if streamed else blocks
            except Exception:
                yield block
                raise
            following = thread.submit(fetch, supply)
            try:
                yield block
            finally:
                following.exception()  # Waits, since `blocks` cannot be closed while it runs.
            block = following.result()
