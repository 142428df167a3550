"""Removing the guards against NaN at masked steps, where the values are sure to be finite.

In a model of token ids, such as BERT, they guard nothing, and keep runtimes from fusing.
"""

import math

import numpy as np

from keraslite.backend.contract import is_float
from keraslite.backend.contract.program import Builder, Node, Nodes, Rewriter
from keraslite.backend.contract.sizes import identical, known
from keraslite_onnx.simplify import scalar

_LARGEST = float(np.finfo(np.float32).max)
# Below this, a normalization's sum of squares is finite too.
_LARGEST_TO_NORMALIZE = 1e15
_LONGEST_AXIS = 2**31
# No element of their result is larger than the largest of their float operands'.
_NO_LARGER = {"take", "reshape", "transpose", "slice", "pad", "broadcast_to", "concatenate", "flip"}
_NO_LARGER |= {"repeat", "where", "maximum", "minimum", "negative", "abs", "relu", "gelu"}
_WITHIN_ONE = {"softmax", "sigmoid", "tanh", "sin", "cos"}


class Unguarded(Rewriter):
    """Knows a limit to the magnitude of each float, which is infinite if it might be NaN."""

    def __init__(self, builder: Builder) -> None:
        super().__init__(builder)
        self._limits: dict[Node, float] = {}

    def rewrite(self, node: Node, operands: Nodes) -> Node:
        new = super().rewrite(node, operands)
        match new:
            case Node("maximum" | "minimum", (a, b)) if a is b:
                return a
            case Node("where", (Node("maximum", (_, Node("less", (magnitude, most)))), x, _)):
                is_guard = magnitude.op == "abs" and scalar(most) == math.inf
                is_finite = self._limits.get(magnitude, math.inf) < math.inf
                if is_guard and is_finite and identical(x.shape, new.shape):
                    return x
        if is_float(new.dtype):
            limit = self._limit(new)
            self._limits[new] = limit if limit <= _LARGEST else math.inf
        return new

    def _limit(self, node: Node) -> float:
        if node.value is not None:
            return float(max(node.value.max(initial=0), -node.value.min(initial=0)))
        limits = [self._limits.get(x, math.inf) for x in node.operands if is_float(x.dtype)]
        if not limits or math.inf in limits:
            return math.inf
        if node.op in _NO_LARGER:
            return max(limits)
        if node.op in _WITHIN_ONE:
            return 1
        if node.op in ("add", "subtract", "multiply"):
            return math.prod(limits) if node.op == "multiply" else sum(limits)
        if node.op == "layer_norm":
            is_safe = limits[0] < _LARGEST_TO_NORMALIZE and node.params["epsilon"] > 0
            return math.sqrt(math.prod(node.operands[1].shape)) * limits[1] if is_safe else math.inf
        if node.op != "matmul":
            return math.inf
        x, y = node.operands
        if y.value is not None:
            return limits[0] * float(np.abs(y.value).sum(-2).max(initial=0))
        # Each row of attention's weights adds up to 1 at most.
        return limits[1] * (1 if _is_weighting(x) else limits[0] * _length(x))


def _length(x: Node) -> int:
    return known(x.shape[-1]) or _LONGEST_AXIS


def _is_weighting(x: Node) -> bool:
    """Whether `x` is a softmax over its last axis, some of which may be set to 0."""
    if x.op == "where" and scalar(x.operands[2]) == 0 and identical(x.shape, x.operands[1].shape):
        x = x.operands[1]
    return x.op == "softmax" and x.params["axis"] == x.ndim - 1
