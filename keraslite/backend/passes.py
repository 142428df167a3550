"""Forward passes: the outermost layer call under way, and the losses that were added in it."""

import itertools
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, NamedTuple

from keraslite.backend.frames import Frame, current_frame
from keraslite.backend.tensor import Tensor, primitive

_serials = itertools.count()
# Until some layer has added a loss, none can be out of date, and compiled calls record no passes.
any_loss_added = False


class Pass:
    """One outermost layer call.

    A traced pass is kept in its frame, so that its losses neither outlive it nor cross threads.
    """

    def __init__(self) -> None:
        self.frame: Frame | None = current_frame.get()
        self.serial = next(_serials)
        # Each layer that has run, the outermost first, with the losses that it added.
        self.losses: dict[Any, list[Tensor]] = {}
        # The layers whose losses stayed inside compiled code.
        self.unknown: frozenset[Any] = frozenset()
        if self.frame is not None and (traced := traced_passes.get()) is not None:
            traced.append(self)

    def add(self, layer: Any, losses: Iterable[Tensor]) -> None:
        """Record that `layer` has added these losses."""
        global any_loss_added
        self.losses.setdefault(layer, []).extend(losses)
        any_loss_added = any_loss_added or bool(self.losses[layer])

    def join(self, layer: Any) -> None:
        """Make this the latest pass of `layer`."""
        self.losses.setdefault(layer, [])
        if self.frame is None:
            vars(layer)["_keras_last_pass"] = self
        else:
            self.frame.notes[layer] = self


current_pass: ContextVar[Pass | None] = ContextVar("pass", default=None)
# The innermost layer that is building or running. While it builds, there is no pass.
current_layer: ContextVar[Any] = ContextVar("layer", default=None)
# While a function is traced for compilation, all of its passes, in whichever frame they run.
traced_passes: ContextVar[list[Pass] | None] = ContextVar("traced_passes", default=None)


def latest_pass(layer: Any) -> Pass | None:
    """The last pass in which `layer` ran, among those whose tensors can be used here."""
    frame = current_frame.get()
    if frame is None:
        last: Pass | None = layer._keras_last_pass
        return last
    while frame is not None and layer not in frame.notes:
        frame = frame.parent
    return frame.notes[layer] if frame else None


def passes_in(frame: Frame) -> list[Pass]:
    """The passes that ran directly in `frame` and are still some layer's latest, in order."""
    found = {note.serial: note for note in frame.notes.values() if isinstance(note, Pass)}
    return [found[serial] for serial in sorted(found)]


def repeat(ended: Pass, losses: list[list[Tensor]]) -> None:
    """Record, here, a pass of a frame that has ended. `losses` stand for those of its layers."""
    again = Pass()
    again.losses = dict(zip(ended.losses, losses, strict=True))
    for layer in again.losses:
        again.join(layer)


class Replay(NamedTuple):
    """The passes of a compiled function, which each of its runs makes the layers' latest."""

    # For each pass, the layers that ran and those among them whose losses are not returned.
    passes: list[tuple[list[Any], frozenset[Any]]]

    @classmethod
    def of(cls, traced: list[Pass], kept: list[Pass]) -> "Replay":
        """The function returns the losses of `kept`, which are among its `traced` passes."""
        covered = {layer for each in kept for layer in each.losses}
        others = [(x, added) for each in traced for x, added in each.losses.items()]
        layers = list({layer: None for layer, _ in others if layer not in covered})
        unknown = frozenset(layer for layer, added in others if added) - covered
        return cls([(layers, unknown), *((list(each.losses), frozenset()) for each in kept)])

    def record(self, losses: list[list[list[Tensor]]]) -> None:
        """`losses` has those of each layer of each kept pass."""
        blank: list[list[Tensor]] = [[]] * len(self.passes[0][0])
        for (layers, unknown), added in zip(self.passes, [blank, *losses], strict=True):
            again = Pass()
            again.losses, again.unknown = dict(zip(layers, added, strict=True)), unknown
            for layer in layers:
                vars(layer)["_keras_last_pass"] = again


class Carried:
    """Brings the losses that a loop's last step added out of the loop, among its outputs."""

    def __init__(self, step: Callable[[Any], Any], keeps_losses: bool) -> None:
        self._step, self._keeps_losses = step, keeps_losses
        self._ended: list[Pass] = []

    def __call__(self, row: Any) -> tuple[Any, Any]:
        """The step's outputs, and its losses."""
        outputs, frame = self._step(row), current_frame.get()
        self._ended = passes_in(frame) if frame and self._keeps_losses else []
        return outputs, [list(each.losses.values()) for each in self._ended]

    def record(self, stacked: Any, stop: Tensor) -> bool:
        """After the loop, record the passes of the step before `stop`. True if they have losses."""
        for each, losses in zip(self._ended, stacked, strict=True):
            repeat(each, [[primitive("take", x, stop - 1) for x in added] for added in losses])
        return any(added for losses in stacked for added in losses)
