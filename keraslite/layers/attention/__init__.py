"""Attention layers.

Common arguments:
    dropout: The share of the attention weights to drop in training.
    sliding_window: If given, a query sees only the keys that are fewer than this many steps away.
    flash_attention: Not supported.
    use_gate: Whether each head's output is multiplied by a learned sigmoid of its query.
"""

from keraslite.layers.attention.einsum_dense import EinsumDense as EinsumDense
from keraslite.layers.attention.grouped import (
    GroupedQueryAttention as GroupedQueryAttention,
    GroupQueryAttention as GroupQueryAttention,
)
from keraslite.layers.attention.multi_head import MultiHeadAttention as MultiHeadAttention
from keraslite.layers.attention.single_head import (
    AdditiveAttention as AdditiveAttention,
    Attention as Attention,
)
