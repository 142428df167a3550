"""Every primitive of the contract, on every backend, eager and compiled."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import assume
from hypothesis import strategies as st

from keraslite import ops
from keraslite.backend.contract import PRIMITIVES, Backend, is_float
from keraslite.backend.tensor import primitive
from keraslite_numpy.backend import NumpyBackend
from tests.parity.primitives import TABLE, calls
from tests.parity.running import assert_close, compiled, eagerly, for_all, on_baseline

NOT_PRIMITIVES = {
    *("from_host", "to_host", "is_traced", "devices", "versions", "in_train_phase"),
    *("compile", "gradient", "custom_gradient", "cond", "scan", "loop"),
}
DIFFERENTIABLE = [name for name, row in TABLE.items() if row.differentiable]


def test_every_primitive_has_a_row_and_a_shape_rule():
    required = Backend.__abstractmethods__ - NOT_PRIMITIVES
    assert TABLE.keys() == PRIMITIVES.keys() == required | {"fmod", "peak", "routine"}


def test_the_default_remainder_has_the_sign_of_the_dividend():
    x, y = np.float32([5.5, -5.5, 5.5]), np.float32([2, 2, -2])
    assert Backend.fmod(NumpyBackend(), x, y).tolist() == [1.5, -1.5, 1.5]


def reference(name, operands, params):
    """The row's answer, computed in float64."""
    with np.errstate(all="ignore"):
        wide = [x.astype(float) if is_float(x.dtype) else x for x in operands]
        return np.asarray(TABLE[name].reference(*wide, **params))


def assert_answer(name, actual, call):
    spec = PRIMITIVES[name](*call.operands, **call.params)
    with np.errstate(all="ignore"):
        expected = reference(name, *call).astype(spec.dtype)
    assert (actual.shape, actual.dtype) == spec == (expected.shape, expected.dtype)
    if not is_float(spec.dtype):
        np.testing.assert_array_equal(actual, expected)
        return
    limits, accuracy = ml_dtypes.finfo(spec.dtype), TABLE[name].accuracy
    actual, expected = actual.astype(float), expected.astype(float)
    rtol = 0 if accuracy == "exact" else float(limits.eps) * (2 if limits.bits == 16 else 16)
    atol = float(limits.smallest_normal)
    if accuracy == "summed":
        magnitudes = [np.abs(x) if is_float(x.dtype) else x for x in call.operands]
        terms = reference(name, magnitudes, call.params)
        atol += rtol * terms[np.isfinite(terms)].max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol, atol)


@pytest.mark.parametrize("name", TABLE)
def test_values_shapes_and_dtypes(name, backend):
    @for_all(calls(TABLE[name], "edges"), baseline=25, others=4)
    def check(call):
        for run in (eagerly, compiled):
            result = run(lambda *xs: primitive(name, *xs, **call.params), *call.operands)
            assert_answer(name, result, call)


@pytest.mark.parametrize("name", [name for name, row in TABLE.items() if row.refuses])
def test_errors(name, backend):
    @for_all(st.tuples(calls(TABLE[name], "edges"), st.data()), baseline=4, others=4)
    def check(drawn):
        (operands, params), data = drawn
        places = [(i, axis) for i, x in enumerate(operands) for axis in range(x.ndim)]
        assume(places)
        i, axis = data.draw(st.sampled_from(places))
        shape = [size + 4 * (index == axis) for index, size in enumerate(operands[i].shape)]
        operands = [*operands[:i], np.ones(shape, operands[i].dtype), *operands[i + 1 :]]
        try:
            PRIMITIVES[name](*operands, **params)
        except ValueError as error:
            message = str(error)
        else:
            assume(False)
        for run in (eagerly, compiled):
            with pytest.raises(ValueError) as raised:
                run(lambda *xs: primitive(name, *xs, **params), *operands)
            assert str(raised.value) == message


class Problem:
    """A scalar that depends nonlinearly on each output of a call, so no derivative is trivial."""

    def __init__(self, name, call):
        self.name, (self.operands, self.params) = name, call
        rng = np.random.default_rng(0)
        self.places = [i for i, x in enumerate(self.operands) if is_float(x.dtype)]
        self.points = [self.operands[i] for i in self.places]
        self.directions = [np.asarray(rng.normal(size=x.shape)) for x in self.points]
        self.weights = np.asarray(rng.normal(size=reference(name, *call).shape))

    def _operands(self, points):
        moved = dict(zip(self.places, points, strict=True))
        return [moved.get(i, x) for i, x in enumerate(self.operands)]

    def reference(self, points):
        y = reference(self.name, self._operands(points), self.params)
        return np.sum(y * (y + self.weights))

    def value(self, points):
        y = primitive(self.name, *map(ops.array, self._operands(points)), **self.params)
        return ops.sum(y * (y + self.weights))

    def gradient(self, points):
        return ops.grad(self.value)(points)

    def derivatives(self, points):
        """The gradient, and the Hessian times the directions."""

        def slope(points):
            pairs = zip(self.gradient(points), self.directions, strict=True)
            return sum(ops.sum(gradient * direction) for gradient, direction in pairs)

        return self.gradient(points), ops.grad(slope)(points)

    def shifted(self, step, only=None):
        return [
            np.asarray(x + step * direction) if only in (None, i) else x
            for i, (x, direction) in enumerate(zip(self.points, self.directions, strict=True))
        ]


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients_match_finite_differences(name):
    step = 1e-6

    @for_all(calls(TABLE[name], "smooth", ["float64"]), baseline=10, others=10)
    def check(call):
        problem = Problem(name, call)
        gradients, curvatures = on_baseline(problem.derivatives, problem.points)
        tolerance = 1e-7 * (1 + abs(problem.reference(problem.points)))
        for i, direction in enumerate(problem.directions):
            above, below = (problem.reference(problem.shifted(h, i)) for h in (step, -step))
            slope = np.sum(gradients[i] * direction)
            assert slope == pytest.approx((above - below) / (2 * step), 1e-6, tolerance)
        above, below = (on_baseline(problem.gradient, problem.shifted(h)) for h in (step, -step))
        for curvature, high, low in zip(curvatures, above, below, strict=True):
            np.testing.assert_allclose(curvature, (high - low) / (2 * step), 1e-6, tolerance)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_two_orders_of_gradient_agree_also_at_ties_and_corners(name, backend):
    @for_all(calls(TABLE[name], "ties", ["float64"]), baseline=8, others=2)
    def check(call):
        problem = Problem(name, call)
        expected = on_baseline(problem.derivatives, problem.points)
        assert_close(compiled(problem.derivatives, problem.points), expected)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_eager_gradients_agree_and_keep_the_dtype(name, backend):
    @for_all(calls(TABLE[name], "ties", ["float32"]), baseline=1, others=1)
    def check(call):
        problem = Problem(name, call)
        expected = on_baseline(problem.gradient, [x.astype(float) for x in problem.points])
        actual = eagerly(problem.gradient, problem.points)
        assert_close(actual, [x.astype("float32") for x in expected], 1e-4)


def test_stop_gradient_gives_a_zero_gradient(backend):
    gradient = ops.grad(lambda x: x * ops.stop_gradient(x))
    for run in (eagerly, compiled):
        assert run(gradient, np.float32(3)) == 3
