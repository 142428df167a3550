"""Gamma, beta and binomial draws, against SciPy's distributions."""

import numpy as np
import pytest
from scipy import special, stats

import keraslite
from keraslite import ops, random
from keraslite.ops.rejection import _slope_in_alpha
from tests.parity.running import assert_close, compiled, on_baseline

COUNT = 20_000


@pytest.mark.parametrize(
    ("name", "parameters"),
    [("gamma", [0.05]), ("gamma", [1]), ("gamma", [300]), ("beta", [0.2, 0.3]), ("beta", [5, 2])],
)
def test_continuous_draws_follow_their_distribution(name, parameters):
    draws = on_baseline(lambda: getattr(random, name)((COUNT,), *parameters, "float64", seed=1))
    assert stats.kstest(draws, name, parameters).pvalue > 0.001


@pytest.mark.parametrize(("n", "p"), [(1, 0.3), (19, 0.5), (20, 0.5), (50, 0.9), (10**9, 0.2)])
def test_binomial_draws_follow_their_distribution(n, p):
    draws = on_baseline(lambda: random.binomial((COUNT,), n, p, "int32", seed=2))
    edges = np.unique(stats.binom.ppf(np.linspace(0.002, 0.998, 30), n, p).clip(0, n - 1))
    expected = np.diff([0, *stats.binom.cdf(edges, n, p), 1]) * COUNT
    counts = np.bincount(np.searchsorted(edges, draws), minlength=len(expected))
    assert stats.chisquare(counts, expected).pvalue > 0.001


def test_certain_outcomes():
    assert random.binomial((4,), [0, 7, 7, 1e4], [0.5, 0, 1, 1]).tolist() == [0, 0, 7, 1e4]


def test_gradients_are_those_of_the_means():
    alpha = np.array([[0.3], [4.0], [900.0]])

    def mean_log(alpha):
        return ops.mean(ops.log(random.gamma((3, 4000), alpha, "float64", seed=3)), 1)

    np.testing.assert_allclose(
        on_baseline(ops.grad(mean_log), alpha), special.polygamma(1, alpha), 0.03
    )


@pytest.mark.parametrize("alpha", [1.01, 3.0, 500.0])
def test_a_gamma_value_moves_as_its_quantile_does(alpha):
    shares = np.array([1e-6, 0.1, 0.45, 0.6, 0.99, 1 - 1e-6])
    below, at, above = (np.log(stats.gamma.ppf(shares, alpha + h)) for h in (-1e-4, 0, 1e-4))
    slope = on_baseline(_slope_in_alpha, at, np.full(6, alpha))
    np.testing.assert_allclose(slope, (above - below) / 2e-4, 1e-6)


def test_every_backend_draws_the_same(backend):
    def draws(alpha):
        counts = random.binomial((100, 2), [8, 500], alpha / 4, seed=4)
        return counts, random.beta((100, 2), alpha, 2, seed=4)

    alpha = np.float32([0.5, 3])
    assert_close(compiled(draws, alpha), on_baseline(draws, alpha), 1e-7)


@pytest.mark.parametrize(
    ("draw", "name"),
    [
        (lambda: random.gamma((2,), 0), "alpha"),
        (lambda: random.beta((2,), 1, [1, np.nan]), "beta"),
        (lambda: random.beta((2,), [1, 2, 3], 1), "alpha"),
        (lambda: random.binomial((2,), -1, 0.5), "counts"),
        (lambda: random.binomial((2,), 3, 1.5), "probabilities"),
    ],
)
def test_a_bad_parameter_is_named(draw, name):
    with pytest.raises(ValueError, match=f"`{name}`"):
        on_baseline(draw)


def test_an_unknown_number_of_rows():
    layer = keraslite.layers.Lambda(
        lambda x: random.beta(x.shape, x, 1) * random.binomial(x.shape, 3, x)
    )
    assert layer(keraslite.Input((None, 2))).shape == (None, None, 2)
