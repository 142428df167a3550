"""Stopping before a step makes the model non-finite, and saying why it would."""

import itertools
from collections.abc import Iterable

import numpy as np

from keraslite import ops
from keraslite.backend import checks, dtypes
from keraslite.backend.contract import is_float
from keraslite.backend.frames import current_frame
from keraslite.backend.tensor import Tensor, as_tensor
from keraslite.backend.variables import Variable
from keraslite.layers.layer import Layer
from keraslite.training.data.blocks import Batch
from keraslite.training.data.triples import named_arrays


class NonFiniteError(FloatingPointError, ValueError, RuntimeError):
    """A training step would have made the loss or a weight NaN or infinite, and was undone."""

    def __init__(self, message: str, subject: str = "the loss") -> None:
        super().__init__(message)
        self.subject = subject


def require_finite(losses: Iterable[Tensor], weights: Iterable[Variable]) -> None:
    """Require finite `losses`, and the same of each weight that this dispatch has assigned.

    NaN and infinity survive a sum, and later steps too, so one look at the end is enough.
    """
    frame = current_frame.get()
    assert frame is not None
    named = [("the loss", loss) for loss in losses]
    named += [(f"the weight {x.path!r}", x.read()) for x in weights if x in frame.writes]
    totals: dict[object, Tensor] = {}  # Vectors of one length share a sum, which compiles faster.
    for position, x in enumerate(x for _, x in named if is_float(x.dtype)):
        key, wide = x.shape if x.ndim < 2 else position, dtypes.promote(x.dtype, dtypes.FLOAT32)
        totals[key] = totals[key] + as_tensor(x, wide) if key in totals else as_tensor(x, wide)

    def explain() -> Exception:
        name = next((name for name, x in named if not np.isfinite(x.host()).all()), None)
        return NonFiniteError("The step is not finite.", name or "the weights")

    if totals:
        checks.require(ops.isfinite(sum(map(ops.sum, totals.values()))), explain)


def first_bad_value(batches: Iterable[Batch], first_step: int) -> str | None:
    """Where the first NaN or infinity of these batches lies in the user's data, in words."""
    return next(filter(None, map(_bad_value, batches, itertools.count(first_step))), None)


def _bad_value(batch: Batch, step: int) -> str | None:
    for name, array in named_arrays(batch.data):
        if not is_float(array.dtype) or (finite := np.isfinite(array)).all():
            continue
        row, *rest = map(int, np.unravel_index(finite.argmin(), array.shape))
        value = "NaN" if np.isnan(array[row, *rest]) else f"inf (or too large for {array.dtype})"
        place = f"row {row} of batch {step}" if batch.rows is None else f"row {batch.rows[row]}"
        if rest:
            place += f", column {rest[0]}" if len(rest) == 1 else f", position {tuple(rest)}"
        return f"`{name}` is {value} at {place} (counting from 0)"
    return None


def explained(error: NonFiniteError, model: Layer, batch: Batch, step: int, when: str) -> Exception:
    """The error for the user, from the one that `require_finite` raised at `step`."""
    spoiled = (w for w in model.trainable_weights if not np.isfinite(w.read().host()).all())
    if cause := _bad_value(batch, step):
        cause += ". Remove or fill in such values"
    elif (weight := next(spoiled, None)) is not None:
        return NonFiniteError(f"Cannot train: the weight {weight.path!r} is already NaN or inf.")
    else:
        cause = (
            "the data is finite, so training diverged. Lower the learning rate, scale the inputs "
            "and targets, or clip the gradients"
        )
    return NonFiniteError(
        f"Training stopped at {when}, which would have made {error.subject} non-finite "
        f"(NaN or inf): {cause}. The model keeps its last finite weights."
    )
