"""Large NumPy arrays that a step only takes rows from, such as pretrained embeddings.

A trace holds a copy of such an array, and comparing all of it would cost more than the step. So
the step marks the rows that it reads, and only those are compared, before anything is committed.
"""

import weakref
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from keraslite.backend import probes
from keraslite.backend.frames import Mode, mode
from keraslite.backend.tensor import Tensor, as_tensor, primitive
from keraslite.backend.variables import Variable

# Comparing a smaller array whole is as quick as marking its rows.
_FEWEST_BYTES = 1 << 20
# Neighbouring rows share a mark, so that a step has at most this many to write.
_MOST_MARKS = 1 << 13

# While a function is traced, its tables by the id of their arrays.
tracked: ContextVar[Mapping[int, "Table"] | None] = ContextVar("tables", default=None)


class Table:
    """An array, and the values that it had when this was made."""

    # By the id of an array, so that all the snapshots which read it share one copy.
    _shared: ClassVar[weakref.WeakValueDictionary[int, "Table"]] = weakref.WeakValueDictionary()

    def __init__(self, array: NDArray[Any]) -> None:
        self.array, self.is_edited = array, False
        self._rows = array.reshape(len(array), -1).view(np.uint8)
        self._kept = bytearray(self._rows.data)
        self._rows_a_mark = -(-len(array) // _MOST_MARKS)
        count = -(-len(array) // self._rows_a_mark)
        # It is threaded through a compiled function like any Variable, but never committed.
        self.marks = Variable(np.zeros(count, np.float32), trainable=False, name="rows_read")

    @staticmethod
    def suits(value: object) -> bool:
        """Whether comparing the rows of `value` is possible, and worth it."""
        if type(value) is not np.ndarray or value.nbytes < _FEWEST_BYTES:
            return False
        is_plain = value.flags.c_contiguous and value.dtype.kind in "biuf"
        return is_plain and not probes.is_immutable(value)

    @classmethod
    def of(cls, array: NDArray[Any]) -> "Table":
        """The table that has the present values of `array`."""
        table = cls._shared.get(id(array))
        if table is None or len(table._rows) != len(array) or not table.holds():
            table = cls._shared[id(array)] = cls(array)
        return table

    def holds(self, marks: Tensor | None = None) -> bool:
        """Whether the marked rows, by default all, are as they were. Once false, it stays so."""
        marked = None if marks is None else np.flatnonzero(marks.host())
        # Gathering many rows takes longer than comparing all where they lie.
        if marked is None or len(marked) * 8 > self.marks.shape[0]:
            is_same = self._kept == self._rows.data
        else:
            rows = np.add.outer(marked * self._rows_a_mark, np.arange(self._rows_a_mark))
            kept = np.frombuffer(self._kept, np.uint8).reshape(self._rows.shape)
            then, now = (x.take(rows, 0, mode="clip").tobytes() for x in (kept, self._rows))
            is_same = then == now
        self.is_edited |= not is_same
        return not self.is_edited

    def mark(self, positions: Tensor | None) -> None:
        """Within a trace, note that these rows are read. None stands for all."""
        read = as_tensor(1, "float32")
        if positions is not None:
            ones = as_tensor(np.ones(positions.shape, np.float32))
            groups = as_tensor(positions, "int32") // self._rows_a_mark
            read = primitive("scatter_add", ones, groups, rows=self.marks.shape[0])
        self.marks.assign(self.marks.read() + read)


def note_take(source: object, positions: Tensor, axis: int | None) -> None:
    """`ops.take` reads `source` at these positions, which are in range and not negative."""
    if (tables := tracked.get()) and (table := tables.get(id(source))) and mode() is not Mode.EAGER:
        takes_rows = table.array.ndim == 1 or axis in (0, -table.array.ndim)
        table.mark(positions if takes_rows else None)
