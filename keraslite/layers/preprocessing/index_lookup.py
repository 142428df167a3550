"""What the string and integer lookups share."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from keraslite import arguments
from keraslite.backend.tensor import Tensor
from keraslite.backend.tracebacks import filtered
from keraslite.layers.preprocessing import vocabulary as vocabularies
from keraslite.layers.preprocessing.adapting import batches
from keraslite.layers.preprocessing.encoding import checked_mode, encode_on_host, encoded_shape
from keraslite.layers.preprocessing.hashing import buckets, checked_salt
from keraslite.layers.preprocessing.host import HostLayer, host_array, integers_of
from keraslite.layers.preprocessing.vocabulary import ASSET_NAME, Source, Vocabulary
from keraslite.serialization import changes, edits

MAX_OOV_INDICES = 10_000_000
SHARED_OPTIONS = (
    "max_tokens",
    "num_oov_indices",
    "mask_token",
    "oov_token",
    "invert",
    "output_mode",
    "pad_to_max_tokens",
    "sparse",
    "salt",
)


class IndexLookup(HostLayer):
    """Indices run: the mask token (in `"int"` mode), the unknown tokens', then the vocabulary.

    Args:
        num_oov_indices: How many indices the unknown tokens share. With 0, such a token is an
            error.
        mask_token: A token that has index 0 in "int" mode and is left out of vectors, or None.
        oov_token: What stands for an unknown token in `get_vocabulary`, and with `invert`.
        vocabulary: The tokens, as a list or as the path of a file with one a line. With None,
            `adapt` learns them.
        invert: Whether to map indices back to tokens.
        output_mode: "int" for the indices, or "one_hot", "multi_hot" or "count", as in
            `CategoryEncoding`. "tf_idf" weights the counts by each token's rarity.
        salt: One or two integers, which pick another hash for sharing out the unknown tokens.
    """

    _keras_config_omits = ("vocabulary", "idf_weights")
    vocabulary_dtype: str

    def __init__(
        self,
        *,
        max_tokens: int | None,
        num_oov_indices: int,
        mask_token: Any,
        oov_token: Any,
        vocabulary: Any,
        idf_weights: Any,
        invert: bool,
        output_mode: str,
        pad_to_max_tokens: bool,
        sparse: bool,
        salt: Any,
        oov_method: str = "floormod",
        vocabulary_size: int | None = None,
        has_input_vocabulary: bool = False,
        **kwargs: Any,
    ) -> None:
        arguments.refuse(type(self).__name__, sparse=sparse)
        super().__init__(**kwargs)
        self.output_mode = checked_mode(output_mode, "int", "tf_idf")
        self.num_oov_indices = arguments.integer("num_oov_indices", num_oov_indices, 0)
        if self.num_oov_indices > MAX_OOV_INDICES:
            raise ValueError(f"`num_oov_indices` is past the limit of {MAX_OOV_INDICES:,}.")
        self.mask_token, self.oov_token = (
            None if token is None else self._keras_tokens_of(host_array([token]))[0]
            for token in (mask_token, oov_token)
        )
        if max_tokens is not None:
            max_tokens = arguments.integer(
                "max_tokens", max_tokens, max(2, len(self._keras_special))
            )
        elif pad_to_max_tokens:
            raise ValueError("`pad_to_max_tokens` needs `max_tokens`.")
        if invert and self.output_mode != "int":
            raise ValueError(f"`invert` needs output_mode='int'; received {output_mode!r}.")
        self.max_tokens, self.pad_to_max_tokens = max_tokens, pad_to_max_tokens
        self.invert, self.sparse = invert, sparse
        self.salt = checked_salt(salt)
        self.oov_method = arguments.one_of("oov_method", oov_method, ("floormod", "farmhash"))
        self._keras_idf_weights: NDArray[Any] | None = None
        self._keras_vocabulary: Vocabulary | None = None
        # A saved model is rebuilt from its config before its vocabulary is read.
        self._keras_saved_size = vocabulary_size
        self._keras_has_input_vocabulary = has_input_vocabulary or vocabulary is not None
        if vocabulary is not None:
            self.set_vocabulary(vocabulary, idf_weights)
        elif idf_weights is not None:
            raise ValueError("`idf_weights` needs a `vocabulary` and output_mode='tf_idf'.")

    def _keras_tokens_of(self, array: NDArray[Any]) -> list[Any]:
        """The elements of `array`, as one flat list of this layer's kind of token."""
        raise NotImplementedError

    def _keras_read_tokens(self, path: Source, saved: bool) -> list[Any]:
        """The tokens of a user's vocabulary file, or of one `saved` with a model."""
        raise NotImplementedError

    def _keras_oov_buckets(self, tokens: list[Any]) -> NDArray[np.int64]:
        return buckets(tokens, self.num_oov_indices, self.salt)

    @property
    def _keras_first_oov(self) -> int:
        return int(self.mask_token is not None and self.output_mode == "int")

    @property
    def _keras_special(self) -> list[Any]:
        return [self.mask_token] * self._keras_first_oov + [self.oov_token] * self.num_oov_indices

    @property
    def vocabulary(self) -> tuple[Any, ...]:
        """The tokens, in the order of their indices. Setting it calls `set_vocabulary`."""
        return tuple(self.get_vocabulary())

    @vocabulary.setter
    def vocabulary(self, vocabulary: Any) -> None:
        if vocabulary is not None or self._keras_vocabulary:
            self.set_vocabulary(vocabulary)

    @property
    def idf_weights(self) -> NDArray[Any] | None:
        """In `"tf_idf"` mode, each index's weight. Set it with or without the special tokens'."""
        return self._keras_idf_weights

    @idf_weights.setter
    def idf_weights(self, weights: Any) -> None:
        if weights is not None or self._keras_idf_weights is not None:
            tokens = self._keras_known_vocabulary().tokens
            given = tokens if np.size(weights) == len(tokens) else self.get_vocabulary(False)
            self._keras_install(given, weights, self._keras_has_input_vocabulary)

    def get_vocabulary(self, include_special_tokens: bool = True) -> list[Any]:
        """The tokens, in the order of their indices."""
        tokens = self._keras_vocabulary.tokens if self._keras_vocabulary else self._keras_special
        return tokens[0 if include_special_tokens else len(self._keras_special) :]

    def vocabulary_size(self) -> int:
        """The number of indices, with those of the mask and of unknown tokens."""
        if self._keras_vocabulary is None:
            return self._keras_saved_size or len(self._keras_special)
        return len(self._keras_vocabulary.tokens)

    def set_vocabulary(self, vocabulary: Any, idf_weights: Any = None) -> None:
        """Use these tokens, or the lines of this file. They may begin with the special tokens."""
        from_file = isinstance(vocabulary, str | os.PathLike)
        array = host_array(self._keras_read_tokens(vocabulary, False) if from_file else vocabulary)
        if array.ndim != 1 or array.tolist() in ([], [""]):
            raise ValueError(f"`vocabulary` must be a non-empty list; received {vocabulary!r:.80}.")
        in_config = self._keras_has_input_vocabulary and not from_file
        self._keras_install(self._keras_tokens_of(array), idf_weights, in_config)

    def _keras_install(self, given: list[Any], idf_weights: Any, in_config: bool = False) -> None:
        special = self._keras_special
        missing = [] if given[: len(special)] == special else special
        vocabulary = Vocabulary(missing + given, len(special))
        if self.max_tokens is not None and len(vocabulary.tokens) > self.max_tokens:
            raise ValueError(
                f"The vocabulary has {len(vocabulary.tokens)} tokens with the special ones, but "
                f"`max_tokens` is {self.max_tokens}."
            )
        for token in (self.mask_token, self.oov_token if self.invert else None):
            if token in vocabulary.index_of:
                raise ValueError(
                    f"The token {token!r} is reserved. Remove it from the vocabulary, or begin "
                    f"the vocabulary with exactly {special}."
                )
        if (idf_weights is not None) != (self.output_mode == "tf_idf"):
            raise ValueError("Give `idf_weights` if, and only if, `output_mode` is 'tf_idf'.")
        if idf_weights is not None:
            weights = np.asarray(idf_weights, float)
            if weights.shape != (len(given),) or not np.isfinite(weights).all():
                raise ValueError(
                    f"`idf_weights` must be {len(given)} finite numbers, one for each token; "
                    f"received {idf_weights!r:.80}."
                )
            idf_weights = weights.tolist()
            padded = np.pad(weights, (len(missing), 0), "mean")
            self._keras_idf_weights = padded.astype(self._keras_output_dtype)
        # Keras cannot match padded weights to the lines of a file.
        padded_weights = idf_weights is not None and self.pad_to_max_tokens
        if in_config or padded_weights or not vocabulary.fits_lines():
            vocabulary.arguments = {"vocabulary": given, "idf_weights": idf_weights}
        self._keras_vocabulary = vocabulary
        if not any(map(changes.is_layer, changes.running("__init__", "build"))):
            changes.note(self, (edits.ADAPTED,))

    @property
    def _keras_adapted(self) -> tuple[list[Any], list[float] | None]:
        """The tokens and their weights, for a subclassed model, whose config lacks this layer's."""
        weights = self._keras_idf_weights
        return self.get_vocabulary(), None if weights is None else weights.tolist()

    @_keras_adapted.setter
    def _keras_adapted(self, state: tuple[list[Any], list[float] | None]) -> None:
        self._keras_install(
            self._keras_tokens_of(host_array(state[0])), state[1], self._keras_has_input_vocabulary
        )

    @filtered
    def adapt(self, data: Any, steps: int | None = None) -> None:
        """Learn the vocabulary, commonest first, from an array, a list or a stream of batches."""

        def documents(batch: Any) -> list[list[Any]]:
            array = host_array(batch)
            tokens = self._keras_tokens_of(array)
            width = max(array.shape[-1], 1) if array.ndim > 1 else 1
            if self.output_mode != "tf_idf":
                return [tokens]
            return [tokens[start : start + width] for start in range(0, len(tokens), width)]

        self._keras_learn(map(documents, batches(data, steps)))

    def _keras_learn(self, documents: Iterable[list[list[Any]]]) -> None:
        if self._keras_has_input_vocabulary:
            raise ValueError("A layer that was given its `vocabulary` cannot adapt.")
        limit = self.max_tokens and self.max_tokens - len(self._keras_special)
        excluded, with_idf = [self.mask_token, self.oov_token], self.output_mode == "tf_idf"
        self._keras_install(*vocabularies.most_frequent(documents, excluded, limit, with_idf))

    def _keras_known_vocabulary(self) -> Vocabulary:
        if self._keras_vocabulary is None:
            raise NoVocabularyError(
                "The layer has no vocabulary yet. Call its `adapt` or `set_vocabulary` first."
            )
        return self._keras_vocabulary

    @property
    def _keras_depth(self) -> int:
        """The length of the vectors, once there is a vocabulary."""
        return (self.pad_to_max_tokens and self.max_tokens) or self.vocabulary_size()

    @property
    def _keras_output_dtype(self) -> str:
        return self.vocabulary_dtype if self.invert else super()._keras_output_dtype

    def compute_output_shape(self, input_shape: Any, *others: Any) -> Any:
        # A model may be made before `adapt`, which then decides the vectors' length.
        is_known = self.pad_to_max_tokens or self._keras_vocabulary or self._keras_saved_size
        return encoded_shape(input_shape, self.output_mode, self._keras_depth if is_known else None)

    def call(self, inputs: Any) -> Any:
        if not self.invert:
            return self._keras_encode(
                self._keras_token_indices(self._keras_tokens_of(inputs)).reshape(inputs.shape)
            )
        tokens = self._keras_known_vocabulary().tokens
        found = [tokens[i] if 0 <= i < len(tokens) else self.oov_token for i in integers_of(inputs)]
        if self.vocabulary_dtype == "string":
            return np.array(found, object).reshape(inputs.shape)
        return Tensor(np.array(found, np.int64).reshape(inputs.shape))

    @property
    def _keras_padding_index(self) -> int:
        """The mask's index. In the vector modes it is negative, so that it sets no element."""
        return self._keras_first_oov - 1

    def _keras_token_indices(self, tokens: list[Any]) -> NDArray[np.int64]:
        indices = self._keras_known_vocabulary().indices(tokens)
        unknown = np.flatnonzero(indices < 0)
        if self.mask_token is not None:
            masked = np.array([tokens[i] == self.mask_token for i in unknown.tolist()], bool)
            indices[unknown[masked]], unknown = self._keras_padding_index, unknown[~masked]
        if unknown.size and not self.num_oov_indices:
            raise ValueError(
                f"The token {tokens[unknown[0]]!r:.80} is not in the vocabulary, and "
                "`num_oov_indices` is 0. Set it to 1 to accept unknown tokens."
            )
        indices[unknown] = self._keras_first_oov
        if self.num_oov_indices > 1:
            indices[unknown] += self._keras_oov_buckets([tokens[i] for i in unknown.tolist()])
        return indices

    def _keras_encode(self, indices: NDArray[np.int64]) -> Tensor:
        outputs = encode_on_host(
            indices, self.output_mode, self._keras_depth, self._keras_output_dtype
        )
        if self.idf_weights is not None:
            outputs[..., : len(self.idf_weights)] *= self.idf_weights
        return Tensor(outputs)

    @property
    def _keras_in_config(self) -> dict[str, Any] | None:
        return self._keras_vocabulary.arguments if self._keras_vocabulary else None

    def _keras_with_vocabulary(self, config: dict[str, Any]) -> dict[str, Any]:
        if "sparse" not in config:
            return config  # That of a user's own constructor, which may not take these.
        size = self.vocabulary_size() if self._keras_vocabulary else self._keras_saved_size
        empty = {"vocabulary": None, "idf_weights": None}
        return config | (self._keras_in_config or empty) | {"vocabulary_size": size}

    def get_config(self) -> dict[str, Any]:
        return self._keras_with_vocabulary(super().get_config())

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        return cls(**vocabularies.arguments_without_paths(config))

    def save_own_variables(self, store: Any) -> None:
        if self.idf_weights is not None:
            padding = self._keras_depth - len(self.idf_weights)
            store["idf_weights"] = np.pad(self.idf_weights, (0, padding))

    def load_own_variables(self, store: Any) -> None:
        if self.output_mode == "tf_idf" and (self._keras_vocabulary or self._keras_saved_size):
            weights, size = (
                np.array(store["idf_weights"], self._keras_output_dtype),
                self._keras_depth,
            )
            if weights.shape not in ((size,), (self.vocabulary_size(),)):
                raise ValueError(f"Expected {size} idf weights, but found shape {weights.shape}.")
            self._keras_idf_weights = weights[: self.vocabulary_size()]

    def save_assets(self, dir_path: str | os.PathLike[str]) -> None:
        """Write the vocabulary, unless the config holds it."""
        if not self._keras_in_config:
            lines = "\n".join(map(str, self.get_vocabulary()))
            Path(dir_path, ASSET_NAME).write_bytes(lines.encode())

    def load_assets(self, dir_path: "Source | None") -> None:
        """Read the vocabulary that `save_assets` wrote."""
        asset = None if dir_path is None else vocabularies.located(dir_path) / ASSET_NAME
        if asset is None or not asset.is_file():
            if not self._keras_in_config:
                raise ValueError(f"The saved model lacks the {ASSET_NAME} of layer {self.name!r}.")
            return
        tokens = self._keras_read_tokens(asset, True)
        if len(tokens) <= len(self._keras_special) >= self.vocabulary_size():
            return  # It was saved before it had a vocabulary.
        if self._keras_vocabulary is None and self._keras_saved_size not in (None, len(tokens)):
            raise ValueError(
                f"The saved vocabulary of layer {self.name!r} has {len(tokens)} lines, but its "
                f"config states {self._keras_saved_size} tokens."
            )
        self._keras_install(tokens, self.idf_weights)


def renumber(layer: IndexLookup, changed: IndexLookup) -> None:
    """Give `layer` the indices that its tokens have under the options of `changed`."""
    if layer._keras_vocabulary is None:
        return
    weights = layer.idf_weights if changed.output_mode == "tf_idf" else None
    # The special tokens are made anew, unless they stay the same and have weights to keep.
    skipped = (
        0
        if weights is not None and changed._keras_special == layer._keras_special
        else len(layer._keras_special)
    )
    changed._keras_install(
        layer.get_vocabulary()[skipped:],
        None if weights is None else weights[skipped:],
        layer._keras_in_config is not None,
    )
    layer._keras_vocabulary, layer._keras_idf_weights = (
        changed._keras_vocabulary,
        changed._keras_idf_weights,
    )


class NoVocabularyError(RuntimeError, ValueError):
    """A layer was used before `adapt`. Keras raises RuntimeError for it."""
