"""What users get from a dataset: NumPy's and Python's own types, which also answer `.numpy()`."""

import functools
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# An array, a number or a string, or tuples and dicts of those.
Element: TypeAlias = Any

_MAY_WRAP = (np.add, np.subtract, np.multiply, np.power, np.negative, np.square)


def _refuse_wrapping(operation: np.ufunc, operands: Any, dtype: np.dtype[Any]) -> None:
    """Raise if a result does not fit `dtype`. Wide unsigned integers are left to wrap in hashes."""
    if dtype.kind not in "iu" or (dtype.itemsize > 2 and dtype != np.int32):
        return
    with np.errstate(over="ignore"):
        exact = operation(*map(np.asarray, operands), dtype=np.result_type(dtype, np.float32))
    limits = np.iinfo(dtype)
    if (worst := exact.min(initial=0)) < limits.min or (worst := exact.max(initial=0)) > limits.max:
        raise OverflowError(
            f"`{operation.__name__}` gives {worst:.0f}, which would wrap around in {dtype}. Cast "
            "the dataset's array first, as with x.astype('float32')."
        )


def _in_place(name: str, operation: np.ufunc) -> Any:
    """An operator such as `-=`, which must check its operands before it overwrites one."""

    def apply(array: NDArray[Any], other: Any) -> Any:
        if array.dtype.kind in "biu" and (result := operation(array, other)).dtype.kind == "f":
            return result  # Integers cannot hold it, so the name is rebound, as for a tensor.
        _refuse_wrapping(operation, (array, other), array.dtype)
        return getattr(np.ndarray, name)(array, other)

    return apply


def _like(value: object, other: object) -> object:
    """`other` as a string or as bytes, if `value` is that and `other` is the opposite."""
    if isinstance(value, str) and isinstance(other, bytes):
        return other.decode(errors="surrogateescape")
    if isinstance(value, bytes) and isinstance(other, str):
        return other.encode(errors="surrogateescape")
    return other


def _comparison(name: str) -> Any:
    """`==` or `!=`, for which a string and its bytes are the same, as they are in TensorFlow."""

    def compare(value: Any, other: Any) -> Any:
        if not isinstance(value, np.ndarray):
            base = str if isinstance(value, str) else bytes
            verdict = getattr(base, name)(value, _like(value, other))
            if verdict is NotImplemented:
                return verdict
            return np.bool_(verdict)  # `~` would make -1 or -2 of Python's, and both are true.
        if value.dtype.kind == "O" and value.size:
            other = _like(value.flat[0], other)
        return getattr(np.ndarray, name)(value, other)

    return compare


_COMPARISONS = _comparison("__eq__"), _comparison("__ne__")


class Array(np.ndarray[Any, np.dtype[Any]]):
    """A NumPy array whose slices, items and arithmetic all keep the method `numpy`."""

    def numpy(self) -> NDArray[Any]:
        """The values as a plain array. Strings become UTF-8 bytes, as in TensorFlow."""
        array = np.asarray(self)
        return _each(_encoded, array) if array.dtype.kind in "OUT" else array[()]

    def __getitem__(self, index: Any) -> Any:
        return for_users(super().__getitem__(index))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if array is self:
            return array
        if context and context[0] in _MAY_WRAP and len(context[1]) == context[0].nin:
            _refuse_wrapping(context[0], context[1], array.dtype)
        return for_users(array[()] if return_scalar else array)

    __eq__, __ne__ = _COMPARISONS
    __iadd__, __isub__ = _in_place("__iadd__", np.add), _in_place("__isub__", np.subtract)
    __imul__, __ipow__ = _in_place("__imul__", np.multiply), _in_place("__ipow__", np.power)
    __itruediv__ = _in_place("__itruediv__", np.true_divide)

    def __hash__(self) -> int:  # type: ignore[override]
        if self.ndim:
            raise TypeError("An array cannot be hashed.")
        return hash(self.item())

    def __repr__(self) -> str:
        return repr(np.asarray(self))


class Text(str):
    """A string that also serves code which expects the bytes that TensorFlow gives."""

    __slots__ = ()
    __eq__, __ne__ = _COMPARISONS
    __hash__ = str.__hash__

    def numpy(self) -> bytes:
        """The string as UTF-8."""
        return self.encode()

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        """The string itself, whatever `encoding` and `errors` are."""
        return str(self)


class Bytes(bytes):
    __eq__, __ne__ = _COMPARISONS
    __hash__ = bytes.__hash__

    def numpy(self) -> bytes:
        """The same bytes."""
        return bytes(self)


class Count(int):
    def numpy(self) -> np.int64:
        """The same number."""
        return np.int64(self)


@functools.cache
def _scalar_type(base: type) -> Any:
    """The subclass of one of NumPy's scalar types that has `numpy`, or None if it has no such."""
    if base is np.timedelta64 or not issubclass(base, np.integer | np.inexact):
        return None
    if hasattr(base, "numpy"):
        return base
    return type(base.__name__, (base,), {"numpy": lambda self: base(self), "__slots__": ()})


def for_users(leaf: Any) -> Any:
    """The same value, not copied, with the method `numpy`."""
    if isinstance(leaf, np.ndarray):
        return leaf.view(Array)
    if isinstance(leaf, str | bytes):
        return Text(leaf) if isinstance(leaf, str) else Bytes(leaf)
    if isinstance(leaf, np.generic):
        # NumPy's booleans cannot be subclassed, so they become arrays with no axis.
        base: type = type(leaf)
        kind = _scalar_type(base)
        return np.asarray(leaf).view(Array) if kind is None else kind(leaf)
    return leaf


def as_numpy(leaf: Any) -> Any:
    """A value for `as_numpy_iterator`. Its strings are `str`, and also answer `decode`."""
    if isinstance(leaf, np.ndarray) and leaf.dtype.kind == "O":
        return _each(as_numpy, leaf)
    return Text(leaf) if isinstance(leaf, str) else leaf


def _encoded(item: object) -> object:
    return item.encode() if isinstance(item, str) else item


def _each(function: Any, array: NDArray[Any]) -> NDArray[Any]:
    return np.fromiter(map(function, array.flat), object, array.size).reshape(array.shape)
