"""Class labels in targets: weighting them, and noticing one that training never sees."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keraslite import arguments
from keraslite.backend import tree
from keraslite.training.data.triples import named_leaves
from keraslite.training.objectives.outputs import Outputs


def _labels(y: NDArray[Any], one_hot: bool) -> NDArray[Any]:
    if y.ndim > 1 and y.shape[-1] == 1:
        return y[..., 0]
    labels: NDArray[Any] = y.argmax(-1) if y.ndim > 1 and one_hot else y
    return labels


def _is_table(value: Any) -> bool:
    return isinstance(value, dict) and not any(map(tree.is_nested, value.values()))


def _checked_table(table: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """The classes in order, and their weights."""
    if not isinstance(table, Mapping) or not all(_is_class(key) for key in table):
        raise ValueError(
            "`class_weight` must map class numbers to weights, as in {0: 1.0, 1: 5.0}; "
            f"received {table!r:.80}."
        )
    pairs = sorted(
        (int(key), arguments.number(f"class_weight[{key}]", float(weight), 0))
        for key, weight in table.items()
    )
    # The last entry takes the labels above every listed class.
    classes, weights = zip(*pairs, (np.inf, 1.0), strict=True)
    return np.array(classes), np.array(weights)


def _is_class(key: Any) -> bool:
    return key.isdecimal() if isinstance(key, str) else int(key) == key


class ClassWeights:
    """Turns targets into sample weights. A class that is not listed has weight 1.

    `outputs_for(x, y)` gives the model's outputs, whose ranks tell labels from one-hot rows.
    """

    def __init__(self, class_weight: Any, outputs_for: Callable[[Any, Any], Outputs]) -> None:
        self._class_weight, self._outputs_for = class_weight, outputs_for
        self._outputs: Outputs | None = None

    def __call__(self, x: Any, y: Any, dtype: Any) -> Any:
        if y is None:
            raise ValueError("`class_weight` needs targets, but `y` is None.")
        if (outputs := self._outputs) is None:
            outputs = self._outputs_for(x, y)
            self._tables, self._outputs = self._spread(outputs), outputs
        weights: list[Any] = []
        for table, target, output in zip(
            self._tables, outputs.targets(y), outputs.values, strict=True
        ):
            if table is None or target is None:
                weights.append(None)
                continue
            labels = np.rint(_labels(target, target.ndim == output.ndim).astype(float))
            classes, factors = table
            places = np.searchsorted(classes, labels).clip(max=len(classes) - 1)
            weights.append(np.where(classes[places] == labels, factors[places], 1).astype(dtype))
        return tree.pack_sequence_as(outputs.structure, weights)

    def _spread(self, outputs: Outputs) -> list[Any]:
        if len(outputs) > 1 and _is_table(self._class_weight):
            raise ValueError(
                f"The model has {len(outputs)} outputs, so `class_weight` must say which it is "
                "for: give a dict of dicts by output name, or a list with None for the others."
            )
        given = [self._class_weight]
        if len(outputs) > 1 or isinstance(self._class_weight, dict):
            given = outputs.spread(self._class_weight, "class_weight", _is_table)
        return [table if table is None else _checked_table(table) for table in given]


def warn_of_missing_classes(y: Any, split: int, classifies: bool) -> None:
    """Warn if some class occurs only from row `split` on.

    Unless the loss is known to classify, the targets must look like a few classes in order.
    """
    for name, array in named_leaves(y, "y"):
        if len(array.shape) > 2 or array.dtype.kind not in "biuf":
            continue
        targets = array[:]
        wide = targets.ndim == 2 and targets.shape[1] > 1
        if wide and not np.allclose(targets.sum(1), 1):
            continue
        labels = _labels(targets, wide)
        classes = np.unique(labels)
        missing = np.setdiff1d(classes, labels[:split])
        grouped = np.count_nonzero(labels[1:] != labels[:-1]) < len(classes) <= len(labels) // 4
        if missing.size and (classifies or grouped) and (classes % 1 == 0).all():
            warnings.warn(
                f"`validation_split` holds out the last {len(labels) - split} rows, which leaves "
                f"class {', '.join(str(int(label)) for label in missing[:10])} of `{name}` out of "
                "training. If the data is sorted by class, shuffle it before calling fit.",
                stacklevel=7,
            )
