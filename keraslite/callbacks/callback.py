"""The base of all callbacks."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

# Hooks always get a dict. `Any` admits their default of None, without a checker asking for a test.
Logs: TypeAlias = dict[str, Any] | Any
Hook: TypeAlias = Callable[..., Any] | None

# A number of steps: the callback is content with whichever batch ends the trainer reports.
UNLIMITED = sys.maxsize
# The modules whose batch hooks are content so: keraslite's own, and that of Keras's empty ones.
_CONTENT_AUTHORS = ("keraslite.callbacks.", "keras.src.callbacks.callback")


class Callback:
    """Override the hooks that you need. `self.model` and `self.params` are set before the first.

    `logs` maps each metric's name to its value so far in the epoch. Epochs and batches count
    from 0. A batch hook makes the trainer return to Python after every step, which is slower.

    Common arguments:
        epoch: The number of the epoch, from 0.
        batch: The number of the batch within its epoch or pass, from 0.
        logs: At the end of a batch, epoch or run, the value of each metric so far, by name. After a
            batch of `predict` it has the "outputs". At a beginning it is empty.
    """

    # Class attributes, for subclasses that do not call `super().__init__()`.
    model: Any = None
    params: Any = None
    # The attributes that a backup keeps, so that an interrupted run goes on as it would have.
    _resumed: tuple[str, ...] = ()
    # True for a callback that must follow all others, which it then finds in `_peers`.
    _runs_last = False
    _peers: Sequence["Callback"] = ()
    # True for a callback that only writes logs, which one process does for all.
    _first_process_only = False

    def set_model(self, model: Any) -> None:
        """Keep the model as `self.model`.

        Args:
            model: The model that is about to run.
        """
        self.model = model

    def set_params(self, params: dict[str, Any]) -> None:
        """Keep the settings of the run as `self.params`.

        Args:
            params: Its "verbose", "epochs" and "steps". The last is None if it is not known.
        """
        self.params = params

    def on_train_begin(self, logs: Logs = None) -> None:
        """At the start of `fit`."""

    def on_train_end(self, logs: Logs = None) -> None:
        """At the end of `fit`, with the last epoch's logs."""

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        """Before an epoch of `fit`."""

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        """After an epoch and its validation. Later callbacks see what this one adds to `logs`."""

    def on_batch_begin(self, batch: int, logs: Logs = None) -> None:
        """An older name of `on_train_batch_begin`."""

    def on_batch_end(self, batch: int, logs: Logs = None) -> None:
        """An older name of `on_train_batch_end`."""

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        """Before a training step."""
        self.on_batch_begin(batch, logs)

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        """After a training step."""
        self.on_batch_end(batch, logs)

    def on_test_begin(self, logs: Logs = None) -> None:
        """At the start of `evaluate`, or of validation."""

    def on_test_end(self, logs: Logs = None) -> None:
        """At the end of `evaluate`, or of validation."""

    def on_test_batch_begin(self, batch: int, logs: Logs = None) -> None:
        """Before a step of `evaluate`, or of validation."""

    def on_test_batch_end(self, batch: int, logs: Logs = None) -> None:
        """After a step of `evaluate`, or of validation."""

    def on_predict_begin(self, logs: Logs = None) -> None:
        """At the start of `predict`."""

    def on_predict_end(self, logs: Logs = None) -> None:
        """At the end of `predict`."""

    def on_predict_batch_begin(self, batch: int, logs: Logs = None) -> None:
        """Before a step of `predict`."""

    def on_predict_batch_end(self, batch: int, logs: Logs = None) -> None:
        """After a step of `predict`. `logs["outputs"]` has the batch's predictions."""

    def _steps_until_needed(self, mode: str, step: int) -> int:
        """How many steps of "train", "test" or "predict" may run, from `step`, between hooks."""
        return steps_between_hooks(self, mode)

    def _on_error(self) -> None:
        """After an error or Ctrl-C, for which no hook that ends something is called."""


def steps_between_hooks(callback: object, mode: str) -> int:
    """1 if the callback has a batch hook that needs each step of this mode, and else UNLIMITED."""
    hooks = [f"on_{mode}_batch_begin", f"on_{mode}_batch_end"]
    hooks += ["on_batch_begin", "on_batch_end"] if mode == "train" else []
    # A subclass of a built-in callback, or an instance, may add a hook of its own.
    authors = (getattr(getattr(callback, hook), "__module__", None) or "" for hook in hooks)
    return UNLIMITED if all(name.startswith(_CONTENT_AUTHORS) for name in authors) else 1


class LambdaCallback(Callback):
    """A callback from plain functions, each taking the arguments of the hook that it is given as.

    Args:
        on_epoch_begin, on_epoch_end: Functions of `(epoch, logs)`.
        on_train_begin, on_train_end: Functions of `logs`.
        on_train_batch_begin, on_train_batch_end: Functions of `(batch, logs)`.
        **kwargs: Any other hook, by its name.

    >>> LambdaCallback(on_epoch_end=lambda epoch, logs: print(epoch)).on_epoch_end(3, {})
    3
    """

    def __init__(
        self,
        on_epoch_begin: Hook = None,
        on_epoch_end: Hook = None,
        on_train_begin: Hook = None,
        on_train_end: Hook = None,
        on_train_batch_begin: Hook = None,
        on_train_batch_end: Hook = None,
        **kwargs: Any,
    ) -> None:
        hooks = {
            "on_epoch_begin": on_epoch_begin,
            "on_epoch_end": on_epoch_end,
            "on_train_begin": on_train_begin,
            "on_train_end": on_train_end,
            "on_train_batch_begin": on_train_batch_begin,
            "on_train_batch_end": on_train_batch_end,
            **kwargs,
        }
        for name, hook in hooks.items():
            if name.startswith("on_") and not hasattr(Callback, name):
                raise ValueError(f"Callbacks have no hook named {name!r}.")
            if hook is not None:
                setattr(self, name, hook)
