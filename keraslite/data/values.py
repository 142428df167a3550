"""What users get from a dataset: NumPy's and Python's own types, which also answer `.numpy()`."""

import functools
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# An array, a number or a string, or tuples and dicts of those.
Element: TypeAlias = Any


class Array(np.ndarray[Any, np.dtype[Any]]):
    """A NumPy array whose slices, items and arithmetic all keep the method `numpy`."""

    def numpy(self) -> NDArray[Any]:
        """The values as a plain array. Strings become UTF-8 bytes, as in TensorFlow."""
        array = np.asarray(self)
        return _each(_encoded, array) if array.dtype.kind in "OUT" else array[()]

    def __getitem__(self, index: Any) -> Any:
        return for_users(super().__getitem__(index))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array if array is self else for_users(array[()] if return_scalar else array)

    def __hash__(self) -> int:  # type: ignore[override]
        if self.ndim:
            raise TypeError("An array cannot be hashed.")
        return hash(self.item())

    def __repr__(self) -> str:
        return repr(np.asarray(self))


class Text(str):
    """A string that also serves code which expects the bytes that TensorFlow gives."""

    __slots__ = ()

    def numpy(self) -> bytes:
        """The string as UTF-8."""
        return self.encode()

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        """The string itself, whatever `encoding` and `errors` are."""
        return str(self)


class Bytes(bytes):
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
