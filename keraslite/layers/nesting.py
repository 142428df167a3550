"""Using a tensor from inside a nested model as an input or an output of a functional model.

Such a tensor belongs to the nested model's own graph, which starts at that model's own Input. So
the call of the nested model is replaced by the call of a wider one: a model of the same layers that
also takes or gives the tensor. The models that exist are left as they are.
"""

import weakref
from collections.abc import Callable, Container, Iterable
from typing import Any, TypeAlias

from keraslite.backend import tree
from keraslite.symbolic import KerasTensor, Node

Symbols: TypeAlias = list[KerasTensor]

# A tensor knows only the call that made it, so this is how the models around it are found.
_nested_models: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()


def note_call(layer: object) -> None:
    """Remember `layer`, which is being called on symbolic tensors, if it is a model."""
    if hasattr(type(layer), "_keras_graph"):
        _nested_models[id(layer)] = layer


def reach(inputs: Symbols, outputs: Symbols, make_model: Callable[..., Any]) -> Symbols:
    """Tensors with the values of `outputs`, for which no nested model hides a needed tensor.

    `make_model(inputs, outputs, name)` makes the wider models.
    """
    given = set(inputs)
    upstream = _upstream(outputs, given.__contains__)
    used = {*outputs, *(x for node in upstream for x in node.input_tensors)}
    # A missing Input may be a nested model's own. An unused input may lie within a nested model.
    missing = [x for x in used - given if _is_input(x)]
    unused = [x for x in given - used if not _is_input(x)]
    calls = {_call_around(x, upstream, given, search=_is_input(x)) for x in missing + unused}
    # Widening a call makes copies of those after it, so the last goes first.
    for call in sorted(filter(None, calls), key=lambda node: -node.serial):
        outputs = _widen(call, inputs, outputs, make_model)
    return outputs


def _maker(tensor: KerasTensor) -> Node:
    assert tensor.history is not None
    return tensor.history.node


def _is_input(tensor: KerasTensor) -> bool:
    return tensor.history is None or not tensor.history.node.input_tensors


def _upstream(tensors: Iterable[KerasTensor], stop: Callable[[KerasTensor], bool]) -> list[Node]:
    """The calls that lead to `tensors` from Inputs, or from where `stop` holds, in their order."""
    found: set[Node] = set()
    pending = list(tensors)
    while pending:
        tensor = pending.pop()
        if not (stop(tensor) or _is_input(tensor) or _maker(tensor) in found):
            found.add(_maker(tensor))
            pending += _maker(tensor).input_tensors
    return sorted(found, key=lambda node: node.serial)


def _follow_from(given: Container[KerasTensor], tensors: Symbols) -> bool:
    """Whether `tensors` can be computed from `given` without looking into any nested model."""
    needed = [x for node in _upstream(tensors, given.__contains__) for x in node.input_tensors]
    return all(x in given or not _is_input(x) for x in tensors + needed)


def _inside(operation: object) -> set[KerasTensor]:
    """The tensors within a model, at any depth. There are none if its `call` is not its graph."""
    graph = getattr(operation, "_keras_graph", None)
    if graph is None or not type(operation).call.__module__.startswith("keraslite."):  # type: ignore[attr-defined]
        return set()
    own = {x for node in graph.nodes for x in node.output_tensors}
    return own.union(graph.inputs, *map(_inside, graph.operations))


def _call_around(
    tensor: KerasTensor, upstream: list[Node], given: set[KerasTensor], search: bool
) -> Node | None:
    """The call of a model that holds `tensor`: among `upstream` or, with `search`, anywhere."""
    calls = [node for node in upstream if tensor in _inside(node.operation)]
    if search and not calls:
        models = [model for model in list(_nested_models.values()) if tensor in _inside(model)]
        nodes = (node for model in models for node in model._inbound_nodes)
        calls = [node for node in nodes if _follow_from(given, node.input_tensors)]
    if len(calls) > 1:
        raise ValueError(
            f"A tensor from within the model {calls[0].operation.name!r} has no single value here, "
            f"since that model is called {len(calls)} times. Make a model from its own `inputs` "
            "that also gives the tensor, and call that one."
        )
    return calls[0] if calls else None


def _widen(
    call: Node, inputs: Symbols, outputs: Symbols, make_model: Callable[..., Any]
) -> Symbols:
    """`outputs`, made by way of a model that also takes and gives the tensors within `call`."""
    nested, given, inside = call.operation, set(inputs), _inside(call.operation)
    graph = nested._keras_graph

    def is_hidden(tensor: KerasTensor) -> bool:
        return tensor in inside and not _follow_from(given, [tensor])

    later = _upstream(outputs, lambda x: x in given or is_hidden(x))
    used = dict.fromkeys([*outputs, *(x for node in later for x in node.input_tensors)])
    taps = list(filter(is_hidden, used))
    cuts = [x for x in inputs if x in inside and not _is_input(x)]
    arguments = dict(zip(("inputs", "training", "mask"), call.args, strict=False)) | call.kwargs
    declared, values, mask = graph.input, arguments["inputs"], arguments.get("mask")
    if cuts and not _follow_from(given, call.input_tensors):
        declared, values, mask = cuts, cuts, None  # The new model starts within the nested one.
    elif cuts:
        declared, values = [declared, *cuts], [values, *cuts]
        mask = None if mask is None else [mask] + [None] * len(cuts)
    own = list(zip(call.output_tensors, graph.outputs, strict=True)) if call in later else []
    pairs = own + [(tap, tap) for tap in taps]
    wider = make_model(declared, [inner for _, inner in pairs], nested.name)
    wider._trainable = nested.trainable
    options = {"training": arguments.get("training"), "mask": mask}
    results = wider(values, **{name: x for name, x in options.items() if x is not None})
    del _nested_models[id(wider)]
    replaced = dict(zip((outer for outer, _ in pairs), tree.flatten(results), strict=True))
    for node in later:
        if node is not call and any(x in replaced for x in node.input_tensors):
            replaced.update(zip(node.output_tensors, _repeat(node, replaced), strict=True))
    return [replaced.get(x, x) for x in outputs]


def _repeat(node: Node, replaced: dict[KerasTensor, KerasTensor]) -> Symbols:
    """The outputs of a call like `node`, with some of its arguments `replaced`."""

    def mapped(function: Callable[[KerasTensor], KerasTensor], structure: Any) -> Any:
        return tree.map_structure(
            lambda x: function(x) if isinstance(x, KerasTensor) else x, structure
        )

    args, kwargs = mapped(lambda x: replaced.get(x, x), (node.args, node.kwargs))
    copy = Node(node.operation, args, kwargs, mapped(KerasTensor.like, node.outputs))
    # The user made one call, and a later search for the calls of this layer must find one.
    node.operation._inbound_nodes.remove(copy)
    return copy.output_tensors
