"""Several preprocessing layers as one."""

from collections.abc import Callable, Iterable
from typing import Any

from keraslite.backend import tree
from keraslite.layers import calls
from keraslite.layers.layer import Layer
from keraslite.symbolic import KerasTensor

# The only key of the dict that holds the result of the layers that ran before a compiled step.
_STAGED = "__pipeline_host_outputs__"


class Pipeline(Layer):
    """Applies layers in order. Unlike a Sequential model, it is in training mode by default.

    So a direct call, as in a data set's `map`, augments. Within a model it follows the model's
    mode. Its layers may pass dicts of images, labels and masks to each other.

    >>> from keraslite.layers import CenterCrop, Rescaling
    >>> Pipeline([CenterCrop(1, 1), Rescaling(0.5)])(np.arange(9).reshape(3, 3, 1)).tolist()
    [[[2.0]]]

    Args:
        layers: The layers, each of which is called on the result of the one before.
        name: The layer's name.
    """

    _keras_config_extras = ()
    # Each layer converts its own input, and some take strings.
    _keras_converts_inputs = False

    def __init__(self, layers: Iterable[Layer], name: str | None = None) -> None:
        super().__init__(name=name)
        self._pipeline_layers = list(layers) if isinstance(layers, Iterable) else []
        if not (self._pipeline_layers and all(isinstance(x, Layer) for x in self.layers)):
            raise ValueError(f"Pipeline takes a list of layers; received {layers!r:.200}.")

    @property
    def layers(self) -> list[Layer]:
        """The layers, in order."""
        return self._pipeline_layers

    def call(self, inputs: Any, training: Any = True, mask: Any = None) -> Any:
        if type(inputs) is dict and _STAGED in inputs:
            return _through(self.layers[_host_count(self) :], inputs[_STAGED])
        if mask is not None:
            inputs = calls.attach_masks(tree.map_structure(_as_tensor, inputs), mask, False)
        return _through(self.layers, inputs)

    def compute_output_shape(self, input_shape: Any, *others: Any) -> Any:
        return calls.shapes_of(self.compute_output_spec(calls.map_shapes(KerasTensor, input_shape)))

    def build_from_config(self, config: dict[str, Any] | None) -> None:
        self.built = True  # Each of its layers is built from a config of its own.

    def _keras_symbolic_outputs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not _host_count(self):
            return super()._keras_symbolic_outputs(args, kwargs)
        # A layer that computes in Python cannot run on shapes alone, but can tell its output's.
        outputs = args[0]
        for layer in self.layers:
            outputs = layer.compute_output_spec(outputs)
        return outputs

    def _keras_host_stage(self) -> Callable[[Any], Any] | None:
        """What a model runs on each batch before its compiled step: up to the last lookup."""
        if not (count := _host_count(self)):
            return None
        return lambda inputs: {_STAGED: _through(self.layers[:count], inputs)}


def _as_tensor(value: Any) -> Any:
    return calls.convert(value, None)


def _through(layers: list[Layer], inputs: Any) -> Any:
    for layer in layers:
        inputs = layer(inputs)
    return inputs


def _host_count(pipeline: Pipeline) -> int:
    """The number of layers up to and including the last one that computes in Python."""
    on_host = (any(x._keras_runs_on_host for x in y._flatten_layers()) for y in pipeline.layers)
    return max((count for count, flag in enumerate(on_host, 1) if flag), default=0)
