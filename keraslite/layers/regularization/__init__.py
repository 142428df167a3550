"""The dropout family."""

from keraslite.layers.regularization.dropout import Dropout
