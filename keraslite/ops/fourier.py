"""Fourier transforms of signals and images. Complex numbers are pairs (real, imaginary).

Common arguments:
    x: A pair of tensors of one shape: the real and the imaginary part.
    sequence_length: The number of samples in a frame.
    sequence_stride: The number of samples from the start of one frame to that of the next.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from keraslite import arguments
from keraslite.backend.contract import DType
from keraslite.backend.contract.sizes import (
    as_size,
    at_most,
    fits,
    identical,
    larger,
    smaller,
)
from keraslite.backend.tensor import Tensor, as_float, as_tensor, promote
from keraslite.ops.creation import arange, ones
from keraslite.ops.elementwise import cos, where, widened
from keraslite.ops.fusing import fused
from keraslite.ops.routines import components, routine
from keraslite.ops.shaping import concatenate, flip, gather, narrow, pad, reshape, stack
from keraslite.ops.transforms import grad
from keraslite.symbolic import operation

Complex: TypeAlias = tuple[Tensor, Tensor]

# Each window is `share - (1 - share) * cos(angle)`.
_WINDOW_SHARES = {"hann": 0.5, "hamming": 0.54}
# Frames that span more strides than this are gathered, since each stride would be a slice.
_MOST_SLICED_STRIDES = 8


def _packed(x: Sequence[Any], rank: int) -> tuple[Tensor, DType]:
    """The two parts along a last axis, in at least float32, and the dtype of the result."""
    if not isinstance(x, list | tuple) or len(x) != 2:
        raise ValueError(f"`x` must be a pair (real, imaginary) of tensors; received {x!r:.80}.")
    real, imaginary = promote(*x, at_least=2)
    if real.ndim < rank or not fits(real.shape, imaginary.shape):
        raise ValueError(
            f"The real and imaginary parts need one shape, with at least {rank} axes; received "
            f"{real.shape} and {imaginary.shape}."
        )
    return widened(stack([real, imaginary], -1)), real.dtype


def _unpacked(z: Tensor, dtype: DType) -> Complex:
    real, imaginary = components(as_tensor(z, dtype), 2)
    return real, imaginary


def _fft(z: Tensor, rank: int) -> Tensor:
    return routine("fft", lambda gradient, _, rank: _unscaled_inverse(gradient, rank), z, rank=rank)


def _unscaled_inverse(z: Tensor, rank: int) -> Tensor:
    """The transpose of `_fft`. Exchanging the two parts reverses the direction of its rotations."""
    return flip(_fft(flip(z, -1), rank), -1)


def _mirror_counts(length: int, dtype: DType) -> Tensor:
    """How many terms of the whole spectrum each term of `rfft` stands for, as a column."""
    terms = arange(length // 2 + 1)[:, None]
    return as_tensor(where((terms == 0) | (2 * terms == length), 1, 2), dtype)


def _rfft(x: Tensor) -> Tensor:
    def rule(gradient: Tensor, x: Tensor) -> Tensor:
        length = x.shape[-1]
        return _irfft(gradient * (length / _mirror_counts(length, x.dtype)), length)

    return routine("rfft", rule, x)


def _irfft(z: Tensor, length: int) -> Tensor:
    def rule(gradient: Tensor, z: Tensor, length: int) -> Any:
        return _rfft(gradient) * (_mirror_counts(length, z.dtype) / length)

    return routine("irfft", rule, z, length=length)


def _padded(x: Tensor, axis: int, before: int, after: int) -> Tensor:
    if identical((before, after), (0, 0)):
        return x
    return pad(x, [(before, after) if index == axis else (0, 0) for index in range(x.ndim)])


def _with_length(x: Tensor, axis: int, length: int) -> Tensor:
    """`x` cut, or filled up with zeros, at the end of `axis`."""
    kept = smaller(length, x.shape[axis])
    return _padded(narrow(x, axis, 0, kept), axis, 0, length - kept)


def _positive(name: str, value: int) -> int:
    if not isinstance(value, int | np.integer) or not at_most(1, value):
        raise ValueError(f"`{name}` must be a positive integer; received {value!r}.")
    return as_size(value)


def _signal(x: Any) -> Tensor:
    if not (signal := as_tensor(x)).ndim:
        raise ValueError("A signal needs an axis for its samples; received a scalar.")
    return signal


@operation
@fused
def fft(x: Sequence[Any]) -> Complex:
    """The discrete Fourier transform along the last axis, as (real, imaginary)."""
    z, dtype = _packed(x, 1)
    return _unpacked(_fft(z, 1), dtype)


@operation
@fused
def fft2(x: Sequence[Any]) -> Complex:
    """The discrete Fourier transform over the last two axes, as (real, imaginary)."""
    z, dtype = _packed(x, 2)
    return _unpacked(_fft(z, 2), dtype)


@operation
@fused
def ifft2(x: Sequence[Any]) -> Complex:
    """The inverse of `fft2`."""
    z, dtype = _packed(x[::-1] if isinstance(x, list | tuple) else x, 2)
    imaginary, real = (
        as_tensor(part / math.prod(z.shape[-3:-1]), dtype)
        for part in _unpacked(_fft(z, 2), z.dtype)
    )
    return real, imaginary


@operation
@fused
def rfft(x: Any, fft_length: int | None = None) -> Complex:
    """The `fft_length // 2 + 1` distinct terms of a real signal's transform, as (real, imaginary).

    Args:
        x: Signals, with their samples on the last axis.
        fft_length: The signals are cut, or filled up with zeros, to this length. By default they
            keep their own.

    >>> rfft([1.0, 0.0, -1.0, 0.0])[0].tolist()
    [0.0, 2.0, 0.0]
    """
    x = as_float(_signal(x))
    if fft_length is not None:
        x = _with_length(x, x.ndim - 1, _positive("fft_length", fft_length))
    return _unpacked(_rfft(widened(x)), x.dtype)


@operation
@fused
def irfft(x: Sequence[Any], fft_length: int | None = None) -> Tensor:
    """The real signals whose `rfft` is `x`.

    Args:
        fft_length: The length of the signals, by default `2 * (terms - 1)`. Spare terms are
            dropped, and missing ones are zero.
    """
    z, dtype = _packed(x, 1)
    length = _positive("fft_length", 2 * (z.shape[-2] - 1) if fft_length is None else fft_length)
    return as_tensor(_irfft(_with_length(z, z.ndim - 2, length // 2 + 1), length), dtype)


@operation
@fused
def extract_sequences(x: Any, sequence_length: int, sequence_stride: int) -> Tensor:
    """Each whole frame of the last axis: (..., samples) becomes (..., frames, sequence_length).

    Args:
        x: Signals, with their samples on the last axis.

    >>> extract_sequences([1, 2, 3, 4, 5], 3, 2).tolist()
    [[1, 2, 3], [3, 4, 5]]
    """
    x, size = _signal(x), _positive("sequence_length", sequence_length)
    step, axis = _positive("sequence_stride", sequence_stride), x.ndim - 1
    count, spanned = larger((x.shape[-1] - size) // step + 1, 0), -(-size // step)
    if spanned > _MOST_SLICED_STRIDES:
        return gather(x, arange(count)[:, None] * step + arange(size), axis)
    rows = count + spanned - 1
    blocks = reshape(_with_length(x, axis, rows * step), (*x.shape[:-1], rows, step))
    parts = [narrow(blocks, axis, first, first + count) for first in range(spanned)]
    parts[-1] = narrow(parts[-1], axis + 1, 0, size - (spanned - 1) * step)
    return concatenate(parts, -1)


def _frames(x: Tensor, length: int, stride: int) -> Tensor:
    """`extract_sequences` for floats with a frame or more, which a backend can do in one pass."""

    def rule(gradient: Tensor, x: Tensor, length: int, stride: int) -> Any:
        return grad(lambda x: extract_sequences(x, length, stride) * gradient)(x)

    return routine("frames", rule, x, length=length, stride=stride)


def _cosine_window(share: float, length: int, period: int, dtype: Any) -> Tensor:
    if identical(length, 1):
        return ones(1, dtype)
    angles = arange(length, dtype="float64") * (2 * math.pi) / period
    return as_tensor(share - (1 - share) * cos(angles), dtype)


def hanning(x: Any) -> Tensor:
    """The symmetric Hann window: one period of a raised cosine, which is 0 at both ends.

    Args:
        x: The number of points.
    """
    length = larger(as_size(int(x) if isinstance(x, float) else x), 0)
    return _cosine_window(_WINDOW_SHARES["hann"], length, length - 1, float)


@operation
@fused
def stft(
    x: Any,
    sequence_length: int,
    sequence_stride: int,
    fft_length: int,
    window: Any = "hann",
    center: bool = True,
) -> Complex:
    """The `rfft` of each frame, as (real, imaginary) of shape (..., frames, fft_length // 2 + 1).

    Args:
        x: Signals, with their samples on the last axis.
        fft_length: The size of each transform, at least `sequence_length`. The window lies in its
            middle.
        window: What multiplies each frame: "hann", "hamming" (both periodic), or `sequence_length`
            weights. With None, all `fft_length` samples count fully.
        center: Whether to mirror `fft_length // 2` samples at both ends, so that frame `t` is
            centred on sample `t * sequence_stride`.
    """
    x, size = as_float(_signal(x)), _positive("sequence_length", sequence_length)
    if not at_most(size, length := _positive("fft_length", fft_length)):
        raise ValueError(f"`fft_length` ({length}) must be at least `sequence_length` ({size}).")
    margins = [*[(0, 0)] * (x.ndim - 1), (length // 2,) * 2]
    signal = pad(widened(x), margins, "reflect") if center else widened(x)
    if not at_most(length, signal.shape[-1]):
        raise ValueError(f"A signal of {x.shape[-1]} samples has no frame of {length}.")
    frames = _frames(signal, length, _positive("sequence_stride", sequence_stride))
    if isinstance(window, str):
        share = _WINDOW_SHARES[arguments.one_of("window", window, _WINDOW_SHARES)]
        window = _cosine_window(share, size, size, frames.dtype)
    if window is not None:
        weights = as_tensor(window, frames.dtype)
        if not fits(weights.shape, (size,)):
            raise ValueError(f"`window` must have shape ({size},); received {weights.shape}.")
        frames *= _padded(weights, 0, (length - size) // 2, (length - size + 1) // 2)
    return _unpacked(_rfft(frames), x.dtype)
