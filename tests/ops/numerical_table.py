"""Calls of the numerical ops, each with an oracle: NumPy, SciPy, a brute-force search, or Keras."""

import functools
import itertools
import operator
from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
from scipy import linalg, ndimage, signal, special

from keraslite import ops
from keraslite.backend import tree

_rng = np.random.default_rng(0)
ROWS = []


class Row(NamedTuple):
    family: str
    name: str
    args: tuple
    kwargs: dict
    # It takes the op's arguments.
    oracle: Callable
    # What to compare, for results that are unique only up to signs or a choice of basis.
    view: Callable
    differentiable: bool

    @property
    def arrays(self):
        return [x for x in tree.flatten((self.args, self.kwargs)) if isinstance(x, np.ndarray)]

    def call(self, arrays, function=None):
        """The op, or `function`, with these in place of the row's arrays."""
        supply = iter(arrays)
        args, kwargs = tree.map_structure(
            lambda x: next(supply) if isinstance(x, np.ndarray) else x, (self.args, self.kwargs)
        )
        return (function or operator.attrgetter(self.name)(ops))(*args, **kwargs)


def in_keras(name, *args, **kwargs):
    args, kwargs = tree.map_structure(
        lambda x: (
            keras.ops.array(x.astype("f") if x.dtype == float else x)
            if isinstance(x, np.ndarray)
            else x
        ),
        (args, kwargs),
    )
    return operator.attrgetter(name)(keras.ops)(*args, **kwargs)


def adder(family):
    def add(names, oracle, *args, view=lambda x: x, differentiable=True, **kwargs):
        """`oracle` may be a module, which has a function of each name."""
        for name in names.split():
            function = functools.partial(in_keras, name) if oracle is keras else oracle
            function = function if callable(function) else getattr(oracle, name.split(".")[-1])
            ROWS.append(Row(family, name, args, kwargs, function, view, differentiable))

    return add


def floats(*shape):
    return _rng.normal(size=shape)


def shares(*shape):
    return _rng.uniform(0.05, 0.95, shape)


def ints(values):
    return np.array(values, "int32")


X, Y, CUBE = floats(3, 4), floats(3, 4), floats(2, 3, 4)
WHOLE = ints([[3, -2, 0, 7], [1, 1, -5, 2], [4, 0, 4, -9]])
GAPS = np.where([[1, 0, 0, 1], [1, 1, 1, 1], [0, 0, 0, 0]], np.nan, X)

add = adder("elementwise")
add("arcsinh arctan exp2", np, X * 3)
add("arcsin arctanh", np, shares(3, 4) * 2 - 1)
add("erfinv", special, shares(3, 4) * 2 - 1)
add("arccosh", np, 1.1 + X**2)
add("arctan2", np, X, Y[0])
add("allclose", np, X, X + 1e-3, atol=2e-3)
add("select", np, [X > 1, X > 0], [Y, Y[0]], -1.0)
add("nansum", np, GAPS, axis=1)
add("nanmean nanmax nanmin", np, GAPS, axis=1, keepdims=True)
add("cumprod", np, np.where(WHOLE == 0, 0, X), axis=1)
add("cumprod", np, X, axis=0)
add("cumprod", np, WHOLE[:2])
add("inner", np, CUBE, X)
add("cross", np, CUBE, X, axisa=1, axisb=0, axisc=0)
add("cross", keras, CUBE[..., :2], CUBE[..., 2:])
add("hanning", np, 6)
add("empty", np.zeros, (2, 3))

add = adder("searching")
add("searchsorted", np, np.sort(WHOLE.ravel()), WHOLE + ints([0, 1, 0, 5]), side="right")
add("searchsorted", np, np.sort(floats(37)), GAPS * 2)
add("digitize", np, WHOLE, ints([4, 1, 1, -2]))
add("isin", np, WHOLE, ints([[7, 0], [-9, 8]]), invert=True)
add("histogram", np, floats(40), bins=5, differentiable=False)
add("histogram", np, WHOLE.ravel(), bins=4, range=(-4, 4))
add("quantile", np, CUBE, np.array([0.3, 0.9]), axis=(0, 2), keepdims=True)
for method in ("lower", "higher", "midpoint", "nearest"):
    add("quantile", np, X, 0.4, axis=1, method=method)

add = adder("moving")
add("array_split", np, CUBE, 3, axis=-1)
for turns in (1, 2, -1):
    add("rot90", np, CUBE, turns, (2, 1))
add("rearrange", keras, CUBE, "a b (c d) -> (d a) c b", c=2)
add("rearrange", lambda x, _: x.reshape(2, 12).T[:, None], CUBE, "a ... -> (...) 1 a")
add("depth_to_space space_to_depth", keras, floats(1, 2, 4, 8), 2)
add("depth_to_space space_to_depth", keras, floats(1, 8, 2, 4), 2, "channels_first")
add("multi_hot", keras, ints([[0, 3, 3], [1, -1, 2]]), 5)


def _updated(x, indices, updates, reduction):
    x = x.copy()
    {"max": np.maximum, "min": np.minimum, "mul": np.multiply}[reduction].at(x, *indices.T, updates)
    return x


def _segment_max(x, ids, count):
    return np.stack([x[ids == row].max(0, initial=-np.inf) for row in range(count)])


for reduction in ("max", "min", "mul"):
    updates = np.where(WHOLE == 0, 0, Y)
    add("scatter_update", _updated, X, ints([[2], [0], [2]]), updates, reduction)
add("segment_max", _segment_max, floats(4, 2), ints([1, -1, 1, 0]), 2)
add("segment_max", keras, WHOLE, ints([1, 0, 1]), 2)


def _complex(function):
    """`function`, with pairs in place of its complex operand and result."""

    def on_pairs(x, *args):
        result = function(x[0] + 1j * x[1] if isinstance(x, tuple) else x, *args)
        return (result.real, result.imag) if np.iscomplexobj(result) else result

    return on_pairs


def _frames(x, length, stride):
    return np.lib.stride_tricks.sliding_window_view(x, length, -1)[..., ::stride, :]


def _stft(x, length, stride, size, window="hann", center=True):
    weights = signal.get_window(window, length) if isinstance(window, str) else window
    weights = np.pad(weights, ((size - length) // 2, (size - length + 1) // 2))
    x = np.pad(x, [(0, 0), (size // 2,) * 2], "reflect") if center else x
    return np.fft.rfft(_frames(x, size, stride) * weights)


add = adder("fourier")
for name in ("fft", "fft2", "ifft2", "irfft"):
    add(name, _complex(getattr(np.fft, name)), (X, Y))
for length in (3, 6):
    add("rfft", _complex(np.fft.rfft), CUBE, length)
add("irfft", _complex(np.fft.irfft), (X, Y), 9)
add("extract_sequences", _frames, floats(2, 12), 5, 2)
add("extract_sequences", _frames, floats(2, 12), 10, 1)
add("stft", _complex(_stft), floats(2, 20), 5, 3, 8)
add("stft", _complex(_stft), floats(2, 20), 4, 5, 4, floats(4), False)
add("stft", keras, floats(20), 6, 4, 7, "hamming")


def _swapped(x):
    return ops.swapaxes(x, -1, -2) if ops.is_tensor(x) else x.swapaxes(-1, -2)


def _without_signs(vectors, count):
    kept, rest = vectors[..., :count], vectors[..., count:]
    return kept[..., None, :] * kept[..., None, :, :], rest @ _swapped(rest)


def _svd_view(factors):
    u, values, vh = factors
    count = values.shape[-1]
    product = u[..., :count] @ vh[..., :count, :]
    return values, product, _without_signs(u, count), _without_signs(_swapped(vh), count)


def _qr_view(factors):
    return _without_signs(factors[0], min(factors[1].shape[-2:])), factors[1] ** 2


SQUARES = floats(2, 3, 3) + 2 * np.eye(3)
DEFINITE, TALL = SQUARES @ SQUARES.swapaxes(1, 2) + np.eye(3), floats(2, 5, 3)

add = adder("linalg")
add("linalg.det linalg.inv", np.linalg, SQUARES)
add("linalg.det", np.linalg, np.array([[1.0, 2, 3], [2, 4, 6], [1, 0, 1]]))
add("linalg.cholesky", np.linalg, DEFINITE, upper=True)
add("linalg.eigh", np.linalg, DEFINITE, view=lambda x: (x[0], _without_signs(x[1], 3)))
add("linalg.solve", np.linalg, SQUARES, CUBE)
add("linalg.solve", lambda a, b: np.linalg.solve(a, b[..., None])[..., 0], SQUARES, floats(2, 3))
for lower in (True, False):
    add("linalg.solve_triangular", linalg, SQUARES[0], X, lower=lower)
for matrix in (TALL, CUBE):
    add("linalg.qr", np.linalg, matrix, "complete", view=_qr_view)
    add("linalg.svd", np.linalg, matrix, view=_svd_view)
add("linalg.qr", np.linalg, TALL, view=_qr_view)
add("linalg.svd", np.linalg, TALL, full_matrices=False, view=_svd_view)
add("linalg.svd", np.linalg, CUBE, compute_uv=False)
for matrix in (TALL[0], X, np.eye(3)):
    add("linalg.lstsq", lambda a, b: np.linalg.lstsq(a, b)[0], matrix, floats(len(matrix)))
for order in (2, -2, "nuc"):
    add("linalg.norm", np.linalg, CUBE, order, (2, 0), keepdims=True)


def _mapped(x, coordinates, order, fill_mode, fill_value=0):
    mode = {"constant": "grid-constant", "wrap": "grid-wrap"}.get(fill_mode, fill_mode)
    return ndimage.map_coordinates(x, coordinates, order=order, mode=mode, cval=fill_value)


def _projected(image, transform):
    y, x = np.indices(image.shape[:2])
    column, row, k = np.tensordot(np.append(transform, 1).reshape(3, 3), [x, y, 1 + 0 * x], 1)
    planes = [_mapped(plane, [row / k, column / k], 1, "constant") for plane in image.T.mT]
    return np.stack(planes, -1)


IMAGES = shares(2, 5, 4, 3)
TRANSFORMS = np.array(
    [[0.91, 0.33, -0.725, -0.21, 1.13, 0.445, 0, 0], [1, 0, 2.3, 0, 1, -1.6, 0, 0]]
)

add = adder("image")
add("image.rgb_to_hsv image.hsv_to_rgb image.rgb_to_grayscale", keras, IMAGES)
add("image.affine_transform", keras, IMAGES, TRANSFORMS, fill_mode="reflect")
add("image.affine_transform", _projected, IMAGES[0], TRANSFORMS[0] + 0.013)
BYTES = (IMAGES * 255).astype("uint8").transpose(0, 3, 1, 2)
add("image.affine_transform", keras, BYTES, TRANSFORMS, "nearest", "constant", 7, "channels_first")
for mode in ("constant", "nearest", "wrap", "mirror", "reflect"):
    add("image.map_coordinates", _mapped, X, floats(2, 9) * 5, 1, mode, 0.5)
add("image.map_coordinates", _mapped, CUBE, floats(3, 2, 5) * 3, 0, "mirror")
# With fewer points than pixels, and with more, the constant is filled in by different means.
for points, order in itertools.product((5, 60), (0, 1)):
    places = np.resize([-1.3, 0.2, 1.4, -0.6, 2.7, 0.9, 5.2], (3, points))
    add("image.map_coordinates", _mapped, CUBE, places, order, "constant", 0.5)
add("image.gaussian_blur", keras, IMAGES, (3, 2), np.array([0.8, 1.5]))
add("image.pad_images", keras, IMAGES, 1, None, None, 2, 8, 7)
add("image.crop_images", keras, IMAGES[0], None, 1, 1, 1, target_height=2)
add("image.ssim", keras, IMAGES, IMAGES**2, filter_size=3)
add("psnr", keras, IMAGES, IMAGES**2, 2.0)


def spellings(logits, blank):
    """The probability of each label sequence, by going through every path."""
    found, probabilities = {}, special.softmax(logits, -1)
    for path in itertools.product(range(logits.shape[1]), repeat=len(logits)):
        labels = tuple(label for label, _ in itertools.groupby(path) if label != blank)
        found[labels] = found.get(labels, 0) + probabilities[range(len(path)), path].prod()
    return found


def _ctc_loss(labels, logits, label_counts, frame_counts, blank):
    samples = zip(labels, logits, label_counts, frame_counts, strict=True)
    return -np.log([spellings(x[:t], blank)[tuple(y[:n])] for y, x, n, t in samples])


def _likeliest(logits, frame_counts, strategy, width, count):
    labels, scores = np.full((count, *logits.shape[:2]), -1), np.zeros((len(logits), count))
    for row, (x, frames) in enumerate(zip(logits, frame_counts, strict=True)):
        best = sorted(spellings(x[:frames], 0).items(), key=lambda item: -item[1])[:count]
        for rank, (spelled, probability) in enumerate(best):
            labels[rank, row, : len(spelled)], scores[row, rank] = spelled, np.log(probability)
    return labels, scores


LOGITS, FRAMES = floats(3, 4, 3), ints([4, 3, 2])
QUERY, KEY, VALUE = floats(2, 3, 4, 2), floats(2, 5, 2, 2), floats(2, 5, 2, 2)

add = adder("nn")
add("layer_normalization", keras, CUBE, floats(2, 4), floats(2, 4), axis=[0, 2], epsilon=0.1)
add("rms_normalization", keras, CUBE, Y[0])
add("dot_product_attention", keras, QUERY, KEY, VALUE, is_causal=True)
add("dot_product_attention", keras, QUERY, KEY, VALUE, floats(4, 3, 5), floats(2, 1, 3, 5) > 0.8, 2)
add("ctc_loss", _ctc_loss, ints([[0, 0], [2, 9], [9, 9]]), LOGITS, ints([2, 1, 0]), FRAMES, 1)
add("ctc_decode", keras, LOGITS, FRAMES)
add("ctc_decode", _likeliest, LOGITS, FRAMES, "beam_search", 16, 3, differentiable=False)
