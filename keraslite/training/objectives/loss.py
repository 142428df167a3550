"""The loss that `compile` describes, and its running mean."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from keraslite import losses, metrics, ops
from keraslite.backend import tree
from keraslite.backend.frames import adding_up_rows, observer
from keraslite.backend.naming import snake_case
from keraslite.backend.tensor import Tensor
from keraslite.backend.watching import Watched
from keraslite.losses.inferred import InferredCrossentropy, crossentropy
from keraslite.serialization import deserialize_keras_object
from keraslite.training.objectives.outputs import Outputs, unique


class Term(NamedTuple):
    """A part of a batch's loss that is a mean over `weight` things, such as the unmasked steps."""

    value: Tensor
    weight: Tensor


class TermSum(Tensor):
    """A loss that is the sum of `terms` and a rest.

    It follows the arithmetic of a user's `compute_loss` for as long as that stays true.
    """

    __slots__ = ("terms",)

    def __init__(self, total: Tensor, terms: list[Term]) -> None:
        super().__init__(total.raw, total.backend)
        self.terms = terms

    @property
    def value(self) -> Tensor:
        return Tensor(self.raw, self.backend)

    def __add__(self, other: Any) -> "TermSum":
        return TermSum(ops.add(self, other), self.terms + getattr(other, "terms", []))

    def __sub__(self, other: Any) -> Any:
        return self + other * -1

    def __mul__(self, factor: Any) -> "TermSum":
        return TermSum(self.value * factor, [Term(x * factor, n) for x, n in self.terms])

    def __truediv__(self, divisor: Any) -> "TermSum":
        return TermSum(self.value / divisor, [Term(x / divisor, n) for x, n in self.terms])

    __radd__, __rmul__ = __add__, __mul__


class LossTracker(metrics.Mean):
    """The mean loss so far, which does not depend on how the samples were batched.

    Batches count by their rows, except for the terms of a `TermSum`, which have their own weights.
    """

    def __init__(self) -> None:
        super().__init__(name="loss")
        self._parts: list[metrics.Mean] = []

    def record(self, loss: Tensor, rows: int) -> None:
        if observer.get():  # The row proof needs to know only that these totals are added to.
            with adding_up_rows():
                return self.update_state(0.0)
        terms: Sequence[Term] = () if loss.ndim else getattr(loss, "terms", ())
        self._parts.extend(metrics.Mean(name="part") for _ in terms[len(self._parts) :])
        loss = ops.mean(loss) if loss.ndim else loss.value
        for part, term in zip(self._parts, terms, strict=False):
            part.update_state(*term)
            loss = loss - term.value
        self.update_state(loss, rows)

    def result(self) -> Any:
        return sum((part.result() for part in self._parts), super().result())


def name_of(identifier: Any) -> str:
    """What the logs call a loss or metric that was given as a string or a function."""
    if isinstance(identifier, str):
        return identifier
    name = getattr(identifier, "name", None) or getattr(identifier, "__name__", None)
    return snake_case((name or type(identifier).__name__).strip("<>"))


def _resolve(identifier: Any) -> Any:
    if identifier is None:
        return None
    if isinstance(identifier, str) and identifier.lower() in ("crossentropy", "ce"):
        return InferredCrossentropy(crossentropy, name=identifier)
    loss = losses.get(identifier)
    if isinstance(loss, losses.Loss):
        return loss
    return losses.LossFunctionWrapper(loss, name=name_of(identifier))


class CompileLoss(Watched):
    """The weighted sum of each output's loss. With several, `means` has a mean of each."""

    _keras_unwatched = frozenset({"means"})

    def __init__(self, loss: Any, loss_weights: Any) -> None:
        self.loss, self.loss_weights = loss, loss_weights
        self.means: dict[int, metrics.Mean] = {}
        self._resolved: tuple[Any, Any] = (None, None)

    def resolve(self) -> Any:
        """`loss` with a Loss for each name or function. It follows edits of a list or a dict."""
        if (key := tree.split(self.loss)) != self._resolved[0]:
            self._resolved = key, tree.map_structure(_resolve, deserialize_keras_object(self.loss))
        return self._resolved[1]

    def build(self, outputs: Outputs) -> dict[int, Any]:
        """The loss of each output that has one, by position. It tells `outputs` which those are."""
        self._keras_watch()
        given = outputs.spread(resolved := self.resolve(), "loss")
        scored = {position: loss for position, loss in enumerate(given) if loss is not None}
        if isinstance(resolved, dict) and isinstance(outputs.structure, dict):
            # The order of the user's dict is that of the list that `evaluate` returns.
            ranks = {key: rank for rank, key in enumerate(resolved)}
            order = sorted(scored, key=lambda position: ranks.get(outputs.paths[position][0], 0))
            scored = {position: scored[position] for position in order}
        for position, loss in scored.items():
            if len(scored) > 1 and position not in self.means:
                taken = [mean.name for mean in self.means.values()]
                name = unique(f"{outputs.name(position, loss.name)}_loss", taken)
                self.means[position] = metrics.Mean(name=name)
        outputs.scored = scored
        return scored

    def __call__(self, outputs: Outputs, y: Any, sample_weight: Any) -> list[Tensor]:
        scored, targets = self.build(outputs), outputs.targets(y)
        factors = outputs.spread(self.loss_weights, "loss_weights")
        weights = outputs.spread(sample_weight, "sample_weight")
        values = []
        for position, loss in scored.items():
            y_true, y_pred, label = targets[position], outputs.values[position], outputs.label
            if y_true is None:
                raise ValueError(
                    f"The model's {label(position)} has a loss, but `y` gives it no targets."
                )
            try:
                value, count = loss.value_and_count(y_true, y_pred, weights[position])
            except ValueError as error:
                error.add_note(f"  in the loss of {label(position)}")
                raise
            if position in self.means:
                with adding_up_rows():
                    self.means[position].update_state(value, count)
            value = value if factors[position] is None else value * factors[position]
            # A count that is a constant follows from the shapes, so the rows stand for it.
            values.append(value if count.is_constant else TermSum(value, [Term(value, count)]))
        return values
