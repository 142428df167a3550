"""The metrics that `compile` describes."""

from collections.abc import Callable
from typing import Any, NamedTuple

from keraslite import metrics
from keraslite.backend import tree
from keraslite.backend.copies import copied
from keraslite.metrics.inferred import Inferred
from keraslite.serialization import deserialize_keras_object
from keraslite.training.objectives.loss import name_of
from keraslite.training.objectives.outputs import Outputs, unique


def _resolve(identifier: Any) -> Any:
    if identifier is None or isinstance(identifier, metrics.Metric):
        return identifier
    if isinstance(identifier, str) and identifier.lower() in (
        "accuracy",
        "acc",
        "crossentropy",
        "ce",
    ):
        return Inferred(identifier)
    found = metrics.get(identifier)
    if not isinstance(found, metrics.Metric):
        return metrics.MeanMetricWrapper(found, name=name_of(identifier))
    if isinstance(identifier, str):
        found.name = identifier
    return found


class Entry(NamedTuple):
    """A metric, its key in the logs, and the position of the output that it measures."""

    metric: Any
    key: str
    position: int
    weighted: bool


class CompileMetrics(metrics.Metric):
    """All the metrics given to `compile`, as one whose result is a dict.

    `match(y_pred)` gives the model's outputs, and the loss of each that has one.
    """

    _keras_unwatched = metrics.Metric._keras_unwatched | {"_match"}

    def __init__(
        self, plain: Any, weighted: Any, match: Callable[[Any], tuple[Outputs, dict[int, Any]]]
    ) -> None:
        super().__init__(name="compile_metrics")
        self._given = {"metrics": plain, "weighted_metrics": weighted}
        for argument, given in self._given.items():
            if given is not None and not tree.is_nested(given):
                raise ValueError(
                    f"`{argument}` must be a list or a dict, as in {argument}=[{given!r}]."
                )
            self._given[argument] = tree.map_structure(_resolve, deserialize_keras_object(given))
        self._match = match
        self._entries: list[Entry] = []

    @property
    @copied
    def metrics(self) -> list[Any]:
        return [entry.metric for entry in self._entries]

    @property
    def variables(self) -> list[Any]:
        return [variable for metric in self.metrics for variable in metric.variables]

    def build(self, outputs: Outputs) -> None:
        if self._entries:
            return
        entries: dict[str, Entry] = {}
        for argument, given in self._given.items():
            weighted = argument == "weighted_metrics"
            groups = outputs.spread(given or None, argument, lambda x: isinstance(x, list | tuple))
            for position, group in enumerate(groups):
                output = outputs.name(position) if len(outputs) > 1 else None
                prefix = f"{output}_" if output else ""
                for metric in (x for x in tree.flatten(group) if x is not None):
                    key = prefix + metric.name
                    key = f"{prefix}weighted_{metric.name}" if weighted and key in entries else key
                    if any(entry.metric is metric for entry in entries.values()):
                        raise ValueError(
                            f"One metric object, {metric.name!r}, was given twice, so it would "
                            "mix both uses. Make one for each."
                        )
                    key = unique(key, entries)
                    entries[key] = Entry(metric, key, position, weighted)
        self._entries.extend(entries.values())

    def update_state(self, y: Any, y_pred: Any, sample_weight: Any = None) -> None:
        outputs, scored = self._match(y_pred)
        self.build(outputs)
        targets, weights = outputs.targets(y), outputs.spread(sample_weight, "sample_weight")
        for metric, key, position, weighted in self._entries:
            y_true, y_pred, loss = targets[position], outputs.values[position], scored.get(position)
            if y_true is None:
                raise ValueError(
                    f"The metric {key!r} needs targets, but `y` has none for "
                    f"{outputs.label(position)}."
                )
            if isinstance(metric, Inferred):
                metric.loss = loss
            y_pred = y_pred if loss is None else loss.outputs_for_metrics(y_true, y_pred)
            weight = weights[position] if weighted else None
            metric.update_state(y_true, y_pred, sample_weight=weight)

    def reset_state(self) -> None:
        # Before the first step there are no entries, but a given metric may have been used.
        used = (x for x in tree.flatten(self._given) if x is not None and x.variables)
        for metric in self.metrics or used:
            metric.reset_state()

    def result(self) -> dict[str, Any]:
        return {entry.key: entry.metric.result() for entry in self._entries}
