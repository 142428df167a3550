"""The dropout family.

Common arguments:
    rate: The share to drop in training, from 0 to 1. It may be set later, with no compiling.
"""

from keraslite.layers.regularization.concrete import ConcreteDropout as ConcreteDropout
from keraslite.layers.regularization.drop_block import DropBlock2D as DropBlock2D
from keraslite.layers.regularization.dropout import (
    AlphaDropout as AlphaDropout,
    Dropout as Dropout,
    SpatialDropout1D as SpatialDropout1D,
    SpatialDropout2D as SpatialDropout2D,
    SpatialDropout3D as SpatialDropout3D,
    StochasticDepth as StochasticDepth,
)
from keraslite.layers.regularization.gaussian import (
    GaussianDropout as GaussianDropout,
    GaussianNoise as GaussianNoise,
)
