"""Gradients, branches and loops over stateful code, eager and compiled."""

import numpy as np
import pytest

from keraslite import Variable, ops, random, remat, value_and_grad
from keraslite import backend as K
from keraslite.backend import control_flow
from keraslite.backend.tensor import TracingError
from tests.parity.running import assert_close, compiled, eagerly, on_baseline


@pytest.fixture(params=[eagerly, compiled])
def run(request, backend):
    return request.param


def test_value_and_grad_assigns_once_and_mirrors_its_variables(run):
    w, unused, calls = Variable(3.0), Variable([1.0, 1.0]), Variable(0)

    def loss(x):
        calls.assign_add(1)
        return w * w * x, {"w": w, "note": "aux"}

    result = run(value_and_grad(loss, {"b": [w, w], "a": unused}, has_aux=True), 2.0)
    (value, aux), gradients = result
    assert (value, aux, gradients["b"]) == (18, {"w": 3, "note": "aux"}, [12, 12])
    assert (gradients["a"].tolist(), int(calls)) == ([0, 0], 1)


def test_a_penalty_on_a_gradient_has_a_gradient(run):
    w = Variable(2.0)

    def penalty(x):
        return ops.grad(lambda x: (w * x) ** 2)(x) ** 2  # (2 w^2 x)^2

    assert run(value_and_grad(penalty, [w]), 3.0) == (576, [1152])


def test_nested_gradients_keep_their_points_apart(run):
    assert run(ops.grad(lambda x: x * ops.grad(lambda y: x + y)(x)), 5.0) == 1


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda w: value_and_grad(lambda: w * 2, [w])(), r"shape \(2,\).*ops.mean"),
        (lambda w: value_and_grad(lambda: (w.sum(), 1), [w])(), "has_aux=True"),
        (lambda w: value_and_grad(w.sum, [w], has_aux=True)(), "must return a pair"),
        (lambda w: value_and_grad(w.sum, [w.value])(), "use ops.grad"),
        (lambda w: ops.grad(ops.square)(3), "Only floats"),
    ],
)
def test_a_misused_gradient_is_explained(function, message):
    with pytest.raises((TypeError, ValueError), match=message):
        function(Variable([1.0, 2.0]))


def test_numpy_cannot_drop_a_gradient_in_silence(backend):
    with pytest.raises(TracingError, match="gradient would be lost"):
        ops.grad(lambda x: ops.sum(np.asarray(x) * 2))(1.0)
    assert float(ops.grad(lambda x: x * 2 if x > 0 else x)(1.0)) == 2


def test_a_custom_gradient_in_each_of_its_spellings(run):
    def plain(x, y):
        return x * y, lambda upstream: (upstream * 7, None)

    def by_keyword(x, y):
        return x * y, lambda *args, upstream: (upstream * 7, args[1] * 0)

    def portable(x, y):
        return x * y, lambda *args, upstream=None: (
            7 * (args[0] if upstream is None else upstream),
            None,
        )

    for function in map(ops.custom_gradient, (plain, by_keyword, portable)):
        assert run(function, 2.0, 3.0) == 6
        assert run(ops.grad(lambda x, y, f=function: 2 * f(x, y), (0, 1)), 2.0, 3.0) == (14, 0)


def test_a_custom_gradient_has_a_gradient_and_works_in_a_loop(run):
    cube = ops.custom_gradient(lambda x: (x**3, lambda upstream: upstream * 3 * x * x))
    assert run(ops.grad(ops.grad(cube)), 2.0) == 12
    assert run(ops.grad(lambda x: ops.fori_loop(0, 2, lambda _, y: cube(y), x)), 2.0) == 9 * 2**8


def test_an_enclosing_gradient_uses_a_custom_gradient_too(run):
    straight_through = ops.custom_gradient(lambda x: (ops.round(x), lambda upstream: upstream))

    def cube(x):
        return straight_through(x) ** 3

    def in_a_loop(x):
        return ops.fori_loop(0, 1, lambda _, y: cube(y), x)

    for function in (cube, in_a_loop, remat(cube)):
        assert run(ops.grad(ops.grad(function)), 2.2) == 12
    assert run(ops.grad(ops.grad(ops.grad(cube))), 2.2) == 6


@pytest.mark.parametrize(
    "step",
    [lambda h, w: ops.conv(h, w, padding="same"), remat(lambda h, w: ops.sin(h) * w)],
    ids=["convolution", "recomputed"],
)
def test_a_gradient_penalty_passes_through_a_loop(backend, step):
    def total(x, w):
        return ops.sum(ops.scan(lambda h, _: (ops.tanh(step(h, w)),) * 2, x, None, 3)[1] ** 2)

    penalized = ops.grad(lambda x, w: ops.sum(ops.grad(total)(x, w) ** 2), (0, 1))
    x, w = np.random.default_rng(0).normal(size=(2, 2, 2, 2))
    assert_close(compiled(penalized, x, w), on_baseline(penalized, x, w))


def test_a_custom_gradient_may_use_state_checks_and_randomness(run):
    w, strength, generator = Variable(1.0), Variable(1.0), random.SeedGenerator(1)

    @ops.custom_gradient
    def noisy(x, i):
        noise = random.uniform((2,), seed=generator)[i]
        return x * noise, lambda upstream: (-strength * upstream * noise, None)

    def both(x, i):
        return value_and_grad(lambda: noisy(w * x, i), [w])()

    strength.assign(2.0)
    (first, (slope,)), (second, _) = run(both, 1.0, 1), run(both, 1.0, 1)
    assert slope == -2 * first and second != first
    with pytest.raises(IndexError, match="Index 2"):
        run(both, 1.0, 2)


def test_a_custom_gradient_refuses_to_lose_a_gradient(run):
    w = Variable(2.0, name="w")
    with pytest.raises(ValueError, match=r"\['w'\].*as arguments"):
        run(ops.custom_gradient(lambda x: (x * w, lambda upstream: upstream)), 1.0)
    with pytest.raises(ValueError, match=r"shape \(2,\) came for shape \(\)"):
        run(ops.grad(ops.custom_gradient(lambda x: (x, lambda upstream: ops.ones(2)))), 1.0)


@pytest.mark.parametrize("choose", [K.switch, lambda flag, a, b: K.in_train_phase(a, b, flag)])
@pytest.mark.parametrize("kind", ["argument", "variable", "constant", "computed", "python"])
def test_only_the_chosen_branch_takes_effect(choose, kind, run):
    for flag in (True, False):
        yes, no, variable = Variable(0), Variable(0), Variable(flag)

        def function(argument, flag=flag, yes=yes, no=no, variable=variable):
            condition = {
                "argument": argument,
                "variable": variable,
                "constant": np.bool_(flag),
                "computed": ops.less(0, int(flag)),
                "python": flag,
            }[kind]
            return choose(condition, lambda: yes.assign_add(1), lambda: -no.assign_add(1))

        assert run(function, flag) == (1 if flag else -1)
        assert (int(yes), int(no)) == (flag, not flag)


def test_the_other_branch_leaks_no_gradient_and_fails_no_check(run):
    def function(x, i):
        return ops.cond(x > 0, lambda: ops.log(x) * ops.take(np.float32([1]), i), lambda: x * 3)

    assert run(ops.grad(function), 0.0, 9) == 3
    with pytest.raises(IndexError):
        run(function, 1.0, 9)


def test_a_condition_with_axes_chooses_rows(run):
    result = run(lambda flags: K.switch(flags, np.ones((2, 2)), lambda: 0), np.array([True, False]))
    assert result.tolist() == [[1, 1], [0, 0]]


@pytest.mark.parametrize(
    ("other", "message"), [({"a": np.ones(2)}, "same shapes"), ({"b": 1.0}, "same nesting")]
)
def test_traced_branches_must_match(other, message):
    with pytest.raises(ValueError, match=message):
        compiled(lambda flag: K.switch(flag, {"a": 1.0}, other), True)


def test_scan_threads_variables_and_has_gradients(run):
    w, steps = Variable(2.0), Variable(0)

    def step(carry, row):
        steps.assign_add(1)
        return {"h": carry["h"] * w + row}, (carry["h"], steps.value)

    def loss(xs):
        carry, outputs = ops.scan(step, {"h": 1.0}, xs, reverse=True)
        return carry["h"], outputs

    (value, (seen, counts)), (slope,) = run(value_and_grad(loss, [w], True), np.float32([1, 2, 3]))
    assert (value, slope, int(steps)) == (8 + 12 + 4 + 1, 12 + 12 + 2, 3)
    assert (seen.tolist(), counts.tolist()) == ([12, 5, 1], [3, 2, 1])


def test_a_scan_over_nothing_returns_its_carry(run):
    result = run(lambda xs: ops.scan(lambda c, x: (c + 1, x * 2), 5, xs), np.ones((0, 2)))
    assert_close(result, (np.int32(5), np.ones((0, 2))))


@pytest.mark.parametrize(("start", "stop"), [(0, 4), (1, 3), (2, 2)])
def test_loop_runs_only_its_rows(start, stop, run):
    total, xs = Variable(0.0), np.float32([1, 2, 4, 8])

    def step(pair, row):
        return pair[::-1], total.assign_add(row)

    pair, outputs = run(lambda *args: control_flow.loop(step, (1, 2), *args), xs, start, stop)
    expected = np.zeros(4)
    expected[start:stop] = np.cumsum(xs[start:stop])
    assert (pair, outputs.tolist()) == ((1, 2), expected.tolist())
    assert float(total) == xs[start:stop].sum()


def test_a_branch_in_a_loop_sees_what_earlier_steps_assigned(run):
    started, later = Variable(False), Variable(0)

    def step(_, carry):
        ops.cond(started, lambda: later.assign_add(1), lambda: 0)
        started.assign(True)
        return carry

    run(lambda: (started.assign(False), ops.fori_loop(0, 3, step, 0)))
    assert int(later) == 2


def test_a_loop_must_keep_its_carry(run):
    with pytest.raises(ValueError, match=r"int32.*became.*float32"):
        run(lambda xs: ops.scan(lambda c, x: (c + x, None), 0, xs), np.float32([1]))


def test_a_custom_gradient_never_drops_a_tensor_that_it_closes_over(backend):
    def scaled(factor):
        inner = ops.custom_gradient(lambda x: (x * factor, lambda *_, upstream: upstream))
        return inner(factor + 1)

    with pytest.raises(Exception, match=r"not among its arguments|closed-over|[Ll]eak|Tracer"):
        ops.grad(scaled)(2.0)
