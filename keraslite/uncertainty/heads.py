"""What each output of a model stands for, which its compiled loss tells."""

import contextlib
import functools
from types import FunctionType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from keraslite import losses
from keraslite.backend import tree
from keraslite.losses.inferred import InferredCrossentropy
from keraslite.serialization import registry

if TYPE_CHECKING:
    from keraslite.training.trainer import Trainer

Floats = NDArray[np.float64]


class Head(NamedTuple):
    """One of several "classes", independent "labels", or one of three kinds of regression."""

    kind: Literal["classes", "labels", "point", "gaussian", "quantiles"]
    from_logits: bool = False
    # The axis of the classes.
    axis: int = -1
    ignore_class: int | None = None
    quantiles: tuple[float, ...] = ()

    @property
    def is_regression(self) -> bool:
        return self.kind not in ("classes", "labels")

    def blocks(self, outputs: Floats) -> list[Floats]:
        """A regression's outputs, in parts that are each shaped like the targets."""
        count = 2 if self.kind == "gaussian" else len(self.quantiles) or 1
        if outputs.shape[-1] % count:
            raise ValueError(
                f"The loss needs {count} units for each target, but the outputs have "
                f"{outputs.shape[-1]}."
            )
        return np.split(outputs, count, -1)

    def center(self, outputs: Floats) -> Floats:
        """A regression's prediction: its mean, or the median between its quantiles."""
        blocks = self.blocks(outputs)
        if self.kind != "quantiles":
            return blocks[0]
        shares = [np.interp(0.5, self.quantiles, row) for row in np.eye(len(blocks))]
        return np.tensordot(shares, blocks, 1)

    def variances(self, outputs: Floats) -> Floats:
        """The squared noise that a regression predicts below its center and above, stacked."""
        blocks = self.blocks(outputs)
        if self.kind == "quantiles":
            ends: Floats = np.stack([np.min(blocks, 0), np.max(blocks, 0)])
            return np.square(ends - self.center(outputs))
        if self.kind == "gaussian":  # The limit keeps sums and powers of these finite.
            return np.stack([np.exp(np.minimum(blocks[1], 200))] * 2)
        return np.zeros((2, *outputs.shape))


class Output(NamedTuple):
    """One output for one batch."""

    values: NDArray[Any]
    mask: NDArray[np.bool_] | None
    # The softmax or sigmoid that it came from, and the axis of that.
    activation: str | None
    axis: int | None
    # Only for an output that is known to classify.
    logits: NDArray[Any] | None


def heads_of(model: "Trainer", structure: Any, outputs: list[Output | None]) -> list[Head | None]:
    """The head of each of the `outputs`, which are nested like `structure`. None has no loss."""
    objective = model._keras_engine.objective
    given = [None] * len(outputs)
    if objective.loss:
        given = objective.outputs(structure).spread(objective.loss.resolve(), "loss")
    elif not model.compiled and not all(x is None or x.activation for x in outputs):
        raise ValueError(
            "Call `compile()` before `calibrate()`: the loss says whether an output is a "
            "regression or holds logits."
        )
    return [
        None if output is None or (objective.loss and loss is None) else _head(loss, output)
        for loss, output in zip(given, outputs, strict=True)
    ]


def _parts_of(loss: Any) -> tuple[Any, dict[str, Any]]:
    """The function behind a loss, if it has one, and those of its options that describe outputs."""
    is_function = isinstance(loss, FunctionType | functools.partial)
    function = loss if is_function else getattr(loss, "fn", None)
    names = "from_logits", "axis", "ignore_class", "quantiles"
    options = {name: getattr(loss, name) for name in names if hasattr(loss, name)}
    if isinstance(function, functools.partial):
        return function.func, function.keywords | options
    return function, options


def units_of(loss: Any) -> frozenset[tuple[bool, Head]] | None:
    """What the units of the losses in `loss` hold: logits or not, and which parts of a regression.

    None if there is no loss, or one that is a user's.
    """
    found = set()
    for item in filter(None, tree.flatten(loss)):
        with contextlib.suppress(ValueError):  # Only `compile` knows names such as "crossentropy".
            item = losses.get(item)
        function, options = _parts_of(item)
        if registry.family_of(function) is None:
            return None
        found.add((bool(options.get("from_logits")), regression_head(item)))
    return frozenset(found) or None


def regression_head(loss: Any) -> Head:
    """The head of an output that is known to be a regression."""
    function, options = _parts_of(loss)
    if function is losses.gaussian_negative_log_likelihood:
        return Head("gaussian")
    if function is losses.quantile:
        levels = options.get("quantiles", losses.distributions.DEFAULT_QUANTILES)
        return Head("quantiles", quantiles=tuple(np.ravel(levels).tolist()))
    return Head("point")


def _head(loss: Any, output: Output) -> Head:
    function, options = _parts_of(loss)
    is_built_in = registry.family_of(function) is not None
    name = function.__name__ if function and is_built_in else ""
    from_logits = bool(options.get("from_logits", "hinge" in name))
    if isinstance(loss, InferredCrossentropy) or not is_built_in:
        # A user's loss says little, so the activation decides.
        is_class = output.activation or from_logits or isinstance(loss, InferredCrossentropy)
        is_wide = output.values.ndim > 1 and output.values.shape[-1] > 1
        is_softmax = output.activation == "softmax" or (is_wide and not output.activation)
        name = "" if not is_class else "categorical" if is_softmax else "binary"
    if "categorical" in name or name == "kl_divergence":
        axis = output.axis if output.activation == "softmax" else options.get("axis", -1)
        return Head("classes", from_logits, axis or -1, options.get("ignore_class"))
    if "binary" in name or "hinge" in name or name in ("dice", "tversky"):
        return Head("labels", from_logits)
    return regression_head(loss)
