"""The conformal guarantee over many splits, on simulated predictions.

Each case holds n + 1 rows, and lets each be the new one in turn. Those n + 1 splits are equally
likely, so the share that is covered must reach the coverage exactly, with no sampling error.
"""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keraslite.uncertainty import sets
from keraslite.uncertainty.heads import Head
from keraslite.uncertainty.intervals import Intervals, fit_noise
from keraslite.uncertainty.ranks import conformal_rank
from tests.support import examples

COLUMNS = 40
cases = given(st.integers(0, 2**32), st.integers(10, 30), st.sampled_from([0.5, 0.8, 0.9]))


def simulated(rng, rows):
    """Columns whose variances say everything, nothing or the opposite, with ties and zeros."""
    variances = np.exp(rng.normal(size=(rows, COLUMNS)) * rng.uniform(0, 4, COLUMNS))
    errors = rng.standard_t(3, (rows, COLUMNS)) * variances ** rng.uniform(-0.5, 1, COLUMNS)
    errors[:, :5] = errors[:, :5].round()
    variances[:, 3:8] *= rng.random((rows, 5)) < [0, 0.05, 0.1, 0.5, 0.9]
    return errors, np.stack([variances, variances * rng.choice([1, 9], (rows, COLUMNS))])


@pytest.mark.parametrize("predicts_noise", [False, True])
@examples(12)
@cases
def test_intervals_cover_over_all_splits(predicts_noise, seed, rows, coverage):
    errors, variances = simulated(np.random.default_rng(seed), rows)
    covered = np.zeros(COLUMNS)
    for new in range(rows):
        held = np.delete(errors, new, 0), np.delete(variances, new, 1)
        below, above = Intervals(*held, 0, predicts_noise).reaches(variances[:, [new]], coverage)
        covered += (-below[0] <= errors[new]) & (errors[new] <= above[0])
    least = math.ceil(round(coverage * rows, 9))
    assert covered.min() >= least
    assert covered[8:].mean() < least + 1


@pytest.mark.parametrize(("kind", "units"), [("classes", 5), ("labels", 4), ("labels", 1)])
@examples(8)
@cases
def test_sets_cover_over_all_splits(kind, units, seed, rows, coverage):
    rng, head = np.random.default_rng(seed), Head(kind)
    logits = (rng.normal(size=(rows, units)) * 30).round(rng.choice([-2, -1, 5]))
    truth = rng.random((rows, units)) < 0.4
    if kind == "classes":
        truth = np.eye(units, dtype=bool)[rng.integers(units, size=rows)]
    odds, covered = sets.true_odds(head, logits, truth), 0
    wanted = np.hstack([~truth, truth]) if units == 1 else truth
    for new in range(rows):
        least = sets.threshold(-np.sort(-np.delete(odds, new)), rows - 1, coverage)
        covered += (sets.log_odds(head, logits[new]) >= least)[wanted[new]].all()
    assert covered >= math.ceil(round(coverage * rows, 9))


def test_higher_coverage_gives_intervals_that_hold_the_lower_ones():
    errors, variances = simulated(np.random.default_rng(0), 150)
    intervals = Intervals(errors[:100], variances[:, :100], 0, False)
    reaches = [intervals.reaches(variances[:, 100:], c) for c in (0.3, 0.5, 0.8, 0.9, 0.95, 0.99)]
    assert (np.diff(reaches, axis=0) >= 0).all()


@pytest.mark.parametrize(("power", "most"), [(0, 1.01), (-0.5, 1.02), (0.5, 0.95)])
def test_intervals_are_no_wider_than_constant_ones_whatever_the_variances_are_worth(power, most):
    rng = np.random.default_rng(0)
    variances = rng.uniform(0.1, 1, (1000, COLUMNS)) ** 2
    errors = rng.normal(size=variances.shape) * variances**power
    both = np.stack([variances] * 2)
    reaches = Intervals(errors[:500], both[:, :500], 0, False).reaches(both[:, 500:], 0.9)
    assert reaches.mean() < most * np.sort(abs(errors[:500]), 0)[450].mean()


@pytest.mark.parametrize("ratio", [10, 100, 10_000])
def test_true_noise_of_any_range_gives_even_coverage(ratio):
    rng = np.random.default_rng(0)
    shares = np.r_[rng.random(500), np.linspace(0, 1, 600)]
    noise = ratio ** shares[:, None] * rng.lognormal(size=COLUMNS)
    errors, both = noise * rng.normal(size=noise.shape), np.stack([noise**2] * 2)
    reaches = Intervals(errors[:500], both[:, :500], 0, True).reaches(both[:, 500:], 0.9)
    inside = abs(errors[500:]) <= reaches[0]
    assert inside.reshape(3, -1).mean(1) == pytest.approx([0.9] * 3, abs=0.015)


def test_the_rank_is_exact():
    assert [conformal_rank(0.9, rows) for rows in (9, 10, 19, 99)] == [9, 10, 18, 90]
    assert conformal_rank(0.55, 99) == 55  # In floats, 0.55 * 100 is above 55.
    with pytest.raises(ValueError, match=r"at least 99 held-out rows.* calibrated on 98"):
        conformal_rank(0.99, 98)


def test_the_fitted_noise_is_the_true_one():
    rng = np.random.default_rng(0)
    parts = np.stack([np.ones((20_000, 2)), rng.exponential(size=(20_000, 2))])
    weights = np.array([[0.5, 4e-6], [2, 1e-6]])
    errors = rng.normal(size=(20_000, 2)) * np.sqrt((weights[:, None] * parts).sum(0))
    np.testing.assert_allclose(fit_noise(errors, parts), weights, rtol=0.15)
