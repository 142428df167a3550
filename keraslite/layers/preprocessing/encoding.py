"""Turning category numbers into one-hot, multi-hot and count vectors."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keraslite import arguments, ops
from keraslite.backend import checks
from keraslite.backend.tensor import Tensor, primitive
from keraslite.layers.layer import Layer
from keraslite.layers.preprocessing.options import rechecked

VECTOR_MODES = ("one_hot", "multi_hot", "count")
_ALIASES = {"binary": "multi_hot", "tf-idf": "tf_idf"}


def checked_mode(output_mode: str, *other_modes: str) -> str:
    mode = _ALIASES.get(output_mode, output_mode)
    return str(arguments.one_of("output_mode", mode, (*other_modes, *VECTOR_MODES)))


def encoded_shape(shape: Any, mode: str, depth: int | None) -> tuple[Any, ...]:
    """One-hot gives a vector for each element, the other modes one for each last-axis row."""
    if mode == "int":
        return tuple(shape)
    per_element = mode == "one_hot" and not (len(shape) > 1 and shape[-1] == 1)
    return (*(shape if per_element else shape[:-1]), depth)


def encode(indices: Tensor, mode: str, depth: int, dtype: str, weights: Any = None) -> Tensor:
    """The vectors of `indices`, which are known to lie below `depth`."""
    shape = encoded_shape(indices.shape, mode, depth)
    if mode == "one_hot":
        return ops.reshape(ops.one_hot(indices, depth, dtype=dtype), shape)
    rows = math.prod(shape[:-1])
    cells = indices + ops.reshape(ops.arange(rows) * depth, (*shape[:-1], 1))
    amounts = ops.broadcast_to(ops.cast(1 if weights is None else weights, dtype), cells.shape)
    counts = primitive("scatter_add", ops.ravel(amounts), ops.ravel(cells), rows=rows * depth)
    return ops.reshape(ops.cast(counts > 0, dtype) if mode == "multi_hot" else counts, shape)


def encode_on_host(indices: NDArray[Any], mode: str, depth: int, dtype: str) -> NDArray[Any]:
    """`encode` in NumPy, where a new shape costs no compilation. Negative indices are skipped."""
    if mode == "int":
        return indices.astype(dtype, copy=False)
    vectors = np.zeros(encoded_shape(indices.shape, mode, depth), dtype)
    rows = vectors.reshape(-1, depth)
    grouped = indices.reshape(len(rows), indices.size // max(len(rows), 1))
    present = grouped >= 0
    cells = present.nonzero()[0] * depth + grouped[present]
    if mode in ("one_hot", "multi_hot"):
        rows.ravel()[cells] = 1
    else:
        np.add.at(rows.ravel(), cells, vectors.dtype.type(1))
    return vectors


@rechecked("num_tokens", "output_mode", "sparse")
class CategoryEncoding(Layer):
    """Encodes whole numbers from 0 to `num_tokens - 1` as vectors of length `num_tokens`.

    `"one_hot"` gives a vector for each element, dropping a last axis of size 1. `"multi_hot"` and
    `"count"` replace the last axis with the presence, or the number, of each token in it.

    >>> CategoryEncoding(4, "count")([[0, 2, 2]]).tolist()
    [[1.0, 0.0, 2.0, 0.0]]

    Args:
        num_tokens: The number of different tokens.
        output_mode: "one_hot", "multi_hot" or "count".
    """

    def __init__(
        self,
        num_tokens: int | None = None,
        output_mode: str = "multi_hot",
        sparse: bool = False,
        **kwargs: Any,
    ) -> None:
        arguments.refuse("CategoryEncoding", sparse=sparse)
        # Half precision cannot hold large token numbers.
        super().__init__(**{"autocast": False, **kwargs})
        self.num_tokens = arguments.integer("num_tokens", num_tokens)
        self.output_mode = checked_mode(output_mode)
        self.sparse = sparse

    def call(self, inputs: Any, count_weights: Any = None) -> Any:
        """Encode the tokens.

        Args:
            inputs: The tokens' numbers.
            count_weights: For "count", how much each token counts, shaped like `inputs`. By default
                1.
        """
        if count_weights is not None and self.output_mode != "count":
            raise ValueError(
                f"`count_weights` needs output_mode='count', not {self.output_mode!r}."
            )
        reason = f"`num_tokens` is {self.num_tokens}"
        indices = checks.as_indices(ops.convert_to_tensor(inputs), self.num_tokens, "token", reason)
        return encode(indices, self.output_mode, self.num_tokens, self.dtype, count_weights)
