"""The record of a training run."""

import math
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from keraslite import figures, filesystem
from keraslite.callbacks.callback import Callback, Logs
from keraslite.console import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class History(Callback):
    """What `fit` returns. `history` maps each metric's name to its values, one for each epoch."""

    def __init__(self) -> None:
        self.history: dict[str, list[Any]] = {}
        self.epoch: list[int] = []
        # Validation may skip epochs, so each metric keeps the epochs of its own values.
        self._epochs_of: dict[str, list[int]] = {}

    def on_train_begin(self, logs: Logs = None) -> None:
        self.epoch = []

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self.epoch.append(epoch)
        for name, value in (logs or {}).items():
            self.history.setdefault(name, []).append(value)
            self._epochs_of.setdefault(name, []).append(epoch)
        if self.model is not None:
            self.model.history = self

    def plot(self, to_file: Any = None, metrics: Sequence[str] | None = None) -> "Figure":
        """Draw a panel for each metric, training beside validation, and return the figure.

        Args:
            to_file: A path or a binary file to save the picture to. Without one, it becomes
                pyplot's current figure.
            metrics: The names of the metrics to draw; by default, all.
        """
        if isinstance(to_file, str | os.PathLike):
            to_file = filesystem.writable_path(to_file)
        panels = self._panels([metrics] if isinstance(metrics, str) else metrics)
        columns = min(len(panels), 3)
        rows = math.ceil(len(panels) / columns)
        figure = figures.new_figure((4.5 * columns, 3.4 * rows), through_pyplot=to_file is None)
        for position, metric in enumerate(panels, start=1):
            self._draw(figure.add_subplot(rows, columns, position), metric)
        if to_file is not None:
            figure.savefig(to_file, dpi=120)
        return figure

    def _panels(self, wanted: Sequence[str] | None) -> list[str]:
        numeric = [
            name.removeprefix("val_")
            for name, values in self.history.items()
            if np.asarray(values[0]).dtype.kind in "biuf"
        ]
        known = sorted(set(numeric), key=lambda name: (name != "loss", name))
        if not known:
            raise ValueError("There is nothing to plot: no epoch has ended.")
        panels = list(dict.fromkeys(name.removeprefix("val_") for name in wanted or known))
        if missing := [name for name in panels if name not in known]:
            raise ValueError(f"The history has no {missing}. It has {known}.")
        return panels

    def _draw(self, axes: Any, metric: str) -> None:
        curves = ((metric, "training", "C0"), (f"val_{metric}", "validation", "C1"))
        for name, label, color in curves:
            if values := self.history.get(name):
                epochs = np.add(self._epochs_of.get(name, range(len(values))), 1)
                marker = "o" if len(values) <= 30 else None
                first, *_ = axes.plot(epochs, values, color=color, marker=marker, markersize=3)
                first.set_label(label)
        axes.set_title(printable(metric), parse_math=False, usetex=False)
        axes.set_xlabel("epoch")
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        axes.grid(alpha=0.3)
        axes.legend()
