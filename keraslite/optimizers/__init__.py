"""Optimizers."""

from keraslite.optimizers.adam import Adam
from keraslite.optimizers.optimizer import Optimizer
from keraslite.serialization import lookup_functions

get, serialize, deserialize = lookup_functions("optimizers")
