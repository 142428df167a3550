"""The older names that many `tf.data` scripts use."""

from keraslite.data.background import AUTOTUNE
from keraslite.data.dataset import Dataset
from keraslite.data.stage import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY

__all__ = ["AUTOTUNE", "INFINITE_CARDINALITY", "UNKNOWN_CARDINALITY", "cardinality"]

cardinality = Dataset.cardinality
