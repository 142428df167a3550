"""A functional model of Keras 2 on which `model.add_loss` was called."""

from typing import Any, Self

from keraslite.backend import phase
from keraslite.backend.copies import copied
from keraslite.layers.layer import Layer
from keraslite.models.model import Functional
from keraslite.serialization import register_keras_serializable, serialize_keras_object


@register_keras_serializable("keraslite")
class ModelWithLosses(Functional):
    """Adds terms of its graph to the loss or, if those could not be imported, refuses to train.

    Args:
        with_terms: A model whose output is a dict of the "outputs" and, unless lost, the "terms".
        lost_because: Why the terms could not be imported, or None.
    """

    def __init__(self, with_terms: Any, lost_because: str | None = None, **kwargs: Any) -> None:
        if any(term.ndim for term in with_terms.output.get("terms", ())):
            raise ValueError("A term is not a scalar, and Keras 2's releases reduced those apart.")
        super().__init__(with_terms.input, with_terms.output["outputs"], **kwargs)
        self._keras_with_terms, self.lost_because = with_terms, lost_because
        self._keras_converts_inputs = False

    def _keras_around(self, with_terms: Any) -> Self:
        """A model like this one around a clone of its graph."""
        return type(self)(with_terms, self.lost_because, name=self.name)

    @property  # type: ignore[misc]
    @copied
    def layers(self) -> list[Layer]:
        """As in Keras 2, those that only the terms need come last."""
        return list(dict.fromkeys([*super().layers, *self._keras_with_terms.layers]))

    def _keras_host_stage(self) -> Any:
        return self._keras_with_terms._keras_host_stage()

    def call(self, inputs: Any, training: Any = None, mask: Any = None) -> Any:
        if training and not phase.sampling.get():
            _require_terms(self)
        results = self._keras_with_terms(inputs, mask=mask)
        for term in results.get("terms", ()):
            self.add_loss(term)
        return results["outputs"]

    def compute_loss(self, *args: Any, **kwargs: Any) -> Any:
        _require_terms(self)
        return super().compute_loss(*args, **kwargs)

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "trainable": self.trainable,
            "with_terms": serialize_keras_object(self._keras_with_terms),
            "lost_because": self.lost_because,
        }


def _require_terms(model: ModelWithLosses) -> None:
    if model.lost_because is not None:
        raise ValueError(
            f"Model {model.name!r} can only predict. Keras 2 trained it with terms from "
            f"`model.add_loss`, which could not be imported: {model.lost_because} To train with "
            "a loss of your own, make a new model: `Model(model.input, model.output)`."
        )
