"""Models: layers that can be trained."""

import contextlib
import copy
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import copy_context
from typing import Any, Self

from keraslite import columns
from keraslite.backend import tree
from keraslite.backend.copies import copied, refuse_edit
from keraslite.backend.interruptions import isolated
from keraslite.filesystem import FilePath
from keraslite.hints import AnyLayer, any_signature
from keraslite.layers import calls, running
from keraslite.layers.layer import Layer
from keraslite.layers.shared_seeds import SeedCheck
from keraslite.models import feeding
from keraslite.models.graph import Graph
from keraslite.models.plan import STAGED, Plan
from keraslite.saving import api, exchange, graph_configs, state
from keraslite.serialization import custom_object_scope, reading
from keraslite.symbolic import KerasTensor, has_symbolic
from keraslite.uncertainty.methods import UncertaintyMethods


class _FromGraph:
    """An attribute that only a model with a graph has. Other models may set their own."""

    def __init__(self, read: Callable[[Graph], Any]) -> None:
        self.read = read

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, model: "Model | None", owner: type) -> Any:
        if model is None:
            return self
        if model._keras_graph is None:
            raise AttributeError(
                f"Model {model.name!r} has no `{self.name}`: only a functional model has, or a "
                "Sequential one that starts with an Input or has been built."
            )
        refuse_edit(self.name, inspect.currentframe())
        return self.read(model._keras_graph)


def _shapes(tensors: list[KerasTensor]) -> Any:
    return tensors[0].shape if len(tensors) == 1 else [tensor.shape for tensor in tensors]


class Model(UncertaintyMethods):
    """A layer with `compile`, `fit`, `evaluate` and `predict`.

    Make one from symbolic tensors, `Model(inputs, outputs)`, or subclass it and write `call`.

    Args:
        inputs: The `Input` that the graph starts from, or a list or dict of them. A subclass that
            writes `call` gives none.
        outputs: The symbolic tensor that was computed from them, or a list or dict of such.

    >>> inputs = keraslite.Input((4,))
    >>> Model(inputs, keraslite.layers.Dense(3)(inputs) * 2).output_shape
    (None, 3)
    """

    _keras_config_omits: tuple[str, ...] = ("inputs", "outputs")
    _keras_graph: Graph | None = None
    # True for a model made from symbolic inputs and outputs, whatever its class.
    _keras_is_functional = False
    # The dtypes of the first call's arguments, which an export's inputs take by default.
    _keras_first_dtypes: Sequence[object] = ()

    inputs = _FromGraph(lambda graph: list(graph.inputs))
    outputs = _FromGraph(lambda graph: list(graph.outputs))
    input_shape = _FromGraph(lambda graph: _shapes(graph.inputs))
    output_shape = _FromGraph(lambda graph: _shapes(graph.outputs))
    operations = _FromGraph(lambda graph: list(graph.operations))
    output_names = _FromGraph(
        lambda graph: [graph.origin(x).node.operation.name for x in graph.outputs]
    )

    save, save_weights, load_weights = api.save_model, api.save_weights, api.load_weights
    get_state_tree, set_state_tree = state.get_state_tree, state.set_state_tree
    stateless_compute_loss = state.stateless_compute_loss
    to_json, __reduce__, __deepcopy__ = exchange.to_json, exchange.reduced, exchange.copied

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        functional = cls is Model and (args or "inputs" in kwargs)
        return super().__new__(Functional if functional else cls, *args, **kwargs)  # type: ignore[return-value]

    def __init__(
        self, inputs: Any = None, outputs: Any = None, name: str | None = None, **kwargs: Any
    ) -> None:
        graph = None if inputs is None and outputs is None else Graph(inputs, outputs)
        trainable = kwargs.pop("trainable", True)
        super().__init__(name=name, **kwargs)
        if graph is not None:
            self._keras_graph, self._keras_graph_layers, self._keras_is_functional = (
                graph,
                graph.layers,
                True,
            )
            # The graph casts each input to the dtype that it declared.
            self._keras_converts_inputs = type(self).call is not Model.call
            self.autocast, self.built, self._keras_build_shapes = False, True, {"input_shape": None}
            SeedCheck().add(graph.layers)
        if trainable is not None and not trainable:
            self.trainable = False

    @any_signature
    def build(self, input_shape: Any) -> None:
        """Create the weights of all layers for inputs of this shape, batch axis included."""
        with self._keras_all_or_none_built():
            self.built = True
            # A subclass with its own `build` may call this one before it is ready to be called.
            if type(self).build is Model.build and not all(x.built for x in self._flatten_layers()):
                self.compute_output_shape(input_shape)

    @contextlib.contextmanager
    def _keras_all_or_none_built(self) -> Iterator[None]:
        """Data that a later layer refuses must not fix the shapes of the earlier ones."""
        unbuilt = [layer for layer in self._flatten_layers() if not layer.built]
        states = [
            {
                name: copy.copy(x) if type(x) in (list, dict) else x
                for name, x in vars(layer).items()
            }
            for layer in unbuilt
        ]
        try:
            yield
        except BaseException:
            for layer, attributes in zip(unbuilt, states, strict=True):
                layer.__dict__ = attributes
            raise

    def _keras_run(self, *args: Any, **kwargs: Any) -> Any:
        if trained := self._keras_engine.input_columns:
            columns.require_same(map(columns.names_of, tree.flatten(args[:1])), trained)
        with contextlib.nullcontext() if self.built else self._keras_all_or_none_built():
            if not self.built:
                self._keras_first_dtypes = [getattr(x, "dtype", None) for x in tree.flatten(args)]
            return copy_context().run(running.run, self, args, kwargs)

    def _keras_prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        first_call = not self.built
        if first_call and type(self).build is Model.build:
            # The call under way builds the layers, with the dtypes that `build` could only guess.
            Layer.build(self, calls.shapes_of(_first(args, kwargs)))
        super()._keras_prepare(args, kwargs)
        if first_call:
            SeedCheck().add(self.layers)

    @any_signature
    def call(self, inputs: Any, training: Any = None, mask: Any = None) -> Any:
        """Run the graph. A model without one overrides this.

        Args:
            inputs: A batch, nested like the model's inputs.
            training: Whether to behave as in training. By default, as the enclosing call does.
            mask: Booleans that are true for the real steps of each input, nested like the inputs.
        """
        if (plan := self._keras_plan()) is None:
            raise NotImplementedError(f"{type(self).__name__} must implement `call`.")
        if type(inputs) is dict and STAGED in inputs and (split := plan.host_split()):
            return split.rest.run(inputs[STAGED])
        return self._keras_run_plan(plan, self._keras_feed(inputs, mask))

    def _keras_plan(self) -> Plan | None:
        return None if self._keras_graph is None else self._keras_graph.plan

    def _keras_passes_on(self) -> list[Any]:
        return [] if self._keras_graph is None else self._keras_graph.plan.other_arguments()

    def _keras_feed(self, inputs: Any, mask: Any = None) -> list[Any]:
        """The values of the plan's inputs."""
        assert self._keras_graph is not None
        declared = self._keras_graph.input
        values = list(
            map(feeding.conform, feeding.match(declared, inputs), self._keras_graph.inputs)
        )
        if mask is None:
            return values
        return list(map(feeding.with_mask, values, feeding.match(declared, mask)))

    def _keras_run_plan(self, plan: Plan, values: list[Any], call: Any = None) -> Any:
        return plan.run(values, call)

    def _keras_host_stage(self) -> Callable[[Any], Any] | None:
        """None, or a function that runs the text and lookup layers on one batch of raw inputs.

        It returns arrays of numbers, which the model takes in place of the raw inputs.
        """
        plan = self._keras_plan()
        if plan is None or (split := plan.host_split()) is None:
            return None

        def stage(inputs: Any) -> Any:
            self._keras_prepare((inputs,), {})
            return split.stage(self._keras_feed(inputs))

        return stage

    def _keras_symbolic_outputs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Asks each layer in turn, since some, such as text layers, cannot run on shapes alone."""
        plan = self._keras_plan()
        if plan is None or type(self).call is not Model.call or len(args) > 1 or "mask" in kwargs:
            return super()._keras_symbolic_outputs(args, kwargs)
        outputs = self._keras_run_plan(plan, self._keras_feed(_first(args, kwargs)), _infer_call)
        return tree.map_structure(lambda x: x.like() if isinstance(x, KerasTensor) else x, outputs)

    @any_signature
    def compute_output_shape(self, input_shape: Any, *others: Any) -> Any:
        if self._keras_graph is None:
            return super().compute_output_shape(input_shape, *others)
        shaped = feeding.match(self._keras_graph.input, calls.map_shapes(KerasTensor, input_shape))
        inputs = tree.pack_sequence_as(self._keras_graph.input, shaped)
        typed = tree.map_structure(lambda x, y: KerasTensor(x.shape, y.dtype), inputs, self.inputs)
        return calls.shapes_of(self._keras_symbolic_outputs((typed,), {}))

    @property
    def input(self) -> Any:
        """The symbolic inputs, nested as they were given."""
        return (
            self._keras_graph.input
            if self._keras_graph and self._keras_shows_own_graph()
            else super().input
        )

    @property
    def output(self) -> Any:
        """The symbolic outputs, nested as they were given."""
        return (
            self._keras_graph.output
            if self._keras_graph and self._keras_shows_own_graph()
            else super().output
        )

    def _keras_shows_own_graph(self) -> bool:
        # As in Keras, a Sequential model that is part of another shows its place in that one.
        return self._keras_is_functional or not self._inbound_nodes

    @property
    @copied
    def layers(self) -> list[AnyLayer]:
        """The layers directly within the model, in the order of Keras's weight files."""
        if self._keras_graph is not None:
            return list(self._keras_graph.layers)
        return [layer for layer in self._keras_sublayers() if isinstance(layer, Layer)]

    @layers.setter
    def layers(self, _: Any) -> None:
        raise AttributeError("A model's `layers` cannot be set. Give your attribute another name.")

    def get_layer(self, name: str | None = None, index: int | None = None) -> AnyLayer:
        """One of `layers`, by its name or by its index.

        Args:
            name: The `name` of a layer directly within the model.
            index: Its place in `layers`, which may be negative. Give only one of the two.
        """
        layers = self.layers
        if (name is None) == (index is None):
            raise ValueError("Give get_layer either a `name` or an `index`.")
        if index is not None:
            if not -len(layers) <= index < len(layers):
                raise ValueError(f"There is no layer {index}: the model has {len(layers)}.")
            return layers[index]
        for layer in layers:
            if layer.name == name:
                return layer
        raise ValueError(f"No such layer: {name!r}. The model has {[x.name for x in layers]}.")

    def summary(
        self,
        line_length: int | None = None,
        positions: Sequence[float] | None = None,
        print_fn: Callable[[str], Any] | None = None,
        expand_nested: bool = False,
        show_trainable: bool = False,
        layer_range: Sequence[str] | None = None,
    ) -> None:
        """Print a table of the layers, their output shapes and their numbers of parameters.

        Args:
            line_length: The table's width in characters. By default it is chosen to fit.
            positions: The right edges of the columns, as shares of `line_length`.
            print_fn: A function that takes the text, in place of printing it.
            expand_nested: Whether to list the layers of the models within this one.
            show_trainable: Whether to add a column that tells frozen layers from others.
            layer_range: A pair of names or patterns: the first and the last layer to show.
        """
        from keraslite.summaries import print_summary

        print_summary(
            self, line_length, positions, print_fn, expand_nested, show_trainable, layer_range
        )

    def export(
        self,
        filepath: FilePath,
        format: str = "onnx",
        input_signature: Any = None,
        verbose: bool | None = None,
        *,
        opset_version: int | None = None,
    ) -> None:
        """Write what `predict` computes as an ONNX file, once that has given the same results.

        Args:
            filepath: Where to write. Past 2 GB, the weights go into `filepath + ".data"`.
            format: "onnx".
            input_signature: The inputs, nested as `predict` takes them, each an `InputSpec`, an
                `Input` or an example array. Sizes that are None stay dynamic, as does an
                example's batch. By default they are the model's own, or those of its first call.
            verbose: Whether to print the file's inputs and outputs. None prints them.
            opset_version: The version of ONNX's operators, from 17. The default is 20.
        """
        from keraslite.exporting.api import export_model

        export_model(self, filepath, format, input_signature, verbose, opset_version)

    def get_config(self) -> dict[str, Any]:
        """The graph, if the constructor was given one; otherwise the constructor's arguments."""
        if self._keras_graph is None or not has_symbolic(*self._keras_arguments):
            return super().get_config()
        graph = graph_configs.graph_to_config(self._keras_graph)
        return {"name": self.name, "trainable": self.trainable, **graph}

    @classmethod
    @isolated
    def from_config(
        cls, config: Mapping[str, Any], custom_objects: Mapping[str, Any] | None = None
    ) -> Self:
        """A model like the one that gave `config`, with new weights.

        Args:
            custom_objects: Your own classes and functions by name, unless they are registered.
        """
        with custom_object_scope(custom_objects), reading.session():
            if not all(key in config for key in graph_configs.KEYS):
                return super().from_config(config)
            inputs, outputs = graph_configs.graph_from_config(config)
        others = {k: v for k, v in config.items() if k not in (*graph_configs.KEYS, "trainable")}
        model = cls(inputs=inputs, outputs=outputs, **others)
        # Only the model's own flag: each layer's came with its config.
        model._trainable = config.get("trainable") is not False
        return model


class Functional(Model):
    """What `Model(inputs, outputs)` returns."""


def _first(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return args[0] if args else kwargs.get("inputs", next(iter(kwargs.values()), None))


def _infer_call(operation: Any, /, *args: Any, **kwargs: Any) -> Any:
    if isinstance(operation, Layer):
        operation._keras_prepare(args, kwargs)
    return operation._keras_symbolic_outputs(args, kwargs)
