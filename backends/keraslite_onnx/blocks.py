"""Translating a list of nodes, and the branches and loops among them."""

import numpy as np
import onnx
from onnx import helper

from keraslite.backend.contract.program import ExportError, Node, Nodes, ordered
from keraslite_onnx.graph import Graph, Operand, described, integers
from keraslite_onnx.loops import scan
from keraslite_onnx.simplify import scalar
from keraslite_onnx.translations import REFUSALS, TRANSLATIONS

# For each of ONNX's gates, its place among the layer's.
_GATES = {"LSTM": [0, 3, 1, 2], "GRU": [0, 1, 2], "RNN": [0]}


def translate(graph: Graph, inputs: dict[str, Node], outputs: dict[str, Node]) -> onnx.GraphProto:
    """The graph from these inputs to these outputs, without its constants."""
    graph.names.update({node: name for name, node in inputs.items()})
    results: dict[Node, list[str]] = {}
    for node in ordered(outputs.values(), graph.names.__contains__):
        graph.prefix = node.layer.split("'")[1] + "/" if "'" in node.layer else ""
        if node.op == "item":
            graph.names[node] = results[node.operands[0]][node.params["index"]]
        elif node.op in _GROUPS:
            results[node] = _GROUPS[node.op](graph, node)
        elif node.op in TRANSLATIONS:
            operands = [graph.names[x] for x in node.operands]
            graph.names[node] = TRANSLATIONS[node.op](graph, node, *operands)
        else:
            who = f"Layer {node.layer}" if node.layer else "The model"
            raise ExportError(
                f"{who} computes {REFUSALS[node.op]} from its inputs, and ONNX has no operator "
                "for that. Export the parts before and after that step as two models."
            )
    _name_outputs(graph, {name: graph.names[node] for name, node in outputs.items()})
    ins, outs = ([described(k, x.spec) for k, x in side.items()] for side in (inputs, outputs))
    return helper.make_graph(graph.nodes, graph.file.fresh_name("graph"), ins, outs)


def _name_outputs(graph: Graph, values: dict[str, Operand]) -> None:
    """Rename each output where it is made, or copy it if it has other uses."""
    makers = {name: node for node in graph.nodes for name in node.output}
    has_blocks = any(x.op_type in ("If", "Loop") for x in graph.nodes)
    used = {name for node in graph.nodes for name in node.input}
    names = [x for x in values.values() if isinstance(x, str)]
    for name, value in values.items():
        is_own = isinstance(value, str) and value in makers and names.count(value) == 1
        if not is_own or has_blocks or value in used:
            value = graph.op("Identity", value)
            makers[value] = graph.nodes[-1]
        assert isinstance(value, str)
        made = makers[value].output
        made[list(made).index(value)] = name


def _subgraph(inner: Graph, inputs: dict[str, Node], outputs: Nodes) -> onnx.GraphProto:
    return translate(inner, inputs, _named(inner, outputs))


def _named(graph: Graph, nodes: Nodes) -> dict[str, Node]:
    return {graph.file.fresh_name("value"): node for node in nodes}


def _cond(graph: Graph, node: Node) -> list[str]:
    then, otherwise = (
        _subgraph(Graph(graph.file, graph), {}, block.outputs) for block in node.params["blocks"]
    )
    condition = graph.names[node.operands[0]]
    return graph.several("If", len(then.output), condition, then_branch=then, else_branch=otherwise)


def _scan(graph: Graph, node: Node) -> list[str]:
    (block,), carried = node.params["blocks"], node.params["carried"]
    given = [graph.names[x] for x in node.operands[: len(block.parameters)]]

    def step(inner: Graph, rows: list[str]) -> onnx.GraphProto:
        inner.names.update(zip(block.parameters[carried:], rows, strict=True))
        return _subgraph(inner, _named(inner, block.parameters[:carried]), block.outputs)

    length, reverse = node.operands[carried].shape[0], node.params["reverse"]
    shapes = [y.shape for y in block.outputs[carried:]]
    return scan(graph, step, given[:carried], given[carried:], length, shapes, reverse)


def _recurrent(graph: Graph, node: Node) -> list[str]:
    (x, *weights), states, cell = node.operands[:4], node.operands[4:], node.params["cell"]
    units, gates = weights[1].shape[0], _GATES[cell]
    order = np.arange(len(gates) * units).reshape(-1, units)[gates].ravel()
    kernel, recurrent_kernel, bias = (np.asarray(w.value)[..., order] for w in weights)
    # ONNX has one bias for the inputs and one for the state, as a GRU with `reset_after` has.
    biases = bias if bias.ndim == 2 else np.stack([bias, np.zeros_like(bias)])
    gate, output = (name.capitalize() for name in node.params["functions"])
    functions = {"LSTM": [gate, output, output], "GRU": [gate, output], "RNN": [output]}[cell]
    first = [
        ""
        if state.op == "broadcast_to" and scalar(state.operands[0]) == 0
        else graph.op("Unsqueeze", graph.names[state], integers([0]))
        for state in states
    ]
    outputs, *last = graph.several(
        cell,
        1 + len(states),
        graph.names[x],
        kernel.T[None],
        recurrent_kernel.T[None],
        biases.reshape(1, -1),
        *(["", *first] if any(first) else []),
        hidden_size=units,
        activations=functions,
        **{"linear_before_reset": 1} if node.params["reset_after"] else {},
    )
    # Each result has an axis for the one direction.
    squeezed = [graph.op("Squeeze", state, integers([0])) for state in last]
    return [graph.op("Squeeze", outputs, integers([1])), *squeezed]


_GROUPS = {"cond": _cond, "scan": _scan, "recurrent": _recurrent}
