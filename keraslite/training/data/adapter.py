"""From the user's data to the arrays that a step takes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from keraslite.backend import dtypes, processes, tree
from keraslite.backend.contract import DType
from keraslite.backend.contract.memory import aligned_empty
from keraslite.columns import Columns, Reader, is_frame, require_same
from keraslite.columns import read as read_columns
from keraslite.symbolic import KerasTensor
from keraslite.training.data.arrays import Table, as_arrays, is_text, require_numbers
from keraslite.training.data.classes import ClassWeights
from keraslite.training.data.triples import Triple, named_arrays, named_leaves


class NoSamplesError(ValueError):
    """The arrays have no rows, which only prediction can do without."""


class Needs(NamedTuple):
    """What a model asks of its data."""

    floats: DType
    integers: DType
    # The symbolic inputs; none for a subclassed model.
    inputs: Sequence[KerasTensor]
    # Runs the model's text and lookup layers on a batch, which leaves only numbers.
    host_stage: Callable[[Any], Any] | None
    # Whether some layer takes strings. With no `host_stage`, they go to an uncompiled step.
    reads_text: bool
    # Gives a list of samples one shape, if the model starts by resizing them.
    to_one_size: Callable[[Sequence[Any]], Sequence[Any]]
    # For each column that a FeatureSpace in the model takes by name, what reads it.
    readers: Mapping[str, Reader] = {}


class Adapter:
    """Reads the data of one call. Frames must have the `columns`, which the first ones fill in."""

    def __init__(
        self,
        needs: Needs,
        columns: Columns,
        class_weights: ClassWeights | None = None,
        inputs_only: bool = False,
    ) -> None:
        self.needs, self.columns = needs, columns
        self._class_weights, self._inputs_only = class_weights, inputs_only

    def read(
        self, x: Any, y: Any = None, sample_weight: Any = None, any_rows: bool = False
    ) -> Triple:
        """The data, checked and still uncopied. With `any_rows`, arrays may have any lengths."""
        if sample_weight is not None and self._class_weights:
            raise ValueError(
                "Give `sample_weight` or `class_weight`, not both. To use both, multiply each "
                "sample's weight by that of its class."
            )
        if self._inputs_only:
            y = sample_weight = None
        x = self._read_inputs(x, y)
        data = x, _read_beside(x, y, "y"), _read_beside(x, sample_weight, "sample_weight")
        arrays = named_arrays(data)
        if not arrays or not arrays[0][0].startswith("x"):
            raise ValueError("There is no data: `x` is None or empty.")
        if not any_rows:
            _require_rows({name: array.shape[0] for name, array in arrays})
        for name, array in arrays:
            if not (self.needs.reads_text and name.startswith("x")):
                require_numbers(array, name)
        if any(type(array) is Table for _, array in arrays):
            self.check_columns(data)
        return data

    def _read_inputs(self, x: Any, y: Any) -> Any:
        inputs = self.needs.inputs
        if self.needs.readers:
            x = read_columns(x, self.needs.readers, [symbol.name for symbol in inputs])
        if is_frame(x):
            x = Table(x)
            by_name = dict(zip(x.names, x.columns, strict=True))
            if len(inputs) > 1 and all(symbol.name in by_name for symbol in inputs):
                x = {symbol.name: by_name[symbol.name][:, None] for symbol in inputs}
        if isinstance(x, list | tuple):
            if x and hasattr(x[0], "getbands"):  # Pillow's images.
                x = [np.asarray(image) for image in x]
            if not inputs and y is not None:
                return _read_beside(as_arrays(y, "y"), x, "x")
            if len(x) == len(inputs) > 1:
                return type(x)(as_arrays(part, f"x[{index}]") for index, part in enumerate(x))
            if len(inputs) == 1 and x and getattr(x[0], "ndim", None) == inputs[0].ndim - 1:
                # A lone vector for an input of one feature is a column, not a sample.
                is_column = len(x) == 1 and inputs[0].shape[-1] == 1
                x = x if is_column else _stacked(self.needs.to_one_size(x), "x")
        return as_arrays(x, "x")

    def check_columns(self, data: Triple) -> None:
        given = [x.names if isinstance(x, Table) else None for x in tree.flatten(data[:2])]
        self.columns[:] = self.columns or given
        require_same(given, self.columns)

    def one_batch(self, x: Any) -> Triple:
        """`take(read(x))`. For one row of ready numbers, those would cost more than the model."""
        is_ready = type(x) is np.ndarray and x.dtype in (dtypes.FLOAT32, dtypes.INT32)
        if is_ready and x.ndim and len(x) and not self.needs.host_stage:
            return x.copy(), None, None
        return self.take(self.read(x, any_rows=True))

    def take(self, data: Triple, rows: Any = slice(None), padded: int = 0) -> Triple:
        """What a step takes: a private copy of `rows`, with room for `padded` rows."""
        return self.finish(self.copy(data, rows, padded))

    def copy(self, data: Triple, rows: Any = slice(None), padded: int = 0) -> Triple:
        """The half of `take` that frees the source to overwrite its arrays. Any thread may."""
        x, y, sample_weight = data
        if self.needs.host_stage:  # It takes strings and wide integers as they come.
            x = tree.map_structure(lambda array: np.array(array[rows]), x)
        else:
            x = self._copy_all(x, rows, padded)
        return x, self._copy_all(y, rows, padded), self._copy_all(sample_weight, rows, padded)

    def finish(self, data: Triple) -> Triple:
        """The half of `take` that runs the model's own code, and so stays on its thread."""
        x, y, sample_weight = data
        if self.needs.host_stage:
            x = self._copy_all(as_arrays(self.needs.host_stage(x), "x"), slice(None), 0)
        if self._class_weights:
            sample_weight = self._class_weights(x, y, self.needs.floats)
        return x, y, sample_weight

    def _copy_all(self, part: Any, rows: Any, padded: int) -> Any:
        if not tree.is_nested(part):
            return part if part is None else self._copy(part, rows, padded)
        return tree.map_structure(lambda array: self._copy_all(array, rows, padded), part)

    def _copy(self, array: Any, rows: Any, padded: int) -> NDArray[Any]:
        dtype = array.dtype if is_text(array) else self._dtype_for(array.dtype)
        sliced = isinstance(rows, slice)
        count = len(range(array.shape[0])[rows] if sliced else rows)
        values = None if array.dtype == dtype else _numeric(array[rows])
        if values is not None and dtype == dtypes.INT32 and not dtypes.holds(dtype, values):
            # Several processes could not agree on a dtype that each chose from its own rows.
            dtype = np.dtype("int64") if processes.count() == 1 else dtype
            values = dtypes.to_array(values, dtype)
        # Only a block is large enough to repay its alignment.
        copy = (aligned_empty if padded else np.empty)(
            (max(count, padded), *array.shape[1:]), dtype
        )
        if values is not None:
            copy[:count] = values if dtype == dtypes.INT32 else dtypes.to_array(values, dtype)
        elif not sliced and isinstance(array, np.ndarray) and array.flags.carray:
            array.take(rows, 0, copy[:count], "clip")  # Of any other layout it copies the whole.
        else:
            copy[:count] = array[rows]
        return copy

    def _dtype_for(self, dtype: DType) -> DType:
        """Narrow dtypes stay so until the step casts them, which keeps blocks small."""
        if dtype.kind in "iu" and dtype.itemsize >= 4:
            return dtypes.INT32 if dtype == dtypes.INT32 else self.needs.integers
        if dtype.kind == "O" or dtype.itemsize > 4:
            return self.needs.floats
        return dtype if dtype.isnative else dtype.newbyteorder("=")


def _require_rows(lengths: dict[str, int]) -> None:
    if len(set(lengths.values())) > 1:
        sizes = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise ValueError(f"All arrays must have the same number of samples, but {sizes:.300}.")
    if not any(lengths.values()):
        raise NoSamplesError(f"The data is empty: `{next(iter(lengths))}` has 0 samples.")


def _numeric(values: NDArray[Any]) -> NDArray[Any]:
    return values.astype(float) if values.dtype.kind == "O" else values


def _stacked(samples: Any, name: str) -> NDArray[Any]:
    if len({np.shape(sample) for sample in samples}) > 1:
        raise ValueError(
            f"The rows of `{name}` differ in shape. Pad them, as with utils.pad_sequences, or "
            "resize them if they are images."
        )
    return np.stack(samples)


def _read_beside(other: Any, value: Any, name: str) -> Any:
    """A list of arrays has one for each input or output, or one for each sample of `other`."""
    if isinstance(value, list | tuple) and value and getattr(value[0], "shape", ()):
        samples = [array.shape[0] for _, array in named_leaves(other, "")][:1]
        if samples == [len(value)] != [value[0].shape[0]]:
            value = _stacked(value, name)
    return as_arrays(value, name)
