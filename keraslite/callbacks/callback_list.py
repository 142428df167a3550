"""The callbacks of one call of `fit`, `evaluate` or `predict`."""

from collections.abc import Callable
from typing import Any

from keraslite.backend import processes, tree
from keraslite.callbacks.callback import UNLIMITED, Callback, Logs
from keraslite.callbacks.history import History
from keraslite.callbacks.progress import ProgbarLogger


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


class CallbackList(Callback):
    """Calls each hook on all of `callbacks`, in order. `params` are verbose, epochs and steps."""

    def __init__(
        self,
        callbacks: Any = None,
        add_history: bool = False,
        add_progbar: bool = False,
        model: Any = None,
        **params: Any,
    ) -> None:
        self.callbacks: list[Callback] = [] if callbacks is None else tree.flatten(callbacks)
        for callback in self.callbacks:
            if not isinstance(callback, Callback):
                raise TypeError(
                    "`callbacks` must hold instances of keraslite.callbacks.Callback, such as "
                    f"EarlyStopping(); received {callback!r:.80}."
                )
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
        """How many steps may run from `step` on before a callback must see a batch end."""
        needs = (callback._steps_until_needed(mode, step) for callback in self.callbacks)
        return min(needs, default=UNLIMITED)

    _steps_until_needed = steps_until_needed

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
