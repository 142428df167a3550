"""Callbacks that save the model while it trains."""

import contextlib
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from keraslite import arguments, console, filesystem
from keraslite.backend import processes
from keraslite.backend.interruptions import isolated
from keraslite.backend.variables import assign_together
from keraslite.callbacks.callback import Callback, Logs
from keraslite.callbacks.monitoring import MonitorCallback
from keraslite.callbacks.stopping import EarlyStopping
from keraslite.saving import api
from keraslite.saving.guards import ModelFileError


class Periodic(Callback):
    """Calls `_save` after each epoch, or after every `save_freq` batches, counted across epochs."""

    save_freq: Any
    _epoch = 0
    _next_batch = 0
    _unsaved_batches = 0

    def _set_frequency(self, save_freq: Any) -> None:
        by_epoch = save_freq == "epoch"
        self.save_freq = save_freq if by_epoch else arguments.integer("save_freq", save_freq)

    def _save(self, batch: int | None, logs: dict[str, Any]) -> None:
        raise NotImplementedError

    def _steps_until_needed(self, mode: str, step: int) -> int:
        limit = super()._steps_until_needed(mode, step)
        if mode != "train" or self.save_freq == "epoch":
            return limit
        return min(limit, int(self.save_freq) - self._unsaved_batches)

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._epoch = epoch

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        self._next_batch = batch

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        if self.save_freq != "epoch":
            self._unsaved_batches += batch + 1 - self._next_batch
            if self._unsaved_batches >= self.save_freq:
                self._unsaved_batches = 0
                self._save(batch, logs or {})

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self._epoch = epoch
        if self.save_freq == "epoch":
            self._save(None, logs or {})


class ModelCheckpoint(Periodic, MonitorCallback):
    """Saves the model, or its weights, each epoch or every `save_freq` batches.

    Args:
        filepath: A local path, which may hold fields such as `{epoch:02d}`, `{batch}` and
            `{val_loss:.2f}`. Missing folders are made.
        monitor: The name in the logs that `save_best_only` watches.
        verbose: 1 prints a line for each decision.
        save_best_only: Save only when `monitor` improves, and so not when it is absent or NaN.
        save_weights_only: Write a `.weights.h5` file instead of a `.keras` file.
        mode: "min", "max", or "auto" to let the metric say which way is better.
        save_freq: "epoch", or a number of batches.
        initial_value_threshold: The value that the first save must beat.
    """

    _resumed = ("best", "_unsaved_batches")

    def __init__(
        self,
        filepath: Any,
        monitor: str = "val_loss",
        verbose: int = 0,
        save_best_only: bool = False,
        save_weights_only: bool = False,
        mode: str = "auto",
        save_freq: Any = "epoch",
        initial_value_threshold: float | None = None,
    ) -> None:
        super().__init__(monitor, mode, initial_value_threshold)
        api.check_suffix(filepath, api.WEIGHTS_SUFFIX if save_weights_only else api.MODEL_SUFFIX)
        self.filepath, self.verbose = filesystem.local_path(filepath), verbose
        self.save_best_only, self.save_weights_only = save_best_only, save_weights_only
        self._set_frequency(save_freq)

    def on_train_begin(self, logs: Logs = None) -> None:
        from keraslite.saving import configs

        # A file or a model that cannot be saved is refused now, not after an epoch's work.
        filesystem.writable_path(self.filepath)
        if not self.save_weights_only:
            configs.saveable_config(self.model)

    def _save(self, batch: int | None, logs: dict[str, Any]) -> None:
        value = self.get_monitor_value(logs) if self.save_best_only else None
        if value is None and self.save_best_only:
            self._report(f"not saving the model, since there is no {self.monitor}")
            return
        if value is not None and not self._is_improvement(value, self.best):
            self._report(f"{self.monitor} did not improve from {self._best_text()}")
            return
        path = self._path(batch, logs)
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        (self.model.save_weights if self.save_weights_only else self.model.save)(path)
        gain = ""
        if value is not None:
            gain = f"{self.monitor} improved from {self._best_text()} to {value:.5f}, "
            self.best = value
        self._report(f"{gain}saving model to {path}")

    def _path(self, batch: int | None, logs: dict[str, Any]) -> str:
        fields = {"epoch": self._epoch + 1} | ({} if batch is None else {"batch": batch + 1}) | logs
        try:
            return filesystem.local_path(os.fspath(self.filepath).format(**fields))
        except KeyError as error:
            raise KeyError(
                f"The path {self.filepath!r} has the field {error}; there are only {list(fields)}."
            ) from None

    def _best_text(self) -> str:
        return "None" if self.best is None else f"{self.best:.5f}"

    def _report(self, text: str) -> None:
        if self.verbose:
            console.write("\n")
            console.say(f"Epoch {self._epoch + 1}: {text}")


class BackupAndRestore(Periodic):
    """Lets the same `fit` call, run again after a crash, carry on as if nothing had happened.

    Args:
        backup_dir: A local folder for the backup, which is made if it is missing.
        save_freq: "epoch", or a number of batches.
        double_checkpoint: Also keep the backup before, in case the latest is damaged.
        delete_checkpoint: Remove the backup once training has finished.
    """

    # A backup must include what the other callbacks do, such as lowering the learning rate.
    _runs_last = True
    _peers: Any = ()

    def __init__(
        self,
        backup_dir: Any,
        save_freq: Any = "epoch",
        double_checkpoint: bool = False,
        delete_checkpoint: bool = True,
    ) -> None:
        if not backup_dir:
            raise ValueError("`backup_dir` must name a folder.")
        self.backup_dir = backup_dir
        self.double_checkpoint, self.delete_checkpoint = double_checkpoint, delete_checkpoint
        self._set_frequency(save_freq)
        folder = Path(filesystem.local_path(backup_dir))
        self._latest, self._previous = folder / "latest.weights.h5", folder / "previous.weights.h5"
        self._mid_epoch: Path | None = None

    def on_train_begin(self, logs: Logs = None) -> None:
        self._unsaved_batches, self._mid_epoch = 0, None
        backups = [path for path in (self._latest, self._previous) if path.exists()]
        if not backups:
            return
        for path in backups if self.double_checkpoint else [self._latest]:
            filesystem.writable_path(path)
        try:
            self._restore(used := backups[0])
        except ModelFileError as error:
            if len(backups) == 1:
                raise
            self._restore(used := self._previous)
            warnings.warn(f"Resuming from the backup before the latest. {error}", stacklevel=2)
            self._latest.unlink(missing_ok=True)
        if any(isinstance(peer, EarlyStopping) and peer._has_stopped for peer in self._peers):
            self.model.stop_training = True
        self._mid_epoch = used if self.model._keras_engine.resume_at[1] else None

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        super().on_epoch_begin(epoch, logs)
        if self._mid_epoch:
            # This epoch had begun before, so undo what other callbacks just did a second time.
            self._restore(self._mid_epoch)
            self._mid_epoch = None

    def _resumable(self) -> dict[str, tuple[Any, str]]:
        return {
            f"{type(callback).__name__} {position} {name}": (callback, name)
            for position, callback in enumerate(p for p in self._peers if p._resumed)
            for name in callback._resumed
        }

    def _metric_variables(self) -> list[Any]:
        return [variable for metric in self.model.metrics for variable in metric.variables]

    def _save(self, batch: int | None, logs: dict[str, Any]) -> None:
        from keraslite.saving import writing

        progress = {
            "epoch": self._epoch + (batch is None),
            "step": 0 if batch is None else batch + 1,
            "metrics": [variable.numpy() for variable in self._metric_variables()],
            "callbacks": {key: getattr(*place) for key, place in self._resumable().items()},
        }
        self._latest.parent.mkdir(parents=True, exist_ok=True)
        if self.double_checkpoint and processes.index() == 0 and self._latest.exists():
            self._latest.replace(self._previous)
        writing.write_weights(self.model, self._latest, progress=progress)

    @isolated
    def _restore(self, path: Path) -> None:
        from keraslite.saving import loading

        with loading.opened(path) as source:
            progress = source.extra.get("progress")
            if progress is None:
                raise ValueError("It is not a backup of keraslite's. Use another `backup_dir`.")
            source.plan(self.model, resuming=True).apply()
        self.model._keras_engine.resume_at = progress["epoch"], progress["step"]
        variables = self._metric_variables()
        if [v.shape for v in variables] == list(map(np.shape, progress["metrics"])):
            assign_together(variables, progress["metrics"])
        elif progress["step"]:
            warnings.warn(
                "The first epoch's metrics omit its steps before the backup.", stacklevel=2
            )
        for key, place in self._resumable().items():
            if key in progress["callbacks"]:
                setattr(*place, progress["callbacks"][key])

    def on_train_end(self, logs: Logs = None) -> None:
        if self.delete_checkpoint:
            processes.by_first(self._delete)

    def _delete(self) -> None:
        from keraslite.saving import files

        # Only our own files: the folder may hold others.
        for path in (self._previous, self._latest):
            files.remove(path)
        with contextlib.suppress(OSError):
            self._latest.parent.rmdir()
