"""A model that is a plain stack of layers."""

import contextlib
import functools
import inspect
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, Self

from keraslite.backend import tree
from keraslite.backend.copies import copied
from keraslite.backend.interruptions import isolated
from keraslite.backend.tensor import TracingError
from keraslite.backend.tracebacks import filtered
from keraslite.hints import AnyLayer
from keraslite.layers import calls
from keraslite.layers.input import Input, InputLayer
from keraslite.layers.layer import Layer
from keraslite.layers.shared_seeds import SeedCheck
from keraslite.models import feeding
from keraslite.models.graph import Graph
from keraslite.models.model import Model
from keraslite.models.plan import Plan, chain
from keraslite.serialization import (
    custom_object_scope,
    deserialize_keras_object,
    reading,
    serialize_keras_object,
)
from keraslite.symbolic import KerasTensor


class Sequential(Model):
    """Feeds each layer's output to the next.

    Starting with an `Input` builds each layer as it is added. Otherwise the first data does, or
    `build(shape)`, and later data may have any dtype and shape that the layers take.

    Args:
        layers: The layers in the order in which they run, perhaps after an `Input`.

    >>> Sequential([keraslite.Input((4,)), keraslite.layers.Dense(3)]).output_shape
    (None, 3)
    """

    _keras_config_omits = ("layers",)
    _keras_is_sequential = True
    _keras_unwatched = Model._keras_unwatched | {"_keras_symbols", "_keras_declared"}
    _keras_unwatched |= {"_keras_names", "_keras_first_dtype"}

    @filtered
    def __init__(
        self, layers: Iterable[Any] | None = None, trainable: bool = True, name: str | None = None
    ) -> None:
        super().__init__(name=name)
        self.autocast, self._keras_converts_inputs = False, type(self).call is not Model.call
        self._keras_stack: list[Layer] = []
        # The symbolic input, then each layer's output; empty until the input's shape is known.
        self._keras_symbols: list[Any] = []
        # The Input that the user gave. One that was inferred from data binds no later data.
        self._keras_declared: KerasTensor | None = None
        self._keras_first_dtype: Any = None
        self._keras_names: dict[str, Layer] = {}
        self._keras_seed_check = SeedCheck()
        if isinstance(layers, Layer | KerasTensor):
            raise TypeError(f"Sequential takes a list of layers; received {layers!r}.")
        for layer in layers or ():
            self._keras_push(layer)
        self._keras_seed_check.add(self._keras_stack)
        if not trainable:
            self.trainable = False

    @filtered
    def add(self, layer: Any, rebuild: bool = True) -> None:
        """Put a layer on top, or start with an `Input`.

        Args:
            layer: A layer or a model, which is fed the present output; or an `Input`.
            rebuild: Changes nothing: the model is always up to date.
        """
        self._keras_push(layer)
        self._keras_seed_check.add(self._keras_stack[-1:])

    def _keras_push(self, layer: Any) -> None:
        if isinstance(layer, KerasTensor) and layer.history:
            made_by = layer.history.node.operation
            layer = made_by if isinstance(made_by, InputLayer) else layer
        if not isinstance(layer, Layer):
            raise ValueError(
                f"A Sequential model holds layers, such as Dense(1); received {layer!r:.80}."
            )
        if self._keras_names.get(layer.name, layer) is not layer:
            raise ValueError(f"The model has a layer named {layer.name!r}. Names must be unique.")
        if isinstance(layer, InputLayer):
            if self._keras_stack or self._keras_symbols:
                raise ValueError("A Sequential model takes one Input, before all its layers.")
            self._keras_declared, self._keras_symbols = layer.output, [layer.output]
            self._keras_names[layer.name] = layer
            return
        symbols, declared = self._keras_symbols, self._keras_declared
        if not symbols and not self._keras_stack:
            if layer._keras_declared_input_shape is not None:
                dtype = "float64" if layer.dtype == "float64" else None
                symbols = [Input(layer._keras_declared_input_shape, dtype=dtype)]
                # A text or lookup layer takes strings or wide integers as they come.
                declared = None if layer._keras_runs_on_host else symbols[0]
            elif (table := getattr(layer, "_keras_table_inputs", None)) is not None:
                symbols = [table]  # An adapted FeatureSpace has an Input for each column.
            elif (graph := getattr(layer, "_keras_graph", None)) and len(graph.inputs) == 1:
                (inner,) = graph.inputs
                symbols = [Input(batch_shape=inner.shape, dtype=inner.dtype)]
        if symbols:
            symbols.append(layer(symbols[-1]))
        self._keras_symbols, self._keras_declared = symbols, declared
        self._keras_names[layer.name] = layer
        self._keras_stack.append(layer)
        self._keras_changed()

    def pop(self, rebuild: bool = True) -> Layer:
        """Remove the top layer and return it.

        Args:
            rebuild: Changes nothing: the model is always up to date.
        """
        if not self._keras_stack:
            raise ValueError("The model has no layer to pop.")
        layer = self._keras_stack.pop()
        del self._keras_symbols[len(self._keras_stack) + 1 :]
        if not self._keras_stack and self._keras_declared is None:
            self._keras_symbols = []
        if layer not in self._keras_stack:
            del self._keras_names[layer.name]
        self._keras_seed_check = SeedCheck()
        self._keras_seed_check.add(self._keras_stack)
        self._keras_changed()
        return layer

    def _keras_changed(self) -> None:
        self.built = len(symbols := self._keras_symbols) > 1
        self._keras_build_shapes = (
            {"input_shape": calls.shapes_of(symbols[0])} if self.built else None
        )
        # Setting an attribute is what makes compiled steps trace again.
        self._keras_stack = self._keras_stack
        for cached in ("_keras_graph", "_keras_chain"):
            vars(self).pop(cached, None)

    # Both are made when first needed, so that adding a layer takes constant time.
    @functools.cached_property
    def _keras_graph(self) -> Graph | None:  # type: ignore[override]
        symbols = self._keras_symbols
        return Graph(symbols[0], symbols[-1]) if len(symbols) > 1 else None

    @functools.cached_property
    def _keras_chain(self) -> Plan:
        return chain(self._keras_stack)

    def _keras_plan(self) -> Plan:
        return self._keras_chain

    @property  # type: ignore[misc]
    @copied
    def layers(self) -> list[AnyLayer]:
        """The layers in order, without the Input."""
        return list(self._keras_stack)

    def build(self, input_shape: Any = None) -> None:
        """Create the weights for inputs of this shape, batch axis included."""
        if not self._keras_stack:
            raise ValueError(f"Model {self.name!r} has no layers. Add some with `add`.")
        table = getattr(self._keras_stack[0], "_keras_table_inputs", None)
        if self._keras_declared is not None:
            if input_shape is not None:
                feeding.conform(KerasTensor(input_shape), self._keras_declared)
        elif input_shape is None and table is None:
            if not self._keras_symbols:
                raise ValueError("A model that starts with no Input needs an `input_shape`.")
        elif table is not None or calls.is_shape(input_shape):
            # Python that branches on values has no symbolic output; the first call builds it.
            with contextlib.suppress(TracingError), self._keras_all_or_none_built():
                symbols = [table or Input(batch_shape=input_shape, dtype=self._keras_first_dtype)]
                for layer in self._keras_stack:
                    symbols.append(layer(symbols[-1]))
                self._keras_symbols = symbols
                self._keras_changed()
                self._keras_seed_check.add(self._keras_stack)
        elif isinstance(input_shape, list | tuple | dict):
            # Several inputs: the layers are built, but the model gets no graph.
            self.built = True
            if self._keras_first_dtype is None:
                self.compute_output_shape(input_shape)
        else:
            raise ValueError(f"`input_shape` must be a tuple of sizes; received {input_shape!r}.")

    def _keras_prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if self.built:
            return Layer._keras_prepare(self, args, kwargs)
        (first,) = self._keras_feed(args[0] if args else kwargs.get("inputs"))
        self._keras_first_dtype = feeding.input_dtype_for(tree.flatten(first)[0])
        try:
            return Layer._keras_prepare(self, (first, *args[1:]), kwargs)
        finally:
            self._keras_first_dtype = None

    def _keras_feed(self, inputs: Any, mask: Any = None) -> list[Any]:
        if (declared := self._keras_declared) is None:
            x = feeding.as_undeclared(inputs, next(iter(self._keras_stack), None))
        else:
            x = feeding.conform(feeding.match(declared, inputs)[0], declared, check_sizes=False)
        if mask is None or tree.is_nested(x):
            return [x]
        (mask,) = feeding.match(self._keras_chain.inputs if declared is None else declared, mask)
        return [feeding.with_mask(x, mask)]

    def _keras_run_plan(self, plan: Plan, values: list[Any], call: Any = None) -> Any:
        """Keras lets a Sequential model take any sizes that its layers can, so that only warns."""
        declared = self._keras_declared
        if declared is None or not feeding.sizes_differ(values[0].shape, declared):
            return plan.run(values, call)
        mismatch = feeding.shape_mismatch(values[0].shape, declared)
        try:
            outputs = plan.run(values, call)
        except ValueError as error:
            raise ValueError(f"{mismatch}\n{error}") from error
        warnings.warn(f"{mismatch} If that size may vary, declare it as None.", stacklevel=2)
        return outputs

    def get_config(self) -> dict[str, Any]:
        """The layers' configs; or the arguments of a subclass whose constructor adds them."""
        if not {"layers", "args"} & inspect.signature(type(self).__init__).parameters.keys():
            return super().get_config()
        config: dict[str, Any] = {
            "name": self.name,
            "trainable": self.trainable,
            "dtype": self.dtype_policy.name,
        }
        first = self._keras_symbols[0] if self._keras_symbols else None
        first = None if isinstance(first, dict) else first  # A FeatureSpace makes its own.
        # An inferred Input is left out, since it would bind the loaded model's data. One for
        # text stays, since Keras would make a float one in its place.
        declared = self._keras_declared
        keeps_input = first is not None and (first is declared or first.dtype == "string")
        layers = [first.history.node.operation] if first is not None and keeps_input else []
        config["layers"] = serialize_keras_object([*layers, *self._keras_stack])
        if first is not None and not keeps_input:
            config["build_input_shape"] = first.shape
        return config

    @classmethod
    @isolated
    def from_config(
        cls, config: Mapping[str, Any], custom_objects: Mapping[str, Any] | None = None
    ) -> Self:
        """A model like the one that gave `config`, with new weights."""
        if "layers" not in config:
            return super().from_config(config, custom_objects)
        with custom_object_scope(custom_objects), reading.session():
            model = cls(name=config.get("name"))
            for entry in config["layers"]:
                model.add(deserialize_keras_object(entry))
            if not model.built and config.get("build_input_shape"):
                model.build(tuple(config["build_input_shape"]))
        # Only the model's own flag: each layer's came with its config.
        model._trainable = config.get("trainable") is not False
        return model
