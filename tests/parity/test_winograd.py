"""The gradients of wide 3x3 convolutions, held to their definition."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import keraslite
from keraslite import ops
from keraslite.backend.contract import winograd
from tests.layer_table import floats
from tests.support import BACKENDS


@pytest.fixture
def always(monkeypatch, backend):
    """Take Winograd's way at any size, and require that it was taken."""
    if keraslite.distribution.list_devices()[0] != "cpu:0":
        pytest.skip("concerns programs for the CPU")
    monkeypatch.setattr(winograd, "_MOST_TIME", np.inf)
    winograd.transforms.cache_clear()
    yield
    assert winograd.transforms.cache_info().misses


def by_definition(x, kernel, y, padding):
    """The gradients of `sum(conv(x, kernel) * y)`, in float64."""
    x, kernel, y = (np.asarray(z, "float64") for z in (x, kernel, y))

    def windows(z, margin):
        framed = np.pad(z, [(0, 0), (margin, margin), (margin, margin), (0, 0)])
        return sliding_window_view(framed, (3, 3), (1, 2))

    margin = int(padding == "same")
    return (
        np.einsum("nhwfij,ijcf->nhwc", windows(y, 2 - margin), kernel[::-1, ::-1], optimize=True),
        np.einsum("nhwcij,nhwf->ijcf", windows(x, margin), y, optimize=True),
    )


def slopes(x, kernel, y, padding):
    return ops.grad(lambda *pair: ops.sum(ops.conv(*pair, padding=padding) * y), (0, 1))(x, kernel)


def operands(images, height, width, channels, filters, padding, dtype="float64"):
    cut = 2 * (padding == "valid")
    outputs = images, height - cut, width - cut, filters
    shapes = (images, height, width, channels), (3, 3, channels, filters), outputs
    return [floats(*shape).astype(dtype) for shape in shapes]


@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize("sizes", [(2, 8, 12, 6, 7), (3, 7, 5, 6, 4), (1, 3, 10, 4, 4)])
@pytest.mark.parametrize("run", [slopes, keraslite.jit(slopes)], ids=["eager", "compiled"])
def test_whole_and_partial_tiles(run, sizes, padding, always, backend):
    arrays = operands(*sizes, padding)
    for pair in zip(run(*arrays, padding), by_definition(*arrays, padding), strict=True):
        assert_allclose(*pair, rtol=0, atol=1e-11)


def test_gradients_of_the_gradients(always, backend):
    x, kernel, y = operands(2, 6, 9, 4, 5, "same")
    along_x, along_kernel = np.sin(x), np.sin(kernel)

    def score(x, kernel):
        of_x, of_kernel = slopes(x, kernel, y, "same")
        return ops.sum(of_x * along_x) + ops.sum(of_kernel * along_kernel)

    found = keraslite.jit(ops.grad(score, (0, 1)))(x, kernel)
    for pair in zip(found, by_definition(along_x, along_kernel, y, "same"), strict=True):
        assert_allclose(*pair, rtol=0, atol=1e-11)


@pytest.mark.parametrize("backend", [x for x in BACKENDS if x == "jax"], indirect=True)
def test_a_batch_in_parts(always, monkeypatch, backend):
    from keraslite_jax import winograd as on_jax

    arrays = operands(6, 9, 7, 5, 4, "same")
    monkeypatch.setattr(on_jax, "MOST_SCRATCH_BYTES", 2 * 6 * 36 * 9 * 8)
    assert on_jax._images_at_once(arrays[2], arrays[1]) == 2
    found = keraslite.jit(slopes)(*arrays, "same")
    for pair in zip(found, by_definition(*arrays, "same"), strict=True):
        assert_allclose(*pair, rtol=0, atol=1e-11)


def test_float32_at_a_size_that_pays(backend):
    x, kernel, y = operands(8, 16, 16, 128, 144, "same", "float32")
    assert winograd.pays(8, (16, 16), kernel.shape, (1, 1), (1, 1))
    x[:, :7, :7], x[..., 0] = 0, 0
    found = keraslite.jit(slopes)(x, kernel, y, "same")
    for slope, expected in zip(found, by_definition(x, kernel, y, "same"), strict=True):
        assert_allclose(slope, expected, rtol=0, atol=1e-5 * np.abs(expected).max())
    # Adam would turn any noise in a dead channel's slopes into full steps.
    assert_array_equal(found[1][:, :, 0], 0)

    def active(bias):
        return ops.sum(ops.relu(ops.conv(x, kernel, padding="same") + bias)[:, :6, :6])

    assert_array_equal(keraslite.jit(ops.grad(active))(np.zeros(144, "float32")), 0)


@pytest.mark.parametrize(
    ("images", "space", "kernel", "strides", "dilation"),
    [
        (16, (32, 32), (3, 3, 256, 256), (2, 1), (1, 1)),
        (16, (32, 32), (3, 3, 256, 256), (1, 1), (1, 2)),
        (16, (32, 32), (3, 5, 256, 256), (1, 1), (1, 1)),
        (16, (32, 32), (3, 3, 16, 16), (1, 1), (1, 1)),
        (1, (4, 4), (3, 3, 512, 512), (1, 1), (1, 1)),
        (0, (32, 32), (3, 3, 256, 256), (1, 1), (1, 1)),
    ],
)
def test_where_it_is_not_used(images, space, kernel, strides, dilation):
    assert not winograd.pays(images, space, kernel, strides, dilation)
