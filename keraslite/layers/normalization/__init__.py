"""Normalization layers.

Common arguments:
    epsilon: A small number that is added under the root, to keep the division finite.
    center: Whether to add a learned offset, `beta`.
    scale: Whether to multiply by a learned factor, `gamma`.
    beta_initializer: What makes the offset's first value.
    gamma_initializer: What makes the factor's first value.
    beta_regularizer: A penalty on the offset, which is added to the loss.
    gamma_regularizer: A penalty on the factor.
    beta_constraint: A function that is applied to the offset after each update.
    gamma_constraint: A function that is applied to the factor after each update.
"""

from keraslite.layers.normalization.batch import BatchNormalization as BatchNormalization
from keraslite.layers.normalization.per_sample import (
    GroupNormalization as GroupNormalization,
    LayerNormalization as LayerNormalization,
    RMSNormalization as RMSNormalization,
    UnitNormalization as UnitNormalization,
)
from keraslite.layers.normalization.spectral import SpectralNormalization as SpectralNormalization
