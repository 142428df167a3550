"""Rewriting a traced program into a cheaper one that gives the same values."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from keraslite.backend.contract import ESCAPED
from keraslite_numpy.graph import Block, Node, Value, body_of, map_blocks
from keraslite_numpy.movement import regions_of

_IDLE_IF_ALIKE = ("identity", "stop_gradient", "reshape", "broadcast_to", "slice", "cast")


def simplify(block: Block) -> Block:
    """Drop what only differentiation needed, fold constants, and compute each thing once."""
    renamed: dict[Node, Value] = {param: param for param in block.params}
    known: dict[Any, Node] = {}
    boundary = set(block.params)
    pieces = functools.cache(
        lambda joined: dict(zip(regions_of(joined), joined.inputs, strict=True))
    )

    def rename(x: Value) -> Value:
        return renamed[x] if isinstance(x, Node) else x

    for node in body_of(block):
        if node.op == "input":
            raise TypeError(ESCAPED)
        operands = [rename(x) for x in node.inputs]
        shortcut = _shortcut(node, operands, boundary, pieces)
        if shortcut is not None:
            renamed[node] = shortcut
        elif node.op in ("cond", "loop", "custom"):
            renamed[node] = Node(node.op, node, operands, **map_blocks(simplify, node.params))
        else:
            key = (node.op, *map(identity_of, operands), *sorted(node.params.items()))
            if key not in known:
                known[key] = Node(node.op, node, operands, **node.params)
            renamed[node] = known[key]
    return Block(block.params, [rename(x) for x in block.outputs])


def is_uniformly(x: Value, number: int) -> bool:
    """Whether `x` is a constant that repeats one element, whose bits are those of `number`."""
    if isinstance(x, Node) or not x.size or (x.size > 1 and any(x.strides)):
        return False
    return bool(x.flat[0].tobytes() == np.array(number, x.dtype).tobytes())


def identity_of(x: Value) -> Any:
    """Equal for operands that are surely the same."""
    if isinstance(x, Node):
        return x
    return id(x) if x.shape else (x.dtype, x.tobytes())


def _is_widened_integer(node: Node) -> bool:
    """Whether `node` is a cast that changes no value, so that a second cast may skip it."""
    is_integer_cast = node.op == "cast" and node.dtype.kind in "iu"
    return is_integer_cast and np.can_cast(node.inputs[0].dtype, node.dtype)


def _shortcut(
    node: Node,
    operands: list[Value],
    boundary: set[Node],
    pieces: Callable[[Node], dict[Any, Value]],
) -> Value | None:
    """An existing value that equals `node`. May also replace an operand by an earlier one."""
    if node.value is not None:
        return node.value
    first = operands[0]
    if isinstance(first, Node) and first not in boundary:
        if first.op == "custom":
            output: Value = first.inputs[node.params["index"]]
            return output
        if (node.op, first.op) == ("slice", "concatenate"):
            region = tuple(node.params[name] for name in ("starts", "stops", "steps"))
            piece = pieces(first).get(region)
            if piece is not None:
                return piece
        if node.op == first.op and (node.op == "reshape" or _is_widened_integer(first)):
            first = operands[0] = first.inputs[0]
    if node.op == "multiply":
        for factor, other in (operands, operands[::-1]):
            if is_uniformly(factor, 1) and other.shape == node.shape:
                return other
    if node.op in _IDLE_IF_ALIKE and (first.shape, first.dtype) == (node.shape, node.dtype):
        return first
    return None
