"""The graph of calls between a functional model's inputs and outputs."""

from collections import Counter
from typing import Any

from keraslite.backend import tree
from keraslite.layers import nesting
from keraslite.layers.input import InputLayer
from keraslite.layers.layer import Layer
from keraslite.models.plan import Plan, Step
from keraslite.symbolic import History, KerasTensor, Node


class Graph:
    """The nodes that the outputs need, and their operations in Keras's order.

    Weight files list layers by that order: deepest first, and at one depth in the order that a
    depth-first walk from the outputs meets them.
    """

    def __init__(self, inputs: Any, outputs: Any) -> None:
        from keraslite.models.model import Model

        self.inputs = _checked(inputs, "inputs")
        self.outputs = nesting.reach(self.inputs, _checked(outputs, "outputs"), Model)
        self.input = tree.map_structure(lambda leaf: leaf, inputs)
        self.output = tree.pack_sequence_as(outputs, self.outputs)
        if len(set(self.inputs)) != len(self.inputs):
            raise ValueError(f"A model's `inputs` must differ; received {inputs!r:.200}.")
        self._sources = {tensor: _source_of(tensor) for tensor in self.inputs}
        parents_first, met = self._walk()
        self.depths, operation_depths = self._depths(parents_first)
        self.nodes = sorted(self.depths, key=lambda node: -self.depths[node])
        self.operations = sorted(
            operation_depths, key=lambda op: (-operation_depths[op], met.get(op, -1))
        )
        self.layers = [operation for operation in self.operations if isinstance(operation, Layer)]
        for name, count in Counter(layer.name for layer in self.layers).items():
            if count > 1:
                raise ValueError(
                    f"{count} layers of the model are named {name!r}. Names must be unique."
                )
        # Each operation's calls within this graph, and each call's number among them.
        self.calls: dict[Any, list[Node]] = {operation: [] for operation in self.operations}
        self.call_numbers: dict[Node, int] = {}
        for node in sorted(self.nodes, key=lambda node: node.serial):
            self.call_numbers[node] = len(self.calls[node.operation])
            self.calls[node.operation].append(node)
        steps = [Step(n.operation, n.args, n.kwargs, n.outputs) for n in self.nodes]
        # As in Keras, a model whose outputs are a list of one returns that one.
        alone = isinstance(outputs, list | tuple) and len(outputs) == 1
        self.plan = Plan(steps, self.inputs, self.output[0] if alone else self.output)

    def origin(self, tensor: KerasTensor) -> History:
        """The call that makes `tensor` in this graph."""
        history = self._sources.get(tensor) or tensor.history
        if history is None or not (history.node.input_tensors or tensor in self._sources):
            raise ValueError(
                f"The outputs depend on {tensor.name!r}, which is not among the model's inputs: "
                f"{[x.name for x in self.inputs]}."
            )
        return history

    def parents(self, node: Node) -> list[Node]:
        return [self.origin(tensor).node for tensor in node.input_tensors]

    def _walk(self) -> tuple[list[Node], dict[Any, int]]:
        """The nodes, each after its parents, and the order in which operations are first met."""
        finished: list[Node] = []
        met: dict[Any, int] = {}
        seen: set[Node] = set()
        pending = [(self.origin(tensor).node, False) for tensor in reversed(self.outputs)]
        while pending:
            node, parents_done = pending.pop()
            if parents_done:
                finished.append(node)
            elif node not in seen:
                seen.add(node)
                met.setdefault(node.operation, len(met))
                pending.append((node, True))
                pending += [(parent, False) for parent in reversed(self.parents(node))]
        return finished, met

    def _depths(self, parents_first: list[Node]) -> tuple[dict[Node, int], dict[Any, int]]:
        """The distance from the outputs of each node, and of each operation's deepest node."""
        of_node: dict[Node, int] = {}
        of_operation: dict[Any, int] = {}
        for node in reversed(parents_first):
            depth = max(of_node.get(node, 0), of_operation.get(node.operation, 0))
            of_node[node] = of_operation[node.operation] = depth
            for parent in self.parents(node):
                of_node[parent] = max(of_node.get(parent, 0), depth + 1)
        for node, _ in self._sources.values():
            of_operation.setdefault(node.operation, of_node.setdefault(node, 0))
        return of_node, of_operation


def _checked(structure: Any, role: str) -> list[KerasTensor]:
    tensors = tree.flatten(structure)
    if not tensors or not all(isinstance(x, KerasTensor) and x.history for x in tensors):
        hint = " Use a layer's `.output`." if any(isinstance(x, Layer) for x in tensors) else ""
        raise ValueError(
            f"A model's `{role}` must be symbolic tensors that come from keraslite.Input; "
            f"received {structure!r:.200}.{hint}"
        )
    return tensors


def _source_of(tensor: Any) -> History:
    """The call of an InputLayer: the tensor's own, or a new one if it is from mid-graph."""
    if not isinstance(tensor.history.node.operation, InputLayer):
        name = f"{tensor.name}CLONE"
        tensor = InputLayer(batch_shape=tensor.shape, dtype=tensor.dtype, name=name).output
    history: History = tensor.history
    return history
