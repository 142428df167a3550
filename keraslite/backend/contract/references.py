"""What each routine of the contract computes, in NumPy.

Matrices lie on the last two axes, and several operands have equal batch axes. Complex numbers have
a last axis of size 2, for the real and the imaginary part. A routine never raises: where there is
no answer, its result holds NaN or infinities.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from keraslite.backend.contract.shapes import ROUTINES, DType, Spec, is_float

Host: TypeAlias = NDArray[Any]

_REDUCERS = {"max": np.maximum, "min": np.minimum, "mul": np.multiply}


def neutral(reduction: str, dtype: DType) -> Host:
    """The value that changes nothing under "max", "min" or "mul"."""
    low, high = (-np.inf, np.inf) if is_float(dtype) else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.array({"max": low, "min": high, "mul": 1}[reduction], dtype)


def scatter_reduce(updates: Host, indices: Host, *, rows: int, reduction: str) -> Host:
    """`scatter_add` with "max", "min" or "mul" for the sum. A row with no update is `neutral`."""
    shape = (rows, *updates.shape[indices.ndim :])
    result = np.full(shape, neutral(reduction, updates.dtype))
    _REDUCERS[reduction].at(result, indices.clip(0, rows - 1), updates)
    return result


def frames(x: Host, *, length: int, stride: int) -> Host:
    """Runs of `length` elements of the last axis, which start `stride` apart."""
    return np.lib.stride_tricks.sliding_window_view(x, length, -1)[..., ::stride, :]


def _complex(x: Host) -> Host:
    return np.ascontiguousarray(x).view(f"c{2 * x.itemsize}")[..., 0]


def _pairs(z: Host) -> Host:
    return np.ascontiguousarray(z)[..., None].view(z.real.dtype)


def fft(x: Host, *, rank: int) -> Host:
    """The discrete Fourier transform of complex numbers, over their last `rank` axes."""
    return _pairs(np.fft.fftn(_complex(x), axes=range(-rank, 0)))


def rfft(x: Host) -> Host:
    """The first `n // 2 + 1` terms of the transform of `n` real numbers."""
    return _pairs(np.fft.rfft(x))


def irfft(x: Host, *, length: int) -> Host:
    """The `length` real numbers whose `rfft` is `x`."""
    return np.fft.irfft(_complex(x), length)


def solve_triangular(a: Host, b: Host, *, lower: bool) -> Host:
    """As `solve`, reading only one triangle of `a`."""
    if lower:  # Elimination exchanges no rows of an upper triangle, and so is plain substitution.
        return np.flip(solve_triangular(np.flip(a, (-2, -1)), np.flip(b, -2), lower=False), -2)
    return np.linalg.solve(np.triu(a), b)


def _joined(x: Host, factors: Sequence[Host]) -> Host:
    """Each matrix's factors, flattened and joined as `shapes.FACTORS` lists them."""
    batch = x.shape[:-2]
    return np.concatenate(
        [y.reshape(*batch, math.prod(y.shape[len(batch) :])) for y in factors], -1
    )


def eigh(x: Host) -> Host:
    """The ascending eigenvalues of a symmetric matrix, and its eigenvectors as columns."""
    return _joined(x, np.linalg.eigh(x))


def qr(x: Host, *, full: bool) -> Host:
    """Q and R. If `full`, Q is square."""
    return _joined(x, np.linalg.qr(x, "complete" if full else "reduced"))


def svd(x: Host, *, full: bool) -> Host:
    """U, the descending singular values, and V transposed. If `full`, both matrices are square."""
    return _joined(x, np.linalg.svd(x, full))


_FUNCTIONS: dict[str, Callable[..., Host]] = {
    "arctan2": np.arctan2,
    "cumprod": lambda x: np.cumprod(x, -1, x.dtype),
    "frames": frames,
    "cholesky": np.linalg.cholesky,
    "det": np.linalg.det,
    "solve": lambda a, b, transpose: np.linalg.solve(a.mT if transpose else a, b),
    "singular_values": np.linalg.svdvals,
    **{f.__name__: f for f in (scatter_reduce, fft, rfft, irfft, solve_triangular, eigh, qr, svd)},
}


def compute(name: str, /, *operands: Host, **params: Any) -> Host:
    """The result of the routine `name`."""
    spec: Spec = ROUTINES[name](*operands, **params)
    try:
        with np.errstate(all="ignore"):
            return np.asarray(_FUNCTIONS[name](*operands, **params), spec.dtype)
    except np.linalg.LinAlgError:
        if operands[0].ndim == 2:
            return np.full(spec.shape, np.nan, spec.dtype)
    # One matrix of the batch has no answer, which must not spoil the others.
    return np.stack([compute(name, *row, **params) for row in zip(*operands, strict=True)])
