"""Dense, activation, merging and other basic layers."""

from keraslite.layers.core.activation import (
    ELU as ELU,
    Activation as Activation,
    LeakyReLU as LeakyReLU,
    PReLU as PReLU,
    ReLU as ReLU,
    Softmax as Softmax,
)
from keraslite.layers.core.dense import Dense as Dense
from keraslite.layers.core.function import Lambda as Lambda
from keraslite.layers.core.identity import (
    ActivityRegularization as ActivityRegularization,
    Identity as Identity,
)
from keraslite.layers.core.jax_layer import JaxLayer as JaxLayer
from keraslite.layers.core.joining import (
    Concatenate as Concatenate,
    Dot as Dot,
    concatenate as concatenate,
    dot as dot,
)
from keraslite.layers.core.merging import (
    Add as Add,
    Average as Average,
    Maximum as Maximum,
    Minimum as Minimum,
    Multiply as Multiply,
    Subtract as Subtract,
    add as add,
    average as average,
    maximum as maximum,
    minimum as minimum,
    multiply as multiply,
    subtract as subtract,
)
from keraslite.layers.core.wrapper import Wrapper as Wrapper
