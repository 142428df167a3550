"""Text encoders and image networks from Hugging Face checkpoints."""

from keraslite.pretrained.image_layers import ImagePreprocessor, PatchSequence
from keraslite.pretrained.loading import load
from keraslite.pretrained.model import PretrainedModel
from keraslite.pretrained.text_layers import PaddingMask, SubwordTokenizer, TokenPooling
