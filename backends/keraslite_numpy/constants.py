"""Arrays of zeros or ones that kernels read, shared so that each program need not hold its own."""

import math
import weakref

import numpy as np

from keraslite.backend.contract import DType, Shape
from keraslite_numpy.graph import Host

# In elements. Sharing a smaller array would take longer than making it.
_SMALLEST_SHARED = 1 << 10

_shared = weakref.WeakValueDictionary[tuple[int, int, DType], Host]()


def _filled(value: int, shape: Shape, dtype: DType) -> Host:
    # Zeros that are never written need not even be filled in.
    make, size = np.ones if value else np.zeros, math.prod(shape)
    if size < _SMALLEST_SHARED:
        return make(shape, dtype)
    # All sizes up to one power of two are views of the same array.
    length = 1 << (size - 1).bit_length()
    whole = _shared.get((value, length, dtype))
    if whole is None:
        whole = _shared[value, length, dtype] = make(length, dtype)
    return whole[:size].reshape(shape)


def zeros(shape: Shape, dtype: DType) -> Host:
    return _filled(0, shape, dtype)


def ones(length: int, dtype: DType) -> Host:
    return _filled(1, (length,), dtype)
