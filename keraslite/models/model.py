"""Models: layers that can be trained."""

from typing import Any, Self

from keraslite.layers.layer import Layer
from keraslite.models.graph import Graph
from keraslite.training.trainer import Trainer


class Model(Trainer):
    """A layer with `compile`, `fit`, `evaluate` and `predict`.

    Make one from symbolic tensors, `Model(inputs, outputs)`, or subclass it and write `call`.
    """

    _graph: Graph | None = None

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        functional = cls is Model and (args or "inputs" in kwargs)
        return super().__new__(Functional if functional else cls, *args, **kwargs)  # type: ignore[return-value]

    def __init__(
        self, inputs: Any = None, outputs: Any = None, name: str | None = None, **kwargs: Any
    ) -> None:
        trainable = kwargs.pop("trainable", True)
        super().__init__(name=name, **kwargs)
        if inputs is not None or outputs is not None:
            self._use_graph(Graph(inputs, outputs))
        if not trainable:
            self.trainable = False

    def _use_graph(self, graph: Graph) -> None:
        self._graph, self._layers = graph, graph.layers
        # The graph casts each input to the dtype that it declared.
        self.autocast, self.built = False, True

    def call(self, inputs: Any, training: Any = None) -> Any:
        if self._graph is None:
            raise NotImplementedError(f"{type(self).__name__} must implement `call`.")
        return self._graph.run(inputs)

    @property
    def layers(self) -> list[Layer]:
        """The layers directly within the model."""
        return self._sublayers()


class Functional(Model):
    """What `Model(inputs, outputs)` returns."""
