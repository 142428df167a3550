"""What the operations on images share: their layouts and their dtypes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from keraslite.backend.contract import DType
from keraslite.backend.tensor import Tensor, as_tensor
from keraslite.ops import elementwise
from keraslite.ops.shaping import expand_dims, squeeze
from keraslite.ops.windows import from_channels_last, to_channels_last


def as_batch(x: Tensor, rank: int, data_format: str | None) -> Tensor:
    """One image or a batch of them, with `rank` spatial axes, as a batch with its channels last."""
    if x.ndim not in (rank + 1, rank + 2):
        raise ValueError(
            f"Expected an image with {rank + 1} axes, or a batch of them; received shape {x.shape}."
        )
    return to_channels_last(expand_dims(x, 0) if x.ndim == rank + 1 else x, data_format)


def on_batch(
    fn: Callable[[Tensor], Tensor], images: Any, rank: int, data_format: str | None
) -> Tensor:
    """Apply `fn`, which takes a batch with its channels last, to one image or a batch."""
    x = as_tensor(images)
    result = from_channels_last(fn(as_batch(x, rank, data_format)), data_format)
    return squeeze(result, 0) if x.ndim == rank + 1 else result


def saturated(x: Tensor, dtype: DType) -> Tensor:
    """Floats in the images' own `dtype`. For integers they are rounded and clipped."""
    if x.dtype != dtype and dtype.kind in "iub":
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        # The float nearest to a large integer limit lies past it.
        ceiling = np.floor(np.nextafter(x.dtype.type(high + 1), 0))
        x = elementwise.clip(elementwise.round(x), float(low), float(ceiling))
    return as_tensor(x, dtype)
