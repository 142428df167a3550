"""Callbacks that end training early."""

from typing import Any

import numpy as np

from keraslite import arguments, console
from keraslite.callbacks.callback import Callback, Logs
from keraslite.callbacks.monitoring import MonitorCallback


class EarlyStopping(MonitorCallback):
    """Stops when `monitor` has not improved by more than `min_delta` for `patience` epochs.

    Args:
        baseline: Only an improvement that also beats this value restarts the count.
        restore_best_weights: Whether training ends with the weights of the best epoch, also when
            it runs to the last.
        start_from_epoch: Epochs before this one are not looked at.
    """

    _resumed = ("wait", "best", "best_epoch", "best_weights", "stopped_epoch")

    def __init__(
        self,
        monitor: str = "val_loss",
        min_delta: float = 0,
        patience: int = 0,
        verbose: int = 0,
        mode: str = "auto",
        baseline: float | None = None,
        restore_best_weights: bool = False,
        start_from_epoch: int = 0,
    ) -> None:
        super().__init__(monitor, mode, min_delta=min_delta)
        arguments.number("patience", patience, 0)
        self.patience, self.verbose, self.baseline = patience, verbose, baseline
        self.restore_best_weights, self.start_from_epoch = restore_best_weights, start_from_epoch
        self._reset()

    def _reset(self) -> None:
        self.wait = self.stopped_epoch = self.best_epoch = 0
        self.best = None
        self.best_weights: Any = None

    def on_train_begin(self, logs: Logs = None) -> None:
        self._reset()

    @property
    def _has_stopped(self) -> bool:
        return bool(self.stopped_epoch) and self.wait >= self.patience

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        value = self.get_monitor_value(logs)
        if value is None or epoch < self.start_from_epoch:
            return
        self.wait += 1
        if self._is_improvement(value, self.best):
            self.best, self.best_epoch = value, epoch
            if self.restore_best_weights:
                self.best_weights = self.model.get_weights()
            if self._is_improvement(value, self.baseline):
                self.wait = 0
        elif self.wait >= self.patience and epoch > 0:
            self.stopped_epoch, self.model.stop_training = epoch, True

    def on_train_end(self, logs: Logs = None) -> None:
        if self.verbose and self.stopped_epoch:
            console.say(f"Epoch {self.stopped_epoch + 1}: early stopping")
        if self.best_weights is not None:
            if self.verbose:
                console.say(f"Restoring the weights of the best epoch: {self.best_epoch + 1}.")
            self.model.set_weights(self.best_weights)


class TerminateOnNaN(Callback):
    """Makes a loss that is NaN or infinite end training quietly, unless `raise_error` is set.

    Without this callback such a loss is an error. Either way the last finite weights are kept.

    Args:
        raise_error: Whether to raise an error all the same.
    """

    def __init__(self, raise_error: bool = False) -> None:
        self.raise_error = raise_error
        self._stops_on_non_finite = not raise_error

    def on_batch_end(self, batch: int, logs: Logs = None) -> None:
        loss = (logs or {}).get("loss")
        if loss is None or np.isfinite(loss).all():
            return
        if self.raise_error:
            raise RuntimeError(f"The loss is {loss} at batch {batch}.")
        console.say(f"Batch {batch}: Invalid loss, terminating training")
        self.model.stop_training = True
