"""Forward passes: the outermost layer call under way, and the losses that were added in it."""

import itertools
from contextvars import ContextVar
from typing import Any

from keraslite.backend.frames import Frame, current_frame
from keraslite.backend.tensor import Tensor

_serials = itertools.count()


class Pass:
    """One outermost layer call.

    A traced pass is kept in its frame, so that its losses neither outlive it nor cross threads.
    """

    def __init__(self) -> None:
        self.frame: Frame | None = current_frame.get()
        self.serial = next(_serials)
        # Each layer that has run, the outermost first, with the losses that it added.
        self.losses: dict[Any, list[Tensor]] = {}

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
