"""Keeping a training step's bfloat16 arithmetic in float32, as XLA does on a CPU.

NumPy computes bfloat16 one element at a time. So a result is rounded only where it leaves its
block, and by the program's own casts to bfloat16. float16 is left alone: its narrow range is an
effect that loss scaling must see.
"""

import contextlib
import functools
from collections.abc import Iterator
from contextvars import ContextVar

import numpy as np

from keraslite.backend.contract import DType, Spec
from keraslite_numpy.graph import OPS, Block, Host, Node, Value, body_of, map_blocks

_FLOAT32 = np.dtype("float32")
# These only move elements, perhaps a few of a large table, which is not worth widening for them.
_MOVES = ("take", "cast", "copy", "concatenate", "assemble")

_gradients: ContextVar[list[None] | None] = ContextVar("gradients", default=None)


@contextlib.contextmanager
def noting_gradients() -> Iterator[list[None]]:
    """A list that gets an item for each `note_gradient` within the block."""
    token = _gradients.set(noted := list[None]())
    try:
        yield noted
    finally:
        _gradients.reset(token)


def note_gradient() -> None:
    if (noted := _gradients.get()) is not None:
        noted.append(None)


def _is_bfloat16(x: Value) -> bool:
    return x.dtype.kind == "V" and x.dtype.name == "bfloat16"


def _unrounded_gradient(node: Node) -> Node | None:
    """The operand, if `node` only rounds the gradient of a cast from bfloat16 to float32."""
    if not (node.params.get("is_gradient") and _is_bfloat16(node)):
        return None
    (x,) = node.inputs
    return x if isinstance(x, Node) and x.dtype == _FLOAT32 else None


def widen(block: Block) -> Block:
    body = body_of(block)
    if not any(_is_bfloat16(node) or "blocks" in node.params for node in (*block.params, *body)):
        return block
    # Each node's replacement, which may be float32 where the node is bfloat16.
    renamed: dict[Node, Node] = {param: param for param in block.params}

    @functools.cache
    def cast(x: Node, dtype: DType) -> Node:
        return x if x.dtype == dtype else Node("cast", Spec(x.shape, dtype), [x], dtype=dtype)

    def exact(x: Value) -> Value:
        return cast(renamed[x], x.dtype) if isinstance(x, Node) else x

    def wide(x: Value) -> Value:
        if not _is_bfloat16(x):
            return exact(x)
        return cast(renamed[x], _FLOAT32) if isinstance(x, Node) else _widened_constant(x)

    for node in body:
        operands = [x for x in node.inputs if _is_bfloat16(x)]
        is_wide = any(isinstance(x, Node) and renamed[x].dtype != x.dtype for x in operands)
        op = None if node.op == "show" else OPS.get(node.op)
        if source := _unrounded_gradient(node):
            renamed[node] = renamed[source]
        elif op is None or not operands or (not is_wide and (op.view or node.op in _MOVES)):
            inputs, params = list(map(exact, node.inputs)), map_blocks(widen, node.params)
            renamed[node] = Node(node.op, node, inputs, **params)
        elif node.op == "cast" and isinstance(narrow := operands[0], Node):
            renamed[node] = cast(renamed[narrow], node.dtype)
        else:
            spec = Spec(node.shape, _FLOAT32 if _is_bfloat16(node) else node.dtype)
            renamed[node] = Node(node.op, spec, list(map(wide, node.inputs)), **node.params)
    return Block(block.params, list(map(exact, block.outputs)))


def _widened_constant(x: Host) -> Value:
    """One that repeats a single element stays a view of it, by which later passes know it."""
    if x.size > 1 and not any(x.strides):
        return np.broadcast_to(np.float32(x.flat[0]), x.shape)
    return x.astype(_FLOAT32)
