"""What the callbacks that watch one metric share."""

import math
import warnings

import numpy as np

from keraslite import arguments
from keraslite.callbacks.callback import Callback, Logs


class MonitorCallback(Callback):
    """Watches `logs[monitor]`. With `mode="auto"`, the metric says which way is better."""

    def __init__(
        self,
        monitor: str = "val_loss",
        mode: str = "auto",
        baseline: float | None = None,
        min_delta: float = 0,
    ) -> None:
        self.monitor = monitor
        self.mode = arguments.one_of("mode", mode, ("auto", "min", "max"))
        self.best = baseline
        self.min_delta = abs(arguments.number("min_delta", min_delta))

    def get_monitor_value(self, logs: Logs) -> float | None:
        """The watched value; or None, with a warning, if the logs lack it."""
        value = (logs or {}).get(self.monitor)
        if value is None:
            warnings.warn(
                f"{type(self).__name__} watches {self.monitor!r}, which is not available. "
                f"The logs have {list(logs or ())}.",
                stacklevel=2,
            )
            return None
        if np.size(value) != 1:
            raise ValueError(
                f"{type(self).__name__} needs one number, but {self.monitor!r} has "
                f"{np.size(value)}. Watch an average instead."
            )
        return float(np.asarray(value).item())

    def _is_improvement(self, value: float, reference: float | None) -> bool:
        """Whether `value` beats `reference` by more than `min_delta`. NaN never does."""
        higher = self._higher_is_better()
        if reference is None or math.isnan(reference):
            return not math.isnan(value)
        return value - self.min_delta > reference if higher else value + self.min_delta < reference

    def _higher_is_better(self) -> bool:
        if self.mode != "auto":
            return bool(self.mode == "max")
        name = self.monitor.removeprefix("val_")
        metrics = list(getattr(self.model, "metrics", ()))
        # The metrics given to `compile` may sit within one that holds them.
        metrics += [inner for metric in metrics for inner in getattr(metric, "metrics", ())]
        for metric in metrics:
            if metric.name == name and getattr(metric, "_direction", None):
                return bool(metric._direction == "up")
        last_word = name.lower().rpartition("_")[2]
        if last_word in ("loss", "acc", "accuracy"):
            return last_word != "loss"
        raise ValueError(
            f"{type(self).__name__} cannot tell whether {self.monitor!r} should rise or fall. "
            "Pass mode='max' or mode='min'."
        )
