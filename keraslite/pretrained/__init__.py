"""Text encoders and image networks from Hugging Face checkpoints."""

from keraslite.pretrained.image_layers import (
    ImagePreprocessor as ImagePreprocessor,
    PatchSequence as PatchSequence,
)
from keraslite.pretrained.loading import load as load
from keraslite.pretrained.model import PretrainedModel as PretrainedModel
from keraslite.pretrained.text_layers import (
    PaddingMask as PaddingMask,
    SubwordTokenizer as SubwordTokenizer,
    TokenPooling as TokenPooling,
)
