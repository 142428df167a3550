"""Evaluating with the moving averages of the weights."""

from typing import Any

from keraslite.backend.variables import assign_together
from keraslite.callbacks.callback import Callback, Logs


class SwapEMAWeights(Callback):
    """Has validation, `evaluate` and `predict` use the averages of an optimizer with `use_ema`.

    Training goes on from the weights that it had, exactly as without this callback.

    Args:
        swap_on_epoch: Whether the averages are also in place at the end of each epoch, for the
            callbacks after this one, such as `ModelCheckpoint`.
    """

    _resumed = ("_trained",)

    def __init__(self, swap_on_epoch: bool = False) -> None:
        self.swap_on_epoch = swap_on_epoch
        # While the averages are in the model, the values that they have replaced.
        self._trained: list[Any] | None = None
        # For each evaluation or prediction under way, whether it put the averages in.
        self._swapped: list[bool] = []

    def _require_averages(self) -> None:
        optimizer = self.model.optimizer
        if not getattr(getattr(optimizer, "inner_optimizer", optimizer), "use_ema", False):
            raise ValueError("SwapEMAWeights needs an optimizer that was made with use_ema=True.")

    def _put_averages(self) -> bool:
        """Returns whether they were not in place already."""
        if self._trained is not None:
            return False
        self._require_averages()
        weights = self.model.trainable_weights
        self._trained = [weight.numpy() for weight in weights]
        self.model.optimizer.finalize_variable_values(weights)
        return True

    def _put_trained(self) -> None:
        if self._trained is not None:
            assign_together(self.model.trainable_weights, self._trained)
            self._trained = None

    def on_train_begin(self, logs: Logs = None) -> None:
        self._require_averages()

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._put_trained()

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if self.swap_on_epoch:
            self._put_averages()

    def on_train_end(self, logs: Logs = None) -> None:
        self._trained = None  # `fit` leaves the averages in the model for good.

    def on_test_begin(self, logs: Logs = None) -> None:
        self._swapped.append(self._put_averages())

    def on_test_end(self, logs: Logs = None) -> None:
        if self._swapped.pop():
            self._put_trained()

    on_predict_begin, on_predict_end = on_test_begin, on_test_end

    def _on_error(self) -> None:
        self._swapped.clear()
        self._put_trained()
