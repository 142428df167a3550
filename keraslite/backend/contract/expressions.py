"""Integer expressions over named symbols, in a canonical form, so that equal ones compare equal.

An expression is a polynomial. Its factors are symbols, quotients rounded down, and `max(a, 0)`;
remainders, minima and other maxima are written in terms of those. A symbol is at least 1.
"""

import functools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from typing import NamedTuple, TypeAlias


class Factor(NamedTuple):
    """A "symbol" with a name, or the "floordiv" or "max" of two operands."""

    kind: str
    name: str = ""
    operands: tuple["Expression", ...] = ()


Monomial: TypeAlias = tuple[Factor, ...]
# Monomials with their coefficients, in order of degree. The last one is the leading term.
Expression: TypeAlias = tuple[tuple[Monomial, int], ...]
Bounds: TypeAlias = tuple[float, float]

ZERO: Expression = ()


def constant(value: int) -> Expression:
    return (((), value),) if value else ZERO


def symbol(name: str) -> Expression:
    return _alone(Factor("symbol", name))


def _alone(factor: Factor) -> Expression:
    return (((factor,), 1),)


def _collected(terms: Iterable[tuple[Monomial, int]]) -> Expression:
    totals: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        totals[monomial] = totals.get(monomial, 0) + coefficient
    return tuple(sorted(filter(lambda term: term[1], totals.items()), key=_degree_first))


def _degree_first(term: tuple[Monomial, int]) -> tuple[int, Monomial]:
    return len(term[0]), term[0]


def value_of(a: Expression) -> int | None:
    """The integer that `a` is, or None if it holds a symbol."""
    return 0 if not a else None if a[-1][0] else a[0][1]


def sole_factor(a: Expression) -> tuple[Factor, int, int] | None:
    """`(factor, scale, offset)` if `a` is `factor * scale + offset`."""
    offset = a[0][1] if a and not a[0][0] else 0
    if len(a) != 1 + bool(offset) or len(a[-1][0]) != 1:
        return None
    return a[-1][0][0], a[-1][1], offset


def name_of(a: Expression) -> str | None:
    """The name of the symbol that `a` is, or None if it is anything else."""
    parts = sole_factor(a)
    return parts[0].name or None if parts and parts[1:] == (1, 0) else None


def factors(a: Expression) -> Iterator[Factor]:
    return (factor for monomial, _ in a for factor in monomial)


def names_in(a: Expression) -> set[str]:
    inner = (names_in(operand) for factor in factors(a) for operand in factor.operands)
    return {factor.name for factor in factors(a) if factor.name}.union(*inner)


def add(a: Expression, b: Expression) -> Expression:
    return _collected(a + b)


def scaled(a: Expression, scale: int) -> Expression:
    return tuple((monomial, coefficient * scale) for monomial, coefficient in a) if scale else ZERO


def subtract(a: Expression, b: Expression) -> Expression:
    return add(a, scaled(b, -1))


@functools.lru_cache(maxsize=4096)
def multiply(a: Expression, b: Expression) -> Expression:
    return _collected((tuple(sorted(m + n)), c * d) for m, c in a for n, d in b)


def floor_divide(a: Expression, b: Expression) -> Expression:
    if (divisor := value_of(b)) is not None:
        return _divided_by_integer(a, divisor)
    if (ratio := _ratio(a, b)) is not None:
        return _divided_by_integer(*ratio)
    return _alone(Factor("floordiv", operands=(a, b)))


def _divided_by_integer(a: Expression, divisor: int) -> Expression:
    if divisor < 0:
        a, divisor = scaled(a, -1), -divisor
    if not divisor:
        raise ZeroDivisionError("A size cannot be divided by zero.")
    whole = _collected((monomial, c // divisor) for monomial, c in a)
    rest = _collected((monomial, c % divisor) for monomial, c in a)
    common = math.gcd(divisor, *(c for monomial, c in rest if monomial))
    rest, divisor = _collected((monomial, c // common) for monomial, c in rest), divisor // common
    if divisor == 1:
        return add(whole, rest)
    match sole_factor(rest):
        case Factor("floordiv", _, (inner, by)), 1, offset if first := value_of(by):
            merged = _divided_by_integer(add(inner, constant(offset * first)), first * divisor)
            return add(whole, merged)
    return add(whole, _alone(Factor("floordiv", operands=(rest, constant(divisor)))))


def _ratio(a: Expression, b: Expression) -> tuple[Expression, int] | None:
    """`a / b` as a polynomial over an integer, by long division. None if a remainder is left."""
    quotient, denominator = ZERO, 1
    while a:
        (top, c), (bottom, d) = a[-1], b[-1]
        if Counter(bottom) - Counter(top):
            return None
        share = Fraction(c, d)
        term = ((tuple(sorted((Counter(top) - Counter(bottom)).elements())), share.numerator),)
        a = subtract(scaled(a, share.denominator), multiply(term, b))
        quotient = add(scaled(quotient, share.denominator), term)
        denominator *= share.denominator
    return quotient, denominator


def remainder(a: Expression, b: Expression) -> Expression:
    return subtract(a, multiply(b, floor_divide(a, b)))


def maximum(a: Expression, b: Expression) -> Expression:
    return add(b, _positive_part(subtract(a, b)))


def minimum(a: Expression, b: Expression) -> Expression:
    return subtract(a, _positive_part(subtract(a, b)))


def _positive_part(a: Expression) -> Expression:
    low, high = bounds(a)
    if low >= 0 or high <= 0:
        return a if low >= 0 else ZERO
    if a[-1][1] < 0:
        return add(a, _positive_part(scaled(a, -1)))
    match sole_factor(a):
        case Factor("max", _, (inner, _)), 1, offset:
            return _positive_part(add(inner, constant(offset)))
    return _alone(Factor("max", operands=(a, ZERO)))


def without_common_symbols(a: Expression) -> Expression:
    """`a` over the symbols that all its terms share. That keeps its sign, as they are positive."""
    counts = [Counter(factor for factor in monomial if factor.name) for monomial, _ in a]
    shared = functools.reduce(Counter.__and__, counts) if counts else Counter()
    return _collected((tuple(sorted((Counter(m) - shared).elements())), c) for m, c in a)


def substitute(a: Expression, values: Mapping[str, Expression]) -> Expression:
    """`a` with these symbols replaced, also within what replaces them."""
    return _substituted(a, tuple(values.items())) if values else a


# A Python loop over a size asks for the same few expressions in each of its passes.
@functools.lru_cache(maxsize=4096)
def _substituted(a: Expression, pairs: tuple[tuple[str, Expression], ...]) -> Expression:
    values = dict(pairs)

    def replaced(factor: Factor) -> Expression:
        if factor.name:
            known = factor.name in values
            return substitute(values[factor.name], values) if known else _alone(factor)
        first, second = (substitute(operand, values) for operand in factor.operands)
        return (maximum if factor.kind == "max" else floor_divide)(first, second)

    terms = (functools.reduce(multiply, map(replaced, monomial), constant(c)) for monomial, c in a)
    return functools.reduce(add, terms, ZERO)


@functools.lru_cache(maxsize=4096)
def bounds(a: Expression) -> Bounds:
    """Limits that the value of `a` never passes. They need not be the tightest."""
    terms = [functools.reduce(_product, [(c, c), *map(_factor_bounds, m)]) for m, c in a]
    low, high = sum(term[0] for term in terms), sum(term[1] for term in terms)
    compound = [(m[0], c) for m, c in a if len(m) == 1 and not m[0].name]
    # Each maximum doubles the cases to consider, so sums of many keep the plain limits.
    if 0 < len(compound) <= 2:
        inner_low, inner_high = _bounds_through(a, *compound[-1])
        return max(low, inner_low), min(high, inner_high)
    return low, high


def _product(a: Bounds, b: Bounds) -> Bounds:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def _factor_bounds(factor: Factor) -> Bounds:
    if factor.name:
        return 1, math.inf
    (low, high), (least_divisor, _) = map(bounds, factor.operands)
    if factor.kind == "max":
        return 0, high
    return (0, high) if low >= 0 and least_divisor >= 0 else (-math.inf, math.inf)


def _bounds_through(a: Expression, factor: Factor, coefficient: int) -> Bounds:
    """Limits from opening up one term, whose operands may cancel against the other terms."""
    rest = subtract(a, scaled(_alone(factor), coefficient))
    opened = scaled(factor.operands[0], coefficient)
    if factor.kind == "max":
        lows, highs = zip(bounds(rest), bounds(add(rest, opened)), strict=True)
        pick = max if coefficient > 0 else min
        return pick(lows), pick(highs)
    if (divisor := value_of(factor.operands[1])) is None:
        return -math.inf, math.inf
    low, high = bounds(add(scaled(rest, divisor), opened))
    # Rounding down takes from 0 to `divisor - 1` off the dividend.
    lost = coefficient * (divisor - 1)
    low, high = low - max(lost, 0), high - min(lost, 0)
    return (
        low if math.isinf(low) else -(-low // divisor),
        high if math.isinf(high) else high // divisor,
    )


def text(a: Expression) -> str:
    """`a` as Python source."""

    def spelled(factor: Factor) -> str:
        template = "max({}, {})" if factor.kind == "max" else "(({}) // ({}))"
        return factor.name or template.format(*map(text, factor.operands))

    terms = [[str(c)] * (c != 1 or not m) + [*map(spelled, m)] for m, c in reversed(a)]
    return " + ".join(map(" * ".join, terms)) or "0"
