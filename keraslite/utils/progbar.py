"""A progress bar for users' own loops."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from keraslite import arguments
from keraslite.callbacks.progress import Line


class Progbar:
    """The progress bar of `fit`, for a loop of your own. It shows the means of values so far.

    Args:
        target: The number of steps, or None if that is not known.
        width: The length of the bar, in characters.
        verbose: 0 is silent, 1 shows a bar, 2 prints one line at the end.
        interval: The least number of seconds between two drawings.
        stateful_metrics: The names of the values to show as they are, without averaging.
        stateless_metrics: The names of the only values to average. Give one of these two lists.
        unit_name: What a step is called in the time that it takes.

    Common arguments:
        values: Pairs of a name and its value in the latest steps.
    """

    def __init__(
        self,
        target: int | None,
        width: int = 20,
        verbose: int = 1,
        interval: float = 0.05,
        stateful_metrics: Iterable[str] | None = None,
        stateless_metrics: Iterable[str] | None = None,
        unit_name: str = "step",
    ) -> None:
        if stateful_metrics is not None and stateless_metrics is not None:
            raise ValueError("Give `stateful_metrics` or `stateless_metrics`, not both.")
        self.target, self.verbose = target, verbose
        self.stateful_metrics = set(stateful_metrics or ())
        self.stateless_metrics = None if stateless_metrics is None else set(stateless_metrics)
        self._line = Line(
            target, verbose, arguments.integer("width", width, 0), interval, unit_name
        )
        self._shown: dict[str, Any] = {}
        # The number of steps that each mean is over.
        self._counts: dict[str, int] = {}

    def update(
        self,
        current: int,
        values: Iterable[tuple[str, Any]] | None = None,
        finalize: bool | None = None,
    ) -> None:
        """Move the bar to a step.

        Args:
            current: The number of steps that are done.
            finalize: Whether this is the last update. By default, it is once `target` is reached.
        """
        steps = max(int(current) - self._line.done, 1)
        for name, value in values or ():
            self._record(name, value, steps)
        self._line.total = self.target
        if finalize or (finalize is None and self.target is not None and current >= self.target):
            self._line.done = int(current)
            self._line.finish(self._shown)
        else:
            self._line.update(int(current), self._shown)

    def add(self, n: int, values: Iterable[tuple[str, Any]] | None = None) -> None:
        """Move the bar on.

        Args:
            n: The number of steps since the last update.
        """
        self.update(self._line.done + n, values)

    def _record(self, name: str, value: Any, steps: int) -> None:
        only = self.stateless_metrics
        is_averaged = name not in self.stateful_metrics and (only is None or name in only)
        if is_averaged and np.asarray(value).dtype.kind in "biuf":
            self._counts[name] = count = self._counts.get(name, 0) + steps
            earlier = self._shown.get(name, 0.0) * (count - steps)
            value = (earlier + float(np.mean(np.asarray(value))) * steps) / count
        self._shown[name] = value
