"""The user's data as things that give rows, without copying it.

Each has `shape`, `dtype`, and `[rows]` for a slice or an array of row numbers.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from keraslite.backend.tensor import HasValue
from keraslite.columns import is_frame


class Table:
    """A data frame, kept as its columns: joining those of several dtypes would copy them all."""

    def __init__(self, frame: Any) -> None:
        if hasattr(frame, "iloc"):  # Narwhals refuses the repeated names that pandas allows.
            self.columns = [_column(series) for _, series in frame.items()]
        else:
            import narwhals.stable.v2 as nw

            is_arrow = hasattr(frame, "column_names")
            frame = nw.from_arrow(frame, backend="pyarrow") if is_arrow else nw.from_native(frame)
            frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
            self.columns = [series.to_numpy() for series in frame.iter_columns()]
        self.names, self.shape = [str(name) for name in frame.columns], frame.shape
        if nested := [n for n, x in zip(self.names, self.columns, strict=True) if x.ndim > 1]:
            raise ValueError(f"The columns {nested} hold arrays. Pass each as an input of its own.")
        dtypes = {column.dtype for column in self.columns} or {np.dtype(float)}
        numeric = all(dtype.kind in "biuf" for dtype in dtypes)
        self.dtype = np.result_type(*dtypes) if numeric else np.dtype(object)

    def __getitem__(self, rows: Any) -> NDArray[Any]:
        return np.stack([column[rows] for column in self.columns], axis=1, dtype=self.dtype)


def _column(series: Any) -> NDArray[Any]:
    # pandas' nullable dtypes mark a missing value with an object of their own.
    nullable = not isinstance(series.dtype, np.dtype) and getattr(series.dtype, "kind", "O") != "O"
    if nullable and series.hasnans:
        series = series.astype("float64")
    return np.asarray(series)


class Stored:
    """An HDF5 dataset, a sparse matrix or the like, of which only the wanted rows are read."""

    def __init__(self, store: Any) -> None:
        self._store = store.tocsr() if hasattr(store, "tocsr") else store
        self.shape, self.dtype = store.shape, store.dtype

    def __getitem__(self, rows: Any) -> NDArray[Any]:
        order: Any = slice(None)
        if not isinstance(rows, slice):
            rows, order = np.unique(rows, return_inverse=True)  # HDF5 reads only forwards.
        part = self._store[rows]
        values: NDArray[Any] = (part.toarray() if hasattr(part, "toarray") else part)[order]
        return np.asarray(values)


def as_arrays(value: Any, name: str) -> Any:
    """`value` with each array-like in it made readable. A nest of plain values is one array."""
    if value is None or type(value) is Table or (type(value) is np.ndarray and value.ndim):
        return value
    if isinstance(value, dict):
        return {key: as_arrays(item, f"{name}[{key!r}]") for key, item in value.items()}
    if isinstance(value, list | tuple) and not _is_plain(value):
        items = [as_arrays(item, f"{name}[{index}]") for index, item in enumerate(value)]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    array = _as_array(value, name)
    if not array.shape:
        raise ValueError(f"`{name}` must hold one row for each sample; received {value!r:.80}.")
    return array


def _first_item(value: Any) -> Any:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return value


def _is_plain(value: Any) -> bool:
    first = _first_item(value)
    scalar = isinstance(first, int | float | str | bytes) or getattr(first, "shape", None) == ()
    return scalar or isinstance(first, list | tuple)


def _as_array(value: Any, name: str) -> Any:
    if isinstance(value, HasValue):
        return value.value.host()
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ValueError(f"`{name}` has masked entries. Fill them in, or drop their rows.")
    if is_frame(value):
        return Table(value)
    if hasattr(value, "iloc"):
        return _column(value)[:, None]
    if hasattr(value, "detach"):
        return np.asarray(value.detach().cpu())
    if isinstance(getattr(value, "dtype", None), np.dtype) and not hasattr(value, "__dlpack__"):
        return Stored(value)
    try:
        # Fixed-width text would pad every string to the longest.
        return np.asarray(value, object if isinstance(_first_item(value), str | bytes) else None)
    except ValueError as error:
        raise ValueError(
            f"The rows of `{name}` differ in length. Pad them, as with utils.pad_sequences."
        ) from error


def is_text(array: Any) -> bool:
    if array is None or array.dtype.kind != "O":
        return array is not None and array.dtype.kind in "UST"
    return any(isinstance(item, str | bytes) for item in array[:1].flat)


def require_numbers(array: Any, name: str) -> None:
    """Refuse text, dates and the like. Objects may be numbers, as in a frame's `values`."""
    if isinstance(array, Table):
        for label, column in zip(array.names, array.columns, strict=True):
            require_numbers(column, f"{name}[{label!r}]")
    elif array.dtype.kind in "OUSTcmM" or array.dtype.names:
        first = array[:1].reshape(-1)[:1].tolist()
        if array.dtype.kind != "O" or not all(
            isinstance(x, int | float | np.number) for x in first
        ):
            raise ValueError(
                f"`{name}` must hold real numbers, but it is {array.dtype} and starts with "
                f"{first!r:.60}. Encode text with StringLookup or TextVectorization, and pad "
                "sequences with utils.pad_sequences."
            )
