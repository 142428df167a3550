"""Removing work that a trained model does not need, and finding the forms that runtimes fuse."""

import math
import operator

import numpy as np

from keraslite.backend.contract import Shape, Spec, is_float
from keraslite.backend.contract.program import Node, Nodes, Rewriter
from keraslite.backend.contract.sizes import all_known, identical, known


def scalar(node: Node) -> float | None:
    """The value of a constant that is one number with no axes."""
    return None if node.value is None or node.ndim else float(node.value)


def along_last(constant: Node, shape: Shape) -> Node | None:
    """`constant`, if it varies only along these trailing sizes."""
    if constant.value is None or math.prod(constant.shape[: -len(shape)]) != 1:
        return None
    return constant if all_known(shape) else None


def without_units(shape: Shape) -> Shape:
    return tuple(size for size in shape if not identical(size, 1))


def is_global_pooling(node: Node) -> bool:
    """Whether `node` is the mean of each channel of (batch, channels, *space)."""
    rank = node.operands[0].ndim if node.op == "mean" else 0
    return rank > 3 and node.params["axes"] == tuple(range(2, rank))


class Mover(Rewriter):
    """Merges transposes and reshapes with their neighbours."""

    def rewrite(self, node: Node, operands: Nodes) -> Node:
        if node.op == "reshape":
            return self.reshaped(operands[0], node.shape)
        if node.op == "transpose":
            return self.transposed(operands[0], node.params["axes"])
        return super().rewrite(node, operands)

    def reshaped(self, x: Node, shape: Shape) -> Node:
        x = x.operands[0] if x.op == "reshape" else x
        if identical(x.shape, shape):
            return x
        return self.builder.node("reshape", Spec(shape, x.dtype), x, shape=shape)

    def transposed(self, x: Node, axes: Shape) -> Node:
        if x.op == "transpose":
            x, axes = x.operands[0], tuple(x.params["axes"][axis] for axis in axes)
        return x if list(axes) == sorted(axes) else self.builder.apply("transpose", x, axes=axes)

    def spread(self, constant: Node, shape: Shape) -> Node:
        """A constant that is `along_last`, at that full shape."""
        assert constant.value is not None
        values = constant.value.reshape(constant.shape[-len(shape) :])
        return self.builder.constant(np.broadcast_to(values, shape))


class Simplifier(Mover):
    """Weights become constants, and scales and shifts go into the products before them."""

    def rewrite(self, node: Node, operands: Nodes) -> Node:
        rule = getattr(self, f"_{node.op}", None)
        found: Node | None = rule and rule(node, *operands)
        return found or super().rewrite(node, operands)

    def _variable(self, node: Node) -> Node:
        return self.builder.constant(node.params["value"])

    def _stop_gradient(self, node: Node, x: Node) -> Node:
        return x

    _identity = _stop_gradient

    def _item(self, node: Node, group: Node) -> Node | None:
        return group.operands[node.params["index"]] if group.op == "custom" else None

    def _routine(self, node: Node, *operands: Node) -> Node | None:
        if all(x.value is not None for x in operands):
            return None  # It is computed now, whether or not ONNX has it.
        params = dict(node.params)
        return self.builder.node(params.pop("kind"), node.spec, *operands, **params)

    def _cast(self, node: Node, x: Node) -> Node | None:
        if x.op == "cast" and _is_exact(x) and _is_integer(x) and _is_integer(node):
            x = x.operands[0]
        return x if x.dtype == node.dtype else self.builder.apply("cast", x, dtype=node.dtype)

    def _slice(self, node: Node, x: Node) -> Node | None:
        if identical(x.shape, node.shape):
            return x
        # A transposed convolution can crop its result itself.
        if x.op != "conv_transpose" or "crop" in x.params or set(node.params["steps"]) != {1}:
            return None
        bounds = zip(node.params["starts"], node.params["stops"], x.shape, strict=True)
        crop = tuple((known(start), known(length - stop)) for start, stop, length in bounds)
        if {crop[0], crop[-1]} != {(0, 0)} or any(None in pair for pair in crop):
            return None
        return self.builder.node(x.op, node.spec, *x.operands, **x.params, crop=crop[1:-1])

    def _broadcast_to(self, node: Node, x: Node) -> Node | None:
        return x if identical(x.shape, node.shape) else None

    def _concatenate(self, node: Node, *xs: Node) -> Node | None:
        return xs[0] if len(xs) == 1 else None

    def _take(self, node: Node, x: Node, indices: Node) -> Node:
        # ONNX takes indices of both widths, and counts negative ones from the end by itself.
        match indices:
            case Node("where", (Node("less", (a, zero)), Node("add", (b, length)), c)):
                count = length.operands[0] if length.op == "cast" else length
                size = count.params["size"] if count.op == "size" else int(scalar(count) or 0)
                if a is b is c and scalar(zero) == 0 and identical(size, x.shape[0]):
                    indices = a
        if indices.op == "cast" and indices.operands[0].dtype.name in ("int32", "int64"):
            indices = indices.operands[0]
        return self.builder.node("take", node.spec, x, indices)

    def _where(self, node: Node, condition: Node, a: Node, b: Node) -> Node | None:
        """A ceiling, as in relu6."""
        if condition.op == "less_equal" and all(map(operator.is_, condition.operands, (a, b))):
            return self._minimum(node, b, a)
        return None

    def _minimum(self, node: Node, x: Node, high: Node) -> Node | None:
        if not is_float(x.dtype) or scalar(high) is None:
            return None
        match x:
            case Node("relu", (inner,)):
                low = self.builder.constant(0, x.dtype)
            case Node("maximum", (inner, low)) if scalar(low) is not None:
                pass
            case _:
                return None
        return self.builder.node("clip", node.spec, inner, low, high)

    def _conv(self, node: Node, x: Node, kernel: Node) -> Node | None:
        if (padding := _joined_padding(x, node.params["padding"])) is None:
            return None
        params = node.params | {"padding": padding}
        return self.builder.node("conv", node.spec, x.operands[0], kernel, **params)

    def _pool(self, node: Node, x: Node) -> Node | None:
        """After a ReLU nothing is below zero, so padding with zeros is the same as with nothing."""
        padding = _joined_padding(x, node.params["padding"])
        if padding is None or node.params["kind"] != "max" or x.operands[0].op != "relu":
            return None
        if any(max(pair) >= n for pair, n in zip(padding, node.params["window"], strict=True)):
            return None
        params = node.params | {"padding": padding}
        return self.builder.node("pool", node.spec, x.operands[0], **params)

    def _resize(self, node: Node, x: Node) -> Node | None:
        if x.op != "resize":
            return None
        steps = zip(x.operands[0].shape, x.shape, node.shape, strict=True)
        is_once_an_axis = all(identical(a, b) or identical(b, c) for a, b, c in steps)
        return self.builder.node("resize", node.spec, *x.operands) if is_once_an_axis else None

    def _repeat(self, node: Node, x: Node) -> Node | None:
        if x.op != "repeat":
            return None
        factors = tuple(map(int.__mul__, x.params["factors"], node.params["factors"]))
        return self.builder.node("repeat", node.spec, *x.operands, factors=factors)

    def _matmul(self, node: Node, x: Node, y: Node) -> Node | None:
        """An einsum joins the leading axes for its product, which hides it from its bias."""
        if x.op == "reshape" and x.ndim == y.ndim == 2:
            shape = x.operands[0].shape
            for count in range(2, len(shape)):
                if identical(math.prod(shape[:count]), x.shape[0]):
                    rows = self.reshaped(x, (*shape[:count], x.shape[1]))
                    return self.reshaped(self.builder.apply("matmul", rows, y), node.shape)
        return None

    def _add(self, node: Node, a: Node, b: Node) -> Node | None:
        x, constant = (b, a) if a.value is not None else (a, b)
        if constant.value is None or not identical(x.shape, node.shape):
            return None
        if (constant.value == (node.op == "multiply")).all():
            return x
        is_foldable = (
            node.dtype.name in ("float32", "float64") and np.isfinite(constant.value).all()
        )
        return self._folded(node.op, x, constant) if is_foldable else None

    _multiply = _add

    def _folded(self, op: str, x: Node, constant: Node) -> Node | None:
        """`x` plus or times `constant`, by way of other weights. None if `x` has no such."""
        if not self.is_sole_use(x):
            return None
        apply = self.builder.apply
        match x:
            case Node("conv" | "conv_transpose" | "matmul" | "layer_norm", (source, weights)):
                features = weights.shape if x.op == "layer_norm" else x.shape[-1:]
                if weights.value is None or not along_last(constant, features):
                    return None
                constant = self.spread(constant, features)
                if op == "add":
                    return apply("add", x, constant)
                if x.op == "conv_transpose":
                    if x.params["groups"] != 1:
                        return None
                    constant = self.reshaped(constant, (*features, 1))
                scaled = apply("multiply", weights, constant)
                return self.builder.node(x.op, x.spec, source, scaled, **x.params)
            case Node("add", (source, bias)) if bias.value is not None:
                if identical(source.shape, x.shape) and bias.ndim <= 1:
                    inner = source if op == "add" else self._folded(op, source, constant)
                    if inner and along_last(constant, x.shape[-1:]) and _has_weights(source):
                        bias = apply(op, bias, self.spread(constant, x.shape[-1:]))
                        return apply("add", inner, bias)
            case Node("reshape", (source,)) if source.ndim:
                for features in (x.shape[axis:] for axis in range(x.ndim)):
                    is_last_axis = identical(math.prod(features), source.shape[-1])
                    if is_last_axis and along_last(constant, features):
                        flat = self.reshaped(self.spread(constant, features), source.shape[-1:])
                        inner = self._folded(op, source, flat)
                        return inner and self.reshaped(inner, x.shape)
        return None


def _has_weights(x: Node) -> bool:
    return x.op in ("conv", "conv_transpose", "matmul", "layer_norm")


def _is_integer(x: Node) -> bool:
    return x.dtype.kind in "iu"


def _is_exact(cast: Node) -> bool:
    return bool(np.can_cast(cast.operands[0].dtype, cast.dtype))


def _joined_padding(x: Node, margins: tuple[Shape, ...]) -> tuple[Shape, ...] | None:
    """`margins` plus those of `x`, if it pads the spatial axes of something by known amounts."""
    if x.op != "pad" or not all_known(widths := x.params["widths"], margins):
        return None
    if any((*widths[0], *widths[-1], *(between for _, _, between in widths))):
        return None
    pairs = zip(widths[1:-1], margins, strict=True)
    return tuple((int(a[0] + b[0]), int(a[1] + b[1])) for a, b in pairs)


class Finisher(Mover):
    """Gives operands and options to the operators that take more than the primitives do."""

    def rewrite(self, node: Node, operands: Nodes) -> Node:
        x = operands[0] if operands else node
        if node.op == "transpose":
            moved = [axis for axis in node.params["axes"] if known(x.shape[axis]) != 1]
            if moved == sorted(moved):
                return self.reshaped(x, node.shape)
        if node.op == "add" and (fused := self._with_shift(x, operands[1])):
            return fused
        return super().rewrite(node, operands)

    def reshaped(self, x: Node, shape: Shape) -> Node:
        source = x.operands[0] if x.op == "reshape" else x
        if is_global_pooling(source):
            (images,) = source.operands
            if identical(shape, (*source.shape, *(1,) * (images.ndim - 2))):
                return self.builder.node("global_pool", Spec(shape, x.dtype), images)
        return super().reshaped(x, shape)

    def _with_shift(self, x: Node, shift: Node) -> Node | None:
        if len(x.operands) != 2 or shift.ndim > x.ndim or not self.is_sole_use(x):
            return None
        source, weights = x.operands
        if x.op == "layer_norm" and shift.value is not None and shift.shape == weights.shape:
            return self.builder.node(x.op, x.spec, source, weights, shift, **x.params)
        if not _is_by_channel(shift, x):
            return None
        bias = self.reshaped(shift, x.shape[1:2])
        if x.op in ("conv_first", "conv_transpose_first"):
            return self.builder.node(x.op, x.spec, source, weights, bias, **x.params)
        is_scaled = x.op == "multiply" and _is_by_channel(weights, source)
        if is_scaled and x.ndim > 3 and x.dtype == "float32":
            scale = self.reshaped(weights, x.shape[1:2])
            return self.builder.node("batch_norm", x.spec, source, scale, bias)
        return None


def _is_by_channel(constant: Node, x: Node) -> bool:
    """Whether `constant` has one value for each place along the second axis of `x`."""
    wanted = (1, *x.shape[1:2], *(1,) * (x.ndim - 2))
    return constant.value is not None and identical(constant.shape, wanted)
