"""Dense, activation, merging and other basic layers."""

from keraslite.layers.core.activation import ELU, Activation, LeakyReLU, PReLU, ReLU, Softmax
from keraslite.layers.core.dense import Dense
from keraslite.layers.core.function import Lambda
from keraslite.layers.core.identity import ActivityRegularization, Identity
from keraslite.layers.core.jax_layer import JaxLayer
from keraslite.layers.core.joining import Concatenate, Dot, concatenate, dot
from keraslite.layers.core.merging import (
    Add,
    Average,
    Maximum,
    Minimum,
    Multiply,
    Subtract,
    add,
    average,
    maximum,
    minimum,
    multiply,
    subtract,
)
from keraslite.layers.core.wrapper import Wrapper
