"""Changing dropout rates during training."""

from collections.abc import Callable, Sequence
from typing import Any

from keraslite import console
from keraslite.backend import DropRate
from keraslite.backend.watching import members
from keraslite.callbacks.callback import Callback, Logs
from keraslite.callbacks.learning_rate import scheduled


class DropoutRateScheduler(Callback):
    """Before each epoch, sets dropout rates to `schedule(epoch)` or `schedule(epoch, rate)`.

    Args:
        schedule: Gives the new rate. `rate` is the one that the layer had when this callback first
            saw it, so `rate * epoch / 10` ramps each layer up to its own.
        layers: Layers or their names; by default, all dropout layers. The dropout within an
            attention or recurrent layer is scheduled only if it is listed.
    """

    def __init__(
        self, schedule: Callable[..., float], layers: Sequence[Any] | None = None, verbose: int = 0
    ) -> None:
        if not callable(schedule):
            raise TypeError(f"`schedule` must be a function of the epoch; received {schedule!r}.")
        self.schedule, self.layers, self.verbose = schedule, layers, verbose
        self._first_rates: dict[DropRate, float] = {}

    def _targets(self) -> list[tuple[Any, DropRate]]:
        everything = self.model._flatten_layers()
        if self.layers is None:
            internal = {getattr(layer, "_dropout_layer", None) for layer in everything}
            found = _rates_of([layer for layer in everything if layer not in internal])
            groups = {self.model: [(layer, rate) for layer, rate in found if rate.name == "rate"]}
        else:
            groups = {
                wanted: _rates_of(
                    [
                        x
                        for layer in everything
                        if wanted in (layer, layer.name)
                        for x in layer._flatten_layers()
                    ]
                )
                for wanted in self.layers
            }
        for wanted, group in groups.items():
            if not group:
                raise ValueError(
                    f"DropoutRateScheduler found no dropout to schedule in {wanted!r}."
                )
        return [target for group in groups.values() for target in group]

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        for layer, rate in self._targets():
            first = self._first_rates.setdefault(rate, float(rate))
            setattr(layer, rate.name, scheduled(self.schedule, epoch, first))
            if self.verbose:
                console.say(
                    f"Epoch {epoch + 1}: the {rate.name} of {layer.name} is {float(rate):g}."
                )


def _rates_of(layers: Sequence[Any]) -> list[tuple[Any, DropRate]]:
    return [(layer, rate) for layer in layers for rate in members(layer, DropRate)]
