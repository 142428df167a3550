"""Attention without projections."""

from typing import Any

from keraslite import arguments, ops
from keraslite import backend as K
from keraslite.backend.contract.sizes import fits
from keraslite.backend.seeds import SeedGenerator
from keraslite.backend.tensor import Tensor
from keraslite.layers import rules
from keraslite.layers.core.masks import finite_where_masked, masked_softmax
from keraslite.layers.layer import Layer


class Attention(Layer):
    """`softmax(query @ key.T) @ value`, called on `[query, value]` or `[query, value, key]`.

    The query is (batch, queries, features), and the others are (batch, keys, features). Luong et
    al., "Effective Approaches to Attention-based Neural Machine Translation", 2015.

    Args:
        use_scale: Whether to learn one factor that sharpens or softens all the scores.
        score_mode: "dot" scores a pair by `query @ key`, and "concat" by
            `w * sum(tanh(query + key))` with a learned `w`.

    >>> Attention()([ops.ones((2, 3, 4)), ops.ones((2, 5, 4))]).shape
    (2, 3, 4)
    """

    def __init__(
        self,
        use_scale: bool = False,
        score_mode: str = "dot",
        dropout: float = 0.0,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.use_scale = use_scale
        self.score_mode = arguments.one_of("score_mode", score_mode, ("dot", "concat"))
        self._keras_dropout = K.DropRate(dropout, "dropout")
        self.seed = seed
        self.seed_generator = SeedGenerator(seed)

    @property
    def dropout(self) -> float:
        """The share of attention weights dropped. Setting it takes effect at the next step."""
        return float(self._keras_dropout)

    @dropout.setter
    def dropout(self, rate: float) -> None:
        self._keras_dropout.set(rate)

    def build(self, input_shape: Any) -> None:
        self.scale = self.add_weight((), "ones", name="scale") if self.use_scale else None
        if self.score_mode == "concat":
            self.concat_score_weight = self.add_weight((), "ones", name="concat_score_weight")

    def _keras_scaled(self, x: Tensor) -> Any:
        return x if self.scale is None else x * self.scale

    def _keras_scores(self, query: Tensor, key: Tensor) -> Any:
        if self.score_mode == "dot":
            return self._keras_scaled(ops.matmul(query, ops.swapaxes(key, -1, -2)))
        return self.concat_score_weight * ops.sum(
            ops.tanh(self._keras_scaled(_sums(query, key))), -1
        )

    def call(
        self,
        inputs: Any,
        mask: Any = None,
        training: Any = False,
        return_attention_scores: bool = False,
        use_causal_mask: bool = False,
    ) -> Any:
        """For each query, a mix of the values, weighted by how well their keys match it.

        Args:
            inputs: `[query, value]` or `[query, value, key]`. Without a key, the values serve as
                keys.
            mask: A list with a mask (batch, steps), or None, for each input. By default, the masks
                that they carry.
            return_attention_scores: Whether to return a pair, whose second part is the weights
                (batch, queries, keys).
            use_causal_mask: Whether to hide from each query the keys that come after its own step.
        """
        query, value, key = _three(inputs, "inputs")
        key = value if key is None else key
        if not fits((query.shape[-1], value.shape[-2]), (key.shape[-1], key.shape[-2])):
            raise ValueError(
                f"Keys {key.shape} need the features of the queries {query.shape} and the length "
                f"of the values {value.shape}."
            )
        query_mask, value_mask, key_mask = _three(mask or [None, None], "mask")
        if rules.ATTENTION_IGNORES_THE_KEYS_MASK.binds(self):
            key_mask = None
        query, masks = finite_where_masked(query, query_mask), []
        for allowed in (value_mask, key_mask):
            if allowed is not None:
                key, value = (finite_where_masked(x, allowed) for x in (key, value))
                masks.append(ops.expand_dims(allowed, -2))
        if use_causal_mask:
            masks.append(ops.tri(query.shape[-2], key.shape[-2], dtype="bool"))
        zero_empty = not rules.EMPTY_ATTENTION_IS_EVEN.binds(self)
        whole = masked_softmax(self._keras_scores(query, key), masks, -1, zero_empty)
        weights = K.in_train_phase(
            lambda: K.dropout(whole, self._keras_dropout, seed=self.seed_generator), whole, training
        )
        outputs = ops.matmul(weights, value)
        if query_mask is not None:
            outputs = ops.where(ops.expand_dims(query_mask, -1), outputs, 0)
        return (outputs, weights) if return_attention_scores else outputs

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return None if mask is None else mask[0]


class AdditiveAttention(Attention):
    """`Attention` whose scores are `sum(scale * tanh(query + key))`.

    Bahdanau et al., "Neural Machine Translation by Jointly Learning to Align and Translate", 2015.

    Args:
        use_scale: Whether to learn `scale`, a factor for each feature. Otherwise it is 1.

    >>> AdditiveAttention()([ops.ones((2, 3, 4)), ops.ones((2, 5, 4))]).shape
    (2, 3, 4)
    """

    _keras_config_extras = (*Attention._keras_config_extras, "seed")

    def __init__(self, use_scale: bool = True, dropout: float = 0.0, **kwargs: Any) -> None:
        super().__init__(use_scale, "dot", dropout, **kwargs)

    def build(self, input_shape: Any) -> None:
        self.scale = None
        if self.use_scale:
            self.scale = self.add_weight(_three(input_shape, "inputs")[0][-1:], name="scale")

    def _keras_scores(self, query: Tensor, key: Tensor) -> Any:
        return ops.sum(self._keras_scaled(ops.tanh(_sums(query, key))), -1)


def _sums(query: Tensor, key: Tensor) -> Tensor:
    return ops.add(ops.expand_dims(query, -2), ops.expand_dims(key, -3))


def _three(items: Any, name: str) -> list[Any]:
    """What belongs to the query, the value and the key, with None for a missing key."""
    if not isinstance(items, list | tuple) or len(items) not in (2, 3) or int in map(type, items):
        raise ValueError(f"`{name}` must be a list: [query, value] or [query, value, key].")
    return [*items, None][:3]
