"""The finite-sample correction that every conformal threshold has."""

import math
import numbers
from fractions import Fraction


def as_share(coverage: float) -> Fraction:
    """`coverage` as a fraction, so that 0.9 of 10 is 9 and not a little more."""
    if not isinstance(coverage, numbers.Real) or not 0 < float(coverage) < 1:
        raise ValueError(
            f"`coverage` must be a number above 0 and below 1, such as 0.9; received {coverage!r}."
        )
    exact = Fraction(float(coverage))
    near = exact.limit_denominator(10**9)
    return near if 0 < near < 1 else exact


def conformal_rank(coverage: float, rows: int, scores_a_row: int = 1) -> int:
    """How many of the held-out scores a threshold must accept.

    A new row is as likely as any held-out one to take each place among them all. So a threshold
    that accepts `coverage` of `rows + 1` rows, counting the new one as missed, accepts the new one
    at least that often.
    """
    share = as_share(coverage)
    rank = math.ceil(share * (rows + 1) * scores_a_row)
    if rank > rows * scores_a_row:
        raise ValueError(
            f"A coverage of {coverage} needs at least {math.ceil(share / (1 - share))} held-out "
            f"rows, but the model was calibrated on {rows}. Call `calibrate` with more rows, or "
            f"ask for a coverage of at most {rows}/{rows + 1}."
        )
    return rank
