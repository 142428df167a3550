"""Reading the data that `adapt` learns from, a batch at a time."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Arrays are read in pieces of about this many elements, so a memory map is never loaded whole.
PIECE_SIZE = 1 << 20


def batches(data: Any, steps: int | None = None, rows: int | None = None) -> Iterator[Any]:
    """At most `steps` batches of features from an array, nested lists or an iterable of batches.

    An array is cut into batches of `rows`. A source may reuse its buffer, so callers finish with
    each batch, or copy what they keep of it, before they ask for the next.
    """
    if _is_array(data) and not hasattr(data, "shape"):  # As for a column of an Arrow table.
        data = np.asarray(data)
    if isinstance(data, dict | str | bytes) or not (_is_array(data) or isinstance(data, Iterable)):
        raise TypeError(
            "adapt takes an array, a data frame, a list or an iterable of batches; "
            f"received {data!r:.80}."
        )
    if isinstance(data, list | tuple) and _is_table(data):
        data = np.array(data, object)
    source = _pieces(data, rows) if hasattr(data, "shape") else map(_features, data)
    empty = True
    for batch in itertools.islice(source, steps):
        empty = False
        yield batch
    if empty:
        raise ValueError("adapt received no data. A generator can be read only once.")


def _is_array(value: Any) -> bool:
    """Whether this is an array with an axis, a data frame or a column, from any library."""
    return bool(getattr(value, "ndim", hasattr(value, "__array__")))


def _is_table(items: list[Any] | tuple[Any, ...]) -> bool:
    """Whether these are single values or rows of one length, rather than batches."""
    first = items[0] if items else None
    if not isinstance(first, list | tuple):
        return not _is_array(first)
    same_length = all(isinstance(row, list | tuple) and len(row) == len(first) for row in items)
    return same_length and _is_table(first) and _features(first) is first


def _pieces(array: Any, rows: int | None) -> Iterator[Any]:
    rows = rows or max(1, PIECE_SIZE // max(1, math.prod(array.shape[1:])))
    sliceable = getattr(array, "iloc", array)
    return (sliceable[start : start + rows] for start in range(0, len(array), rows))


def _features(batch: Any) -> Any:
    """`x` from `(x, y)`, which a PyTorch DataLoader gives as a list."""
    if isinstance(batch, list | tuple) and len(batch) <= 3:
        paired = any(map(_is_array, batch))
        if paired or (isinstance(batch, tuple) and batch and isinstance(batch[0], list)):
            return batch[0]
    return batch


def finite_batches(
    data: Any, steps: int | None = None, rows: int | None = None
) -> Iterator[NDArray[np.float64]]:
    """`batches` as float64, refusing the values that would spoil every statistic."""
    seen = 0
    for batch in batches(data, steps, rows):
        values = np.atleast_1d(np.asarray(batch, np.float64))
        if not np.isfinite(values).all():
            row, *rest = np.argwhere(~np.isfinite(values))[0].tolist()
            column = f", column {', '.join(map(str, rest))}" if rest else ""
            raise ValueError(
                f"The data given to adapt holds {values[row, *rest]} at row {seen + row}{column}. "
                "Fill in or drop missing (NaN) and infinite values first."
            )
        seen += len(values)
        if values.size:
            yield values
    if not seen:
        raise ValueError("adapt received only empty batches.")
