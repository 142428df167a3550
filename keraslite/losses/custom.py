"""Targets for a user's own loss or metric, which may well want them unlike its outputs.

So the shapes alone decide nothing. The function is first run on shapes, to see what it broadcasts.
"""

import weakref
from collections.abc import Callable, Hashable
from typing import Any

from keraslite.backend.contract import Shape
from keraslite.backend.contract.sizes import estimate, identical
from keraslite.backend.tensor import Tensor
from keraslite.losses.broadcasts import Broadcasts
from keraslite.losses.targets import aligned, mismatch

# For each loss or metric, the shapes of samples for which targets like the outputs have passed.
# Eager calls would otherwise run the function twice each time.
_passed: weakref.WeakKeyDictionary[Hashable, set[Shape]] = weakref.WeakKeyDictionary()


def custom_pair(
    owner: str,
    fn: Callable[..., Any],
    y_true: Tensor,
    y_pred: Tensor,
    sample_weight: Any = None,
) -> tuple[Tensor, Tensor]:
    """The pair to give `fn`: as it is if `fn` can take that, or else aligned, or else refused."""
    targets, outputs = aligned(y_true, y_pred, sample_weight)
    is_alike = identical(y_true.shape, y_pred.shape)
    can_align = not identical((targets.shape, outputs.shape), (y_true.shape, y_pred.shape))
    holder, sample = getattr(fn, "__self__", None), tuple(map(estimate, y_pred.shape[1:]))
    remembers = is_alike and not can_align and holder is not None and isinstance(holder, Hashable)
    if remembers and sample in _passed.get(holder, ()):
        return y_true, y_pred
    given = Broadcasts(fn, y_true, y_pred)
    if can_align and _prefers_aligned(given, lambda: Broadcasts(fn, targets, outputs), is_alike):
        return targets, outputs
    if given.clash is not None:
        raise ValueError(
            f"{owner} would broadcast shape {given.clash[0]} against {given.clash[1]}, and so mix "
            f"each sample with the others. It was given targets {y_true.shape} and outputs "
            f"{y_pred.shape}. Give both tensors the same axes, with ops.squeeze or `x[:, None]`."
        )
    if given.repeats_targets:
        remedy = (
            "It would broadcast them, and treat every output alike. If that is meant, repeat them "
            "to the full shape."
        )
        raise mismatch(owner, y_true, y_pred, remedy)
    if remembers:
        _passed.setdefault(holder, set()).add(sample)
    return y_true, y_pred


def _prefers_aligned(
    given: Broadcasts, if_aligned: Callable[[], Broadcasts], is_alike: bool
) -> bool:
    if not given.is_sound:
        other = if_aligned()
        return other.is_sound or (other.needs_values and other.clash is None and not is_alike)
    # A function that reduces the last axis of a vector meant the samples' values, not the batch.
    if given.reduces_targets_alone or (is_alike and given.batch_reductions):
        other = if_aligned()
        return other.is_sound and len(other.batch_reductions) < len(given.batch_reductions)
    return False
