"""Checks on tensor values that also work in compiled code."""

from collections.abc import Callable

import numpy as np

from keraslite.backend.contract import is_float
from keraslite.backend.contract.sizes import at_most, identical, larger
from keraslite.backend.frames import Mode, mode, observer
from keraslite.backend.tensor import Tensor, as_tensor, primitive
from keraslite.backend.variables import Variable

# Compiled code cannot raise, so it lowers this flag, which is threaded like any Variable but
# never committed. The caller then runs the function eagerly, where the same check raises.
ALL_PASSED = Variable(np.True_, trainable=False, name="checks_passed")


def require(condition: Tensor, explain: Callable[[], Exception]) -> None:
    """Raise `explain()` unless `condition` holds everywhere. `explain` may read tensor values."""
    # A check changes no result, so it goes unobserved.
    if observer.get() or identical(condition.size, 0):
        return
    if mode() is Mode.EAGER:
        if not condition.host().all():
            raise explain()
        return
    if condition.ndim:
        condition = primitive("min", condition, axes=tuple(range(condition.ndim)))
    ALL_PASSED.assign(primitive("minimum", ALL_PASSED.read(), condition))


def require_in_range(indices: Tensor, low: int, high: int, describe: Callable[[int], str]) -> None:
    """Require `low <= indices < high`. `describe(first_bad_value)` words the error."""

    def explain() -> Exception:
        values = indices.host()
        inside = (values >= low) & (values < high)  # False for NaN too.
        return IndexRangeError(describe(values[~inside][0].item()))

    if indices.is_constant:
        if indices.size and not _within(
            low, indices.raw.min().item(), indices.raw.max().item(), high
        ):
            raise explain()
        return
    wide = indices
    if indices.dtype.itemsize < 4:
        wide = as_tensor(indices, "float32" if is_float(indices.dtype) else "int32")
    floor = larger(low, 0) if wide.dtype.kind == "u" else low
    require((wide >= floor) & (wide < high), explain)


def _within(low: int, least: float, greatest: float, high: int) -> bool:
    if isinstance(least, int) and isinstance(greatest, int):
        return at_most(low, least) and at_most(greatest + 1, high)
    return low <= least <= greatest < high


class IndexRangeError(IndexError, ValueError):
    """An index or a label is out of range. NumPy users expect the one, Keras users the other."""


def require_whole(values: Tensor, noun: str, count: int) -> None:
    """Require floats that stand for indices below `count` to have no fraction."""

    def explain() -> Exception:
        host = values.host()
        bad = host[host != np.floor(host)][0]
        return ValueError(f"The {noun} {bad} is not a whole number from 0 to {count - 1}.")

    if is_float(values.dtype):
        # A symbolic tensor may say 16 bits where the real run keeps the indices wide.
        if values.dtype.itemsize == 2 and mode() is not Mode.ABSTRACT:
            exact = 2048 if values.dtype == np.float16 else 256
            if count - 1 > exact:
                raise ValueError(
                    f"Each {noun} is {values.dtype}, which rounds whole numbers above {exact}, but "
                    f"they run to {count - 1}. Pass integers, or declare Input(dtype='int32')."
                )
        require(values == primitive("floor", values), explain)


def as_indices(values: Tensor, count: int, noun: str, reason: str) -> Tensor:
    """`values` as int32, required to be whole numbers from 0 to `count - 1`."""

    def describe(bad: float) -> str:
        return f"The {noun} {bad} is outside the valid range, 0 to {count - 1}: {reason}."

    require_whole(values, noun, count)
    require_in_range(values, 0, count, describe)
    return as_tensor(values, "int32")
