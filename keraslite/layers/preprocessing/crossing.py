"""Hashing several categories into one, with the bins that Keras gives."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keraslite import arguments
from keraslite.backend.tensor import Tensor
from keraslite.layers.preprocessing.encoding import encode_on_host, encoded_shape
from keraslite.layers.preprocessing.hashing import fingerprints
from keraslite.layers.preprocessing.host import HostLayer, integers_of, strings_of
from keraslite.layers.preprocessing.options import rechecked
from keraslite.symbolic import KerasTensor

# TensorFlow's hash of a cross starts from this key, and folds in each value by MurmurHash's steps.
CROSS_KEY = 0xDECAFCAFFE
MULTIPLIER = 0xC6A4A7935BD1E995
SHIFT = 47


@rechecked("num_bins", "output_mode", "sparse")
class HashedCrossing(HostLayer):
    """Maps each combination of several categories to one of `num_bins` bins.

    It takes a list of two or more features of one shape: (), (N,) or (N, 1). Each holds integers
    or strings, and strings need the `hashing` extra.

    >>> HashedCrossing(5)((["A", "B", "A", "B", "A"], [101, 101, 101, 102, 102])).tolist()
    [1, 4, 1, 1, 3]

    Args:
        num_bins: The number of bins.
        output_mode: "int" gives each bin's number, and "one_hot" a vector of length `num_bins`.
        name: The layer's name.
        dtype: The dtype of the vectors. The bins' numbers are int64.
    """

    def __init__(
        self,
        num_bins: int,
        output_mode: str = "int",
        sparse: bool = False,
        name: str | None = None,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        arguments.refuse("HashedCrossing", sparse=sparse)
        self.output_mode = arguments.one_of("output_mode", output_mode, ("int", "one_hot"))
        dtype = dtype or ("int64" if self.output_mode == "int" else None)
        super().__init__(name=name, dtype=dtype, **kwargs)
        self.num_bins = arguments.integer("num_bins", num_bins)
        self.sparse = sparse

    def compute_output_shape(self, input_shape: Any, *others: Any) -> Any:
        shapes = [tuple(shape) for shape in _listed(input_shape)]
        if len(set(shapes)) > 1 or shapes[0][1:] not in ((), (1,)):
            raise ValueError(
                f"The features to cross must all have the shape (), (N,) or (N, 1); received "
                f"{shapes}."
            )
        return encoded_shape(shapes[0], self.output_mode, self.num_bins)

    def _keras_symbolic_outputs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        shape = self.compute_output_shape([x.shape for x in _listed(args[0])])
        return KerasTensor(shape, self._keras_output_dtype)

    def _keras_host_inputs(self, inputs: Any) -> Any:
        return [super(HashedCrossing, self)._keras_host_inputs(x) for x in _listed(inputs)]

    def call(self, inputs: Sequence[NDArray[Any]]) -> Tensor:
        self.compute_output_shape([x.shape for x in inputs])
        hashes = np.full(inputs[0].size, CROSS_KEY, np.uint64)
        for feature in inputs:
            hashes = _folded(hashes, _words(feature))
        bins = (hashes % np.uint64(self.num_bins)).astype(np.int64).reshape(inputs[0].shape)
        return Tensor(
            encode_on_host(bins, self.output_mode, self.num_bins, self._keras_output_dtype)
        )


def _listed(inputs: Any) -> Sequence[Any]:
    if not isinstance(inputs, list | tuple) or len(inputs) < 2:
        raise ValueError(
            f"HashedCrossing takes a list of two or more features; received {inputs!r:.80}."
        )
    return inputs


def _words(feature: NDArray[Any]) -> NDArray[np.uint64]:
    """An integer stands for itself, and a string for its fingerprint."""
    if feature.dtype.kind in "iu":
        return feature.ravel().astype(np.uint64)
    if feature.size and isinstance(feature.flat[0], str | bytes):
        return fingerprints(strings_of(feature, "utf-8"), None)
    return np.array(integers_of(feature), np.int64).view(np.uint64)


def _folded(hashes: NDArray[np.uint64], words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    def spread(x: NDArray[np.uint64]) -> NDArray[np.uint64]:
        return x ^ (x >> np.uint64(SHIFT))

    factor = np.uint64(MULTIPLIER)
    mixed = (hashes ^ factor ^ (spread(words * factor) * factor)) * factor
    return spread(spread(mixed) * factor)
