"""Dtype names, the promotion rule, and reading host data with the right dtype.

Common arguments:
    dtype: A name such as "float16", a NumPy dtype or a Python type. None is floatx.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keraslite.backend import settings
from keraslite.backend.contract import DType, is_float
from keraslite.backend.contract.shapes import BOOL, INT32

FLOAT32: DType = np.dtype("float32")
_HALF_MAX = 65504


def as_dtype(dtype: Any) -> DType:
    """The NumPy dtype for a name or type. `None` and `float` mean floatx, and `int` int32."""
    if isinstance(dtype, np.dtype):
        return _named(dtype) if dtype.kind != "V" or not is_float(dtype) else dtype
    return _named(settings.floatx() if dtype in (None, float, "float") else dtype)


@functools.cache
def _named(name: Any) -> DType:
    if isinstance(name, str) and name == "bfloat16":
        try:
            import ml_dtypes
        except ImportError as error:
            raise ImportError("bfloat16 needs ml_dtypes: pip install ml_dtypes.") from error
        half: DType = np.dtype(ml_dtypes.bfloat16)
        return half
    if name is int or (isinstance(name, str) and name == "int"):
        return INT32
    try:
        dtype: DType = np.dtype(name).newbyteorder("=")
    except TypeError:
        raise ValueError(f"Unknown dtype {name!r}.") from None
    if not (dtype.kind in "biu" or is_float(dtype)) or dtype.itemsize > 8:
        raise ValueError(f"Tensors hold booleans, integers or floats, not {dtype}.")
    return np.dtype(dtype.type)


def standardize_dtype(dtype: Any) -> str:
    """The name of a dtype, such as `"float32"`; `"string"` for text."""
    if dtype is str or (isinstance(dtype, str) and dtype in ("string", "str")):
        return "string"
    return as_dtype(dtype).name


def is_float_dtype(dtype: Any) -> bool:
    """Whether this is a float dtype, bfloat16 included."""
    return "float" in standardize_dtype(dtype)


def is_int_dtype(dtype: Any) -> bool:
    """Whether this is a signed or unsigned integer dtype."""
    return "int" in standardize_dtype(dtype)


def category(dtype: DType) -> int:
    """Booleans, then integers, then floats."""
    return 0 if dtype.kind == "b" else 1 if dtype.kind in "iu" else 2


def promote(a: DType, b: DType) -> DType:
    """The dtype of a binary operation. Unlike NumPy, an integer never widens a float."""
    if a == b:
        return a
    if category(a) != category(b):
        return max(a, b, key=category)
    if not is_float(a):
        return np.promote_types(a, b)
    return FLOAT32 if a.itemsize == b.itemsize else max(a, b, key=lambda dtype: dtype.itemsize)


def result_type(*dtypes: Any) -> str:
    """The name of the dtype that an operation on these dtypes gives.

    Args:
        *dtypes: The operands' dtypes, as names, NumPy dtypes or Python types.
    """
    return functools.reduce(promote, map(as_dtype, dtypes), BOOL).name


def default_dtype(value: Any, array: NDArray[Any]) -> DType:
    """The dtype that host data takes unasked: float arrays keep theirs, int64 becomes int32."""
    if array.dtype.kind == "f" and isinstance(value, float | list | tuple):
        return as_dtype(None)
    return INT32 if array.dtype == np.int64 else as_dtype(array.dtype)


def numbers_in(value: Any) -> NDArray[Any]:
    """Host data as an array, possibly sharing its memory."""
    try:
        array = np.asarray(value)
    except NotImplementedError as error:
        if not type(value).__module__.startswith("tensorflow"):
            raise
        raise TypeError(
            "keraslite's functions cannot take the tensors that TensorFlow is tracing, as it does "
            "in `map`. Call them in a `Lambda` layer, use TensorFlow's own, or use keraslite.data."
        ) from error
    if not (array.dtype.kind in "biu" or is_float(array.dtype)):
        is_text = array.size and isinstance(array.flat[0], str | bytes)
        raise TypeError(
            f"Cannot make a tensor of {type(value).__name__} {value!r:.80}: "
            f"it holds {array.dtype} values, not numbers."
            + " Text and lookup layers take strings as they are. To reshape them, use NumPy."
            * bool(is_text)
        )
    return array


def holds(dtype: DType, array: NDArray[Any]) -> bool:
    """Whether all the values lie in the range of this integer dtype."""
    return _beyond(dtype, array) is None


def _beyond(dtype: DType, array: NDArray[Any]) -> float | None:
    if not array.size or np.can_cast(array.dtype, dtype):
        return None
    limits, extremes = np.iinfo(dtype), (array.min().item(), array.max().item())
    return next((x for x in extremes if not limits.min - 1 < x < limits.max + 1), None)


def to_array(value: Any, dtype: DType | None = None) -> NDArray[Any]:
    """A private, contiguous copy of host data. Integers that `dtype` cannot hold are refused."""
    if type(value) in (float, int) and dtype is not None and dtype.kind == "f":
        if abs(value) < _HALF_MAX:
            return np.array(value, dtype)
        value = float(value)
    array = numbers_in(value)
    if dtype is None:
        dtype = default_dtype(value, array)
    if dtype.kind in "iu" and (extreme := _beyond(dtype, array)) is not None:
        limits = np.iinfo(dtype)
        raise ValueError(
            f"The value {extreme} does not fit {dtype}, which holds {limits.min} to "
            f"{limits.max}. Ask for a wider dtype, such as int64 or float64."
        )
    with np.errstate(over="ignore"):
        return array.astype(dtype, order="C")
