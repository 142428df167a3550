"""The ops that load when they are first used, which keeps `import keraslite` quick."""

import importlib
import sys
from collections.abc import Callable
from typing import Any

from keraslite import docstrings

_BY_MODULE = {
    "activations": """celu elu gelu glu hard_sigmoid hard_silu hard_swish hard_tanh leaky_relu
        log_sigmoid log_softmax relu relu6 selu sigmoid silu softmax softplus softsign swish""",
    "assembling": "append diag diagonal hstack identity meshgrid nonzero trace vstack",
    "attention": "dot_product_attention",
    "blurring": "psnr",
    "combining": "cross cumprod inner multi_hot select",
    "crossentropy": "binary_crossentropy categorical_crossentropy sparse_categorical_crossentropy",
    "ctc": "ctc_decode ctc_loss",
    "fourier": "extract_sequences fft fft2 hanning ifft2 irfft rfft stft",
    "inverses": "arccosh arcsin arcsinh arctan arctan2 arctanh erfinv",
    "linalg": "cholesky det eigh inv lstsq qr solve solve_triangular svd",
    "loops": "fori_loop map switch vectorized_map while_loop",
    "missing": "nanmax nanmean nanmin nansum",
    "normalizing": "layer_normalization rms_normalization",
    "rearranging": "depth_to_space rearrange rot90 space_to_depth",
    "scattering": "bincount scatter scatter_update segment_max segment_sum slice_update",
    "searching": "digitize histogram isin quantile searchsorted",
    "sorting": "argsort sort top_k",
    "special": "allclose cosh exp2 isclose log2 log10 logaddexp nan_to_num sinh tan trunc",
    "statistics": "average batch_normalization count_nonzero diff in_top_k median moments",
    "transforms": "cond custom_gradient grad scan stop_gradient",
    "windows": "average_pool conv conv_transpose depthwise_conv max_pool separable_conv",
}
# The module of each op.
MODULES = {
    name: f"keraslite.ops.{module}"
    for module, names in _BY_MODULE.items()
    for name in names.split()
}


def loader(owner: str, names: list[str]) -> Callable[[str], Any]:
    """The `__getattr__` with which the module `owner` offers these ops."""

    def load(name: str) -> Any:
        if name == "__all__":  # For `import *`.
            return [x for x in {*vars(sys.modules[owner]), *names} if not x.startswith("_")]
        if name not in names:
            raise AttributeError(f"module {owner!r} has no attribute {name!r}")
        function = getattr(importlib.import_module(MODULES[name]), name)
        docstrings.complete(function)
        setattr(sys.modules[owner], name, function)
        return function

    return load


def load_all() -> None:
    """Register every op in `OPERATIONS`, where a saved model's are looked up."""
    for module in {*MODULES.values(), "keraslite.ops.image"}:
        importlib.import_module(module)
