"""Conformal sets of classes, and the fitted temperature. All of this is NumPy on the host.

A set has every class whose probability reaches one threshold, which gives the smallest sets on
average (Sadinle, Lei and Wasserman, 2019). The probabilities are the model's own, never the
tempered ones, so nothing that was fitted on the held-out rows enters the guarantee.
"""

import numpy as np
from numpy.typing import NDArray

from keraslite.uncertainty.heads import Floats, Head
from keraslite.uncertainty.ranks import conformal_rank

# The logarithms of the temperatures that are tried, from 1/32 to 128.
_LOG_TEMPERATURES = np.log(2) * np.arange(-15, 22) / 3
# Stands for infinite odds, which no threshold could be lowered from.
_CERTAIN = 1e30
# Rounding differs with the batch and the backend, and must not push a tied class out of its set.
_SLACK = 1e-5


def _log_sum_exp(x: Floats, axis: int) -> Floats:
    peak = x.max(axis, keepdims=True)
    total: Floats = np.log(np.exp(x - peak).sum(axis)) + peak.squeeze(axis)
    return total


def logits_of(head: Head, p: Floats) -> Floats:
    """The logits that give the probabilities `p`."""
    tiny = np.finfo(p.dtype).tiny
    against = np.log(np.maximum(1 - p, tiny)) if head.kind == "labels" else 0
    logits: Floats = np.log(np.maximum(p, tiny)) - against
    return logits


def log_odds(head: Head, logits: Floats) -> Floats:
    """log(p / (1 - p)) for each class along the last axis. One label stands for two classes.

    Odds rank classes as probabilities do, and still tell them apart where those round to 1.
    """
    logits = np.clip(logits, -_CERTAIN, _CERTAIN)
    if head.kind == "labels":
        return np.concatenate([-logits, logits], -1) if logits.shape[-1] == 1 else logits
    is_top = np.arange(logits.shape[-1]) == logits.argmax(-1)[..., None]
    log_p = logits - _log_sum_exp(logits, -1)[..., None]
    rest_of_top = _log_sum_exp(np.where(is_top, -_CERTAIN, log_p), -1)[..., None]
    return log_p - np.where(is_top, rest_of_top, np.log1p(-np.exp(np.where(is_top, -1, log_p))))


def true_odds(head: Head, logits: Floats, truth: NDArray[np.bool_]) -> Floats:
    """The highest threshold at which each set still has all its true classes."""
    if truth.shape[-1] == 1:
        truth = np.concatenate([~truth, truth], -1)
    odds: Floats = np.where(truth, log_odds(head, logits), _CERTAIN).min(-1)
    return odds


def threshold(descending_odds: Floats, rows: int, coverage: float) -> float:
    """The least log-odds of a class in a set, from the sorted `true_odds` of the held-out rows."""
    odds = descending_odds[conformal_rank(coverage, rows, len(descending_odds) // rows) - 1]
    return float(odds - _SLACK * (1 + abs(odds)))


def temperature_losses(head: Head, logits: Floats, truth: NDArray[np.bool_]) -> Floats:
    """The summed cross-entropy of the samples' mean probability, at each temperature tried.

    `logits` are (rows, samples, classes), and `truth` is (rows, classes).
    """
    logits, losses = np.clip(logits, -_CERTAIN, _CERTAIN), []
    if head.kind == "labels":
        true = np.where(truth[:, None], logits, -logits)
    else:
        logits = logits - logits.max(-1, keepdims=True)
        true = np.where(truth[:, None], logits, 0).sum(-1)
    for factor in np.exp(-_LOG_TEMPERATURES):
        if head.kind == "labels":
            log_p = -np.logaddexp(0, -factor * true)
        else:
            log_p = factor * true - np.log(np.exp(factor * logits).sum(-1))
        # A class that the model rules out is wrong at any temperature, and must not decide it.
        log_p = np.where(true < -1e6, 0, log_p)
        losses.append(-_log_sum_exp(log_p, 1).sum())
    return np.array(losses)


def best_temperature(losses: Floats) -> float:
    """The minimum of a curve through the best of `temperature_losses` and its neighbours.

    A standard normal prior on its logarithm holds it near 1 where the rows say little. If all are
    classified correctly, their likelihood alone would send it to 0.
    """
    losses = losses + _LOG_TEMPERATURES**2 / 2
    best = int(np.clip(losses.argmin(), 2, len(losses) - 3))
    near = slice(best - 2, best + 3)
    curve = np.polynomial.Polynomial.fit(_LOG_TEMPERATURES[near], losses[near], 4)
    places, values = curve.linspace(2001)
    return float(np.exp(places[values.argmin()]))
