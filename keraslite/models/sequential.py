"""A model that is a plain stack of layers."""

from collections.abc import Iterable
from typing import Any

from keraslite.layers.input import Input, InputLayer
from keraslite.layers.layer import Layer
from keraslite.models.graph import Graph
from keraslite.models.model import Model
from keraslite.symbolic import KerasTensor


class Sequential(Model):
    """Feeds each layer's output to the next."""

    def __init__(
        self, layers: Iterable[Any] | None = None, trainable: bool = True, name: str | None = None
    ) -> None:
        super().__init__(name=name)
        self.autocast = False
        self._stack: list[Layer] = []
        self._input: Any = None
        self._output: Any = None
        for layer in layers or ():
            self.add(layer)
        if not trainable:
            self.trainable = False

    def add(self, layer: Any) -> None:
        """Put a layer on top, or start with an `Input`."""
        if isinstance(layer, KerasTensor) and layer.history:
            layer = layer.history.node.operation
        if not isinstance(layer, Layer):
            raise ValueError(f"A Sequential model holds layers; received {layer!r:.80}.")
        if isinstance(layer, InputLayer):
            self._input = self._output = layer.output
            return
        if self._input is None and not self._stack and layer._declared_input_shape is not None:
            self._input = self._output = Input(layer._declared_input_shape, dtype=layer.dtype)
        if self._input is not None:
            self._output = layer(self._output)
            self._use_graph(Graph(self._input, self._output))
        self._stack = [*self._stack, layer]

    def call(self, inputs: Any, training: Any = None) -> Any:
        if self._graph is not None:
            return self._graph.run(inputs)
        for layer in self._stack:
            inputs = layer(inputs)
        return inputs

    @property
    def layers(self) -> list[Layer]:
        return list(self._stack)
