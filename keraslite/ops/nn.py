"""The neural-network part of `keraslite.ops`, which Keras also offers under this name."""

from typing import TYPE_CHECKING

from keraslite.ops import lazy
from keraslite.ops.indexing import one_hot as one_hot
from keraslite.ops.reductions import normalize as normalize

if TYPE_CHECKING:
    from keraslite.ops.activations import (
        celu as celu,
        elu as elu,
        gelu as gelu,
        glu as glu,
        hard_sigmoid as hard_sigmoid,
        hard_silu as hard_silu,
        hard_swish as hard_swish,
        hard_tanh as hard_tanh,
        leaky_relu as leaky_relu,
        log_sigmoid as log_sigmoid,
        log_softmax as log_softmax,
        relu as relu,
        relu6 as relu6,
        selu as selu,
        sigmoid as sigmoid,
        silu as silu,
        softmax as softmax,
        softplus as softplus,
        softsign as softsign,
        swish as swish,
    )
    from keraslite.ops.attention import dot_product_attention as dot_product_attention
    from keraslite.ops.blurring import psnr as psnr
    from keraslite.ops.combining import multi_hot as multi_hot
    from keraslite.ops.crossentropy import (
        binary_crossentropy as binary_crossentropy,
        categorical_crossentropy as categorical_crossentropy,
        sparse_categorical_crossentropy as sparse_categorical_crossentropy,
    )
    from keraslite.ops.ctc import ctc_decode as ctc_decode, ctc_loss as ctc_loss
    from keraslite.ops.normalizing import (
        layer_normalization as layer_normalization,
        rms_normalization as rms_normalization,
    )
    from keraslite.ops.rearranging import (
        depth_to_space as depth_to_space,
        space_to_depth as space_to_depth,
    )
    from keraslite.ops.statistics import (
        batch_normalization as batch_normalization,
        moments as moments,
    )
    from keraslite.ops.windows import (
        average_pool as average_pool,
        conv as conv,
        conv_transpose as conv_transpose,
        depthwise_conv as depthwise_conv,
        max_pool as max_pool,
        separable_conv as separable_conv,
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
