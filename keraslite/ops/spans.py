"""The positions that an index or a slice picks along an axis, whose length may be unknown."""

from typing import Any, NamedTuple

from keraslite.backend.contract.sizes import all_known, as_size, larger, smaller

_EVERYTHING = slice(None)


class Span(NamedTuple):
    """The positions that a slice picks, in ascending order and within their axis."""

    start: int
    stop: int
    step: int = 1
    # Whether the slice wants them in the opposite order.
    backwards: bool = False


def from_the_start(position: int, length: int) -> int:
    """A position that, if it is negative, counts from the end of an axis of this length."""
    if type(position) is int:
        return position + length if position < 0 else position
    return position + length * smaller(larger(-position, 0), 1)


def span(key: slice, length: int) -> Span:
    """What `key` picks along an axis of this length, by Python's rules."""
    if key == _EVERYTHING:
        return Span(0, length)
    if all_known(length, key.start, key.stop, key.step):
        picked = range(length)[key]
        ascending = (picked[::-1] if picked.step < 0 else picked) or range(0)
        stop = ascending[-1] + 1 if ascending else 0
        return Span(ascending.start, stop, ascending.step, picked.step < 0)
    step = 1 if key.step is None else as_size(key.step)
    if not step:
        raise ValueError("A slice's step cannot be zero.")
    backwards = step < 0
    first, last = (-1, length - 1) if backwards else (0, length)

    def bound(given: Any, default: int) -> int:
        if given is None:
            return default
        return smaller(larger(from_the_start(as_size(given), length), first), last)

    if not backwards:
        start = bound(key.start, first)
        return Span(start, larger(bound(key.stop, last), start), step)
    start = bound(key.start, last)
    count = larger(-((start - bound(key.stop, first)) // step), 0)
    return Span(smaller(start + (count - 1) * step, start + 1), start + 1, -step, True)
