"""Conformal intervals for a regression, and its fitted noise. All of this is NumPy on the host.

A row's score is its error divided by a scale, which grows with the variance that the model gives
the row. How fast it should grow differs between models, so there are several candidate scales,
from nearly constant to fully proportional. Choosing the best on the held-out rows and then ranking
those same rows would favour them over a new row, and lose coverage. So the choice counts the new
row too, with each error that it might turn out to have. That treats all rows alike, which is all
that the guarantee needs. Where one candidate wins whatever the new error, as it usually does,
this is plain split-conformal prediction with that scale.
"""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from keraslite.uncertainty.heads import Floats
from keraslite.uncertainty.ranks import conformal_rank

# A candidate's scale is (variance + floor * unit) ** power. The unit is a large, usual variance.
_CANDIDATES = [(4.0**exponent, 0.5) for exponent in range(-5, 3)]
# Predicted noise may span many orders of magnitude, which needs lower floors. It also tends to vary
# less than the true noise does, which needs higher powers.
_NOISE_CANDIDATES = [(4.0**-7, 0.5), (4.0**-16, 0.5), (4.0**-5, 0.625), (4.0**-5, 0.75)]
# The unit is the power of 4 just above this share of the variances.
_UNIT_SHARE = 0.9
_LOWEST_LEVEL = -60
_RELATIVE_SLACK = 2.0**-21
_VALUES_AT_ONCE = 1 << 13


class _Standings(NamedTuple):
    """Arrays of (candidates, columns) that sum up the held-out rows."""

    scores: Floats
    sizes: Floats
    thresholds: Floats


@dataclass(frozen=True, eq=False)
class Intervals:
    """The held-out rows of one regression output. Each column has intervals of its own."""

    # (rows, columns): each target less its prediction.
    errors: Floats
    # (2, rows, columns): the model's variance below and above each prediction.
    variances: Floats
    # (columns,): by how much rounding may move a usual error, which matters where errors are tied.
    slack: Floats
    predicts_noise: bool

    def reaches(self, variances: Floats, coverage: float) -> Floats:
        """How far the intervals extend below and above predictions that have these `variances`."""
        rank = conformal_rank(coverage, len(self.errors))
        flat = variances.reshape(2, -1, variances.shape[-1])
        size = max(_VALUES_AT_ONCE // flat.shape[-1], 1)
        parts = [self._reaches(flat[:, i : i + size], rank) for i in range(0, flat.shape[1], size)]
        reaches = np.concatenate(parts or [flat], 1).reshape(variances.shape)
        return reaches * (1 + _RELATIVE_SLACK) + self.slack

    def _reaches(self, variances: Floats, rank: int) -> Floats:
        lowest, highest = self._unit_levels
        # The unit counts the new row too, and so is one of the very few that it could make.
        shifts = np.clip(_level(variances), lowest, highest) - lowest
        reaches = np.full(variances.shape, np.nan)
        for shift in np.unique(shifts[~np.isnan(shifts)]):
            if (held := self._standings.get((shift, rank))) is None:
                if len(self._standings) > 64:
                    self._standings.clear()
                held = self._standings[shift, rank] = self._summed_up(lowest + shift, rank)
            scales = np.stack(
                [self._scale(variances, lowest + shift, *x) for x in self._candidates]
            )
            np.copyto(reaches, self._largest_errors(scales, held), where=shifts == shift)
        return reaches

    @functools.cached_property
    def _standings(self) -> dict[tuple[float, int], _Standings]:
        return {}

    @property
    def _candidates(self) -> list[tuple[float, float]]:
        return _CANDIDATES + _NOISE_CANDIDATES * self.predicts_noise

    @functools.cached_property
    def _unit_levels(self) -> tuple[Floats, Floats]:
        """The range of the unit's level: two held-out levels, which a new one may fall between."""
        levels = np.pad(np.sort(_level(self.variances), 0), ((1, 1), (0, 0)))
        levels[0], levels[-1] = _LOWEST_LEVEL, np.inf
        place = math.ceil(_UNIT_SHARE * (len(self.errors) + 1))
        return levels[place - 1], levels[place]

    @staticmethod
    def _scale(variances: Floats, level: Floats, floor: float, power: float) -> Floats:
        """It is constant if nearly all rows have no variance: the rest are too few to judge."""
        relative = np.where(level > _LOWEST_LEVEL, variances / 4.0**level, 0)
        return (relative + floor) ** power

    def _size(self, scales: Floats, axis: int) -> Floats:
        """What a row adds to a candidate's size, from its scales on both sides, along `axis`."""
        width: Floats = scales.mean(axis)
        return np.log(width) if self.predicts_noise else width

    def _summed_up(self, level: Floats, rank: int) -> _Standings:
        rows = []
        for candidate in self._candidates:
            below, above = scales = self._scale(self.variances, level, *candidate)
            scores = np.abs(self.errors) / np.where(self.errors < 0, below, above)
            threshold = np.partition(scores, rank - 1, 0)[rank - 1]
            rows.append((scores.sum(0), self._size(scales, 0).sum(0), threshold))
        return _Standings(*map(np.array, zip(*rows, strict=True)))

    def _largest_errors(self, scales: Floats, held: _Standings) -> Floats:
        """The largest error on each side that is accepted by the candidate that it makes the best.

        `scales` are (candidates, 2, new rows, columns). A candidate costs its total score times its
        mean scale, which is its mean width over all coverages. For predicted noise the mean is
        geometric, which makes the cost a Laplace likelihood, and so favours even coverage over
        noisy and quiet rows. Either way the cost is a straight line in the new row's error.
        """
        scores, sizes, thresholds = (x[:, None, None] for x in held)
        size = (sizes + self._size(scales, 1)[:, None]) / (len(self.errors) + 1)
        size = np.exp(size) if self.predicts_noise else size
        with np.errstate(invalid="ignore"):  # A row far from all others may have infinite scales.
            starts, slopes = scores * size, size / scales
        largest = np.zeros(scales.shape[1:])
        for start, slope, limit in zip(starts, slopes, thresholds * scales, strict=True):
            with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
                crossings = (start - starts) / (slopes - slope)
            first = np.where(slopes > slope, crossings, 0).max(0)
            last = np.minimum(np.where(slopes < slope, crossings, np.inf).min(0), limit)
            largest = np.where(first <= last, np.maximum(largest, last), largest)
        return largest


def _level(variances: Floats) -> Floats:
    """The exponent of the next power of 4 above the mean of the two sides."""
    levels: Floats = np.ceil(np.log2(np.maximum(variances.mean(0), 4.0**_LOWEST_LEVEL)) / 2)
    return levels


def fit_noise(errors: Floats, parts: Floats) -> Floats:
    """The weights with which `parts` add up to the likeliest variance of Gaussian `errors`.

    `errors` are (rows, columns), `parts` are (parts, rows, columns), and the result is (parts,
    columns). Each update is a step of minorization and maximization, which keeps weights positive
    and never lowers the likelihood.
    """
    tiny, squares = 1e-100, np.square(errors)
    typical = np.maximum(squares.mean(0), tiny)
    means = np.maximum(parts.mean(1), tiny)
    squares, parts = np.maximum(squares / typical, 1e-12), parts / means[:, None]
    weights = np.full(means.shape, 1 / len(parts))
    for _ in range(60):
        precision = 1 / np.einsum("pc,prc->rc", weights, parts)
        wanted = np.einsum("prc,rc->pc", parts, squares * precision**2)
        weights *= np.sqrt(wanted / np.maximum(np.einsum("prc,rc->pc", parts, precision), tiny))
    fitted: Floats = weights * typical / means
    return fitted
