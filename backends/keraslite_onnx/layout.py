"""Putting channels first, where ONNX's convolutions have them.

Each window operation gets a transpose before it and one after it. The one after is moved past all
that does not mind the order of axes, until it meets the next one before, and both vanish.
"""

import numpy as np

from keraslite.backend.contract import Shape, Spec
from keraslite.backend.contract.program import Node, Nodes
from keraslite.backend.contract.shapes import ELEMENTWISE
from keraslite_onnx.simplify import Mover, without_units

_WINDOWS = ("conv", "conv_transpose", "max_pool", "pool", "resize")
_CURVES = {"gelu", "leaky_relu", "elu", "softplus", "hard_sigmoid", "hard_silu", "clip"}
_REDUCTIONS = ("sum", "prod", "max", "min", "peak", "mean")
# Operations that keep the axes, and whose parameters say something of each axis or of some.
_KEEPING_AXES = ("concatenate", "slice", "pad", "flip", "cumsum", "repeat")
_FOR_EACH_AXIS = ("starts", "stops", "steps", "widths", "factors")


def _inverse(axes: Shape) -> Shape:
    return tuple(np.argsort(axes).tolist())


def _permuted(sizes: Shape, axes: Shape) -> Shape:
    return tuple(sizes[axis] for axis in axes)


class ChannelsFirst(Mover):
    """After this, the window operations have `_first` after their names."""

    def rewrite(self, node: Node, operands: Nodes) -> Node:
        if node.op in _WINDOWS:
            return self._window(node, *operands)
        moved = (x for x in operands if x.op == "transpose" and x.ndim >= node.ndim)
        if (lead := next(moved, None)) and (found := self._below(node, operands, lead)):
            return found
        return super().rewrite(node, operands)

    def _window(self, node: Node, x: Node, *kernel: Node) -> Node:
        space = range(1, x.ndim - 1)
        first = (0, x.ndim - 1, *space)
        weights = [self.transposed(k, (k.ndim - 1, k.ndim - 2, *range(k.ndim - 2))) for k in kernel]
        spec = Spec(_permuted(node.shape, first), node.dtype)
        operands = self.transposed(x, first), *weights
        result = self.builder.node(f"{node.op}_first", spec, *operands, **node.params)
        return self.transposed(result, _inverse(first))

    def _below(self, node: Node, operands: Nodes, lead: Node) -> Node | None:
        """`node` computed before the transpose `lead`, if that needs no other large transposes."""
        axes: Shape = lead.params["axes"]
        params, back = dict(node.params), _inverse(axes)
        if node.op in _REDUCTIONS:
            kept = [axis for place, axis in enumerate(axes) if place not in params["axes"]]
            params["axes"] = tuple(sorted(axes[axis] for axis in params["axes"]))
            axes, sources = _inverse(_inverse(tuple(kept))), list(lead.operands)
        elif node.op == "take" and lead is operands[0] and operands[1].ndim == 1:
            params["axis"], sources = axes[0], [lead.operands[0], operands[1]]
        elif node.op in ELEMENTWISE or node.op in _CURVES or node.op in _KEEPING_AXES:
            if not all(self._follows(x, axes) for x in operands):
                return None
            sources = [
                self.transposed(self._ranked(x, node), back) if x.ndim else x for x in operands
            ]
            params |= {key: _permuted(params[key], back) for key in _FOR_EACH_AXIS if key in params}
            if "axis" in params:
                params["axis"] = axes[params["axis"]]
            if "axes" in params:
                params["axes"] = tuple(sorted(axes[axis] for axis in params["axes"]))
        else:
            return None
        spec = Spec(_permuted(node.shape, _inverse(axes)), node.dtype)
        if node.op == "take":
            return self.transposed(self.builder.node("gather", spec, *sources, **params), axes)
        return self.transposed(self.builder.node(node.op, spec, *sources, **params), axes)

    def _ranked(self, x: Node, like: Node) -> Node:
        return self.reshaped(x, (1,) * (like.ndim - x.ndim) + x.shape)

    def _follows(self, x: Node, axes: Shape) -> bool:
        """Whether undoing the transpose `axes` on `x` costs next to nothing."""
        if x.op == "transpose" and x.params["axes"] == axes:
            return True
        return x.value is not None or len(without_units(x.shape)) <= len(axes) - 2
