"""Attention in which several query heads share their keys and values."""

from typing import Any

from keraslite import arguments
from keraslite.layers.attention.multi_head import MultiHeadAttention
from keraslite.layers.recurrent.gated import passed_on


class _StoredPrivately:
    """An attribute that is kept under its name with an underscore, which is its path in a file."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = f"_{name}"

    def __get__(self, layer: object, owner: type) -> Any:
        return self if layer is None else getattr(layer, self._name)

    def __set__(self, layer: object, value: object) -> None:
        setattr(layer, self._name, value)


class GroupedQueryAttention(MultiHeadAttention):
    """`MultiHeadAttention` with fewer heads of keys and values than of queries.

    Ainslie et al., "GQA: Training Generalized Multi-Query Transformer Models", 2023.

    Args:
        head_dim: The size of each head's queries, keys and values.
        num_query_heads: The number of query heads.
        num_key_value_heads: The number of heads of keys and values. It divides `num_query_heads`,
            and each serves that many adjacent query heads.

    >>> x = ops.ones((2, 5, 8))
    >>> GroupedQueryAttention(head_dim=4, num_query_heads=4, num_key_value_heads=2)(x, x).shape
    (2, 5, 8)
    """

    query_dense, key_dense = _StoredPrivately(), _StoredPrivately()
    value_dense, output_dense = _StoredPrivately(), _StoredPrivately()

    def __init__(
        self,
        head_dim: int,
        num_query_heads: int,
        num_key_value_heads: int,
        dropout: float = 0.0,
        use_bias: bool = True,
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
        shared = passed_on(locals(), "head_dim", "num_query_heads", "num_key_value_heads")
        heads = arguments.integer("num_query_heads", num_query_heads)
        super().__init__(heads, arguments.integer("head_dim", head_dim), **shared)
        self._keras_key_heads = arguments.integer("num_key_value_heads", num_key_value_heads)
        if heads % self._keras_key_heads:
            raise ValueError(
                f"`num_key_value_heads` ({num_key_value_heads}) must divide `num_query_heads` "
                f"({heads})."
            )
        # As in Keras, it acts on this layer's output as well as on each projection.
        self.activity_regularizer = activity_regularizer

    @property
    def head_dim(self) -> int:
        """The size of each head."""
        return self.key_dim

    @property
    def num_query_heads(self) -> int:
        """The number of query heads."""
        return self.num_heads

    @property
    def num_key_value_heads(self) -> int:
        """The number of heads of keys and values."""
        return self._keras_key_heads or self.num_heads


GroupQueryAttention = GroupedQueryAttention
