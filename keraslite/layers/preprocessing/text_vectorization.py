"""From raw text to token numbers."""

import itertools
import math
import os
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from keraslite import arguments
from keraslite.backend.tracebacks import filtered
from keraslite.layers import rules
from keraslite.layers.preprocessing import tokenizing
from keraslite.layers.preprocessing.adapting import batches
from keraslite.layers.preprocessing.host import HostLayer, host_array, strings_of
from keraslite.layers.preprocessing.lookup import StringLookup
from keraslite.layers.preprocessing.options import rechecked
from keraslite.layers.preprocessing.vocabulary import Vocabulary, arguments_without_paths

# Enough texts at a time to be fast, and few enough that their tokens take little memory.
_ADAPT_BATCH_SIZE = 256
_LOOKUP_OPTIONS = ("max_tokens", "output_mode", "pad_to_max_tokens", "encoding")
_OWN_OPTIONS = ("standardize", "split", "ngrams", "output_sequence_length", "sparse", "ragged")


def _pass_to_lookup(layer: "TextVectorization", changed: "TextVectorization") -> None:
    for name in _LOOKUP_OPTIONS:
        setattr(layer._lookup_layer, name, getattr(changed, name))
    layer._keras_rules_for = (None, False)


def _of_lookup(name: str) -> property:
    return property(
        lambda self: getattr(self._lookup_layer, name),
        lambda self, value: setattr(self._lookup_layer, name, value),
    )


@rechecked(*_LOOKUP_OPTIONS, *_OWN_OPTIONS, reconcile=_pass_to_lookup)
class TextVectorization(HostLayer):
    """Standardizes texts, splits them into tokens, and looks those up in a vocabulary.

    From strings (N,) or (N, 1), `"int"` mode gives indices (N, length), where 0 is padding and 1 an
    unknown token. `"multi_hot"`, `"count"` and `"tf_idf"` give (N, vocabulary size).

    >>> layer = TextVectorization(output_sequence_length=4)
    >>> layer.adapt(["Mir, МИР!", "мир"])
    >>> layer.get_vocabulary(), layer(["Мир and mir"]).tolist()
    (['', '[UNK]', 'мир', 'mir'], [[2, 1, 3, 0]])

    Args:
        standardize: "lower_and_strip_punctuation", "lower", "strip_punctuation" or None. Or a
            function that gets a NumPy array of strings, and returns a string for each.
        split: "whitespace", "character" or None. Or a function that gets a NumPy array of strings,
            and returns a list of tokens for each.
        ngrams: 2 adds pairs of tokens, and 3 triples too. A tuple such as `(2,)` keeps only those
            lengths.
        output_mode: "int", "one_hot", "multi_hot", "count" or "tf_idf".
        output_sequence_length: For "int", the length to which texts are cut or padded. With None,
            that of the batch's longest.
        vocabulary: The tokens, as a list or as the path of a file with one a line. With None,
            `adapt` learns them.
    """

    _keras_config_omits = ("vocabulary", "idf_weights")
    _keras_unwatched = HostLayer._keras_unwatched | {"_keras_rules_for"}

    vocabulary, idf_weights = _of_lookup("vocabulary"), _of_lookup("idf_weights")

    def __init__(
        self,
        max_tokens: int | None = None,
        standardize: Any = "lower_and_strip_punctuation",
        split: Any = "whitespace",
        ngrams: Any = None,
        output_mode: str = "int",
        output_sequence_length: int | None = None,
        pad_to_max_tokens: bool = False,
        vocabulary: Any = None,
        idf_weights: Any = None,
        sparse: bool = False,
        ragged: bool = False,
        encoding: str = "utf-8",
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        arguments.refuse("TextVectorization", sparse=sparse, ragged=ragged)
        saved = {
            k: kwargs.pop(k) for k in ("vocabulary_size", "has_input_vocabulary") & kwargs.keys()
        }
        super().__init__(name=name, **kwargs)
        self.standardize = _rule("standardize", standardize, tokenizing.STANDARDIZATIONS)
        self.split = _rule("split", split, tokenizing.SPLITS)
        if isinstance(ngrams, list | tuple):
            ngrams = arguments.integers("ngrams", ngrams, max(len(ngrams), 1))
        elif ngrams is not None:
            ngrams = arguments.integer("ngrams", ngrams)
        self.ngrams = ngrams
        self._lookup_layer = StringLookup(
            max_tokens,
            mask_token="",
            vocabulary=vocabulary,
            idf_weights=idf_weights,
            output_mode=output_mode,
            pad_to_max_tokens=pad_to_max_tokens,
            encoding=encoding,
            name=f"{self.name}_lookup",
            dtype=self.dtype_policy,
            **saved,
        )
        self._lookup_layer.built = True
        self.output_mode = self._lookup_layer.output_mode
        length = output_sequence_length
        if length is not None and self.output_mode != "int":
            raise ValueError(
                f"`output_sequence_length` needs output_mode='int', not {output_mode!r}."
            )
        self.output_sequence_length = (
            None if length is None else arguments.integer("output_sequence_length", length)
        )
        self.max_tokens, self.pad_to_max_tokens = max_tokens, pad_to_max_tokens
        self.sparse, self.ragged, self.encoding = sparse, ragged, self._lookup_layer.encoding
        self._keras_rules_for: tuple[Vocabulary | None, bool] = (None, False)

    @filtered
    def adapt(self, data: Any, batch_size: int | None = None, steps: int | None = None) -> None:
        """Learn the vocabulary, commonest first, from an array, a list or a stream of batches.

        Args:
            batch_size: How many texts of an array are read at a time; 256 by default.
        """
        texts = map(host_array, batches(data, steps, batch_size or _ADAPT_BATCH_SIZE))
        ascii_only = rules.ASCII_CASE_AND_SPACES.binds(self)
        self._lookup_layer._keras_learn(self._keras_documents(batch, ascii_only) for batch in texts)

    def get_vocabulary(self, include_special_tokens: bool = True) -> list[str]:
        """The tokens, in the order of their indices."""
        return self._lookup_layer.get_vocabulary(include_special_tokens)

    def set_vocabulary(self, vocabulary: Any, idf_weights: Any = None) -> None:
        """Use these tokens, or the lines of this file."""
        self._lookup_layer.set_vocabulary(vocabulary, idf_weights)

    def vocabulary_size(self) -> int:
        """The number of indices, with those of padding and of unknown tokens."""
        return self._lookup_layer.vocabulary_size()

    def _keras_document_axes(self, shape: Any) -> tuple[Any, ...]:
        """The input's axes that count documents. Without `split`, a last axis holds tokens."""
        if len(shape) > 1 and self.split is not None and shape[-1] != 1:
            raise ValueError(
                f"TextVectorization takes one string for each example, shaped (N,) or (N, 1); "
                f"received {tuple(shape)}. For texts that are already tokens, use split=None."
            )
        return tuple(shape[:-1] if len(shape) > 1 else shape)

    def _keras_documents(self, inputs: NDArray[Any], ascii_only: bool) -> list[list[str]]:
        count = math.prod(self._keras_document_axes(inputs.shape))
        texts = strings_of(inputs, self.encoding)
        texts = tokenizing.standardized(texts, self.standardize, ascii_only)
        if self.split is None:
            width = len(texts) // max(count, 1)
            documents = [texts[row * width : (row + 1) * width] for row in range(count)]
        else:
            documents = tokenizing.split(texts, self.split, ascii_only)
        if self.ngrams is None:
            return documents
        longest = max(map(len, documents), default=0)
        given = self.ngrams
        widths = given if isinstance(given, tuple) else range(1, min(given, longest) + 1)
        return [tokenizing.ngrams(tokens, widths) for tokens in documents]

    def _keras_ascii_only(self) -> bool:
        vocabulary = self._lookup_layer._keras_known_vocabulary()
        if rules.ASCII_CASE_AND_SPACES.binds(self):
            return True
        if self._keras_rules_for[0] is not vocabulary:
            made = tokenizing.made_by_ascii_rules(vocabulary.tokens, self.standardize, self.split)
            self._keras_rules_for = (vocabulary, made)
        return self._keras_rules_for[1]

    def _keras_index_shape(self, input_shape: Any, longest: int | None) -> tuple[Any, ...]:
        if self.split is None and self.ngrams is None and self.output_sequence_length is None:
            if self.output_mode == "int" or len(input_shape) > 1:
                return tuple(input_shape)
            longest = 1
        return (*self._keras_document_axes(input_shape), self.output_sequence_length or longest)

    def compute_output_shape(self, input_shape: Any, *others: Any) -> Any:
        return self._lookup_layer.compute_output_shape(self._keras_index_shape(input_shape, None))

    def call(self, inputs: Any) -> Any:
        lookup, length = self._lookup_layer, self.output_sequence_length
        documents = self._keras_documents(inputs, self._keras_ascii_only())
        if length is not None:
            documents = [tokens[:length] for tokens in documents]
        lengths = np.array([len(tokens) for tokens in documents], int)
        # At least one column, so that a batch of empty texts is padding and not an empty tensor.
        length = length or int(lengths.max(initial=1))
        indices = np.full((len(documents), length), lookup._keras_padding_index, np.int64)
        tokens = list(itertools.chain.from_iterable(documents))
        indices[np.arange(length) < lengths[:, None]] = lookup._keras_token_indices(tokens)
        indices = indices.reshape(self._keras_index_shape(inputs.shape, length))
        if self.output_mode == "one_hot" and self.split is not None:
            # The axis of tokens must stay even when each text has only one.
            indices = indices[..., None]
        return lookup._keras_encode(indices)

    def get_config(self) -> dict[str, Any]:
        return self._lookup_layer._keras_with_vocabulary(super().get_config())

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        return cls(**arguments_without_paths(config))

    # Keras keeps a second copy of the lookup's state under this layer's own path.

    def save_own_variables(self, store: Any) -> None:
        self._lookup_layer.save_own_variables(store)

    def load_own_variables(self, store: Any) -> None:
        self._lookup_layer.load_own_variables(store)

    def save_assets(self, dir_path: str | os.PathLike[str]) -> None:
        """Write the vocabulary, unless the config holds it."""
        self._lookup_layer.save_assets(dir_path)

    def load_assets(self, dir_path: Any) -> None:
        """Read the vocabulary that `save_assets` wrote."""
        self._lookup_layer.load_assets(dir_path)


def _rule(name: str, value: Any, options: tuple[str, ...]) -> Any:
    return value if callable(value) else arguments.one_of(name, value, (*options, None))
