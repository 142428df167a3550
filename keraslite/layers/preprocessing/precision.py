"""The dtypes in which raw values are preprocessed.

Half precision would round pixels and counts, and overflow at 65,520. Integers would wrap.
"""

from keraslite.backend import dtypes
from keraslite.backend.tensor import Tensor
from keraslite.ops.pixels import saturated

_NEED_FLOAT64 = ("float64", "int32", "uint32", "int64", "uint64")


def working_dtype(dtype: str) -> str:
    """The smallest of float32 and float64 that holds the values of `dtype`."""
    return "float64" if dtype in _NEED_FLOAT64 else "float32"


def as_output(values: Tensor, dtype: str) -> Tensor:
    """The values in a layer's dtype. If that is an integer, they are rounded and kept in range."""
    return saturated(values, dtypes.as_dtype(dtype))
