"""Which operations can run on a part of their first axis, and what they then become."""

import math
from typing import Any

import numpy as np

from keraslite.backend.contract import Shape, Spec
from keraslite_numpy.graph import OPS, Node, Value

REDUCTIONS = ("sum", "max", "min")
_BY_SAMPLE = ("patches", "fold")


def split_operands(node: Node) -> set[int] | None:
    """The operands of which a part of `node` needs only a part; None if it cannot be split."""
    op, params, inputs = node.op, node.params, node.inputs
    if op not in OPS:
        return None
    if is_partial(node):
        return set(range(len(inputs)))
    if not node.shape or node.shape[0] < 2 or not math.prod(node.shape):
        return None
    rows = node.shape[0]
    alike = {
        i for i, x in enumerate(inputs) if len(x.shape) == len(node.shape) and x.shape[0] == rows
    }
    if OPS[op].elementwise or op in ("broadcast_to", "depthwise", "depthwise_slopes"):
        return alike
    if op == "matmul":
        return {0} if len(node.shape) == 2 else {0, 1}
    if op == "take":
        return {1} if inputs[1].shape else None
    if op == "random_mask":
        return set()
    if op == "reshape":
        before = inputs[0].shape[0]
        return {0} if before > 1 and max(before, rows) % min(before, rows) == 0 else None
    if op == "transpose":
        return {0} if params["axes"][0] == 0 else None
    if op in ("slice", "assemble"):
        return alike if len(alike) == len(inputs) else None
    along = params["axes"] if "axes" in params else [params.get("axis", 0)]
    return set(range(len(inputs))) if op in _BY_SAMPLE or 0 not in along else None


def is_partial(node: Node) -> bool:
    """Whether each part gives a whole result, and those must then be reduced."""
    reduces_rows = node.op == "product" or (node.op in REDUCTIONS and 0 in node.params["axes"])
    return reduces_rows and node.inputs[0].shape[0] > 1 and 0 not in node.inputs[0].shape


def rows_of(node: Node) -> int:
    return (node.inputs[0] if is_partial(node) else node).shape[0]


def part_of(shape: Shape, tiles: int) -> Shape:
    return (shape[0] // tiles, *shape[1:])


def mask_offsets(node: Node, tiles: int) -> Value:
    """Where in the stream of random bits each tile of a mask begins."""
    return np.arange(tiles) * (math.prod(node.shape) // tiles)


def on_tile(node: Node, operands: list[Value], tiles: int) -> Node:
    """`node` for one tile, given its operands for that tile."""
    shape = node.shape if is_partial(node) else part_of(node.shape, tiles)
    params: dict[str, Any] = dict(node.params)
    for name in {"shape", "stops"} & params.keys():
        params[name] = part_of(params[name], tiles)
    if "regions" in params:
        params["regions"] = tuple((a, part_of(b, tiles), c) for a, b, c in params["regions"])
    return Node(node.op, Spec(shape, node.dtype), operands, **params)
