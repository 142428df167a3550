"""The part of a layer that adds terms to the training loss."""

from typing import Any

from keraslite import ops
from keraslite.backend import tree
from keraslite.backend.copies import copied
from keraslite.backend.frames import current_frame
from keraslite.backend.passes import Pass, current_pass, latest_pass
from keraslite.backend.tensor import Tensor, as_float
from keraslite.layers.weights import WeightOwner


class LossOwner(WeightOwner):
    """Gathers the losses that layers add, and the penalties of their weights."""

    _keras_last_pass: Pass | None = None

    def add_loss(self, loss: Any) -> None:
        """From within `call`, add a term to the training loss.

        Args:
            loss: A tensor, or a list of them. The elements of each are summed.
        """
        this_pass = current_pass.get()
        if this_pass is None or this_pass.frame is not current_frame.get():
            raise ValueError(
                "add_loss works only directly in a layer's `call`: not outside one, and not "
                "inside ops.cond, ops.scan or ops.grad."
            )
        this_pass.add(self, map(as_float, tree.flatten(loss)))

    @property
    @copied
    def losses(self) -> list[Tensor]:
        """The losses added in the latest call, then the penalties of trainable weights.

        The last step of `fit` or `evaluate` counts as a call. `predict` does not compute added
        losses, so reading them after it is an error.
        """
        layers = dict.fromkeys(self._flatten_layers())
        own = latest_pass(self)
        added = []
        for layer in layers:
            latest = latest_pass(layer)
            # A later call of a part replaces its losses, but a call by another model does not.
            is_later = own and latest and latest.serial > own.serial
            if own and not (latest and is_later and next(iter(latest.losses)) in layers):
                latest = own
            if latest and layer in latest.unknown:
                raise RuntimeError(
                    f"The losses that layer {layer.name!r} adds are not known: its latest call was "
                    "in `predict`, or in a compiled loop or branch, which do not keep them. Call "
                    "the model on a batch first, as in `model(x)`."
                )
            added += latest.losses.get(layer, []) if latest else []
        penalized = [weight for weight in self.trainable_weights if weight.regularizer is not None]
        return added + [ops.convert_to_tensor(w.regularizer(w.read())) for w in penalized]
