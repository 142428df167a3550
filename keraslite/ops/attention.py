"""Attention between queries and keys that are already projected."""

from typing import Any

from keraslite import arguments
from keraslite.backend.contract import Shape, shapes
from keraslite.backend.contract.sizes import fits, identical
from keraslite.backend.tensor import Tensor, as_tensor, promote
from keraslite.ops.activations import softmax
from keraslite.ops.creation import tri
from keraslite.ops.elementwise import logical_and, rsqrt, tanh, where, widened
from keraslite.ops.fusing import fused
from keraslite.ops.products import matmul
from keraslite.ops.shaping import reshape, swapaxes, transpose
from keraslite.symbolic import operation

# The score of a key that is masked out. It is finite, so that a query with no key gives no NaN.
_HIDDEN = -1e30


def _over_scores(name: str, x: Tensor, shape: Shape) -> Tensor:
    if not shapes.broadcasts_to(x.shape, shape):
        raise ValueError(
            f"`{name}` has shape {x.shape}, which does not broadcast to (batch, heads, queries, "
            f"keys) = {shape}."
        )
    return x


@operation
@fused
def dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    bias: Any = None,
    mask: Any = None,
    scale: Any = None,
    is_causal: bool = False,
    flash_attention: bool | None = None,
    attn_logits_soft_cap: float | None = None,
) -> Tensor:
    """softmax(query . key * scale + bias) . value, of shape (batch, queries, heads, value depth).

    A query that may see no key gets the mean of the values.

    Args:
        query: Shape (batch, queries, heads, depth).
        key: Shape (batch, keys, key heads, depth). With fewer heads than `query`, each serves a
            group of neighbouring query heads.
        value: Shape (batch, keys, key heads, value depth).
        bias: Added to the scores. It broadcasts to (batch, heads, queries, keys).
        mask: True where a query may see a key. It broadcasts like `bias`.
        scale: The factor of the products, by default `1 / sqrt(depth)`.
        is_causal: Whether query `t` sees only the keys up to `t`.
        flash_attention: Keras's choice of kernel. It changes no result, and has no effect here.
        attn_logits_soft_cap: If given, the scores become `cap * tanh(scores / cap)`.
    """
    q, k, v = promote(query, key, value, at_least=2)
    if not (
        q.ndim == k.ndim == v.ndim == 4
        and fits(k.shape[:3], v.shape[:3])
        and fits((q.shape[0], q.shape[3]), (k.shape[0], k.shape[3]))
        and not identical(k.shape[2], 0)
        and fits(q.shape[2] % k.shape[2], 0)
    ):
        raise ValueError(
            "Attention needs a query (batch, queries, heads, depth), and a key and a value (batch, "
            "keys, key heads, depth) whose heads divide the query's; received shapes "
            f"{q.shape}, {k.shape} and {v.shape}."
        )
    (batch, queries, heads, depth), (_, keys, groups, _) = q.shape, k.shape
    pairs, grouped = (batch, heads, queries, keys), (batch, groups, heads // groups * queries)
    q = widened(q)
    q *= rsqrt(as_tensor(depth, q.dtype)) if scale is None else as_tensor(scale, q.dtype)
    scores = matmul(reshape(swapaxes(q, 1, 2), (*grouped, depth)), transpose(k, (0, 2, 3, 1)))
    scores = reshape(scores, pairs)
    if bias is not None:
        scores += _over_scores("bias", as_tensor(bias, scores.dtype), pairs)
    if attn_logits_soft_cap is not None:
        cap = arguments.number("attn_logits_soft_cap", attn_logits_soft_cap, low=1e-30)
        scores = cap * tanh(scores / cap)
    allowed = None if mask is None else _over_scores("mask", as_tensor(mask, "bool"), pairs)
    if is_causal:
        earlier = tri(queries, keys, dtype="bool")
        allowed = earlier if allowed is None else logical_and(allowed, earlier)
    weights = softmax(scores if allowed is None else where(allowed, scores, _HIDDEN))
    mixed = matmul(reshape(as_tensor(weights, v.dtype), (*grouped, keys)), swapaxes(v, 1, 2))
    return swapaxes(reshape(mixed, (batch, heads, queries, v.shape[3])), 1, 2)
