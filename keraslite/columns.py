"""Data frames: reading their columns by name, and holding them to those of training."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# For each input and then each target, the names of its frame's columns, or None.
Columns: TypeAlias = list[list[str] | None]
# Turns one column of raw values, which may have gaps, into an array that an Input takes.
Reader: TypeAlias = Callable[[Any], NDArray[Any]]


def is_frame(value: Any) -> bool:
    """Whether `value` is a data frame, eager or lazy, of any library."""
    return hasattr(type(value), "columns")


def names_of(value: Any) -> list[str] | None:
    """The names of a frame's columns. None for anything else."""
    if not is_frame(value):
        return None
    if hasattr(type(value), "collect_schema"):  # Polars warns of `columns` on a lazy frame.
        return list(value.collect_schema())
    is_arrow = hasattr(type(value), "column_names")  # Its `columns` are the data themselves.
    return list(map(str, value.column_names if is_arrow else value.columns))


def require_same(given: Iterable[list[str] | None], trained: Columns) -> None:
    """Refuse columns in another order, or changed in part. Wholly other names go by position."""
    for names, known in zip(given, trained, strict=False):
        if not names or not known or names == known:
            continue
        if sorted(names) == sorted(known):
            problem = "The frame's columns are in another order than in training"
        elif any(not name.isdecimal() for name in set(names) & set(known)):
            problem = "The frame has other columns than in training"
        else:
            continue
        raise ValueError(
            f"{problem}: {names!s:.300}, not {known!s:.300}. Select the training columns in "
            "their order, or pass frame.to_numpy() to go by position."
        )


def readers_of(layers: Iterable[Any]) -> dict[str, Reader]:
    """The columns that these layers read by name, as a FeatureSpace and its inputs do."""
    found: dict[str, Reader] = {}
    for layer in layers:
        found |= getattr(layer, "_keras_column_readers", {})
    return found


def read(data: Any, readers: Mapping[str, Reader], inputs: Collection[str] = ()) -> Any:
    """`data`, in which each frame or dict that has some of the readers' columns is read by them.

    Such a frame becomes a dict of those columns, and of any that are named like one of `inputs`.
    """
    if is_frame(data):
        if readers.keys().isdisjoint(names_of(data) or ()):
            return data
        data = select(data, {*readers, *inputs})
    if isinstance(data, dict):
        return {
            key: readers[key](item) if key in readers else read(item, readers, inputs)
            for key, item in data.items()
        }
    if type(data) in (list, tuple) and data and not isinstance(data[0], int | float | str):
        return type(data)(read(item, readers, inputs) for item in data)
    return data


def select(frame: Any, wanted: Collection[str]) -> dict[str, Any]:
    """Those of the `wanted` columns that `frame` has, each as its own library's series."""
    names = names_of(frame) or []
    if repeated := sorted({name for name in wanted if names.count(name) > 1}):
        raise ValueError(f"The frame has several columns with each of the names {repeated}.")
    if hasattr(frame, "iloc"):  # Narwhals refuses pandas's repeated names, even in other columns.
        return {str(name): series for name, series in frame.items() if str(name) in wanted}
    import narwhals.stable.v2 as nw

    is_arrow = hasattr(frame, "column_names")
    frame = nw.from_arrow(frame, backend="pyarrow") if is_arrow else nw.from_native(frame)
    chosen = [name for name in names if name in wanted]
    frame = frame.select(chosen).collect() if isinstance(frame, nw.LazyFrame) else frame
    return {name: frame.get_column(name).to_native() for name in chosen}


def values_of(column: Any, gap: object = None) -> NDArray[Any]:
    """A series, list or array in NumPy. A series' nulls are NaN among floats, and else `gap`."""
    if isinstance(column, np.ndarray):
        has_gaps = np.ma.is_masked(column)
        return np.array(column.tolist(), object) if has_gaps else np.asarray(column)
    if not hasattr(column, "to_numpy"):
        # NumPy would turn a NaN among strings into "nan", and round large integers beside one.
        return np.asarray(column, None if hasattr(column, "shape") else object)
    if is_frame(column):
        parts = select(column, names_of(column) or []).values()
        return np.stack([values_of(part, gap) for part in parts], axis=1)
    if isinstance(getattr(column, "dtype", None), np.dtype):  # pandas keeps these in NumPy.
        return np.asarray(column.to_numpy())
    if hasattr(column, "iloc") and column.dtype.name in (
        "str",
        "string",
    ):  # The commonest case, in one step.
        return np.asarray(column.to_numpy(object, na_value=gap))
    import narwhals.stable.v2 as nw

    series = nw.from_native(column, series_only=True, pass_through=True)
    if not isinstance(series, nw.Series):
        return np.asarray(column)
    if series.dtype.is_float() or not (gaps := series.is_null().to_numpy()).any():
        return np.asarray(series.to_numpy())
    values = np.full(len(series), gap, object)
    # With the gaps in place, the libraries would give floats for integers, and round large ones.
    values[~gaps] = series.drop_nulls().to_numpy()
    return values
