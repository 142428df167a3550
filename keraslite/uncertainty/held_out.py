"""Pairing one batch of an output with its targets, as rows that each count the same."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from keraslite.backend import checks
from keraslite.backend.tensor import Tensor
from keraslite.losses import targets
from keraslite.uncertainty.heads import Floats, Head, Output

# The steps of a sequence, or the pixels of an image, are not independent. So each row is
# represented by this many, drawn at random, however many it has.
DRAWS_A_ROW = 16


def with_columns(head: Head, output: Output, array: NDArray[Any]) -> Floats:
    """`array`, whose last axes are those of `output`, with its classes or columns last."""
    array = array.astype(np.float64)
    if head.kind == "classes":
        return np.moveaxis(array, head.axis % output.values.ndim - output.values.ndim, -1)
    return array[..., None] if lacks_columns(head, output) else array


def lacks_columns(head: Head, output: Output) -> bool:
    """Whether the output has one number for each row, or for each step of its mask."""
    rank = output.values.ndim
    is_bare = rank == 1 or (output.mask is not None and output.mask.ndim == rank)
    return is_bare and head.kind in ("point", "labels")


class Picks(NamedTuple):
    """The places in a batch that stand for its rows: `rows` is (n, 1), and `steps` (n, draws)."""

    rows: NDArray[np.intp]
    steps: NDArray[np.intp]

    def of(self, array: NDArray[Any]) -> NDArray[Any]:
        """(n, draws, columns), from an array of (rows, ..., columns)."""
        picked: NDArray[Any] = array.reshape(len(array), -1, array.shape[-1])[self.rows, self.steps]
        return picked


def picked_targets(
    head: Head, output: Output, y: Any, weights: Any, generator: np.random.Generator
) -> tuple[Picks, NDArray[Any]]:
    """Places that are not masked, and the targets there: numbers, or a flag for each class."""
    values = with_columns(head, output, output.values)
    shape = (head.center(values) if head.is_regression else values).shape
    counts = np.ones(shape[:-1], bool)
    for factors in (output.mask, weights):
        if factors is not None:
            counts &= _spread(factors != 0, counts.shape)
    is_sparse = head.kind == "classes" and y.shape != output.values.shape
    y = _shaped(head, output, y, (*shape[:-1], 1) if is_sparse else shape, is_sparse)
    if is_sparse and head.ignore_class is not None:
        counts &= y[..., 0] != head.ignore_class
    if head.kind == "classes" and not is_sparse:  # A row of zeros is padding, as for the loss.
        counts &= y.any(-1)
    picks = _picks(
        counts.reshape(len(counts), -1), generator, DRAWS_A_ROW if counts.ndim > 1 else 1
    )
    y = picks.of(y)
    require_finite(y, "The held-out targets")
    if head.is_regression:
        return picks, y
    if is_sparse:
        return picks, targets.class_indices(Tensor(y), shape[-1]).host() == np.arange(shape[-1])
    if head.kind == "classes":
        if ((y >= 1).sum(-1) > 1).any():
            raise ValueError(
                "A held-out row has several labels, but by its loss this output picks one class. "
                "For independent labels, compile with binary_crossentropy."
            )
        return picks, y.argmax(-1)[..., None] == np.arange(shape[-1])
    if (foreign := y[(y < -1) | (y > 1)]).size:  # Hinge losses write the class 0 as -1.
        raise checks.IndexRangeError(
            f"The label {foreign[0]:g} is outside the valid range, 0 to 1: this output is "
            "calibrated as a probability. For a regression, compile with a loss such as 'mse'."
        )
    return picks, y >= 0.5


def require_finite(array: Floats, noun: str) -> None:
    if not np.isfinite(array).all():
        raise ValueError(f"{noun} hold NaN or infinity. Leave out or repair those rows.")


def _spread(flags: NDArray[np.bool_], shape: tuple[int, ...]) -> NDArray[np.bool_]:
    flags = np.asarray(flags.any(tuple(range(len(shape), flags.ndim))))
    return flags.reshape(flags.shape + (1,) * (len(shape) - flags.ndim))


def _shaped(head: Head, output: Output, y: Any, shape: tuple[int, ...], is_sparse: bool) -> Floats:
    if head.kind == "classes" and not is_sparse:
        return with_columns(head, output, y)
    if [n for n in y.shape if n != 1] != [n for n in shape if n != 1]:
        raise ValueError(
            f"The targets have shape {y.shape}, but outputs of shape {output.values.shape} need "
            f"{shape[:-1] if is_sparse else shape}. The compiled loss says what an output means: "
            "for logits, compile with a cross-entropy that has from_logits=True."
        )
    return np.reshape(y, shape).astype(np.float64)


def _picks(counts: NDArray[np.bool_], generator: np.random.Generator, draws: int) -> Picks:
    """For each row that has steps that count, `draws` of those steps, with replacement."""
    totals = counts.sum(1, keepdims=True)
    places = (generator.random((len(counts), draws)) * totals).astype(np.intp)
    steps = np.take_along_axis(np.argsort(~counts, 1, kind="stable"), places, 1)
    rows = np.flatnonzero(totals)
    return Picks(rows[:, None], steps[rows])
