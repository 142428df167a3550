"""Gaussian filters, and the measures of how alike two images are."""

from typing import Any

from keraslite import arguments
from keraslite.backend import checks
from keraslite.backend.contract.sizes import fits
from keraslite.backend.tensor import Tensor, as_float, as_tensor, promote
from keraslite.ops.activations import softmax
from keraslite.ops.creation import arange
from keraslite.ops.elementwise import square, widened
from keraslite.ops.fusing import fused
from keraslite.ops.pixels import as_batch, on_batch, saturated
from keraslite.ops.reductions import mean
from keraslite.ops.shaping import broadcast_to, reshape, squeeze
from keraslite.ops.special import log10
from keraslite.ops.windows import depthwise_conv
from keraslite.symbolic import operation


def _blurred(x: Tensor, sizes: tuple[int, ...], sigmas: Any, padding: str) -> Tensor:
    """A batch filtered along its height and then its width, which takes h + w products a pixel."""
    for axis, size in enumerate(sizes):
        distances = arange(size, dtype=x.dtype) - (size - 1) / 2
        weights = softmax(-0.5 * square(distances / sigmas[axis]))
        window = (1, size) if axis else (size, 1)
        kernel = broadcast_to(reshape(weights, (*window, 1, 1)), (*window, x.shape[-1], 1))
        x = depthwise_conv(x, kernel, 1, padding, "channels_last")
    return x


@operation
def gaussian_blur(
    images: Any, kernel_size: Any = (3, 3), sigma: Any = (1.0, 1.0), data_format: str | None = None
) -> Tensor:
    """Each channel under a Gaussian filter, with zeros past the edges. Integers are rounded.

    Args:
        kernel_size: The filter's height and width, or one number for both.
        sigma: Its standard deviations along the height and the width, or one number for both.
    """
    sizes, sigmas = arguments.integers("kernel_size", kernel_size, 2), as_tensor(sigma, "float64")
    if sigmas.shape not in ((), (2,)):
        raise ValueError(f"`sigma` must be one number or two; received shape {sigmas.shape}.")
    return _gaussian_blur(as_tensor(images), sizes, sigmas, data_format)


@fused
def _gaussian_blur(
    images: Tensor, sizes: tuple[int, ...], sigmas: Tensor, data_format: str | None
) -> Tensor:
    checks.require(sigmas > 0, lambda: ValueError(f"`sigma` must be positive; received {sigmas}."))

    def blur(x: Tensor) -> Tensor:
        wide = widened(as_float(x))
        both = broadcast_to(as_tensor(sigmas, wide.dtype), 2)
        return saturated(_blurred(wide, sizes, both, "same"), x.dtype)

    return on_batch(blur, images, 2, data_format)


def _alike(first: Any, second: Any) -> list[Tensor]:
    a, b = promote(first, second, at_least=2)
    if not fits(a.shape, b.shape):
        raise ValueError(f"The images must have one shape; received {a.shape} and {b.shape}.")
    return [a, b]


@operation
@fused
def ssim(
    image1: Any,
    image2: Any,
    max_val: float = 1.0,
    filter_size: int = 11,
    filter_sigma: float = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
    data_format: str | None = None,
) -> Tensor:
    """The structural similarity of each pair of images (Wang et al., 2004): a float, 1 if equal.

    Args:
        image1, image2: Two images, or two batches, of one shape.
        max_val: The range of the pixels' values, such as 1 or 255.
        filter_size: The height and width of the Gaussian window for local statistics.
        filter_sigma: The standard deviation of that window.
        k1: Times `max_val`, what steadies the comparison of means near 0.
        k2: Times `max_val`, what steadies the comparison of variances near 0.
    """
    first, second = _alike(image1, image2)
    a, b = (as_batch(widened(x), 2, data_format) for x in (first, second))
    sizes = arguments.integers("filter_size", filter_size, 2)
    sigma = arguments.number("filter_sigma", filter_sigma, low=1e-30)
    mean_a, mean_b, squares, products = (
        _blurred(x, sizes, (sigma, sigma), "valid") for x in (a, b, a * a + b * b, a * b)
    )
    c1, c2 = (k1 * max_val) ** 2, (k2 * max_val) ** 2
    crossed, squared = mean_a * mean_b, mean_a * mean_a + mean_b * mean_b
    luminance = (2 * crossed + c1) / (squared + c1)
    structure = (2 * (products - crossed) + c2) / (squares - squared + c2)
    scores = as_tensor(mean(luminance * structure, (1, 2, 3)), first.dtype)
    return squeeze(scores, 0) if first.ndim == 3 else scores


@operation
@fused
def psnr(x1: Any, x2: Any, max_val: Any) -> Tensor:
    """The peak signal-to-noise ratio in decibels, as one number for all elements.

    Args:
        x1, x2: Two signals, images or batches of one shape.
        max_val: The largest value that an element can have.
    """
    a, b = _alike(x1, x2)
    error = mean(square(widened(a) - widened(b)))
    return as_tensor(20 * log10(as_tensor(max_val, error.dtype)) - 10 * log10(error), a.dtype)
