"""The numerical ops at the edges of their domains, on bad input, and beside the contract."""

import numpy as np
import pytest
from scipy import special

import keraslite
from keraslite import ops
from keraslite.backend.contract import Backend
from keraslite_numpy import NumpyBackend
from tests.parity.running import compiled, eagerly, on_baseline
from tests.support import BACKENDS, footprint, run_python

EDGES = [0.0, -0.0, 1e-20, -1e-6, 0.5, -0.9999999, 1, -1, 1.0000002, 3e38, -3e38, np.inf, np.nan]
ONES, IMAGE = np.ones((2, 2), "float32"), np.ones((4, 4, 3), "float32")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", "arcsin arctan arcsinh arccosh arctanh erfinv".split())  # noqa: SIM905
def test_inverse_functions_keep_their_digits(name, dtype):
    x = np.array(EDGES, dtype)
    with np.errstate(all="ignore"):
        expected = getattr(special if name == "erfinv" else np, name)(x.astype(float))
    np.testing.assert_allclose(
        on_baseline(getattr(ops, name), x), expected, 8 * np.finfo(dtype).eps
    )


def test_an_empty_segment_has_the_lowest_value():
    assert ops.segment_max(np.int8([3, 5]), [2, 2]).tolist() == [-128, -128, 5]


def test_one_bad_matrix_spoils_no_other_and_only_finite_ones_are_errors(backend):
    batch = np.float32([4 * np.eye(2), np.full((2, 2), np.nan)])
    factors = eagerly(ops.cholesky, batch)
    assert factors[0].tolist() == [[2, 0], [0, 2]]
    assert np.isnan(factors[1, 0, 0])
    with pytest.raises(ValueError, match="not positive definite"):
        compiled(ops.cholesky, np.nan_to_num(batch, nan=-1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.inv(ONES), "singular"),
        (lambda: ops.solve(np.eye(2), np.ones(3)), r"`b` of shape \(3,\)"),
        (lambda: ops.det(np.ones((2, 3))), "square matrices"),
        (lambda: ops.fft(ONES), r"pair \(real, imaginary\)"),
        (lambda: ops.stft(np.ones(9), 4, 2, 3), "at least `sequence_length`"),
        (lambda: ops.stft(np.ones(3), 4, 2, 4, center=False), "no frame"),
        (lambda: ops.quantile(ONES, 50), "from 0 to 1"),
        (lambda: ops.digitize(ONES, [0, 2, 1]), "ascend or descend"),
        (lambda: ops.histogram([1, np.nan]), "finite"),
        (lambda: ops.rearrange(ONES, "a b -> a"), "once on each side"),
        (lambda: ops.rearrange(ONES, "a (b c) -> a b c", b=3), "does not fit"),
        (lambda: ops.space_to_depth(IMAGE[None], 3), "sides that 3 divides"),
        (lambda: ops.scatter_update(ONES, [[0]], 1, "mean"), "`reduction`"),
        (lambda: ops.ctc_loss([[3]], IMAGE[:1], [1], [4]), "label 3"),
        (lambda: ops.ctc_loss([[1]], IMAGE[:1], [1], [5]), "length 5"),
        (lambda: ops.dot_product_attention(IMAGE, IMAGE, IMAGE), "batch, queries, heads"),
        (lambda: ops.image.crop_images(IMAGE, 3, 0, 2, 0), "top_cropping=3"),
        (lambda: ops.image.pad_images(IMAGE, 1, 1), "exactly two"),
        (lambda: ops.image.affine_transform(IMAGE, np.ones(6)), r"shape \(8,\)"),
        (lambda: ops.image.rgb_to_hsv(IMAGE.astype("uint8")), "floats"),
    ],
)
def test_a_bad_call_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        on_baseline(call)


def test_a_backend_without_routines_computes_them_on_the_host(monkeypatch):
    monkeypatch.setattr(NumpyBackend, "routine", Backend.routine)
    x = np.float32([[2, 0], [1, 3]])
    assert on_baseline(ops.grad(ops.det), x).tolist() == [[3, -1], [0, 2]]
    with pytest.raises(NotImplementedError, match="cannot compile `det`"):
        on_baseline(keraslite.jit(ops.det), x)


@pytest.mark.parametrize(
    ("step", "shape", "keeps_rows"),
    [
        (lambda x: ops.stft(x, 4, 2, 4)[0], (4, 9), True),
        (lambda x: ops.svd(x)[1], (4, 3, 2), True),
        (lambda x: ops.arctan(x), (4, 3), True),
        (lambda x: ops.rfft(x)[0], (4,), False),
        (lambda x: ops.fft2((x, x))[0], (4, 3), False),
        (lambda x: ops.qr(x)[0], (4, 1), False),
    ],
)
def test_the_row_proof_knows_the_axes_of_routines(step, shape, keeps_rows):
    assert (footprint(step, np.ones(shape, "float32")) is not None) == keeps_rows


def test_eager_calls_tell_their_settings_and_host_data_apart(backend):
    x = np.float32([0, 1])
    assert [ops.select([x > 0], [ops.array([1, 2])], y).dtype for y in (1, 1.0)] == ["i4", "f4"]
    assert ops.arctan2(ops.array(x), x.astype("float64")).dtype == "float32"


def test_the_numerical_ops_load_on_first_use():
    code = """
import sys, keraslite
from keraslite.ops import lazy
print(set(lazy.MODULES.values()) & sys.modules.keys(), keraslite.ops.nn.psnr.__name__)
"""
    assert run_python("-c", code).stdout == "set() psnr\n"


def test_arctan2_on_the_axes_and_at_infinity(backend):
    sides = np.float32([0, -0.0, 1e-30, 0.3, -1, 1, -7, np.inf, -np.inf, np.nan])
    y, x = np.meshgrid(sides, sides)
    np.testing.assert_allclose(eagerly(ops.arctan2, y, x), np.arctan2(y, x), 3e-7, 1e-37)


@pytest.mark.parametrize("name", ["solve", "solve_triangular"])
def test_one_matrix_solves_a_batch_of_sides_and_the_reverse(backend, name):
    a, b = np.triu(ONES), np.arange(24, dtype="float32").reshape(3, 2, 4)
    solve = keraslite.jit(getattr(ops, name))
    np.testing.assert_allclose(a @ np.asarray(solve(a, b)), b, atol=1e-5)
    with pytest.raises(ValueError, match="singular"):
        solve(np.stack([a, 0 * a, a]), b[:1])


SQUARE, TALL = (np.random.default_rng(0).normal(size=(rows, 4)) for rows in (4, 6))
TWICE_DIFFERENTIATED = {
    "solve": (lambda a: ops.solve(a, a.T), SQUARE),
    "full svd": (lambda a: ops.svd(a)[0][:, :4] ** 2, TALL),
    "lstsq at equal singular values": (lambda a: ops.lstsq(a, ops.cos(a)), np.eye(3)),
    "singular det": (lambda a: 1 + ops.det(a), np.ones((4, 4)) - np.diag([0, 0, 2, 3])),
    "scattered product": (lambda a: ops.scatter_update(a, [[0], [0], [1], [1]], a, "mul"), SQUARE),
}


@pytest.mark.parametrize("name", TWICE_DIFFERENTIATED)
@pytest.mark.parametrize("stage", [lambda f: f, keraslite.jit], ids=["eager", "compiled"])
def test_second_gradients_match_differences(backend, stage, name):
    function, x = TWICE_DIFFERENTIATED[name]
    slope = ops.grad(lambda a: ops.sum(function(a) ** 2))
    x = ops.array(x, "float64")
    step = ops.array(np.random.default_rng(1).normal(size=x.shape), "float64")
    curvature = stage(ops.grad(lambda a: ops.sum(slope(a) * step)))(x)
    expected = (slope(x + 1e-6 * step) - slope(x - 1e-6 * step)) / 2e-6
    np.testing.assert_allclose(curvature, expected, 1e-6, 1e-6)


@pytest.mark.parametrize("size", [2, 3, 4])
@pytest.mark.parametrize("run", [eagerly, compiled])
def test_the_gradient_of_det_holds_near_singular_matrices(backend, run, size):
    left, right = np.random.default_rng(0).normal(size=(2, 30, size, size - 1))
    x = (left @ right.mT).astype("float32")
    exact = x.astype("float64")
    expected = np.linalg.det(exact)[:, None, None] * np.linalg.inv(exact).mT
    actual = [run(ops.grad(ops.det), matrix) for matrix in x]
    np.testing.assert_allclose(actual, expected, atol=1e-5 * abs(expected).max())


def test_whole_coordinates_stay_exact_along_a_very_long_axis():
    x = np.zeros(2**24 + 2, "int8")
    x[-1] = 7
    assert ops.image.map_coordinates(x, [[2**24, 2**24 + 1]], 0).tolist() == [0, 7]


@pytest.mark.parametrize("name", BACKENDS)
def test_an_infinite_matrix_gives_nan_where_lapack_would_hang(name):
    code = """
import faulthandler, numpy as np
from keraslite import ops
faulthandler.dump_traceback_later(120, exit=True)
x = np.random.default_rng(0).normal(size=(2, 4, 4))
x[0, 0, 0] = np.inf
for result in (ops.svd(x)[1], ops.lstsq(x, x[..., :1])[..., 0]):
    print(np.isnan(result.numpy()).all(1))
"""
    assert run_python("-c", code, KERASLITE_BACKEND=name).stdout == "[ True False]\n" * 2


@pytest.mark.parametrize("fill_mode", ["nearest", "wrap", "reflect", "mirror"])
def test_a_nan_position_reads_the_first_pixel_of_its_own_axis_and_image(backend, fill_mode):
    x = np.arange(24, dtype="float32").reshape(2, 3, 4)
    places = [[1, 1, np.nan], [np.nan, 2, 2], [3, np.nan, 3]]
    assert ops.image.map_coordinates(x, places, 0, fill_mode).tolist() == [15, 20, 11]
    turned = ops.image.affine_transform(x[..., None], [np.nan] * 8, "nearest", fill_mode)
    np.testing.assert_array_equal(turned[..., 0], np.broadcast_to(x[:, :1, :1], x.shape))
