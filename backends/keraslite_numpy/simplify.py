"""Rewriting a traced program into a cheaper one that gives the same values."""

from typing import Any

from keraslite_numpy.graph import Block, Node, Value, body_of


def simplify(block: Block) -> Block:
    """Drop what only differentiation needed, fold constants, and compute each thing once."""
    renamed: dict[Node, Value] = {param: param for param in block.params}
    known: dict[Any, Node] = {}
    boundary = set(block.params)

    def rename(x: Value) -> Value:
        return renamed[x] if isinstance(x, Node) else x

    for node in body_of(block):
        if node.op == "input":
            raise TypeError("A compiled function used a tensor that escaped from another one.")
        operands = [rename(x) for x in node.inputs]
        shortcut = _shortcut(node, operands, boundary)
        if shortcut is not None:
            renamed[node] = shortcut
        elif node.op in ("cond", "loop", "custom"):
            params = {name: _simplify_nested(value) for name, value in node.params.items()}
            renamed[node] = Node(node.op, node, operands, **params)
        else:
            key = (node.op, *map(_identity, operands), *sorted(node.params.items()))
            if key not in known:
                known[key] = Node(node.op, node, operands, **node.params)
            renamed[node] = known[key]
    return Block(block.params, [rename(x) for x in block.outputs])


def _simplify_nested(value: Any) -> Any:
    if isinstance(value, list):
        return [_simplify_nested(part) for part in value]
    return simplify(value) if isinstance(value, Block) else value


def _identity(x: Value) -> Any:
    if isinstance(x, Node):
        return x
    return id(x) if x.shape else (x.dtype, x.tobytes())


def _shortcut(node: Node, operands: list[Value], boundary: set[Node]) -> Value | None:
    """An existing value that equals `node`. May also shorten `operands`' own path."""
    if node.value is not None:
        return node.value
    first = operands[0] if operands else node
    if node.op == "item" and isinstance(first, Node) and first.op == "custom":
        output: Value = first.inputs[node.params["index"]]
        return output
    if isinstance(first, Node) and first not in boundary and node.op == first.op == "reshape":
        first = operands[0] = first.inputs[0]
    moves_nothing = node.op in ("identity", "stop_gradient", "reshape", "broadcast_to", "slice")
    if (moves_nothing or node.op == "cast") and (first.shape, first.dtype) == (
        node.shape,
        node.dtype,
    ):
        return first
    return None
