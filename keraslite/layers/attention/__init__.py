"""Attention layers."""

from keraslite.layers.attention.einsum_dense import EinsumDense
from keraslite.layers.attention.grouped import GroupedQueryAttention, GroupQueryAttention
from keraslite.layers.attention.multi_head import MultiHeadAttention
from keraslite.layers.attention.single_head import AdditiveAttention, Attention
