"""Input pipelines, with the methods and argument names of `tf.data`."""

from keraslite.data import experimental as experimental
from keraslite.data.background import AUTOTUNE as AUTOTUNE
from keraslite.data.dataset import Dataset as Dataset, TextLineDataset as TextLineDataset
from keraslite.data.specs import TensorSpec as TensorSpec
from keraslite.data.stage import (
    INFINITE_CARDINALITY as INFINITE_CARDINALITY,
    UNKNOWN_CARDINALITY as UNKNOWN_CARDINALITY,
)
