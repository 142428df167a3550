"""The neural-network part of `keraslite.ops`, which Keras also offers under this name."""

# ruff: noqa: F401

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
