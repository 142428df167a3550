"""The losses, metrics and plots of uncertainty, against SciPy, scikit-learn and their formulas."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.metrics import brier_score_loss, mean_pinball_loss

import keraslite as keras
from keraslite import layers, losses, metrics, ops

RNG = np.random.default_rng(0)
Y, OUTPUTS = RNG.normal(size=(60, 2)), RNG.normal(size=(60, 4))
LABELS, WEIGHTS, P = RNG.integers(4, size=60), RNG.random(60), special.softmax(2 * OUTPUTS, 1)


def calibration_error(outcomes, confidences, weights, bins):
    gaps = np.histogram(confidences, bins, (0, 1), weights=weights * (outcomes - confidences))[0]
    return abs(gaps).sum() / weights.sum()


def evaluated(outputs, y, loss, *measures, activation=None):
    model = keras.Sequential([keras.Input(outputs.shape[1:]), layers.Activation(activation)])
    model.compile(loss=loss, weighted_metrics=list(measures))
    return copy.deepcopy(model).evaluate(outputs, y, 30, 0, WEIGHTS)


def test_the_gaussian_loss_and_its_intervals(backend):
    normal = stats.norm(OUTPUTS[:, :2], np.exp(OUTPUTS[:, 2:] / 2))
    lower, upper = normal.interval(0.8)
    measures = metrics.IntervalCoverage(0.8), metrics.IntervalWidth(0.8)
    expected = [np.mean(-normal.logpdf(Y).mean(1) * WEIGHTS)]
    expected += [
        np.average(x.mean(1), 0, WEIGHTS) for x in ((lower < Y) & (upper > Y), upper - lower)
    ]
    actual = evaluated(OUTPUTS, Y, losses.GaussianNegativeLogLikelihood(), *measures)
    assert_allclose(actual, expected, 1e-5)
    unweighted = metrics.IntervalCoverage()(Y[:, 0], (lower[:, :1], upper[:, :1]))
    assert float(unweighted) == pytest.approx(((lower < Y) & (upper > Y))[:, 0].mean())


def test_the_quantile_loss_and_its_intervals():
    lower, upper = OUTPUTS[:, :2], OUTPUTS[:, 2:]
    pinball = [
        mean_pinball_loss(Y, end, alpha=level, sample_weight=WEIGHTS)
        for level, end in ((0.2, lower), (0.9, upper))
    ]
    inside = np.average(((lower < Y) & (upper > Y)).mean(1), 0, WEIGHTS)
    actual = evaluated(OUTPUTS, Y, losses.Quantile([0.2, 0.9]), "interval_coverage")
    assert_allclose(actual, [np.mean(pinball) * WEIGHTS.mean(), inside], 1e-5)
    single = losses.Quantile(0.2)(Y[:, 0], lower[:, :1], WEIGHTS)
    expected = mean_pinball_loss(Y[:, 0], lower[:, 0], alpha=0.2, sample_weight=WEIGHTS)
    assert float(single) == pytest.approx(expected * WEIGHTS.mean(), 1e-5)


@pytest.mark.parametrize("targets", [LABELS, np.eye(4)[LABELS]], ids=["sparse", "one-hot"])
def test_scores_of_classes(backend, targets):
    measures = metrics.BrierScore(True), metrics.ExpectedCalibrationError(7, from_logits=True)
    expected = [
        np.average(np.square(P - np.eye(4)[LABELS]).sum(1), 0, WEIGHTS),
        calibration_error(P.argmax(1) == LABELS, P.max(1), WEIGHTS, 7),
    ]
    assert_allclose(evaluated(2 * OUTPUTS, targets, "crossentropy", *measures)[1:], expected, 1e-5)


@pytest.mark.parametrize("units", [1, 2])
def test_scores_of_labels(units):
    y, logits = Y[:, :units] > 0, OUTPUTS[:, :units]
    flat = y.ravel(), special.expit(logits).ravel()
    weights = WEIGHTS.repeat(units)
    expected = brier_score_loss(*flat, sample_weight=weights), calibration_error(*flat, weights, 15)
    names = "brier_score", "expected_calibration_error"
    actual = evaluated(logits, y.squeeze(), "bce", *names, activation="sigmoid")
    assert_allclose(actual[1:], expected, 1e-5)


@pytest.mark.parametrize("make", [metrics.BrierScore, metrics.ExpectedCalibrationError])
def test_masked_steps_do_not_count(make):
    mask = WEIGHTS.reshape(10, 6) < 0.6
    p = ops.convert_to_tensor(P.reshape(10, 6, 4)).with_mask(ops.convert_to_tensor(mask))
    actual = make()(np.where(mask, LABELS.reshape(10, 6), -1), p)
    assert float(actual) == pytest.approx(
        float(make()(LABELS[mask.ravel()], P[mask.ravel()])), 1e-5
    )


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: losses.gaussian_nll(Y, Y), "2 units for each column"),
        (lambda: losses.Quantile([0.9, 0.1]), "rising"),
        (lambda: losses.Quantile(1), "below 1"),
        (lambda: metrics.IntervalWidth()(Y, Y), "two or more units"),
        (lambda: metrics.BrierScore()(LABELS, OUTPUTS), "from_logits=True"),
        (lambda: keras.utils.plot_intervals(Y, Y, Y), "pass one"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


def test_the_plots_show_the_numbers(tmp_path):
    p, y = np.repeat([0.25, 0.75], 4), [1, 0, 0, 0, 1, 1, 0, 0]
    (ax,) = keras.utils.plot_reliability(y, p, tmp_path / "r.png", label="_$x^$").axes
    assert_allclose(ax.lines[0].get_xydata(), [[0.25, 0.25], [0.75, 0.5]])
    assert "error 0.125" in ax.get_legend().texts[0].get_text()
    assert (tmp_path / "r.png").read_bytes()[1:4] == b"PNG"
    (ax,) = keras.utils.plot_intervals([9, 1, 4], [[5], [0], [2]], [[7], [2], [6]]).axes
    assert [line.get_xydata().tolist() for line in ax.lines] == [[[0, 1], [1, 4]], [[2, 9]]]
