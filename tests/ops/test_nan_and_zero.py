"""NaN survives every maximum, and norms have a finite gradient at zero."""

import numpy as np
import pytest

import keraslite
from keraslite import constraints, layers, losses, ops
from tests.parity.running import compiled, eagerly

# XLA hands arrays of 4,096 elements or more to a library whose maxima skip NaN.
X = np.random.default_rng(0).normal(size=(4, 256, 8)).astype("float32")
X[0, 150, :4] = X[1, 0, :4] = np.nan
X[2, :2] = [[np.inf], [-np.inf]]

OVER_STEPS = {
    "max": lambda x: ops.max(x, 1),
    "min": lambda x: ops.min(x, 1),
    "relu": lambda x: ops.sum(ops.relu(x), 1),
    "maximum": lambda x: ops.sum(ops.maximum(0.5, x) + ops.maximum(x, 0.5), 1),
    "clip": lambda x: ops.sum(ops.clip(x, -1, 1), 1),
    "max_pool": lambda x: ops.max(ops.max_pool(x, 2), 1),
    "norm": lambda x: ops.norm(x, np.inf, 1),
    "top_k": lambda x: ops.top_k(ops.swapaxes(x, 1, 2), 1)[0][..., 0],
    "logsumexp": lambda x: ops.logsumexp(x, 1),
    "softmax": lambda x: ops.softmax(ops.clip(x, -9, 9), 1)[:, 7],
}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_nan_survives(dtype, backend):
    def results(x):
        return {name: ops.isnan(function(x)) for name, function in OVER_STEPS.items()}

    for name, found in compiled(results, ops.array(X, dtype)).items():
        np.testing.assert_array_equal(found, np.isnan(X).any(1), err_msg=name)


def test_extrema_and_their_places_are_numpys_also_under_a_gradient(backend):
    w = keraslite.Variable(X)

    def results():
        _, extrema = keraslite.value_and_grad(
            lambda: (ops.sum(ops.max(w, 1)), [ops.max(w, 1), ops.min(w, (1, 2))]), [w], True
        )()[0]
        return [*extrema, ops.max(w, 1), ops.argmax(w, 1), ops.argmin(w, 1)]

    expected = [X.max(1), X.min((1, 2)), X.max(1), X.argmax(1), X.argmin(1)]
    for run in (eagerly, compiled):
        np.testing.assert_equal(run(results), expected)


FLAT_AT_ZERO = {
    **{f"norm {p}": lambda x, p=p: ops.norm(x, p, -1) for p in (None, 1, 2, 3, 0.5, -1)},
    "frobenius": ops.norm,
    "std": lambda x: ops.std(x + 5),
}
SLOPED_AT_ZERO = {
    "max norm": lambda x: ops.norm(x, np.inf, -1),
    **{f"normalize {p}": lambda x, p=p: ops.normalize(x, order=p) for p in (1, 2, 3)},
    "layer": lambda x: layers.UnitNormalization(dtype=x.dtype.name)(x),
    "cosine": lambda x: losses.cosine_similarity(ops.ones_like(x), x),
    "constraint": constraints.MaxNorm(),
}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_gradients_at_zero(dtype, backend):
    def slopes(x):
        return {name: ops.grad(f)(x) for name, f in (FLAT_AT_ZERO | SLOPED_AT_ZERO).items()}

    for name, slope in compiled(slopes, np.zeros((2, 3), dtype)).items():
        assert np.abs(slope).max() <= (0 if name in FLAT_AT_ZERO else 1), name


@pytest.mark.parametrize("order", [2, 3, 0.5])
def test_a_zero_element_leaves_the_other_slopes_of_a_norm(order, backend):
    x = np.array([0.0, 3.0, -4.0])
    expected = (np.abs(x[1:]) / np.linalg.norm(x, order)) ** (order - 1) * [1, -1]
    slopes = compiled(ops.grad(lambda x: ops.norm(x, order)), x)
    np.testing.assert_allclose(slopes, [0, *expected])


def test_the_gradients_of_a_remainder(backend):
    slopes = compiled(
        ops.grad(ops.mod, (0, 1)), np.float32([7, -7, 6, 6]), np.float32([2, 2, 2, -2])
    )
    assert [x.tolist() for x in slopes] == [[1, 1, 1, 1], [-3, 4, -3, 3]]
