"""The callbacks of one call of `fit`, `evaluate` or `predict`."""

from collections.abc import Callable
from typing import Any

from keraslite.backend import processes, tree
from keraslite.callbacks.callback import UNLIMITED, Callback, Logs, steps_between_hooks
from keraslite.callbacks.history import History
from keraslite.callbacks.progress import ProgbarLogger

_HOOKS = frozenset(name for name in vars(Callback) if name.startswith(("on_", "set_")))


def _plain(logs: Logs) -> dict[str, Any]:
    """A flat copy in name order, with scalars as Python floats."""
    plain: dict[str, Any] = {}
    for name, value in sorted((logs or {}).items()):
        if isinstance(value, dict) and name != "outputs":
            plain |= _plain(value)
        else:
            plain[name] = float(value) if getattr(value, "shape", None) == () else value
    return plain


def _to_all(hook: str) -> Callable[..., None]:
    def send(self: "CallbackList", logs: Logs = None) -> None:
        logs = _plain(logs)
        for callback in self.callbacks:
            getattr(callback, hook)(logs)

    return send


def _numbered_to_all(hook: str) -> Callable[..., None]:
    def send(self: "CallbackList", number: int, logs: Logs = None) -> None:
        logs = _plain(logs)
        for callback in self.callbacks:
            getattr(callback, hook)(number, logs)

    return send


class _Foreign(Callback):
    """Stands in the list for a callback that was written for Keras, and has its hooks."""

    def __init__(self, callback: Any) -> None:
        self._callback = callback

    def __getattribute__(self, name: str) -> Any:
        # Each hook is looked up when it is due, since a callback may replace its own.
        return getattr(self._callback, name) if name in _HOOKS else super().__getattribute__(name)

    def _steps_until_needed(self, mode: str, step: int) -> int:
        return steps_between_hooks(self._callback, mode)


def _adopted(callback: Any) -> Callback:
    if isinstance(callback, Callback):
        return callback
    if isinstance(callback, type) or not all(hasattr(callback, name) for name in _HOOKS):
        raise TypeError(
            "`callbacks` must hold instances of keraslite.callbacks.Callback or of Keras's, such "
            f"as EarlyStopping(); received {callback!r:.80}."
        )
    return _Foreign(callback)


class CallbackList(Callback):
    """Calls each hook on all of `callbacks`, in order.

    Args:
        callbacks: A list of callbacks.
        add_history: Whether to add a `History`, unless there is one.
        add_progbar: Whether to add a `ProgbarLogger`, unless there is one.
        model: The model to give to each.
        **params: The `params` to give to each: `verbose`, `epochs` and `steps`.

    Common arguments:
        number: The number of the epoch or the batch, from 0.
    """

    def __init__(
        self,
        callbacks: Any = None,
        add_history: bool = False,
        add_progbar: bool = False,
        model: Any = None,
        **params: Any,
    ) -> None:
        self.callbacks = [] if callbacks is None else list(map(_adopted, tree.flatten(callbacks)))
        if processes.index():
            self.callbacks = [x for x in self.callbacks if not x._first_process_only]
        # Last, so that they see what the others add to the logs.
        for wanted, kind in ((add_history, History), (add_progbar, ProgbarLogger)):
            if wanted and not any(isinstance(callback, kind) for callback in self.callbacks):
                self.callbacks.append(kind())
        self.callbacks.sort(key=lambda callback: callback._runs_last)
        for callback in self.callbacks:
            if callback._runs_last:
                callback._peers = self.callbacks
        self.params = params
        if model is not None:
            self.set_model(model)
        if params:
            self.set_params(params)

    def set_model(self, model: Any) -> None:
        self.model = model
        for callback in self.callbacks:
            if isinstance(callback, History):
                model.history = callback
        for callback in self.callbacks:
            callback.set_model(model)

    def set_params(self, params: dict[str, Any]) -> None:
        self.params = params
        for callback in self.callbacks:
            callback.set_params(params)

    def steps_until_needed(self, mode: str, step: int) -> int:
        """How many steps may run from `step` on before a callback must see a batch end.

        Args:
            mode: "train", "test" or "predict".
            step: The number of the next step.
        """
        needs = (callback._steps_until_needed(mode, step) for callback in self.callbacks)
        return min(needs, default=UNLIMITED)

    _steps_until_needed = steps_until_needed

    def _on_error(self) -> None:
        for callback in self.callbacks:
            callback._on_error()

    def __enter__(self) -> None:
        """The block is a run, of whose failure the callbacks are told."""

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is not None:
            self._on_error()

    on_train_begin = _to_all("on_train_begin")
    on_train_end = _to_all("on_train_end")
    on_test_begin = _to_all("on_test_begin")
    on_test_end = _to_all("on_test_end")
    on_predict_begin = _to_all("on_predict_begin")
    on_predict_end = _to_all("on_predict_end")
    on_epoch_begin = _numbered_to_all("on_epoch_begin")
    on_epoch_end = _numbered_to_all("on_epoch_end")
    on_batch_begin = _numbered_to_all("on_batch_begin")
    on_batch_end = _numbered_to_all("on_batch_end")
    on_train_batch_begin = _numbered_to_all("on_train_batch_begin")
    on_train_batch_end = _numbered_to_all("on_train_batch_end")
    on_test_batch_begin = _numbered_to_all("on_test_batch_begin")
    on_test_batch_end = _numbered_to_all("on_test_batch_end")
    on_predict_batch_begin = _numbered_to_all("on_predict_batch_begin")
    on_predict_batch_end = _numbered_to_all("on_predict_batch_end")
