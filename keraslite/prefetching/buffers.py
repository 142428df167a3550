"""Finding out whether a PyDataset writes its batches into memory that it uses again.

An array that dies with its batch is private: nothing can write to it later. One that the dataset
still holds may be a buffer. A view of an array that the dataset holds, such as a slice of all the
labels, is safe for as long as loads leave that array alone and give different parts of it.
"""

import contextlib
import weakref
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from keraslite.backend.tensor import HasValue

T = TypeVar("T")
Array: TypeAlias = NDArray[Any]

# Each view is compared with each of another batch, so a batch of more counts as held.
_MOST_VIEWS = 64
# How many elements of a large array are compared to see whether a load has changed it.
_SAMPLED_ELEMENTS = 1 << 16
# The effort that NumPy may spend on telling whether two strided arrays overlap.
_MOST_WORK = 1 << 16
# Values that cannot be overwritten.
_IMMUTABLE = (int, float, str, bytes, np.generic, type(None))


class Memory:
    """What one batch was made of, apart from its private arrays."""

    def __init__(self) -> None:
        # Whether the dataset still holds one of the arrays itself, or a container of them.
        self.is_held = False
        # Views, arrays over another library's memory, and containers of immutable values.
        self.borrowed: list[object] = []
        # By id, the NumPy arrays that own the memory of the views.
        self.owners: dict[int, Array] = {}
        self.shapes: set[tuple[int, ...]] = set()

    def overlaps(self, other: "Memory") -> bool:
        return any(_overlap(a, b) for a in self.borrowed for b in other.borrowed)


def examined(load: Callable[[], object], copy: Callable[[Any], T]) -> tuple[T, Memory]:
    """`copy(load())`, and the memory that the batch was in."""
    memory = Memory()
    copied, parts, views = _copied_and_dropped(load(), copy, memory)
    for reference, addresses in views:
        if (owner := reference()) is not None:
            memory.owners[id(owner)] = owner
            memory.borrowed.append(_view(addresses, owner))
    if len(memory.borrowed) > _MOST_VIEWS:
        memory.is_held, memory.borrowed = True, memory.borrowed[:_MOST_VIEWS]
    memory.is_held |= any(part() is not None for part in parts)
    return copied, memory


def _copied_and_dropped(
    batch: object, copy: Callable[[Any], T], memory: Memory
) -> tuple[T, list[weakref.ref[Any]], list[tuple[weakref.ref[Array], dict[str, object]]]]:
    """The copy, the batch's arrays, and the owner and the addresses of each NumPy array.

    The references are weak, so that they tell which of these outlive the batch.
    """
    copied, parts, views = copy(batch), [], []
    for part in _parts(batch):
        if isinstance(part, list | dict):
            memory.borrowed.append(part)
            continue
        try:
            parts.append(weakref.ref(part))
        except TypeError:
            memory.is_held = True
        if (array := _as_array(part)) is None:
            continue
        memory.shapes.add(array.shape)
        owner = array
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        if owner.base is None:
            views.append((weakref.ref(owner), _addresses(array)))
        elif owner.flags.writeable:  # Nothing tells whether another library holds this memory.
            memory.borrowed.append(_view(_addresses(array), owner.base))
    return copied, parts, views


def _parts(value: object) -> Iterator[object]:
    """The arrays in a batch, and the outermost lists and dicts that hold no array."""
    if isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        inner = [part for item in items for part in _parts(item)]
        is_plain = all(isinstance(part, list | dict) for part in inner)
        yield from [value] if is_plain and not isinstance(value, tuple) else inner
    elif not isinstance(value, (*_IMMUTABLE, HasValue)):
        yield value


def _as_array(part: object) -> Array | None:
    """A NumPy array over the memory of an array of any library, where there is one."""
    if isinstance(part, np.ndarray):
        return part
    with contextlib.suppress(Exception):  # As for a tensor on a GPU.
        return np.asarray(part) if hasattr(part, "shape") else None
    return None


def _addresses(array: Array) -> dict[str, object]:
    layout = {"shape": array.shape, "strides": array.strides, "typestr": f"|V{array.itemsize}"}
    return {"version": 3, "data": (array.ctypes.data, True), **layout}


def _view(addresses: dict[str, object], owner: object) -> Array:
    """An array at these addresses. It keeps `owner` alive, so that no new array gets them."""
    return np.asarray(SimpleNamespace(__array_interface__=addresses, owner=owner))


def _overlap(a: object, b: object) -> bool:
    if not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray)):
        return a is b
    try:
        return bool(np.shares_memory(a, b, _MOST_WORK))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


class Witness:
    """A load that ran alone, and the arrays that the next load must leave as they are."""

    def __init__(self, dataset: object, index: int, memory: Memory) -> None:
        self.index, self.memory = index, memory
        # A dataset may also assemble each batch in an attribute, and return a copy of that.
        attributes = list(getattr(dataset, "__dict__", {}).values())
        scratch = [x for x in attributes if type(x) is np.ndarray and x.shape in memory.shapes]
        self._contents = [(x, _sample(x)) for x in (*memory.owners.values(), *scratch)]

    def was_overwritten_by(self, later: Memory) -> bool:
        return later.overlaps(self.memory) or any(_sample(x) != was for x, was in self._contents)


def _sample(array: Array) -> bytes:
    return array.flat[:: array.size // _SAMPLED_ELEMENTS | 1].tobytes()
