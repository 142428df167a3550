"""The neural-network part of `keraslite.ops`, which Keras also offers under this name."""

# ruff: noqa: F401

from typing import TYPE_CHECKING

from keraslite.ops import lazy
from keraslite.ops.indexing import one_hot
from keraslite.ops.reductions import normalize

if TYPE_CHECKING:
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
    from keraslite.ops.attention import dot_product_attention
    from keraslite.ops.blurring import psnr
    from keraslite.ops.combining import multi_hot
    from keraslite.ops.crossentropy import (
        binary_crossentropy,
        categorical_crossentropy,
        sparse_categorical_crossentropy,
    )
    from keraslite.ops.ctc import ctc_decode, ctc_loss
    from keraslite.ops.normalizing import layer_normalization, rms_normalization
    from keraslite.ops.rearranging import depth_to_space, space_to_depth
    from keraslite.ops.statistics import batch_normalization, moments
    from keraslite.ops.windows import (
        average_pool,
        conv,
        conv_transpose,
        depthwise_conv,
        max_pool,
        separable_conv,
    )
else:
    _NAMES = """average_pool batch_normalization binary_crossentropy categorical_crossentropy
        celu conv conv_transpose ctc_decode ctc_loss depth_to_space depthwise_conv
        dot_product_attention elu gelu glu hard_sigmoid hard_silu hard_swish hard_tanh
        layer_normalization leaky_relu log_sigmoid log_softmax max_pool moments multi_hot psnr
        relu relu6 rms_normalization selu separable_conv sigmoid silu softmax softplus
        softsign space_to_depth sparse_categorical_crossentropy swish"""
    __lazy__ = _NAMES.split()
    __getattr__ = lazy.loader(__name__, __lazy__)
