"""The model that `load` returns."""

from collections.abc import Sequence
from typing import Any

from keraslite.layers import Input
from keraslite.models.graph import Graph
from keraslite.models.model import Functional, Model
from keraslite.pretrained.image_layers import ImagePreprocessor
from keraslite.pretrained.text_layers import SubwordTokenizer


class PretrainedModel(Functional):
    """A functional model that keeps the names of its classes, also in the files that it saves.

    Args:
        inputs: The symbolic texts or images.
        outputs: The symbolic output.
        class_names: The name of each logit, or None if the model is no classifier.
        **kwargs: The arguments of `Model`, such as `name`.
    """

    _keras_unwatched = Functional._keras_unwatched | {"class_names"}
    # The arguments that `clone_model` passes on, beside the new graph.
    _keras_clone_keeps = ("class_names",)

    def __init__(
        self, inputs: Any, outputs: Any, class_names: Sequence[str] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(inputs, outputs, **kwargs)
        self.class_names = None if class_names is None else list(class_names)

    def numeric_part(self) -> Model:
        """The model without its tokenizer or image preprocessor. The two share their weights.

        A text model takes `input_ids` and `attention_mask`, and BERT also `token_type_ids`, as a
        dict or a list. An image model takes `pixel_values`, resized and normalized.
        """
        kinds = (SubwordTokenizer, ImagePreprocessor)
        first = next(layer for layer in self.layers if isinstance(layer, kinds))
        assert self._keras_graph is not None
        prepared = self._keras_graph.calls[first][0].outputs
        named = prepared if isinstance(prepared, dict) else {"pixel_values": prepared}
        order = sorted(named, key=lambda name: (name != "input_ids", name))
        inputs = [Input(named[x].shape[1:], dtype=named[x].dtype, name=x) for x in order]
        outputs = Graph([named[x] for x in order], self.output).plan.run(inputs)
        return Model(inputs if len(inputs) > 1 else inputs[0], outputs, f"{self.name}_numeric")

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"class_names": self.class_names}
