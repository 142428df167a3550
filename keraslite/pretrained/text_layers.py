"""The layers that text encoders need beside the standard ones."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keraslite import arguments, ops
from keraslite.backend.contract import Shape
from keraslite.backend.tensor import Tensor, as_tensor
from keraslite.layers.layer import Layer
from keraslite.layers.preprocessing.host import HostLayer, strings_of
from keraslite.ops.reductions import widened
from keraslite.pretrained.extras import library
from keraslite.symbolic import KerasTensor, symbolic_leaves

# Each length is compiled once, so texts are padded to this one times a power of two.
_SHORTEST_PADDED = 16
_SURROGATE = re.compile(r"[\ud800-\udfff]")
POOLING_MODES = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")


class SubwordTokenizer(HostLayer):
    """Turns strings (N,), or pairs of them (N, 2), into a dict of int32 arrays (N, length).

    Its keys are `input_ids`, `attention_mask` and perhaps `token_type_ids`. A batch is padded to
    the first of 16, 32, 64 and so on, up to `max_length`, that holds its longest text.

    Args:
        definition: The text of a `tokenizer.json`, the format of the tokenizers library.
        max_length: The number of tokens, special ones included, at which a text is cut.
        padding_id: The id that fills the room after a text.
        token_types: Whether to give `token_type_ids`, which tell the texts of a pair apart.
        prefix: What is put before each text, or before the first of a pair.
        truncation_side: The end at which a long text is cut, "right" or "left".
        **kwargs: The arguments of `Layer`, such as `name`.
    """

    _keras_unwatched = HostLayer._keras_unwatched | {"_keras_encoder"}

    def __init__(
        self,
        definition: str,
        max_length: int,
        padding_id: int = 0,
        token_types: bool = False,
        prefix: str = "",
        truncation_side: str = "right",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.definition = definition
        self.max_length = max_length
        self.padding_id = arguments.integer("padding_id", padding_id, 0)
        self.token_types = token_types
        self.prefix = prefix
        self.truncation_side = truncation_side
        self._keras_encoder = (self._keras_settings(), _encoder(*self._keras_settings()))

    def _keras_settings(self) -> tuple[str, int, str]:
        return self.definition, self.max_length, self.truncation_side

    def compute_output_shape(self, input_shape: Any, *others: Any) -> dict[str, Any]:
        _texts_a_sample(input_shape)
        names = ["input_ids", "attention_mask", *["token_type_ids"] * self.token_types]
        return dict.fromkeys(names, (input_shape[0], None))

    def _keras_symbolic_outputs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        (texts,) = symbolic_leaves((args, kwargs))
        shapes = self.compute_output_shape(texts.shape)
        outputs = {name: KerasTensor(shape, "int32") for name, shape in shapes.items()}
        for output in outputs.values():
            output.axis_names = outputs["input_ids"].axis_names
        return outputs

    def call(self, inputs: NDArray[Any]) -> dict[str, Tensor]:
        """The token ids of the texts, and their padding mask.

        Args:
            inputs: Strings of shape (N,), or pairs of them of shape (N, 2).
        """
        if (settings := self._keras_settings()) != self._keras_encoder[0]:
            self._keras_encoder = (settings, _encoder(*settings))
        encode, step = self._keras_encoder[1], _texts_a_sample(inputs.shape)
        texts = strings_of(inputs, "utf-8")
        if broken := next(filter(_SURROGATE.search, texts), None):
            raise ValueError(
                f"The text {broken!r:.80} is not valid Unicode: it has half of a surrogate pair. "
                'Mend it with `text.encode(errors="replace").decode()`.'
            )
        encodings = [
            encode([self.prefix + texts[start], *texts[start + 1 : start + step]])
            for start in range(0, len(texts), step)
        ]
        lengths = np.array([len(encoding) for encoding in encodings], int)
        width = max(_SHORTEST_PADDED, 1 << int(lengths.max(initial=1) - 1).bit_length())
        mask = np.arange(min(width, self.max_length)) < lengths[:, None]

        def padded(field: str, filler: int) -> Tensor:
            array = np.full(mask.shape, filler, np.int32)
            array[mask] = [value for encoding in encodings for value in getattr(encoding, field)]
            return as_tensor(array)

        outputs = {
            "input_ids": padded("ids", self.padding_id),
            "attention_mask": as_tensor(mask.astype(np.int32)),
        }
        return outputs | ({"token_type_ids": padded("type_ids", 0)} if self.token_types else {})


def _texts_a_sample(shape: Shape) -> int:
    if tuple(shape[1:]) not in ((), (1,), (2,)) or not shape:
        raise ValueError(
            f"A tokenizer takes a list of strings, or of pairs of them; received shape {shape}."
        )
    return shape[1] if shape[1:] else 1


def _encoder(definition: str, max_length: int, side: str) -> Callable[[Sequence[str]], Any]:
    """A function from one text or two to their encoding, cut to `max_length` and not padded."""
    # A pair takes up to four special tokens, which are never cut.
    arguments.integer("max_length", max_length, 4)
    side = arguments.one_of("truncation_side", side, ("right", "left"))
    tokenizers = library("tokenizers")
    try:
        tokenizer = tokenizers.Tokenizer.from_str(definition)
        # transformers holds many environments to the releases before 1.0, whose API differs.
        if hasattr(tokenizer, "enable_truncation"):
            tokenizer.no_padding()
            tokenizer.enable_truncation(max_length, direction=side)
            return lambda texts: tokenizer.encode(*texts)
        tokenizer.padding = None
        tokenizer.truncation = tokenizers.Truncation(max_length, direction=side)
        compiled = tokenizer.compile()
    except Exception as error:  # The library raises a bare Exception.
        raise ValueError(f"The definition of the tokenizer is damaged: {error}") from error
    return lambda texts: compiled.encode(texts if len(texts) > 1 else texts[0])


class PaddingMask(Layer):
    """Takes `[states, attention_mask]`, and masks the states where `attention_mask` is 0.

    Args:
        **kwargs: The arguments of `Layer`, such as `name`.

    >>> PaddingMask()([ops.ones((1, 3, 4)), np.array([[1, 1, 0]])])._keras_mask.tolist()
    [[True, True, False]]
    """

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        """The states, which now carry a mask.

        Args:
            inputs: `[states, attention_mask]`, of shapes (batch, tokens, features) and (batch,
                tokens).
        """
        return inputs[0]

    def compute_mask(self, inputs: Sequence[Tensor], previous_mask: object = None) -> Tensor:
        return ops.not_equal(inputs[1], 0)


class TokenPooling(Layer):
    """One vector from the unmasked tokens, from (batch, tokens, features) to (batch, features).

    Args:
        mode: "cls" takes the first token and "lasttoken" the last. "mean" and "max" are over all.
            "mean_sqrt_len_tokens" divides the sum by the root of the count, and "weightedmean"
            weights each token by its position, from 1.
        **kwargs: The arguments of `Layer`, such as `name`.

    >>> TokenPooling("max")([[[1.0], [3.0], [9.0]]], mask=[[True, True, False]]).tolist()
    [[3.0]]
    """

    def __init__(self, mode: str = "mean", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.mode = arguments.one_of("mode", mode, POOLING_MODES)

    def call(self, inputs: Any, mask: Any = None) -> Tensor:
        """One vector for each text.

        Args:
            inputs: The tokens' states, of shape (batch, tokens, features).
            mask: Booleans that are true for the real tokens. By default, the mask that the states
                carry.
        """
        x = widened(as_tensor(inputs))
        kept = ops.cast(ops.ones_like(x[..., 0]) if mask is None else mask, "bool")[..., None]
        if self.mode == "max":
            lowest = ops.stop_gradient(ops.min(ops.where(kept, x, 0), 1, keepdims=True))
            return ops.cast(ops.max(ops.where(kept, x, lowest), 1), self.compute_dtype)
        weights = ops.cast(kept, x.dtype)
        if self.mode in ("cls", "lasttoken", "weightedmean"):
            places = ops.cumsum(weights, 1) * weights
            wanted = 1 if self.mode == "cls" else ops.sum(weights, 1, keepdims=True)
            weights = places if self.mode == "weightedmean" else weights * (places == wanted)
        count = ops.maximum(ops.sum(weights, 1), 1)
        divisor = ops.sqrt(count) if self.mode == "mean_sqrt_len_tokens" else count
        return ops.cast(ops.sum(ops.where(kept, x, 0) * weights, 1) / divisor, self.compute_dtype)

    def compute_mask(self, inputs: Tensor, previous_mask: object = None) -> None:
        return None
