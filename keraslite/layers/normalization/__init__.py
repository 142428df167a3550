"""Normalization layers."""

from keraslite.layers.normalization.batch import BatchNormalization
from keraslite.layers.normalization.per_sample import (
    GroupNormalization,
    LayerNormalization,
    RMSNormalization,
    UnitNormalization,
)
from keraslite.layers.normalization.spectral import SpectralNormalization
