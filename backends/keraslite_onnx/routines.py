"""The contract's routines: Fourier transforms, frames, running products, angles and scattering."""

import math

import numpy as np
import onnx
from onnx import helper

from keraslite.backend.contract import Shape, Spec, references
from keraslite.backend.contract.program import Node
from keraslite.backend.contract.sizes import identical
from keraslite_onnx.graph import Graph, Operand, described, integers
from keraslite_onnx.loops import scan


def _reshaped(graph: Graph, x: Operand, shape: Shape) -> str:
    return graph.op("Reshape", x, graph.sizes(shape), allowzero=1)


def _transformed(graph: Graph, x: Operand, axis: int, **attributes: int) -> str:
    """`DFT` along an axis of (rows, *signal, parts)."""
    if graph.file.opset < 20:
        return graph.op("DFT", x, axis=axis, **attributes)
    return graph.op("DFT", x, "", np.int64(axis), **attributes)


def fft(graph: Graph, node: Node, x: Operand) -> str:
    first = node.ndim - 1 - node.params["rank"]
    x = _reshaped(graph, x, (math.prod(node.shape[:first]), *node.shape[first:]))
    for axis in range(node.params["rank"]):
        x = _transformed(graph, x, axis + 1)
    return _reshaped(graph, x, node.shape)


def rfft(graph: Graph, node: Node, x: Operand) -> str:
    *rows, length = node.operands[0].shape
    signals = _reshaped(graph, x, (math.prod(rows), length, 1))
    return _reshaped(graph, _transformed(graph, signals, 1, onesided=1), node.shape)


def irfft(graph: Graph, node: Node, x: Operand) -> str:
    """The terms past the middle are the conjugates of those before it, in reverse."""
    (*rows, given, _), length = node.operands[0].shape, node.shape[-1]
    terms = _reshaped(graph, x, (math.prod(rows), given, 2))
    terms = graph.op("Pad", terms, graph.sizes([0, 0, 0, 0, length // 2 + 1 - given, 0]))
    places = graph.op("Range", graph.size((length - 1) // 2), np.int64(0), np.int64(-1))
    mirrored = graph.op("Gather", terms, places, axis=1)
    conjugates = graph.op("Mul", mirrored, np.array([1, -1], node.dtype))
    signals = _transformed(graph, graph.op("Concat", terms, conjugates, axis=1), 1, inverse=1)
    return _reshaped(graph, graph.op("Gather", signals, np.int64(0), axis=2), node.shape)


def frames(graph: Graph, node: Node, x: Operand) -> str:
    zero, stride = np.int64(0), node.params["stride"]
    starts = graph.op("Range", zero, graph.size(node.shape[-2] * stride), graph.size(stride))
    offsets = graph.op("Range", zero, graph.size(node.shape[-1]), np.int64(1))
    places = graph.op("Add", graph.op("Unsqueeze", starts, integers([1])), offsets)
    return graph.op("Gather", x, places, axis=-1)


def cumprod(graph: Graph, node: Node, x: Operand) -> Operand:
    """A loop along the last axis, since these opsets have no running product."""
    if any(identical(size, 0) for size in node.shape):
        return x
    row, last = Spec(node.shape[:-1], node.dtype), node.ndim - 1

    def step(inner: Graph, factors: list[str]) -> onnx.GraphProto:
        so_far = graph.file.fresh_name("value")
        product = inner.op("Mul", so_far, *factors)
        outputs = [described(name, row) for name in (product, inner.op("Identity", product))]
        name = graph.file.fresh_name("graph")
        return helper.make_graph(inner.nodes, name, [described(so_far, row)], outputs)

    ones = graph.op("Expand", np.ones((), node.dtype), graph.sizes(row.shape))
    columns = graph.op("Transpose", x, perm=[last, *range(last)])
    _, products = scan(graph, step, [ones], [columns], node.shape[-1], [row.shape])
    return graph.op("Transpose", products, perm=[*range(1, node.ndim), 0])


def arctan2(graph: Graph, node: Node, y: Operand, x: Operand) -> str:
    zero, one, pi = (np.array(value, node.dtype) for value in (0, 1, math.pi))

    def has_minus(value: Operand) -> str:
        """True for -0 too, whose reciprocal is negative."""
        return graph.op("Less", graph.op("Add", value, graph.op("Div", one, value)), zero)

    height, width = graph.op("Abs", y), graph.op("Abs", x)
    # Two zeros or two infinities have no quotient.
    slope = graph.op(
        "Where",
        graph.op("Equal", height, width),
        graph.op("Sign", height),
        graph.op("Div", height, width),
    )
    angle = graph.op("Atan", slope)
    angle = graph.op("Where", has_minus(x), graph.op("Sub", pi, angle), angle)
    return graph.op("Where", has_minus(y), graph.op("Neg", angle), angle)


def scatter(graph: Graph, node: Node, updates: Operand, indices: Operand) -> Operand:
    """Both `scatter_add` and `scatter_reduce`."""
    reduction = node.params.get("reduction", "add")
    if reduction in ("max", "min"):
        graph.require_opset(18, "The maxima and minima of segments")
    own = node.operands[0].dtype
    start = np.zeros((), own) if reduction == "add" else references.neutral(reduction, own)
    blank = graph.op("Expand", start, graph.sizes(node.shape))
    if identical(math.prod(node.operands[0].shape), 0):
        return blank
    rows = (math.prod(node.operands[1].shape), *node.shape[1:])
    places = graph.op("Reshape", indices, integers([-1] + [1] * (node.ndim - 1)))
    places = graph.op("Expand", places, graph.sizes(rows)) if node.ndim > 1 else places
    updates = _reshaped(graph, updates, rows)
    return graph.op("ScatterElements", blank, places, updates, reduction=reduction)
