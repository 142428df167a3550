"""A graph as a config in Keras 3's format, and back."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from keraslite.backend import tree
from keraslite.layers.input import InputLayer
from keraslite.layers.layer import Layer
from keraslite.saving import op_configs
from keraslite.serialization import deserialize_keras_object, serialize_keras_object
from keraslite.symbolic import KerasTensor, Node, symbolic_leaves

if TYPE_CHECKING:
    from keraslite.models.graph import Graph

KEYS = ("layers", "input_layers", "output_layers")
_TENSOR = "__keras_tensor__"


def _first_call_number(operation: Any) -> int:
    """Among a model's outputs, though nowhere else, Keras numbers a Functional's calls from 1."""
    return int(getattr(operation, "_keras_is_functional", False))


def graph_to_config(graph: "Graph") -> dict[str, Any]:
    names = _unique_names(graph)

    def address(tensor: KerasTensor, among_outputs: bool = False) -> list[Any]:
        node, position = graph.origin(tensor)
        offset = _first_call_number(node.operation) if among_outputs else 0
        return [names[node.operation], graph.call_numbers[node] + offset, position]

    def encode(value: Any) -> Any:
        if not isinstance(value, KerasTensor):
            return value
        fields = {"shape": value.shape, "dtype": value.dtype, "keras_history": address(value)}
        return {"class_name": _TENSOR, "config": fields}

    # In one go, so that a layer which nested models share is marked as shared.
    layer_entries = dict(zip(graph.layers, serialize_keras_object(graph.layers), strict=True))

    def entry_of(operation: Any, nodes: list[Node]) -> Any:
        if operation not in layer_entries:
            entry = op_configs.describe(nodes[0], names[operation])
            return serialize_keras_object(tree.map_structure(encode, entry))
        calls = [{"args": n.args, "kwargs": n.kwargs} for n in nodes if n.input_tensors]
        encoded = serialize_keras_object(tree.map_structure(encode, calls))
        return layer_entries[operation] | {"name": operation.name, "inbound_nodes": encoded}

    return {
        "layers": [entry_of(operation, nodes) for operation, nodes in graph.calls.items()],
        "input_layers": tree.map_structure(address, graph.input),
        "output_layers": tree.map_structure(lambda x: address(x, True), graph.output),
    }


def _unique_names(graph: "Graph") -> dict[Any, str]:
    """An op gives way when a layer, or an op of a loaded model, has its name."""
    names = {layer: layer.name for layer in graph.layers}
    taken = set(names.values())
    for operation in graph.operations:
        if operation not in names:
            name = operation.name
            while name in taken:
                name += "_op"
            names[operation] = name
            taken.add(name)
    return names


def graph_from_config(config: Mapping[str, Any]) -> tuple[Any, Any]:
    """The symbolic inputs and outputs of a new graph like the one described."""
    entries = {entry["name"]: entry for entry in config["layers"]}
    if len(entries) != len(config["layers"]):
        raise ValueError("The model's config gives two layers the same name.")
    operations = {name: _revive(entry) for name, entry in entries.items()}
    results = _Results(operations)
    results.make_calls({name: entry["inbound_nodes"] for name, entry in entries.items()})

    def tensors(addresses: Any) -> Any:
        if isinstance(addresses, dict):
            return {key: tensors(item) for key, item in addresses.items()}
        if not addresses or not isinstance(addresses[0], str):
            return type(addresses)(map(tensors, addresses))
        name, number, position = addresses
        return results.at(name, max(number - _first_call_number(operations.get(name)), 0), position)

    return tensors(config["input_layers"]), tensors(config["output_layers"])


def _revive(entry: dict[str, Any]) -> Callable[..., Any]:
    if op_configs.is_op(entry):
        return op_configs.revive(entry, deserialize_keras_object(entry["config"]))
    layer = deserialize_keras_object(entry)
    if not isinstance(layer, Layer):
        raise ValueError(f"The model's config lists {layer!r:.80} among its layers.")
    return layer


class _Results:
    """The outputs of each operation's calls so far."""

    def __init__(self, operations: dict[str, Callable[..., Any]]) -> None:
        self.operations = operations
        self.made: dict[str, list[list[KerasTensor]]] = {
            name: [[op.output]] if isinstance(op, InputLayer) else []
            for name, op in operations.items()
        }

    def at(self, name: str, number: int, position: int) -> KerasTensor:
        calls = self.made.get(name, [])
        if not (0 <= number < len(calls) and 0 <= position < len(calls[number])):
            raise ValueError(
                f"The model's config refers to output {position} of call {number} of {name!r}, "
                "which does not exist."
            )
        return calls[number][position]

    def make_calls(self, calls: dict[str, list[Any]]) -> None:
        """Make each operation's calls in order. One whose input is not made yet waits for it."""
        waiting: defaultdict[tuple[str, int], list[str]] = defaultdict(list)
        ready = list(calls)[::-1]
        while ready:
            name = ready.pop()
            while (number := len(self.made[name])) < len(calls[name]):
                call = calls[name][number]
                needs: list[Any] = []
                _decode(call, needs.append)
                unmet = [(x, n) for x, n, _ in needs if n >= len(self.made.get(x, ()))]
                if unmet:
                    waiting[unmet[-1]].append(name)
                    break
                call = _decode(call, lambda address: self.at(*address))
                outputs = self.operations[name](*call["args"], **call["kwargs"])
                self.made[name].append(symbolic_leaves(outputs))
                ready += waiting.pop((name, number), ())
        if waiting:
            raise ValueError(
                "The model's config has a cycle, or refers to calls that do not exist: "
                f"{list(waiting)!r:.200}."
            )


def _decode(value: Any, tensor_at: Callable[[Any], Any]) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_decode(item, tensor_at) for item in value)
    if not isinstance(value, dict):
        return value
    if value.get("class_name") == _TENSOR:
        tensor = tensor_at(value["config"]["keras_history"])
        # In some files `x[:, :5]` has the length 5, and their layers were built on that.
        if tensor is not None and tuple(value["config"].get("shape") or ()) == tensor.capped_shape:
            tensor.refine(tensor.capped_shape)
        return tensor
    if value.get("class_name") == "__tuple__":
        return tuple(_decode(value["config"]["value"], tensor_at))
    if {"class_name", "config"} <= value.keys():
        return deserialize_keras_object(value)
    return {key: _decode(item, tensor_at) for key, item in value.items()}
