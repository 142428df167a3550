"""Input pipelines, with the methods and argument names of `tf.data`."""

from keraslite.data import experimental
from keraslite.data.background import AUTOTUNE
from keraslite.data.dataset import Dataset, TextLineDataset
from keraslite.data.specs import TensorSpec
from keraslite.data.stage import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY
