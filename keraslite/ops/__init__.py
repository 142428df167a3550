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

from keraslite.ops import lazy, nn as nn
from keraslite.ops.creation import (
    arange as arange,
    array as array,
    cast as cast,
    convert_to_numpy as convert_to_numpy,
    convert_to_tensor as convert_to_tensor,
    copy as copy,
    dtype as dtype,
    empty as empty,
    eye as eye,
    full as full,
    full_like as full_like,
    is_tensor as is_tensor,
    linspace as linspace,
    ndim as ndim,
    ones as ones,
    ones_like as ones_like,
    shape as shape,
    size as size,
    tri as tri,
    tril as tril,
    triu as triu,
    zeros as zeros,
    zeros_like as zeros_like,
)
from keraslite.ops.einsum import einsum as einsum
from keraslite.ops.elementwise import (
    abs as abs,
    absolute as absolute,
    add as add,
    arccos as arccos,
    ceil as ceil,
    clip as clip,
    cos as cos,
    divide as divide,
    divide_no_nan as divide_no_nan,
    equal as equal,
    erf as erf,
    exp as exp,
    expm1 as expm1,
    floor as floor,
    floor_divide as floor_divide,
    greater as greater,
    greater_equal as greater_equal,
    isfinite as isfinite,
    isinf as isinf,
    isnan as isnan,
    less as less,
    less_equal as less_equal,
    log as log,
    log1p as log1p,
    logical_and as logical_and,
    logical_not as logical_not,
    logical_or as logical_or,
    logical_xor as logical_xor,
    maximum as maximum,
    minimum as minimum,
    mod as mod,
    multiply as multiply,
    negative as negative,
    not_equal as not_equal,
    power as power,
    reciprocal as reciprocal,
    round as round,
    rsqrt as rsqrt,
    sign as sign,
    sin as sin,
    sqrt as sqrt,
    square as square,
    subtract as subtract,
    tanh as tanh,
    true_divide as true_divide,
    where as where,
)
from keraslite.ops.indexing import (
    get_item as get_item,
    one_hot as one_hot,
    slice as slice,
    take as take,
    take_along_axis as take_along_axis,
)
from keraslite.ops.printing import print as print
from keraslite.ops.products import (
    dot as dot,
    matmul as matmul,
    outer as outer,
    tensordot as tensordot,
)
from keraslite.ops.reductions import (
    all as all,
    amax as amax,
    amin as amin,
    any as any,
    argmax as argmax,
    argmin as argmin,
    cumsum as cumsum,
    logsumexp as logsumexp,
    max as max,
    mean as mean,
    min as min,
    norm as norm,
    normalize as normalize,
    prod as prod,
    std as std,
    sum as sum,
    var as var,
)
from keraslite.ops.shaping import (
    array_split as array_split,
    broadcast_to as broadcast_to,
    concatenate as concatenate,
    expand_dims as expand_dims,
    flip as flip,
    moveaxis as moveaxis,
    pad as pad,
    ravel as ravel,
    repeat as repeat,
    reshape as reshape,
    roll as roll,
    split as split,
    squeeze as squeeze,
    stack as stack,
    swapaxes as swapaxes,
    tile as tile,
    transpose as transpose,
    unstack as unstack,
)

if TYPE_CHECKING:
    from keraslite.ops import image as image, linalg as linalg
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
    from keraslite.ops.assembling import (
        append as append,
        diag as diag,
        diagonal as diagonal,
        hstack as hstack,
        identity as identity,
        meshgrid as meshgrid,
        nonzero as nonzero,
        trace as trace,
        vstack as vstack,
    )
    from keraslite.ops.attention import dot_product_attention as dot_product_attention
    from keraslite.ops.blurring import psnr as psnr
    from keraslite.ops.combining import (
        cross as cross,
        cumprod as cumprod,
        inner as inner,
        multi_hot as multi_hot,
        select as select,
    )
    from keraslite.ops.crossentropy import (
        binary_crossentropy as binary_crossentropy,
        categorical_crossentropy as categorical_crossentropy,
        sparse_categorical_crossentropy as sparse_categorical_crossentropy,
    )
    from keraslite.ops.ctc import ctc_decode as ctc_decode, ctc_loss as ctc_loss
    from keraslite.ops.fourier import (
        extract_sequences as extract_sequences,
        fft as fft,
        fft2 as fft2,
        hanning as hanning,
        ifft2 as ifft2,
        irfft as irfft,
        rfft as rfft,
        stft as stft,
    )
    from keraslite.ops.inverses import (
        arccosh as arccosh,
        arcsin as arcsin,
        arcsinh as arcsinh,
        arctan as arctan,
        arctan2 as arctan2,
        arctanh as arctanh,
        erfinv as erfinv,
    )
    from keraslite.ops.linalg import (
        cholesky as cholesky,
        det as det,
        eigh as eigh,
        inv as inv,
        lstsq as lstsq,
        qr as qr,
        solve as solve,
        solve_triangular as solve_triangular,
        svd as svd,
    )
    from keraslite.ops.loops import (
        fori_loop as fori_loop,
        map as map,
        switch as switch,
        vectorized_map as vectorized_map,
        while_loop as while_loop,
    )
    from keraslite.ops.missing import (
        nanmax as nanmax,
        nanmean as nanmean,
        nanmin as nanmin,
        nansum as nansum,
    )
    from keraslite.ops.normalizing import (
        layer_normalization as layer_normalization,
        rms_normalization as rms_normalization,
    )
    from keraslite.ops.rearranging import (
        depth_to_space as depth_to_space,
        rearrange as rearrange,
        rot90 as rot90,
        space_to_depth as space_to_depth,
    )
    from keraslite.ops.scattering import (
        bincount as bincount,
        scatter as scatter,
        scatter_update as scatter_update,
        segment_max as segment_max,
        segment_sum as segment_sum,
        slice_update as slice_update,
    )
    from keraslite.ops.searching import (
        digitize as digitize,
        histogram as histogram,
        isin as isin,
        quantile as quantile,
        searchsorted as searchsorted,
    )
    from keraslite.ops.sorting import argsort as argsort, sort as sort, top_k as top_k
    from keraslite.ops.special import (
        allclose as allclose,
        cosh as cosh,
        exp2 as exp2,
        isclose as isclose,
        log2 as log2,
        log10 as log10,
        logaddexp as logaddexp,
        nan_to_num as nan_to_num,
        sinh as sinh,
        tan as tan,
        trunc as trunc,
    )
    from keraslite.ops.statistics import (
        average as average,
        batch_normalization as batch_normalization,
        count_nonzero as count_nonzero,
        diff as diff,
        in_top_k as in_top_k,
        median as median,
        moments as moments,
    )
    from keraslite.ops.transforms import (
        cond as cond,
        custom_gradient as custom_gradient,
        grad as grad,
        scan as scan,
        stop_gradient as stop_gradient,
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
    __lazy__ = list(lazy.MODULES)
    __getattr__ = lazy.loader(__name__, __lazy__)
