"""Layers that turn raw numbers, categories, text and images into what a model can learn from.

Common arguments:
    data: An array, a list, a data frame or a column, or an iterable of batches. Of
        `(x, y)` pairs it reads `x`.
    steps: The most batches to read. With None, all of the data is read.
    sparse, ragged: Must be False, since outputs are always dense.
    salt: One or two integers, which pick SipHash-2-4 with that key in place of FarmHash64.
    encoding: How bytes, and a vocabulary file, are decoded.
    vocabulary: The tokens, as a list or as the path of a file with one a line.
    idf_weights: For "tf_idf", the weight of each token of `vocabulary`.
    include_special_tokens: Whether to begin with the mask token and the unknown tokens.
    max_tokens: The most indices, with those of the special tokens. `adapt` keeps the commonest
        tokens. None sets no limit.
    pad_to_max_tokens: Whether the vectors have `max_tokens` elements, however large the vocabulary.
        Then layers that need their input's size can follow before `adapt`.
    dir_path: The folder of the layer's files within a saved model.
"""

from keraslite.layers.preprocessing.augmentation import (
    RandomFlip,
    RandomRotation,
    RandomShear,
    RandomTranslation,
    RandomZoom,
)
from keraslite.layers.preprocessing.colors import (
    RandomBrightness,
    RandomColorJitter,
    RandomContrast,
)
from keraslite.layers.preprocessing.crossing import HashedCrossing
from keraslite.layers.preprocessing.discretization import Discretization
from keraslite.layers.preprocessing.encoding import CategoryEncoding
from keraslite.layers.preprocessing.hashing import Hashing
from keraslite.layers.preprocessing.images import CenterCrop, RandomCrop, Resizing
from keraslite.layers.preprocessing.lookup import IntegerLookup, StringLookup
from keraslite.layers.preprocessing.mixing import CutMix, MixUp, RandomErasing
from keraslite.layers.preprocessing.normalization import Normalization, Rescaling
from keraslite.layers.preprocessing.pipeline import Pipeline
from keraslite.layers.preprocessing.spectrogram import MelSpectrogram
from keraslite.layers.preprocessing.text_vectorization import TextVectorization
