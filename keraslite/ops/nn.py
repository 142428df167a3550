"""The neural-network part of `keraslite.ops`, which Keras also offers under this name."""

# ruff: noqa: F401

from typing import TYPE_CHECKING

from keraslite.ops import lazy
from keraslite.ops.activations import (
    celu,
    elu,
    gelu,
    glu,
    hard_sigmoid,
    hard_silu,
    hard_swish,
    hard_tanh,
    leaky_relu,
    log_sigmoid,
    log_softmax,
    relu,
    relu6,
    selu,
    sigmoid,
    silu,
    softmax,
    softplus,
    softsign,
    swish,
)
from keraslite.ops.crossentropy import (
    binary_crossentropy,
    categorical_crossentropy,
    sparse_categorical_crossentropy,
)
from keraslite.ops.indexing import one_hot
from keraslite.ops.reductions import normalize
from keraslite.ops.statistics import batch_normalization, moments
from keraslite.ops.windows import (
    average_pool,
    conv,
    conv_transpose,
    depthwise_conv,
    max_pool,
    separable_conv,
)

if TYPE_CHECKING:
    from keraslite.ops.attention import dot_product_attention
    from keraslite.ops.blurring import psnr
    from keraslite.ops.combining import multi_hot
    from keraslite.ops.ctc import ctc_decode, ctc_loss
    from keraslite.ops.normalizing import layer_normalization, rms_normalization
    from keraslite.ops.rearranging import depth_to_space, space_to_depth
else:
    __getattr__ = lazy.loader(
        __name__,
        [
            "ctc_decode",
            "ctc_loss",
            "depth_to_space",
            "dot_product_attention",
            "layer_normalization",
            "multi_hot",
            "psnr",
            "rms_normalization",
            "space_to_depth",
        ],
    )
