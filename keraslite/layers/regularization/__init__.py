"""The dropout family.

Common arguments:
    rate: The share to drop in training, from 0 to 1. It may be set later, with no compiling.
"""

from keraslite.layers.regularization.concrete import ConcreteDropout
from keraslite.layers.regularization.drop_block import DropBlock2D
from keraslite.layers.regularization.dropout import (
    AlphaDropout,
    Dropout,
    SpatialDropout1D,
    SpatialDropout2D,
    SpatialDropout3D,
    StochasticDepth,
)
from keraslite.layers.regularization.gaussian import GaussianDropout, GaussianNoise
