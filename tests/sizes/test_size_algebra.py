"""Symbolic sizes agree with Python's integers, and know when Python has looked at them."""

import copy
import math
import operator
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keraslite.backend.contract import expressions
from keraslite.backend.contract.sizes import Scope, Size, estimate, identical, larger, smaller
from keraslite.ops.spans import span
from tests.support import examples

OPERATORS = {
    "+": (operator.add, operator.add),
    "-": (operator.sub, operator.sub),
    "*": (operator.mul, operator.mul),
    "//": (operator.floordiv, operator.floordiv),
    "%": (operator.mod, operator.mod),
    "min": (smaller, min),
    "max": (larger, max),
}
NAMES = st.sampled_from("nm")
DIVISORS = NAMES | st.sampled_from([2, 3, 4, -2])
FORMULAS = st.recursive(
    NAMES | st.integers(-4, 9),
    lambda part: (
        st.tuples(st.sampled_from(["+", "-", "*", "min", "max"]), part, part)
        | st.tuples(st.sampled_from(["//", "%"]), part, DIVISORS)
    ),
    max_leaves=7,
)


def evaluate(formula, names, symbolic):
    if not isinstance(formula, tuple):
        return names.get(formula, formula)
    operation = OPERATORS[formula[0]][not symbolic]
    return operation(*(evaluate(part, names, symbolic) for part in formula[1:]))


@examples(300)
@given(FORMULAS, st.integers(1, 30), st.integers(1, 30))
def test_an_expression_has_the_value_of_its_formula_and_stays_within_its_bounds(formula, n, m):
    expected = evaluate(formula, {"n": n, "m": m}, symbolic=False)
    with Scope() as scope:
        size = evaluate(formula, {"n": scope.symbol("n", n), "m": scope.symbol("m", m)}, True)
        assert estimate(size) == expected
        if type(size) is Size:
            low, high = expressions.bounds(size.expression)
            assert low <= expected <= high
            assert eval(expressions.text(size.expression), {"n": n, "m": m}) == expected
        assert not scope.looked
        assert [size < 3, size == 3, size >= 0] == [expected < 3, expected == 3, expected >= 0]


def test_equal_sizes_are_identical_and_need_no_look():
    with Scope() as scope:
        n, m = scope.symbol("n", 5), scope.symbol("m", 6)
        assert identical((n + 1) * (m - 2) * 6 // (3 * (m - 2)), 2 * n + 2)
        assert identical(n // 2 // 2, n // 4)
        assert identical(n // 4 * 4 + n % 4, n)
        assert identical(smaller(n, m) + larger(m, n), m + n)
        assert identical(smaller(n + 5, 5), 5)
        assert not identical(n, m)
        assert [n > 0, n != 0, 2 * n > n, n % 3 < 3, bool(n), isinstance(n, int)] == [True] * 6
        assert copy.deepcopy(n) is n
        assert not scope.looked


@pytest.mark.parametrize(
    "look",
    [
        *(int, float, hash, str, range, math.sqrt, np.sqrt, np.arange, np.ones, np.asarray),
        lambda n: n == 1,
        lambda n: min(n, 64),
        lambda n: 1 / n,
        lambda n: n**0.5,
        lambda n: n & 1,
        lambda n: [0] * n,
        lambda n: f"{n:03d}",
        lambda n: n.bit_length(),
        lambda n: np.prod((n, 2)),
        lambda n: np.ones(2) * n,
        lambda n: np.float32(2) * n,
        lambda n: np.arange(9)[:n],
        lambda n: pickle.loads(pickle.dumps(n)),
    ],
)
def test_a_look_gives_the_example_and_is_recorded(look):
    with Scope() as scope:
        np.testing.assert_array_equal(look(scope.symbol("n", 5)), look(5))
        assert scope.looked


BOUNDS = st.none() | st.integers(-7, 7)


@examples(200)
@given(BOUNDS, BOUNDS, st.sampled_from([None, 2, 3, -1, -2]), st.integers(1, 9))
def test_a_slice_of_an_unknown_length_picks_what_python_picks(start, stop, step, length):
    key = slice(start, stop, step)
    with Scope() as scope:
        found = span(key, scope.symbol("n", length))
        assert not scope.looked
        picked = list(range(*map(estimate, found[:3])))
    assert picked[:: -1 if found.backwards else 1] == list(range(length)[key])
