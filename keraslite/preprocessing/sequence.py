"""Preparing sequences."""

from keraslite.utils.arrays import pad_sequences

__all__ = ["pad_sequences"]
