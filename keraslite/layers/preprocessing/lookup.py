"""Numbering strings and integers by a vocabulary."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from keraslite import arguments
from keraslite.layers.preprocessing.host import integers_of, strings_of
from keraslite.layers.preprocessing.index_lookup import SHARED_OPTIONS, IndexLookup, renumber
from keraslite.layers.preprocessing.options import rechecked
from keraslite.layers.preprocessing.vocabulary import Source, read_lines


@rechecked(*SHARED_OPTIONS, "encoding", reconcile=renumber)
class StringLookup(IndexLookup):
    """Maps each string to its index in a vocabulary, given or learned by `adapt`.

    Unknown strings share `num_oov_indices` indices at the start, after that of `mask_token`.

    >>> StringLookup(vocabulary=["cat", "dog"])([["dog", "cat", "emu"]]).tolist()
    [[2, 1, 0]]
    """

    vocabulary_dtype = "string"

    def __init__(
        self,
        max_tokens: int | None = None,
        num_oov_indices: int = 1,
        mask_token: str | None = None,
        oov_token: str | None = "[UNK]",
        vocabulary: Any = None,
        idf_weights: Any = None,
        invert: bool = False,
        output_mode: str = "int",
        pad_to_max_tokens: bool = False,
        sparse: bool = False,
        encoding: str | None = "utf-8",
        name: str | None = None,
        salt: Any = None,
        **kwargs: Any,
    ) -> None:
        self.encoding = encoding or "utf-8"
        super().__init__(
            max_tokens=max_tokens,
            num_oov_indices=num_oov_indices,
            mask_token=mask_token,
            oov_token=oov_token,
            vocabulary=vocabulary,
            idf_weights=idf_weights,
            invert=invert,
            output_mode=output_mode,
            pad_to_max_tokens=pad_to_max_tokens,
            sparse=sparse,
            salt=salt,
            name=name,
            **kwargs,
        )

    def _keras_tokens_of(self, array: NDArray[Any]) -> list[Any]:
        return strings_of(array, self.encoding)

    def _keras_read_tokens(self, path: Source, saved: bool) -> list[Any]:
        return read_lines(path, saved, self.encoding)


@rechecked(*SHARED_OPTIONS, "oov_method", "vocabulary_dtype", reconcile=renumber)
class IntegerLookup(IndexLookup):
    """`StringLookup` for 64-bit integers, which need not be small or consecutive.

    >>> IntegerLookup(vocabulary=[2**40, 7])([[7, 2**40, 8]]).tolist()
    [[2, 1, 0]]

    Args:
        vocabulary_dtype: Only "int64" is supported.
        oov_method: With several `num_oov_indices`, an unknown integer goes by its remainder
            ("floormod") or by its hash ("farmhash").
    """

    def __init__(
        self,
        max_tokens: int | None = None,
        num_oov_indices: int = 1,
        mask_token: int | None = None,
        oov_token: int | None = -1,
        vocabulary: Any = None,
        vocabulary_dtype: str = "int64",
        idf_weights: Any = None,
        invert: bool = False,
        output_mode: str = "int",
        sparse: bool = False,
        pad_to_max_tokens: bool = False,
        oov_method: str = "floormod",
        salt: Any = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        if salt is not None and oov_method != "farmhash":
            raise ValueError("IntegerLookup uses `salt` only with oov_method='farmhash'.")
        self.vocabulary_dtype = arguments.one_of("vocabulary_dtype", vocabulary_dtype, ("int64",))
        super().__init__(
            max_tokens=max_tokens,
            num_oov_indices=num_oov_indices,
            mask_token=mask_token,
            oov_token=oov_token,
            vocabulary=vocabulary,
            idf_weights=idf_weights,
            invert=invert,
            output_mode=output_mode,
            pad_to_max_tokens=pad_to_max_tokens,
            sparse=sparse,
            salt=salt,
            oov_method=oov_method,
            name=name,
            **kwargs,
        )

    def _keras_tokens_of(self, array: NDArray[Any]) -> list[Any]:
        return integers_of(array)

    def _keras_read_tokens(self, path: Source, saved: bool) -> list[Any]:
        lines = read_lines(path, saved)
        try:
            return [int(line) for line in lines if line.strip()]
        except ValueError as error:
            raise ValueError(f"Each line of {path} must be an integer: {error}.") from None

    def _keras_oov_buckets(self, tokens: list[Any]) -> NDArray[np.int64]:
        if self.oov_method == "farmhash":
            return super()._keras_oov_buckets(tokens)
        return np.array(tokens, np.int64) % self.num_oov_indices
