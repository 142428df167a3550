"""The two layers that deal with a column's missing values."""

import decimal
import sys
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from keraslite import columns, ops
from keraslite.backend import checks
from keraslite.backend.tensor import HasValue, Tensor
from keraslite.layers.input import InputLayer
from keraslite.layers.layer import Layer
from keraslite.layers.preprocessing.adapting import finite_batches
from keraslite.layers.preprocessing.host import integers_of, refuse_element
from keraslite.layers.preprocessing.precision import working_dtype
from keraslite.symbolic import KerasTensor

# The categories that missing values become. An exported model takes them in place of a gap.
MISSING_STRING = ""
MISSING_INTEGER = -(2**63)
_FLOATS = (float, np.floating, decimal.Decimal)
_PARSE_FIRST = (
    " Numbers are read as text if a file's marks for gaps are unknown to the reader: name them, "
    "as in Polars's `null_values='NA'` or pandas's `na_values='?'`."
)


class FeatureInput(InputLayer):
    """The Input of one column, which takes None, NaN and the nulls of pandas, Polars and Arrow.

    Args:
        column: The column's name.
        dtype: "string", or the name of an integer or float dtype.
        missing: The category that stands for a missing string or integer. With None, a missing
            one is an error. A missing float is always NaN.
        name: The layer's name. By default it is the column's.
    """

    def __init__(
        self, column: str, dtype: str, missing: str | int | None = None, name: str | None = None
    ) -> None:
        super().__init__((1,), dtype=dtype, name=name or layer_name(column))
        self.column, self.missing = column, missing
        self.output._keras_reader = self.read

    @property
    def _keras_column_readers(self) -> dict[str, columns.Reader]:
        return {self.column: self.read}

    def read(self, values: Any) -> Any:
        """The column as an array with one row for each sample. A single value stays 0-d.

        Args:
            values: A series, an array, a list or a single value. Tensors are passed through.
        """
        if isinstance(values, HasValue | KerasTensor):
            return values
        array = columns.values_of(values, self.missing)
        try:
            if self.dtype == "string":
                array = self._keras_strings(array)
            else:
                array = _floats(array) if "float" in self.dtype else self._keras_integers(array)
        except ValueError as error:
            is_text = self.dtype != "string" and any(isinstance(x, str) for x in array.flat)
            remedy = _PARSE_FIRST if is_text else ""
            raise ValueError(f"Cannot read the feature {self.column!r}. {error}{remedy}") from None
        return array[:, None] if array.ndim == 1 else array

    def _keras_strings(self, array: NDArray[Any]) -> NDArray[Any]:
        if array.dtype.kind in "SU" or set(map(type, array.ravel().tolist())) <= {str, bytes}:
            return array
        array = _filled(array, self.missing)
        _require_types(array, (str, bytes), "strings")
        return array

    def _keras_integers(self, array: NDArray[Any]) -> NDArray[Any]:
        if array.dtype.kind == "i":
            return array
        if array.dtype.kind in "Of":
            if array.dtype.kind == "f":  # This refuses floats too large to have kept their digits.
                integers_of(np.where(np.isnan(array), 0, array))
            array = _filled(array, self.missing)
        elif array.dtype.kind not in "bu" and array.size:
            raise refuse_element(array.astype(str), 0, "integers")
        return np.array(integers_of(array), np.int64).reshape(array.shape)

    def get_config(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("column", "dtype", "missing", "name")}


def layer_name(column: str) -> str:
    """A column such as "km/h" has a name that a layer cannot have."""
    return column.replace("/", "_")


def gaps_in(array: NDArray[Any]) -> NDArray[np.bool_]:
    """Where the array has None, NaN or pandas's null."""
    # If pandas has not been imported, none of its nulls can be here.
    null = getattr(sys.modules.get("pandas"), "NA", None)
    items = array.ravel().tolist()
    gaps = [x is None or x is null or (isinstance(x, _FLOATS) and x != x) for x in items]
    return np.array(gaps, bool).reshape(array.shape)


def _filled(array: NDArray[Any], token: object) -> NDArray[Any]:
    """A copy as objects, with `token` for each missing value."""
    filled = array.astype(object)
    filled[gaps_in(array)] = token
    return filled


def _floats(array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype.kind == "f":
        return array
    if array.dtype.kind == "O":
        array = _filled(array, np.nan)
        # NumPy would also parse strings. Decimals, as databases give them, have `__float__`.
        kinds = tuple(x for x in set(map(type, array.flat)) if hasattr(x, "__float__"))
        _require_types(array, tuple(x for x in kinds if not issubclass(x, str | bytes)), "numbers")
    elif array.dtype.kind not in "biu" and array.size:
        raise refuse_element(array.astype(str), 0, "numbers")
    return array.astype(np.float64)


def _require_types(array: NDArray[Any], kinds: tuple[type, ...], wanted: str) -> None:
    if not all(issubclass(kind, kinds) for kind in set(map(type, array.flat))):
        position = next(i for i, x in enumerate(array.flat) if not isinstance(x, kinds))
        raise refuse_element(array, position, wanted)


class Imputation(Layer):
    """Replaces NaN with the mean of the values that `adapt` saw.

    >>> layer = Imputation()
    >>> layer.adapt([1.0, np.nan, 3.0])
    >>> layer([[np.nan], [5.0]]).tolist()
    [[2.0], [5.0]]

    Args:
        **kwargs: The arguments of `Layer`.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{"autocast": False, **kwargs})
        fixed: dict[str, Any] = {"trainable": False, "autocast": False}
        self.mean = self.add_weight((), "zeros", working_dtype(self.dtype), name="mean", **fixed)
        # 1 once there is a mean. Until then a missing value is an error, and never a silent zero.
        self.known = self.add_weight((), "zeros", "float32", name="known", **fixed)
        self.built = True

    def adapt(self, data: ArrayLike) -> None:
        """Learn the mean.

        Args:
            data: An array of numbers, of which at least one is not NaN.
        """
        values = np.asarray(data, np.float64)
        gaps = np.isnan(values)
        if gaps.all():
            raise ValueError("Every value given to adapt is missing.")
        total = sum(batch.sum() for batch in finite_batches(np.where(gaps, 0, values)))
        self.mean.assign(total / (gaps.size - gaps.sum()))
        self.known.assign(1.0)

    def call(self, inputs: Tensor) -> Tensor:
        values = ops.cast(inputs, self.mean.dtype)
        gaps = ops.isnan(values)
        checks.require(
            ~gaps | (self.known > 0),
            lambda: ValueError("A value is missing. Call `adapt` first, to learn what fills it."),
        )
        filled: Tensor = ops.where(gaps, self.mean, values)
        return filled
