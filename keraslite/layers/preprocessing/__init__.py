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
    RandomFlip as RandomFlip,
    RandomRotation as RandomRotation,
    RandomShear as RandomShear,
    RandomTranslation as RandomTranslation,
    RandomZoom as RandomZoom,
)
from keraslite.layers.preprocessing.colors import (
    RandomBrightness as RandomBrightness,
    RandomColorJitter as RandomColorJitter,
    RandomContrast as RandomContrast,
)
from keraslite.layers.preprocessing.crossing import HashedCrossing as HashedCrossing
from keraslite.layers.preprocessing.discretization import Discretization as Discretization
from keraslite.layers.preprocessing.encoding import CategoryEncoding as CategoryEncoding
from keraslite.layers.preprocessing.hashing import Hashing as Hashing
from keraslite.layers.preprocessing.images import (
    CenterCrop as CenterCrop,
    RandomCrop as RandomCrop,
    Resizing as Resizing,
)
from keraslite.layers.preprocessing.lookup import (
    IntegerLookup as IntegerLookup,
    StringLookup as StringLookup,
)
from keraslite.layers.preprocessing.mixing import (
    CutMix as CutMix,
    MixUp as MixUp,
    RandomErasing as RandomErasing,
)
from keraslite.layers.preprocessing.normalization import (
    Normalization as Normalization,
    Rescaling as Rescaling,
)
from keraslite.layers.preprocessing.pipeline import Pipeline as Pipeline
from keraslite.layers.preprocessing.spectrogram import MelSpectrogram as MelSpectrogram
from keraslite.layers.preprocessing.text_vectorization import TextVectorization as TextVectorization
