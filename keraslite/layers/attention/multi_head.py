"""Multi-head attention."""

import functools
import string
from typing import Any

from keraslite import arguments, constraints, initializers, ops, regularizers
from keraslite.backend.contract.sizes import fits
from keraslite.backend.tensor import Tensor, as_tensor
from keraslite.layers import rules
from keraslite.layers.attention.einsum_dense import EinsumDense
from keraslite.layers.core.masks import finite_where_masked, masked_softmax
from keraslite.layers.layer import Layer
from keraslite.layers.regularization import Dropout
from keraslite.ops.axes import listed_axes, sizes
from keraslite.ops.einsum import Labelled


class MultiHeadAttention(Layer):
    """For each head, `softmax(q @ k.T / sqrt(key_dim)) @ v` of projected queries, keys and values.

    The query is (batch, queries, features), and the value and key are (batch, keys, features).
    Vaswani et al., "Attention Is All You Need", 2017.

    Args:
        num_heads: How many attentions run side by side, each with projections of its own.
        key_dim: The size of each head's queries and keys.
        value_dim: The size of each head's values. By default, `key_dim`.
        output_shape: The size, or sizes, that replace the query's last axis. By default it stays.
        attention_axes: The axes to attend over. By default, all between the batch and the features.

    >>> x = ops.ones((2, 5, 8))
    >>> MultiHeadAttention(num_heads=2, key_dim=4)(x, x, use_causal_mask=True).shape
    (2, 5, 8)
    """

    supports_masking = True
    _keras_config_omits = ("flash_attention",)
    # The number of heads of keys and values, where it is not that of the queries.
    _keras_key_heads: int | None = None

    def __init__(
        self,
        num_heads: int,
        key_dim: int,
        value_dim: int | None = None,
        dropout: float = 0.0,
        use_bias: bool = True,
        output_shape: Any = None,
        attention_axes: Any = None,
        sliding_window: int | None = None,
        flash_attention: bool | None = None,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        use_gate: bool = False,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        arguments.refuse("MultiHeadAttention", flash_attention=flash_attention)
        super().__init__(**kwargs)
        self.num_heads = arguments.integer("num_heads", num_heads)
        self.key_dim = arguments.integer("key_dim", key_dim)
        self.value_dim = arguments.integer("value_dim", key_dim if value_dim is None else value_dim)
        self.use_bias = use_bias
        self.output_shape = None if output_shape is None else sizes(output_shape)
        self.attention_axes = None if attention_axes is None else sizes(attention_axes)
        self.sliding_window = (
            None if sliding_window is None else arguments.integer("sliding_window", sliding_window)
        )
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.bias_initializer = initializers.get(bias_initializer)
        self.kernel_regularizer = regularizers.get(kernel_regularizer)
        self.bias_regularizer = regularizers.get(bias_regularizer)
        # As in Keras, it acts on each projection.
        self._keras_projection_regularizer = regularizers.get(activity_regularizer)
        self.kernel_constraint = constraints.get(kernel_constraint)
        self.bias_constraint = constraints.get(bias_constraint)
        self.use_gate = use_gate
        self.seed = seed
        self._dropout_layer = Dropout(
            arguments.number("dropout", dropout, 0, 1), seed=seed, name=f"{self.name}_dropout"
        )

    @property
    def dropout(self) -> float:
        """The share of attention weights dropped. Setting it takes effect at the next step."""
        return self._dropout_layer.rate

    @dropout.setter
    def dropout(self, rate: float) -> None:
        self._dropout_layer.rate = rate

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        if self._keras_projection_regularizer is not None:
            config["activity_regularizer"] = regularizers.serialize(
                self._keras_projection_regularizer
            )
        return config

    def build(self, query_shape: Any, value_shape: Any, key_shape: Any = None) -> None:
        """Create the projections.

        Args:
            query_shape, value_shape, key_shape: The shapes of those arguments of `call`. By default
                the key's is the value's.
        """
        key_shape = key_shape or value_shape
        rank = len(query_shape)
        if rank < 3 or {len(value_shape), len(key_shape)} != {rank}:
            raise ValueError(
                "The query, value and key must have the same number of axes, at least 3; "
                f"they have shapes {query_shape}, {value_shape} and {key_shape}."
            )
        self._keras_axes = listed_axes(self.attention_axes or range(1, rank - 1), rank)
        if rank - 1 in self._keras_axes:
            raise ValueError(f"`attention_axes` {self.attention_axes} includes the feature axis.")
        keys, values = (self.num_heads, self.key_dim), (self.num_heads, self.value_dim)
        shared = self._keras_key_heads or self.num_heads
        self.query_dense = self._keras_projection("query", query_shape, 1, keys)
        self.key_dense = self._keras_projection("key", key_shape, 1, (shared, self.key_dim))
        if self.use_gate:
            self._gate_dense = self._keras_projection("gate", query_shape, 1, values, "sigmoid")
        self.value_dense = self._keras_projection("value", value_shape, 1, (shared, self.value_dim))
        self.output_dense = self._keras_projection(
            "attention_output",
            (*query_shape[:-1], *values),
            2,
            self.output_shape or query_shape[-1:],
        )

    def _keras_projection(
        self, name: str, shape: Any, summed: int, features: Any, activation: str | None = None
    ) -> EinsumDense:
        """A built layer that turns the last `summed` axes of `shape` into `features`."""
        old, new = string.ascii_lowercase[:summed], string.ascii_uppercase[: len(features)]
        layer = EinsumDense(
            f"...{old},{old}{new}->...{new}",
            features,
            activation,
            bias_axes=new if self.use_bias else None,
            kernel_initializer=_cloned(self.kernel_initializer),
            bias_initializer=_cloned(self.bias_initializer),
            kernel_regularizer=self.kernel_regularizer,
            bias_regularizer=self.bias_regularizer,
            activity_regularizer=self._keras_projection_regularizer,
            kernel_constraint=self.kernel_constraint,
            bias_constraint=self.bias_constraint,
            dtype=self.dtype_policy.name,
            name=name,
        )
        layer.build(shape)
        return layer

    def call(
        self,
        query: Any,
        value: Any,
        key: Any = None,
        query_mask: Any = None,
        value_mask: Any = None,
        key_mask: Any = None,
        attention_mask: Any = None,
        return_attention_scores: bool = False,
        training: Any = None,
        use_causal_mask: bool = False,
    ) -> Any:
        """For each query, a mix of the values, weighted by how well their keys match it.

        Args:
            query: What asks, of shape (batch, queries, features).
            value: What is mixed, of shape (batch, keys, features).
            key: What the queries are compared with, one for each value. By default, the values.
            query_mask, value_mask, key_mask: Booleans (batch, steps) that are true for the real
                steps of that argument. By default, the mask that it carries.
            attention_mask: Booleans (batch, queries, keys) that are true where attention is
                allowed.
            return_attention_scores: Whether to return a pair, whose second part is the weights
                (batch, heads, queries, keys).
            use_causal_mask: Whether to hide from each query the keys that come after its own step.
        """
        given = [as_tensor(x) for x in (query, value, value if key is None else key)]
        if rules.HEADS_IGNORE_CARRIED_MASKS.binds(self):
            query_mask = value_mask = key_mask = None
        if rules.HEADS_CONSUME_CARRIED_MASKS.binds(self):
            query_mask = given[0]._keras_mask
            # Keras takes the masks off the caller's own tensors, so later layers find none there.
            for x in given:
                x._keras_mask = None
        query, value, key = (x.with_mask(None) for x in given)
        if not fits(key.shape[:-1], value.shape[:-1]):
            raise ValueError(f"Keys {key.shape} and values {value.shape} may differ only last.")
        queries, keys, pairs = self._keras_letters(query.ndim)
        masks = [
            Labelled(as_tensor(mask), letters[: ops.ndim(mask)]).grouped(*pairs)
            for mask, letters in ((query_mask, queries), (value_mask, keys), (key_mask, keys))
            if mask is not None
        ]
        if attention_mask is not None:
            masks.append(self._keras_for_all_heads(as_tensor(attention_mask), len(pairs)))
        if masks:
            asking, seen = (_positions_in_use(masks, pairs, side) for side in (queries, keys))
            # In self-attention, a step that no query may see is padding as a query too.
            query = finite_where_masked(query, asking & seen if given[0] is given[1] else asking)
            value, key = (finite_where_masked(x, seen) for x in (value, key))
        scores = ops.einsum(
            f"{queries}zZ,{keys}zZ->{pairs}",
            self.query_dense(query) * self.key_dim**-0.5,
            _for_each_head(self.key_dense(key), self.num_heads),
        )
        masks += self._keras_position_masks(scores, use_causal_mask)
        # Keras's models were trained with a query that sees no key averaging the values in the
        # plain case, and giving zeros in the others.
        plain = query.ndim == 3 and not self.dropout and not return_attention_scores
        zero_empty = not (plain or rules.EMPTY_SOFTMAX_IS_EVEN.binds(self))
        weights = masked_softmax(scores, masks, tuple(range(-len(self._keras_axes), 0)), zero_empty)
        heads = ops.einsum(
            f"{pairs},{keys}zZ->{queries}zZ",
            self._dropout_layer(weights, training=training),
            _for_each_head(self.value_dense(value), self.num_heads),
        )
        outputs = self.output_dense(heads * self._gate_dense(query) if self.use_gate else heads)
        return (outputs, weights) if return_attention_scores else outputs

    def _keras_letters(self, rank: int) -> tuple[str, str, str]:
        """Einsum letters for the positions of queries and of keys, and for scores; z is heads."""
        queries = string.ascii_lowercase[: rank - 1]
        attended = "".join(queries[axis] for axis in self._keras_axes)
        keys = "".join(label.upper() if label in attended else label for label in queries)
        others = "".join(label for label in queries if label not in attended)
        return queries, keys, f"{others}z{attended}{attended.upper()}"

    def _keras_position_masks(self, scores: Tensor, causal: bool) -> list[Any]:
        if not causal and self.sliding_window is None:
            return []
        if len(self._keras_axes) != 1:
            raise ValueError("`use_causal_mask` and `sliding_window` need a single attention axis.")
        queries, keys = map(ops.arange, scores.shape[-2:])
        apart = queries[:, None] - keys
        masks = [apart >= 0] if causal else []
        return masks + ([ops.abs(apart) < self.sliding_window] if self.sliding_window else [])

    def _keras_for_all_heads(self, mask: Tensor, rank: int) -> Tensor:
        """The mask, with the axes that it lacks put just before those of queries and keys."""
        at = max(mask.ndim - 2 * len(self._keras_axes), 0)
        return ops.reshape(mask, (*mask.shape[:at], *[1] * (rank - mask.ndim), *mask.shape[at:]))


def _for_each_head(x: Tensor, heads: int) -> Tensor:
    """Keys or values, with each of their heads repeated for the query heads that share it."""
    return x if x.shape[-2] == heads else ops.repeat(x, heads // x.shape[-2], -2)


def _positions_in_use(masks: list[Tensor], pairs: str, side: str) -> Tensor:
    """For the queries or the keys, whose axes `side` names: whether each takes part in any pair."""
    others = [axis for axis, label in enumerate(pairs) if label not in side]
    left = "".join(label for label in pairs if label in side)
    used = [ops.any(ops.cast(mask, "bool"), others) for mask in masks]
    return Labelled(functools.reduce(ops.logical_and, used), left).grouped(*side)


def _cloned(initializer: Any) -> Any:
    """One instance repeats its values, which would make the projections equal."""
    return initializer.clone() if isinstance(initializer, initializers.Initializer) else initializer
