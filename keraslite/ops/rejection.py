"""Gamma and binomial values by rejection sampling, for `keraslite.random`.

How many uniform numbers an element needs depends on its luck. So each has a *stream* of its own:
64 random bits, which a linear congruential generator advances. Its value then depends on no other
element, and a draw always takes the same amount from its seed. Everything is float64, so that
backends make the same decisions.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from keraslite.backend.tensor import Tensor, as_tensor, primitive
from keraslite.ops import reductions
from keraslite.ops.creation import zeros
from keraslite.ops.elementwise import cos, exp, expm1, floor, log, log1p, maximum, sqrt, where
from keraslite.ops.loops import while_loop
from keraslite.ops.routines import with_rule
from keraslite.ops.transforms import stop_gradient

# From the streams: a candidate for each element, whether it is accepted, and the streams after it.
Proposal: TypeAlias = Callable[[Tensor], tuple[Tensor, Tensor, Tensor]]

# The multiplier and increment of Knuth's MMIX.
_MULTIPLIER, _INCREMENT, _LOW_WORD = (
    Tensor(np.array(x, np.uint64)) for x in (6364136223846793005, 1442695040888963407, 2**32)
)
# A round rejects under 5% of gamma candidates and under 30% of binomial ones. After this many, one
# element in 1e15 is left, and keeps its last candidate.
_GAMMA_ROUNDS, _BINOMIAL_ROUNDS = 12, 30
# The binomial's rejection method holds from this mean on. Below it, one count in 1e20 exceeds 56.
_SMALLEST_REJECTED_MEAN, _MOST_COUNTED = 10, 56


def _next(streams: Tensor) -> tuple[Tensor, Tensor]:
    """A number strictly between 0 and 1 from each stream, and the streams after it."""
    high_word = as_tensor(primitive("floor_divide", streams, _LOW_WORD), "uint32")
    return (as_tensor(high_word, "float64") + 0.5) * 2.0**-32, streams * _MULTIPLIER + _INCREMENT


def _first_accepted(propose: Proposal, streams: Tensor, is_open: Tensor, rounds: int) -> Tensor:
    """For each element that `is_open`, its first candidate that is accepted."""

    def one_round(streams: Tensor, values: Tensor, is_open: Tensor) -> tuple[Tensor, ...]:
        candidates, is_accepted, streams = propose(streams)
        return streams, where(is_open, candidates, values), is_open & ~is_accepted

    state = streams, zeros(streams.shape, "float64"), is_open
    values: Tensor = while_loop(lambda *x: reductions.any(x[2]), one_round, state, rounds)[1]
    return values


def _log_gamma_above_one(alpha: Tensor, streams: Tensor) -> Tensor:
    """By the method of Marsaglia and Tsang (2000), which cubes a normal value."""
    d = alpha - 1 / 3

    def propose(streams: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        radial, streams = _next(streams)
        angular, streams = _next(streams)
        height, streams = _next(streams)
        normal = sqrt(-2 * log(radial)) * cos(2 * math.pi * angular)
        root = maximum(1 + normal / sqrt(9 * d), 1e-100)
        log_cube = 3 * log(root)
        return log_cube, log(height) < normal**2 / 2 + d * (1 - root**3 + log_cube), streams

    is_open = zeros(streams.shape, "bool") == 0
    logarithm: Tensor = log(d) + _first_accepted(propose, streams, is_open, _GAMMA_ROUNDS)
    return logarithm


def _digamma(x: Tensor) -> Any:
    """The slope of log(Gamma(x)), by its asymptotic series at `x + 8`."""
    far = x + 8
    square = 1 / far**2
    tail = square * (1 / 12 - square * (1 / 120 - square * (1 / 252 - square / 240)))
    return log(far) - 0.5 / far - tail - sum(1 / (x + step) for step in range(8))


@functools.cache
def _quadrature() -> tuple[Any, Any]:
    """Gauss-Legendre nodes and weights for the interval from 0 to 1."""
    nodes, weights = np.polynomial.legendre.leggauss(32)
    return (nodes + 1) / 2, weights / 2


def _slope_in_alpha(log_x: Tensor, alpha: Tensor) -> Tensor:
    """How log(x) moves with `alpha`, if x keeps its quantile (Figurnov et al., 2018).

    It is the integral of `(log(t) - digamma(alpha)) * density(t)` from x to either end, over
    `x * density(x)`. Towards the nearer end, no terms cancel.
    """
    log_x, alpha = log_x[..., None], alpha[..., None]
    (nodes, weights), excess, spread = _quadrature(), log_x - _digamma(alpha), 8 / sqrt(alpha)
    # How far log(t) must go from log(x) until the density has vanished.
    reach = where(excess < 0, -spread - 22 / alpha, log1p(spread + 40 / alpha))
    step = reach * nodes
    density = exp(alpha * step - exp(log_x) * expm1(step))
    return reductions.sum((excess + step) * density * reach * weights, -1)


def log_gamma(alpha: Tensor, streams: Tensor) -> Tensor:
    """The logarithms of gamma values, which do not underflow for a small `alpha` as those do."""

    def boosted(alpha: Tensor, streams: Tensor) -> Tensor:
        def rule(gradient: Tensor, alpha: Tensor, streams: Tensor) -> Any:
            return gradient * _slope_in_alpha(boosted(alpha, streams), alpha), None

        return with_rule(
            lambda x, y: _log_gamma_above_one(stop_gradient(x), y), rule, alpha, streams
        )

    # Gamma(alpha) is Gamma(alpha + 1) times a uniform number to the power of 1 / alpha.
    uniform, streams = _next(streams)
    logarithm: Tensor = boosted(alpha + 1, streams) + log(uniform) / alpha
    return logarithm


def _counted(n: Tensor, p: Tensor, streams: Tensor, is_open: Tensor) -> Tensor:
    """By taking the chances of 0, 1, 2 and so on from a uniform number until it is used up."""
    odds, mass = p / (1 - p), exp(n * log1p(-p))

    def step(k: Tensor, mass: Tensor, rest: Tensor, count: Tensor) -> tuple[Tensor, ...]:
        mass *= (n - k + 1) / k * odds
        return k + 1, mass, where(k < n, rest - mass, -1), count + (rest > 0)

    rest = where(is_open, _next(streams)[0] - mass, -1)
    state = as_tensor(1, "float64"), mass, rest, zeros(streams.shape, "float64")
    counts: Tensor = while_loop(lambda *x: reductions.any(x[2] > 0), step, state, _MOST_COUNTED)[3]
    return counts


def _log_factorial(k: Tensor) -> Any:
    """log(k!) but for a constant, by Stirling's series at `k + 4`. It is within 2e-8."""
    far = k + 4
    tail = (1 / 12 - (1 / 360 - 1 / (1260 * far**2)) / far**2) / far
    return (far - 0.5) * log(far) - far + tail - log((k + 1) * (k + 2) * (k + 3))


def _rejected(n: Tensor, p: Tensor, streams: Tensor, is_open: Tensor) -> Tensor:
    """By Hormann's transformed rejection (1993), whose constants these are."""
    deviation, mode, log_odds = sqrt(n * p * (1 - p)), floor((n + 1) * p), log(p / (1 - p))
    b = 1.15 + 2.53 * deviation
    a, scale = 0.0248 * b + 0.01 * p - 0.0873, (2.83 + 5.1 / b) * deviation
    at_mode = _log_factorial(mode) + _log_factorial(n - mode)

    def propose(streams: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        across, streams = _next(streams)
        height, streams = _next(streams)
        margin = 0.5 - abs(across - 0.5)
        k = floor((2 * a / margin + b) * (across - 0.5) + n * p + 0.5)
        is_possible = (k >= 0) & (k <= n)
        k = where(is_possible, k, mode)
        log_mass = at_mode - _log_factorial(k) - _log_factorial(n - k) + (k - mode) * log_odds
        return k, is_possible & (log(height * scale / (a / margin**2 + b)) <= log_mass), streams

    return _first_accepted(propose, streams, is_open, _BINOMIAL_ROUNDS)


def binomial(n: Tensor, p: Tensor, streams: Tensor) -> Tensor:
    """Binomial counts. `n` and `p` broadcast to the shape of the streams."""
    n, p = floor(stop_gradient(n)), stop_gradient(p)
    # Both methods count the rarer outcome.
    is_likely = p > 0.5
    p = where(is_likely, 1 - p, p)
    is_large = (n * p >= _SMALLEST_REJECTED_MEAN) | zeros(streams.shape, "bool")
    rare = where(is_large, _rejected(n, p, streams, is_large), _counted(n, p, streams, ~is_large))
    return where(is_likely, n - rare, rare)
