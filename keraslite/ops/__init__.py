"""A NumPy-style API for tensors, the same on every backend, eager, compiled or symbolic.

Common arguments:
    x, inputs: A tensor, or anything that `convert_to_tensor` takes.
    x1: The first operand: a tensor, an array or a number.
    x2: The second operand, which broadcasts with the first.
    xs: A list of tensors.
    images: One image (height, width, channels), or a batch of them, laid out as `data_format` says.
    axis: The axis or axes to work along. None means all of them.
    keepdims: Whether the reduced axes stay, with size 1.
    shape: The shape of the result.
    dtype: The dtype of the result, by default floatx.
    num_classes: The number of classes, which are numbered from 0.
    data_format: "channels_last" or "channels_first". None is `config.image_data_format()`.
    sparse, ragged: Must stay off, since all tensors are dense.
"""

from typing import TYPE_CHECKING

from keraslite.ops import lazy, nn
from keraslite.ops.creation import (
    arange,
    array,
    cast,
    convert_to_numpy,
    convert_to_tensor,
    copy,
    dtype,
    empty,
    eye,
    full,
    full_like,
    is_tensor,
    linspace,
    ndim,
    ones,
    ones_like,
    shape,
    size,
    tri,
    tril,
    triu,
    zeros,
    zeros_like,
)
from keraslite.ops.einsum import einsum
from keraslite.ops.elementwise import (
    abs,
    absolute,
    add,
    arccos,
    ceil,
    clip,
    cos,
    divide,
    divide_no_nan,
    equal,
    erf,
    exp,
    expm1,
    floor,
    floor_divide,
    greater,
    greater_equal,
    isfinite,
    isinf,
    isnan,
    less,
    less_equal,
    log,
    log1p,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    maximum,
    minimum,
    mod,
    multiply,
    negative,
    not_equal,
    power,
    reciprocal,
    round,
    rsqrt,
    sign,
    sin,
    sqrt,
    square,
    subtract,
    tanh,
    true_divide,
    where,
)
from keraslite.ops.indexing import get_item, one_hot, slice, take, take_along_axis
from keraslite.ops.printing import print
from keraslite.ops.products import dot, matmul, outer, tensordot
from keraslite.ops.reductions import (
    all,
    amax,
    amin,
    any,
    argmax,
    argmin,
    cumsum,
    logsumexp,
    max,
    mean,
    min,
    norm,
    normalize,
    prod,
    std,
    sum,
    var,
)
from keraslite.ops.shaping import (
    array_split,
    broadcast_to,
    concatenate,
    expand_dims,
    flip,
    moveaxis,
    pad,
    ravel,
    repeat,
    reshape,
    roll,
    split,
    squeeze,
    stack,
    swapaxes,
    tile,
    transpose,
    unstack,
)

if TYPE_CHECKING:
    from keraslite.ops import image, linalg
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
    from keraslite.ops.assembling import (
        append,
        diag,
        diagonal,
        hstack,
        identity,
        meshgrid,
        nonzero,
        trace,
        vstack,
    )
    from keraslite.ops.attention import dot_product_attention
    from keraslite.ops.blurring import psnr
    from keraslite.ops.combining import cross, cumprod, inner, multi_hot, select
    from keraslite.ops.crossentropy import (
        binary_crossentropy,
        categorical_crossentropy,
        sparse_categorical_crossentropy,
    )
    from keraslite.ops.ctc import ctc_decode, ctc_loss
    from keraslite.ops.fourier import (
        extract_sequences,
        fft,
        fft2,
        hanning,
        ifft2,
        irfft,
        rfft,
        stft,
    )
    from keraslite.ops.inverses import arccosh, arcsin, arcsinh, arctan, arctan2, arctanh, erfinv
    from keraslite.ops.linalg import (
        cholesky,
        det,
        eigh,
        inv,
        lstsq,
        qr,
        solve,
        solve_triangular,
        svd,
    )
    from keraslite.ops.loops import fori_loop, map, switch, vectorized_map, while_loop
    from keraslite.ops.missing import nanmax, nanmean, nanmin, nansum
    from keraslite.ops.normalizing import layer_normalization, rms_normalization
    from keraslite.ops.rearranging import depth_to_space, rearrange, rot90, space_to_depth
    from keraslite.ops.scattering import (
        bincount,
        scatter,
        scatter_update,
        segment_max,
        segment_sum,
        slice_update,
    )
    from keraslite.ops.searching import digitize, histogram, isin, quantile, searchsorted
    from keraslite.ops.sorting import argsort, sort, top_k
    from keraslite.ops.special import (
        allclose,
        cosh,
        exp2,
        isclose,
        log2,
        log10,
        logaddexp,
        nan_to_num,
        sinh,
        tan,
        trunc,
    )
    from keraslite.ops.statistics import (
        average,
        batch_normalization,
        count_nonzero,
        diff,
        in_top_k,
        median,
        moments,
    )
    from keraslite.ops.transforms import cond, custom_gradient, grad, scan, stop_gradient
    from keraslite.ops.windows import (
        average_pool,
        conv,
        conv_transpose,
        depthwise_conv,
        max_pool,
        separable_conv,
    )
else:
    __lazy__ = list(lazy.MODULES)
    __getattr__ = lazy.loader(__name__, __lazy__)
