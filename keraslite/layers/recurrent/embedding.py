"""The layers that make masks."""

import math
import warnings
from typing import Any

import numpy as np

from keraslite import arguments, constraints, initializers, ops, regularizers
from keraslite.backend import checks
from keraslite.backend.tensor import Tensor, as_tensor
from keraslite.backend.variables import Variable
from keraslite.layers.layer import Layer
from keraslite.layers.lora import AdaptedWeight, LoRALayer, linear
from keraslite.ops.shaping import gather


class Embedding(LoRALayer):
    """Looks up a row of `embeddings` for each index, from (...) to (..., output_dim).

    Indices are whole numbers from 0 to `input_dim - 1`; any other is an error.

    Args:
        input_dim: The number of rows in the table: one more than the largest index.
        output_dim: The length of the vector that each index gets.
        embeddings_initializer: What makes the table's first value.
        embeddings_regularizer: A penalty on the whole table, which is added to the loss.
        embeddings_constraint: A function that is applied to the table after each update.
        mask_zero: Whether index 0 is padding, which the layers that follow skip.
        weights: An array (input_dim, output_dim) to start from, such as pretrained word vectors.

    >>> Embedding(10, 4)([[1, 2, 9]]).shape
    (1, 3, 4)
    """

    embeddings = AdaptedWeight()
    _keras_keeps_integers = _keras_looks_up = True
    _keras_config_omits = ("weights", "lora_rank", "lora_alpha", "quantization_config")

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        embeddings_initializer: Any = "uniform",
        embeddings_regularizer: Any = None,
        embeddings_constraint: Any = None,
        mask_zero: bool = False,
        weights: Any = None,
        lora_rank: int | None = None,
        lora_alpha: int | None = None,
        quantization_config: Any = None,
        **kwargs: Any,
    ) -> None:
        arguments.refuse("Embedding", quantization_config=quantization_config)
        if kwargs.pop("input_length", None) is not None:
            warnings.warn("Embedding needs no `input_length`; remove it.", stacklevel=2)
        # Half precision would round indices that come as floats.
        super().__init__(lora_rank=lora_rank, lora_alpha=lora_alpha, **kwargs | {"autocast": False})
        self.input_dim = arguments.integer("input_dim", input_dim)
        self.output_dim = arguments.integer("output_dim", output_dim)
        self.embeddings_initializer = initializers.get(embeddings_initializer)
        self.embeddings_regularizer = regularizers.get(embeddings_regularizer)
        self.embeddings_constraint = constraints.get(embeddings_constraint)
        self.mask_zero = mask_zero
        if weights is not None:
            self.build()
            is_listed = isinstance(weights, list) and len(weights) == 1
            self.weights[0].assign(np.asarray(weights[0] if is_listed else weights))

    def build(self, input_shape: Any = None) -> None:
        if not self.built:
            shape = (self.input_dim, self.output_dim)
            self.embeddings = self._keras_add_configured_weight("embeddings", shape)

    def call(self, inputs: Any) -> Any:
        indices = checks.as_indices(
            as_tensor(inputs), self.input_dim, "index", f"`input_dim` is {self.input_dim}"
        )
        return linear(self, indices, self._keras_rows)

    def _keras_rows(self, indices: Tensor, table: Variable | Tensor) -> Tensor:
        """The rows are cast after the lookup, which is less work than casting the table."""
        values = table.read() if isinstance(table, Variable) else table
        return ops.cast(gather(values, indices, 0), self.compute_dtype)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return ops.not_equal(inputs, 0) if self.mask_zero else None


class Masking(Layer):
    """Masks and zeroes the time steps whose features all equal `mask_value`, which may be NaN.

    Args:
        mask_value: The value that fills every feature of a padded step.

    >>> Masking(-1.0)([[[2.0], [-1.0]]])._keras_mask.tolist()
    [[True, False]]
    """

    # NaN may be the very value that this layer looks for.
    _keras_finds_nan = True

    def __init__(self, mask_value: Any = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.mask_value = mask_value

    def call(self, inputs: Any) -> Any:
        return ops.where(ops.expand_dims(self.compute_mask(inputs), -1), inputs, 0)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        if not ops.ndim(self.mask_value) and math.isnan(self.mask_value):
            return ops.any(ops.equal(inputs, inputs), -1)
        return ops.any(ops.not_equal(inputs, self.mask_value), -1)
