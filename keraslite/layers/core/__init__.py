"""Dense, activation, merging and other basic layers."""

from keraslite.layers.core.activation import Activation
from keraslite.layers.core.dense import Dense
