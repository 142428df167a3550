"""A model like another, with new weights."""

from collections.abc import Callable
from typing import Any

from keraslite import arguments
from keraslite.backend import tree
from keraslite.backend.interruptions import isolated
from keraslite.backend.tracebacks import filtered
from keraslite.backend.variables import Variable
from keraslite.hints import AnyModel
from keraslite.layers.input import Input, InputLayer
from keraslite.layers.layer import Layer
from keraslite.models import feeding
from keraslite.models.model import Model
from keraslite.models.sequential import Sequential
from keraslite.serialization import custom_object_scope, duplicate, edits
from keraslite.serialization.writing import recording
from keraslite.symbolic import KerasTensor, Operation, has_symbolic


@filtered
@isolated
def clone_model(
    model: Any,
    input_tensors: Any = None,
    clone_function: Callable[[Any], Any] | None = None,
    call_function: Callable[..., Any] | None = None,
    recursive: bool = False,
    **kwargs: Any,
) -> AnyModel:
    """A model of the same structure with new layers, and so new weights; compiled if `model` is.

    Args:
        model: The model to copy, which stays as it is.
        input_tensors: Symbolic tensors to build the clone on. By default it gets new Inputs.
        clone_function: Makes the new layer for an old one, once for a shared layer. By default the
            layer is rebuilt from its config.
        call_function: `call_function(layer, *args, **kwargs)` makes each call of a functional
            model, and so can add layers around it.
        recursive: Whether those functions also reach the layers of nested models.
        **kwargs: Not supported.
    """
    arguments.refuse("clone_model", **kwargs)
    if not isinstance(model, Model):
        raise ValueError(f"clone_model takes a model; received {model!r:.80}.")
    if call_function is not None and not model._keras_is_functional:
        raise ValueError("Only a functional model can be cloned with a `call_function`.")
    if _has_structure(model):
        cloner = _Cloner(clone_function, call_function, recursive)
        clone = cloner.clones[model] = cloner.model(model, input_tensors)
        cloner.finish()
    elif clone_function is None and input_tensors is None:
        clone = duplicate(model)
        _build_like(model, clone)
        _copy_adaptations(model, clone)
    else:
        raise ValueError(
            "A subclassed model is cloned from its config, so it takes no `clone_function` or "
            "`input_tensors`."
        )
    if getattr(model, "compiled", False):
        with recording() as custom_objects:
            config = model.get_compile_config()
        with custom_object_scope(custom_objects):
            clone.compile_from_config(config)
        spared, patterns = getattr(model.optimizer, "_keras_undecayed", ((), ()))
        if spared or patterns:
            # With other layers in the clone, only the patterns of names still apply.
            is_alike = clone_function is None and call_function is None
            pairs = zip(model.weights, clone.weights, strict=False) if is_alike else ()
            variables = [new for old, new in pairs if old in spared]
            clone.optimizer.exclude_from_weight_decay(variables, patterns)
    return clone


def _has_structure(layer: Any) -> bool:
    return isinstance(layer, Sequential) or getattr(layer, "_keras_is_functional", False)


def _build_like(layer: Any, clone: Any) -> None:
    clone.build_from_config(layer.get_build_config())
    if clone.built:
        edits.finish(clone)


def _copy_adaptations(layer: Layer, clone: Layer) -> None:
    """What a config leaves out: vocabularies, LoRA, and which of the inner layers are frozen."""
    from keraslite.saving import adapters, paths

    owners = paths.walk(layer)
    for path, new in paths.walk(clone).items():
        if getattr(owners.get(path), "_keras_vocabulary", None) and hasattr(
            type(new), edits.ADAPTED
        ):
            new._keras_adapted = owners[path]._keras_adapted
    adapters.prepare(clone, adapters.collect(owners))


class _Cloner:
    def __init__(self, clone_function: Any, call_function: Any, recursive: bool) -> None:
        self.clone_function, self.call_function = clone_function, call_function
        self.recursive = recursive
        self.clones: dict[Layer, Any] = {}
        # The models that are cloned layer by layer.
        self.entered: set[Layer] = set()

    def layer(self, layer: Layer) -> Any:
        if layer not in self.clones:
            # By default too, so that a layer which nested models share stays shared.
            enters = self.recursive or (self.clone_function is None and _is_plain(layer))
            if enters and _has_structure(layer):
                self.clones[layer] = self.model(layer, None, calls=self.recursive)
            elif self.clone_function is None:
                self.clones[layer] = duplicate(layer, self.clones)
            else:
                self.clones[layer] = self.clone_function(layer)
        return self.clones[layer]

    def finish(self) -> None:
        """Give the new models what was attached to the old, and the layers their adaptations."""
        done: set[Layer] = set()
        while pending := [x for x in self.clones.items() if x[0] not in done]:
            for layer, clone in pending:
                done.add(layer)
                if layer in self.entered:
                    for name, value in edits.attached(layer):
                        setattr(clone, name, tree.map_structure(self._attached, value))
                elif self.clone_function is None:
                    _copy_adaptations(layer, clone)

    def _attached(self, item: Any) -> Any:
        if isinstance(item, Variable):
            return Variable(item.read(), dtype=item.dtype, trainable=item.trainable, name=item.name)
        if not isinstance(item, Layer):
            return item
        is_new, clone = item not in self.clones, self.layer(item)
        if is_new and not clone.built:
            _build_like(item, clone)
        return clone

    def model(self, model: Any, inputs: Any, calls: bool = True) -> Model:
        if inputs is not None and not all(isinstance(x, KerasTensor) for x in tree.flatten(inputs)):
            raise ValueError(f"`input_tensors` must be symbolic; received {inputs!r:.80}.")
        if isinstance(model, Sequential):
            clone: Model = self._sequential(model, inputs)
        else:
            clone = self._functional(model, inputs, self.call_function if calls else None)
        clone._trainable = model.trainable
        self.entered.add(model)
        return clone

    def _sequential(self, model: Sequential, inputs: Any) -> Sequential:
        if inputs is None and model._keras_declared is not None:
            inputs = _input_like(model._keras_declared)
        first = [] if inputs is None else tree.flatten(inputs)
        clone = Sequential([*first, *map(self.layer, model.layers)], name=model.name)
        if model._keras_graph is not None and not clone.built:
            clone._keras_prepare((model._keras_graph.input,), {})
        return clone

    def _functional(self, model: Any, inputs: Any, call_function: Any) -> Model:
        # A Keras 2 model with `add_loss` wraps a graph that also gives the loss's terms.
        if (with_terms := getattr(model, "_keras_with_terms", None)) is not None:
            around: Model = model._keras_around(self._functional(with_terms, inputs, call_function))
            return around

        def call(operation: Any, /, *args: Any, **kwargs: Any) -> Any:
            if isinstance(operation, Operation):
                return Operation(operation.function, operation.name)(*args, **kwargs)
            layer = self.layer(operation)
            return (
                call_function(layer, *args, **kwargs) if call_function else layer(*args, **kwargs)
            )

        graph = model._keras_graph
        new = (
            map(_input_like, graph.inputs) if inputs is None else feeding.match(graph.input, inputs)
        )
        inputs = tree.pack_sequence_as(graph.input, new)
        outputs = tree.flatten(graph.plan.run(tree.flatten(inputs), call))
        # A subclass that makes its own graph cannot be given another.
        kind = type(model) if has_symbolic(*model._keras_arguments) else Model
        outputs = tree.pack_sequence_as(graph.output, outputs)
        kept = {key: getattr(model, key) for key in getattr(kind, "_keras_clone_keeps", ())}
        clone: Model = kind(inputs=inputs, outputs=outputs, name=model.name, **kept)
        return clone


def _is_plain(layer: Any) -> bool:
    return type(layer).__module__.startswith("keraslite.")


def _input_like(tensor: KerasTensor) -> Any:
    source = tensor.history and tensor.history.node.operation
    if isinstance(source, InputLayer) and type(source) is not InputLayer:
        return duplicate(source).output  # A FeatureSpace's input also reads missing values.
    optional = isinstance(source, InputLayer) and source.optional
    return Input(batch_shape=tensor.shape, dtype=tensor.dtype, name=tensor.name, optional=optional)
