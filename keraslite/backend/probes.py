"""Noticing edits made in place, to objects that cannot report them.

Users' lists, dicts and arrays stay their own objects. Each is read again and compared with what
it held, by functions written in C.
"""

import copy
import operator
import weakref
from collections import deque
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

PLAIN_TYPES = frozenset({bool, int, float, complex, str, bytes, type(None)})
MISSING = object()
# What reading or comparing a place raises once it is gone, or while another thread changes it.
_READ_ERRORS = (LookupError, RuntimeError, TypeError, ValueError)

# A longer container of plain values is compared as a whole, and not item by item.
_MOST_SINGLE_ITEMS = 64
# Up to this size, copying an array's bytes to compare them is quicker than a call into Python.
_MOST_COPIED_BYTES = 1 << 14


class Probe(NamedTuple):
    """A way to read one place, and what was found there."""

    read: Callable[[], object]
    expected: object
    # A summary, such as a length, is compared by `==`. Any other value must be the same object,
    # since `==` on tensors and arrays does not say whether they differ.
    is_summary: bool = False
    # The id of the list or deque whose items move when its length changes.
    sequence: int | None = None
    # Whether it compares the values of a large array or of a data frame, which takes long.
    is_bulk: bool = False

    def holds(self) -> bool:
        try:
            found = self.read()
            return bool(found == self.expected) if self.is_summary else same(found, self.expected)
        except _READ_ERRORS:
            return False

    def renewed(self) -> "Probe":
        """A probe of the same place that expects what is there now."""
        try:
            found = self.read()
        except _READ_ERRORS:
            return self
        return self._replace(expected=copy.copy(found) if self.is_summary else found)


def same(a: Any, b: Any) -> bool:
    """Whether these are one object, or equal plain values of one type."""
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is tuple:
        return len(a) == len(b) and all(map(same, a, b))
    return (type(a) in PLAIN_TYPES or isinstance(a, np.generic)) and bool(a == b)


def all_plain(items: Iterable[object]) -> bool:
    return PLAIN_TYPES.issuperset(map(type, items))


def of_value(read: Callable[[], object]) -> Probe:
    return Probe(read, read())


def of_summary(read: Callable[[], object]) -> Probe:
    return Probe(read, copy.copy(read()), is_summary=True)


def of_container(container: Collection[Any]) -> list[Probe]:
    """Probes of the items of a container, and of their order."""
    is_long = len(container) > _MOST_SINGLE_ITEMS
    if isinstance(container, dict):
        keys = of_summary(partial(list, container))
        if is_long and all_plain(container.values()):
            return [keys, of_summary(partial(list, container.values()))]
        return [keys, *(of_value(partial(container.get, key, MISSING)) for key in list(container))]
    if isinstance(container, tuple | frozenset):
        return []
    if not isinstance(container, list | deque) or (is_long and all_plain(container)):
        return [of_summary(lambda: container)]
    probes = [of_summary(partial(len, container))]
    probes += [of_value(partial(operator.getitem, container, i)) for i in range(len(container))]
    return [probe._replace(sequence=id(container)) for probe in probes]


def of_array(array: NDArray[Any]) -> list[Probe]:
    """Probes of the shape and of every value of an array."""
    shape = of_summary(partial(getattr, array, "shape"))
    if array.nbytes <= _MOST_COPIED_BYTES:
        return [shape, of_summary(array.tobytes)]
    if is_immutable(array):
        return [shape]
    return [shape, of_summary(partial(_Contents, array))._replace(is_bulk=True)]


def is_torch_tensor(value: object) -> bool:
    """Whether this is a tensor of PyTorch's or of a library like it, which can be edited."""
    return all(hasattr(type(value), name) for name in ("detach", "cpu", "numpy", "__setitem__"))


def of_torch_tensor(tensor: Any) -> list[Probe]:
    """Probes of the shape and of every value of such a tensor."""
    values = of_summary(lambda: _Contents(tensor.detach().cpu().numpy()))
    return [of_summary(partial(getattr, tensor, "shape")), values._replace(is_bulk=True)]


def is_frame(value: object) -> bool:
    """Whether this is a data frame or a column that can be edited, as those of pandas can."""
    return all(hasattr(type(value), name) for name in ("equals", "shape", "__setitem__"))


def of_frame(read: Callable[[], object]) -> Probe:
    """A probe of a data frame, or of a column or a fact that is read from one."""
    return of_summary(lambda: _Framed(read()))._replace(is_bulk=True)


class _Framed:
    """Compares a data frame by its library's `equals`. Copying this object keeps the values."""

    __hash__ = None  # type: ignore[assignment]

    def __init__(self, value: Any) -> None:
        self._value = value

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Framed) or type(other._value) is not type(self._value):
            return False
        if not is_frame(self._value):
            return bool(self._value == other._value)
        return bool(self._value.equals(other._value))

    def __copy__(self) -> "_Framed":
        return _Framed(copy.deepcopy(self._value))


def is_immutable(array: NDArray[Any]) -> bool:
    """Whether its memory is read-only, as a file mapped for reading is. A flag can be unset."""
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    try:
        return memoryview(owner).readonly
    except (TypeError, ValueError, BufferError):
        return False


class _Copy(bytearray):
    """Bytes that take a weak reference."""


class _Contents:
    """An array's bytes, compared where they lie. Copying this object keeps them."""

    # By the id of an array, so that all the snapshots which read it share one copy.
    _copies: ClassVar[weakref.WeakValueDictionary[int, _Copy]] = weakref.WeakValueDictionary()
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, array: NDArray[Any]) -> None:
        self._key = id(array)
        self._values = np.ascontiguousarray(array.T if array.flags.f_contiguous else array)

    def __eq__(self, kept: object) -> bool:
        return isinstance(kept, _Copy) and bytearray.__eq__(kept, self._values) is True

    def __copy__(self) -> _Copy:
        if (kept := self._copies.get(self._key)) is None or self != kept:
            kept = self._copies[self._key] = _Copy(self._values.tobytes())
        return kept


class Probes:
    """Many probes, checked together with no Python loop."""

    def __init__(self, probes: list[Probe]) -> None:
        self._probes = probes
        values = [probe for probe in probes if not probe.is_summary]
        summaries = [probe for probe in probes if probe.is_summary]
        self._read_values = [probe.read for probe in values]
        self._values = [probe.expected for probe in values]
        self._read_summaries = [probe.read for probe in summaries]
        self._summaries = [probe.expected for probe in summaries]

    def __bool__(self) -> bool:
        return bool(self._probes)

    def hold(self) -> bool:
        """Whether every place has what it had."""
        try:
            if list(map(operator.call, self._read_summaries)) != self._summaries:
                return False
            if all(map(operator.is_, map(operator.call, self._read_values), self._values)):
                return True
            found = list(map(operator.call, self._read_values))
        except _READ_ERRORS:
            return False
        if not all(map(same, found, self._values)):
            return False
        self._values = found  # They are equal, and the next check finds them identical.
        return True

    def without_those_changed_by(self, action: Callable[[], object]) -> "Probes":
        """These probes, less those that fail now and whose places `action` changes once more."""
        failed = {i: x.renewed() for i, x in enumerate(self._probes) if not x.holds()}
        action()
        changed = {i: probe for i, probe in failed.items() if not probe.holds()}
        resized = {probe.sequence for probe in changed.values() if probe.is_summary} - {None}
        return Probes(
            [
                x
                for i, x in enumerate(self._probes)
                if i not in changed and x.sequence not in resized
            ]
        )
