"""Keeping elementwise operations on NumPy's fast path.

A ufunc whose operands differ in shape or dtype builds an iterator first, which on a small array
takes longer than the work. Copying the odd operand out is faster, and the copy is often shared.
On a large array, only an operand whose rows are short is worth lengthening.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from keraslite.backend.contract import Shape, Spec
from keraslite_numpy.graph import OPS, Block, Node, Value, map_blocks, rewritten
from keraslite_numpy.simplify import identity_of, is_uniformly

_LARGEST_SMALL = 1 << 14
_SHORTEST_ROW = 256

Converter: TypeAlias = Callable[[str, Value, Spec], Value]


def lower(block: Block) -> Block:
    made: dict[Any, Node] = {}

    def converted(op: str, x: Value, spec: Spec) -> Value:
        key = op, identity_of(x), spec
        if key not in made:
            made[key] = Node(op, spec, [x], **({} if op == "copy" else {"dtype": spec.dtype}))
        return made[key]

    return rewritten(block, lambda node, operands: _lowered(node, operands, converted))


def _with_long_rows(x: Value, shape: Shape, converted: Converter) -> Value:
    """`x`, repeated along the last axes of `shape` if that is cheap. A ufunc pauses at each row."""
    own = (1,) * (len(shape) - len(x.shape)) + x.shape
    start = max(n for n in range(len(shape)) if math.prod(shape[n:]) >= _SHORTEST_ROW)
    longer = (*own[:start], *shape[start:])
    if math.prod(own) == 1 or longer == own or 16 * math.prod(longer) > math.prod(shape):
        return x
    return converted("copy", x, Spec(longer, x.dtype))


def _is_cap(condition: Value, limit: Value, x: Value) -> bool:
    """Whether a `where` of these is `limit` where `x` reaches it, as in ReLU6."""
    if not isinstance(condition, Node) or isinstance(limit, Node) or limit.shape:
        return False
    # At a limit of 0 or NaN, a minimum would give another sign of zero, or another value.
    compared = condition.op, *map(identity_of, condition.inputs)
    return compared == ("less_equal", identity_of(limit), identity_of(x)) and bool(limit > 0)


def _lowered(node: Node, operands: list[Value], converted: Converter) -> Value | None:
    if "blocks" in node.params:
        return Node(node.op, node, operands, **map_blocks(lower, node.params))
    if not node.shape or node.op not in OPS or not OPS[node.op].elementwise:
        return None
    op = node.op
    if op == "where" and is_uniformly(operands[2], 0):
        op, operands = "keep", [operands[1], operands[0]]
    elif op == "where" and _is_cap(*operands):
        # Against a scalar, NumPy finds minima one element at a time.
        op, operands = "minimum", [operands[2], np.full(node.shape[-1], operands[1])]
    if op in ("where", "copy", "cast"):
        return Node(op, node, operands, **node.params)
    if math.prod(node.shape) > _LARGEST_SMALL:
        longer = [_with_long_rows(x, node.shape, converted) for x in operands]
        return Node(op, node, longer, **node.params)

    def spread(x: Value) -> Value:
        """Scalars are left, since ufuncs take those quickly."""
        return x if x.shape in ((), node.shape) else converted("copy", x, Spec(node.shape, x.dtype))

    if op != "keep":
        return Node(op, node, list(map(spread, operands)), **node.params)
    (x, mask), bits = operands, Spec(node.shape, np.dtype(f"u{node.dtype.itemsize}"))
    pattern = converted("bitcast", x, Spec(x.shape, bits.dtype))
    product = Node("multiply", bits, [spread(pattern), converted("cast", mask, bits)])
    return converted("bitcast", product, Spec(node.shape, node.dtype))
