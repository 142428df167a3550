"""The part of a layer that adds terms to the training loss."""

from typing import Any

from keraslite import ops
from keraslite.backend import tree
from keraslite.backend.frames import current_frame
from keraslite.backend.tensor import Tensor, as_float
from keraslite.layers import calls
from keraslite.layers.weights import WeightOwner


class LossOwner(WeightOwner):
    """Traced losses are kept in their frame, so that none outlives it or crosses threads."""

    _last_pass: calls.Pass | None = None

    def _join_pass(self) -> calls.Pass:
        """The outermost call under way, which becomes this layer's latest."""
        this_pass = calls.current_pass.get() or calls.Pass()
        if this_pass.frame is None:
            self._last_pass = this_pass
        else:
            this_pass.frame.notes[self] = this_pass
        return this_pass

    def add_loss(self, loss: Any) -> None:
        """From within `call`, add a term to the training loss."""
        this_pass = calls.current_pass.get()
        if this_pass is None or this_pass.frame is not current_frame.get():
            raise ValueError(
                "add_loss works only directly in a layer's `call`: not outside one, and not "
                "inside ops.cond, ops.scan or ops.grad."
            )
        this_pass.losses.setdefault(self, []).extend(map(as_float, tree.flatten(loss)))

    def _latest_pass(self) -> calls.Pass | None:
        frame = current_frame.get()
        if frame is None:
            return self._last_pass
        while frame is not None and self not in frame.notes:
            frame = frame.parent
        return frame.notes[self] if frame else None

    @property
    def losses(self) -> list[Tensor]:
        """The losses added in the latest call, then the penalties of trainable weights."""
        own = self._latest_pass()
        added = []
        for layer in self._flatten_layers():
            latest = own or layer._latest_pass()
            added += latest.losses.get(layer, []) if latest else []
        penalized = [weight for weight in self.trainable_weights if weight.regularizer is not None]
        return added + [ops.convert_to_tensor(w.regularizer(w.read())) for w in penalized]
