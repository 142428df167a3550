"""The metrics that `compile` describes."""

from collections.abc import Callable
from typing import Any, NamedTuple

from keraslite import metrics
from keraslite.backend import tree
from keraslite.serialization import deserialize_keras_object
from keraslite.training.compiled_loss import crossentropy, kind_of_targets, name_of
from keraslite.training.outputs import Outputs, unique


def accuracy(y_true: Any, y_pred: Any) -> Any:
    return getattr(metrics, f"{kind_of_targets(y_true, y_pred)}_accuracy")(y_true, y_pred)


_BY_SHAPE = {
    "accuracy": accuracy,
    "acc": accuracy,
    "crossentropy": crossentropy,
    "ce": crossentropy,
}


class _ByShape(metrics.MeanMetricWrapper):
    """Chooses at each trace, so that a call with wrong targets leaves no wrong choice behind."""

    _checks_itself = True

    def __init__(self, name: str) -> None:
        super().__init__(_BY_SHAPE[name.lower()], name=name)
        self._direction = "up" if self.fn is accuracy else "down"


def _resolve(identifier: Any) -> Any:
    if identifier is None or isinstance(identifier, metrics.Metric):
        return identifier
    if isinstance(identifier, str) and identifier.lower() in _BY_SHAPE:
        return _ByShape(identifier)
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

    `match(y, y_pred)` gives the model's outputs and the target of each.
    """

    _unwatched = metrics.Metric._unwatched | {"_match"}

    def __init__(
        self, plain: Any, weighted: Any, match: Callable[[Any, Any], tuple[Outputs, list[Any]]]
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
        outputs, targets = self._match(y, y_pred)
        self.build(outputs)
        weights = outputs.spread(sample_weight, "sample_weight")
        for metric, key, position, weighted in self._entries:
            if targets[position] is None:
                raise ValueError(
                    f"The metric {key!r} needs targets, but `y` has none for "
                    f"{outputs.label(position)}."
                )
            weight = weights[position] if weighted else None
            metric.update_state(targets[position], outputs.values[position], sample_weight=weight)

    def reset_state(self) -> None:
        for metric in self.metrics:
            metric.reset_state()

    def result(self) -> dict[str, Any]:
        return {entry.key: entry.metric.result() for entry in self._entries}
