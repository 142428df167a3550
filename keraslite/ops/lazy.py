"""The ops that load when they are first used, which keeps `import keraslite` quick."""

import importlib
import sys
from collections.abc import Callable
from typing import Any

from keraslite import docstrings

_BY_MODULE = {
    "attention": "dot_product_attention",
    "blurring": "psnr",
    "ctc": "ctc_decode ctc_loss",
    "fourier": "extract_sequences fft fft2 hanning ifft2 irfft rfft stft",
    "inverses": "arccosh arcsin arcsinh arctan arctan2 arctanh erfinv",
    "linalg": "cholesky det eigh inv lstsq qr solve solve_triangular svd",
    "missing": "nanmax nanmean nanmin nansum",
    "normalizing": "layer_normalization rms_normalization",
    "rearranging": "depth_to_space rearrange rot90 space_to_depth",
    "searching": "digitize histogram isin quantile searchsorted",
    "combining": "cross cumprod inner multi_hot select",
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
