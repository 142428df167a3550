"""Layers that turn raw numbers, categories, text and images into what a model can learn from."""

from keraslite.layers.preprocessing.augmentation import (
    RandomContrast,
    RandomFlip,
    RandomRotation,
    RandomTranslation,
    RandomZoom,
)
from keraslite.layers.preprocessing.crossing import HashedCrossing
from keraslite.layers.preprocessing.discretization import Discretization
from keraslite.layers.preprocessing.encoding import CategoryEncoding
from keraslite.layers.preprocessing.hashing import Hashing
from keraslite.layers.preprocessing.images import CenterCrop, RandomCrop, Resizing
from keraslite.layers.preprocessing.lookup import IntegerLookup, StringLookup
from keraslite.layers.preprocessing.normalization import Normalization, Rescaling
from keraslite.layers.preprocessing.text_vectorization import TextVectorization
