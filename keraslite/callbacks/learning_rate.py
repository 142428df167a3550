"""Callbacks that set the learning rate. They add `learning_rate` to each epoch's logs."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from keraslite import arguments, console
from keraslite.callbacks.callback import Callback, Logs
from keraslite.callbacks.monitoring import MonitorCallback


def scheduled(schedule: Callable[..., Any], epoch: int, rate: float) -> Any:
    """`schedule(epoch, rate)`, or `schedule(epoch)` if it takes no more."""
    # Asked beforehand, so that a TypeError within the schedule is not mistaken for this one.
    try:
        inspect.signature(schedule).bind(epoch, rate)
    except TypeError:
        return schedule(epoch)
    return schedule(epoch, rate)


class LearningRateScheduler(Callback):
    """Before each epoch, sets the learning rate to what a function gives.

    Args:
        schedule: Takes `(epoch, rate)` or only `epoch`, counted from 0, and returns the new rate.
    """

    def __init__(self, schedule: Callable[..., Any], verbose: int = 0) -> None:
        if not callable(schedule):
            raise TypeError(f"`schedule` must be a function of the epoch; received {schedule!r}.")
        self.schedule, self.verbose = schedule, verbose

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        result = scheduled(self.schedule, epoch, float(self.model.optimizer.learning_rate))
        rate = np.asarray(result)
        if rate.shape or rate.dtype.kind not in "iuf" or not 0 <= rate < math.inf:
            raise ValueError(
                "The schedule must return a learning rate, a finite float of at least 0, but for "
                f"epoch {epoch} it returned {result!r}."
            )
        self.model.optimizer.learning_rate = float(rate)
        if self.verbose:
            console.say(f"Epoch {epoch + 1}: LearningRateScheduler set the rate to {rate:g}.")

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if logs is not None:
            logs["learning_rate"] = float(self.model.optimizer.learning_rate)


class ReduceLROnPlateau(MonitorCallback):
    """Multiplies the learning rate by `factor` when `monitor` stalls for `patience` epochs.

    Args:
        factor: At least 0, and below 1.
        cooldown: The number of epochs after a cut that do not count towards `patience`.
        min_lr: The rate never falls below this.
        **kwargs: None are supported.
    """

    _resumed = ("wait", "best", "cooldown_counter")

    def __init__(
        self,
        monitor: str = "val_loss",
        factor: float = 0.1,
        patience: int = 10,
        verbose: int = 0,
        mode: str = "auto",
        min_delta: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(monitor, mode, min_delta=min_delta)
        arguments.refuse("ReduceLROnPlateau", **kwargs)
        if not 0 <= factor < 1:
            raise ValueError(f"`factor` must be at least 0 and below 1; received {factor!r}.")
        arguments.number("patience", patience, 0)
        self.factor, self.patience, self.verbose = factor, patience, verbose
        self.cooldown, self.min_lr = cooldown, arguments.number("min_lr", min_lr, 0)
        self.wait = self.cooldown_counter = 0

    def on_train_begin(self, logs: Logs = None) -> None:
        self.best = None
        self.wait = self.cooldown_counter = 0

    def in_cooldown(self) -> bool:
        """Whether the rate was cut too recently for epochs to count towards `patience`."""
        return self.cooldown_counter > 0

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        rate = np.asarray(self.model.optimizer.learning_rate)
        if logs is not None:
            logs["learning_rate"] = float(rate)
        if (value := self.get_monitor_value(logs)) is None:
            return
        if self.in_cooldown():
            self.cooldown_counter, self.wait = self.cooldown_counter - 1, 0
        if self._is_improvement(value, self.best):
            self.best, self.wait = value, 0
        elif not self.in_cooldown():
            self.wait += 1
            # Compared in the rate's own precision, in which `min_lr` was stored.
            if self.wait >= self.patience and rate > self.min_lr:
                self._reduce(epoch, max(float(rate) * self.factor, self.min_lr))

    def _reduce(self, epoch: int, rate: float) -> None:
        self.model.optimizer.learning_rate = rate
        self.cooldown_counter, self.wait = self.cooldown, 0
        if self.verbose:
            console.say(f"Epoch {epoch + 1}: ReduceLROnPlateau reduced the rate to {rate:g}.")
