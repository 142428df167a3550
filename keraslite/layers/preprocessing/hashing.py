"""The hashing trick, with the buckets that Keras gives."""

import importlib
import math
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keraslite import arguments
from keraslite.backend.tensor import Tensor
from keraslite.layers.preprocessing.encoding import checked_mode, encode_on_host, encoded_shape
from keraslite.layers.preprocessing.host import HostLayer, refuse_element
from keraslite.layers.preprocessing.options import rechecked


def checked_salt(salt: Any) -> list[int] | None:
    return None if salt is None else list(arguments.integers("salt", salt, 2, -(2**63)))


def _package(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(
            "Hashing, crosses of strings, and lookups that hash unknown tokens into several "
            f"`num_oov_indices` need {name}: pip install 'keraslite[hashing]'."
        ) from error


def fingerprints(values: list[Any], salt: list[int] | None) -> NDArray[np.uint64]:
    """FarmHash64, or with a salt SipHash-2-4, of each value's text."""
    texts = (value if isinstance(value, bytes) else str(value).encode() for value in values)
    if salt is None:
        hashes: Iterator[int] = map(_package("farmhash").fingerprint64, texts)
    else:
        siphash24 = _package("siphash24").siphash24
        key = b"".join((half % 2**64).to_bytes(8, "little") for half in salt)
        hashes = (int.from_bytes(siphash24(text, key=key).digest(), "little") for text in texts)
    return np.fromiter(hashes, np.uint64, len(values))


def buckets(values: list[Any], count: int, salt: list[int] | None) -> NDArray[np.int64]:
    return (fingerprints(values, salt) % np.uint64(count)).astype(np.int64)


@rechecked("num_bins", "salt", "output_mode", "sparse")
class Hashing(HostLayer):
    """Maps strings or integers to `num_bins` bins by a hash that is the same on every machine.

    Floats lose their fraction first. The layer needs the `hashing` extra.

    >>> Hashing(3)(["A", "B", "C", "D", "E"]).tolist()
    [1, 0, 1, 1, 2]

    Args:
        num_bins: The number of bins.
        mask_value: A value that has bin 0 to itself, or None.
        output_mode: "int" for the bins' numbers, or "one_hot", "multi_hot" or "count", as in
            `CategoryEncoding`.
    """

    def __init__(
        self,
        num_bins: int,
        mask_value: Any = None,
        salt: Any = None,
        output_mode: str = "int",
        sparse: bool = False,
        **kwargs: Any,
    ) -> None:
        arguments.refuse("Hashing", sparse=sparse)
        output_mode = checked_mode(output_mode, "int")
        dtype = kwargs.pop("dtype", None) or ("int64" if output_mode == "int" else None)
        super().__init__(dtype=dtype, **kwargs)
        self.num_bins = arguments.integer("num_bins", num_bins)
        if output_mode == "int" and (
            self.dtype not in ("int32", "int64") or self.num_bins - 1 > np.iinfo(self.dtype).max
        ):
            raise ValueError(
                f"With output_mode='int', `dtype` must be int32 or int64 and hold {num_bins} bins; "
                f"received {self.dtype}."
            )
        self.mask_value = mask_value
        self.salt = checked_salt(salt)
        self.output_mode = output_mode
        self.sparse = sparse

    @property
    def _keras_output_dtype(self) -> str:
        return self.dtype

    def compute_output_shape(self, input_shape: Any, *others: Any) -> Any:
        return encoded_shape(input_shape, self.output_mode, self.num_bins)

    def call(self, inputs: Any) -> Any:
        texts = [_text_of(value) for value in inputs.ravel().tolist()]
        if None in texts:
            raise refuse_element(inputs, texts.index(None), "strings or finite numbers")
        if self.mask_value is None or self.num_bins == 1:
            bins = buckets(texts, self.num_bins, self.salt)
        else:
            mask = _text_of(self.mask_value)
            kept = np.array([text != mask for text in texts], bool)
            bins = (buckets(texts, self.num_bins - 1, self.salt) + 1) * kept
        bins = bins.reshape(inputs.shape)
        return Tensor(encode_on_host(bins, self.output_mode, self.num_bins, self.dtype))


def _text_of(value: Any) -> bytes | None:
    """What is hashed for a value; None if there is no such text."""
    if isinstance(value, str | bytes):
        return value.encode() if isinstance(value, str) else value
    if isinstance(value, bool):
        return b"true" if value else b"false"
    if isinstance(value, int | float | np.number) and math.isfinite(value):
        return b"%d" % int(value)
    return None
