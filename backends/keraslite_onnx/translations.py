"""Each operation of a program in ONNX's operators.

A translation is `translate(graph, node, *operands)`, and gives the name of the result.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from keraslite.backend.contract import Shape, is_float
from keraslite.backend.contract.program import Node
from keraslite.backend.contract.sizes import identical, known, larger
from keraslite_onnx import randomness, routines, windows
from keraslite_onnx.graph import LAST, Graph, Operand, integers
from keraslite_onnx.randomness import Word
from keraslite_onnx.simplify import is_global_pooling, scalar, without_units

Translation: TypeAlias = Callable[..., Operand]


def _direct(kind: str, **attributes: Any) -> Translation:
    return lambda graph, node, *operands: graph.op(kind, *operands, **attributes)


def _with(kind: str, attribute: str, param: str, convert: type = int) -> Translation:
    return lambda graph, node, *xs: graph.op(kind, *xs, **{attribute: convert(node.params[param])})


def _by_dtype(for_numbers: Translation, for_booleans: Translation) -> Translation:
    def translate(graph: Graph, node: Node, *operands: Operand) -> Operand:
        chosen = for_booleans if node.operands[0].dtype == bool else for_numbers
        return chosen(graph, node, *operands)

    return translate


def _reduction(kind: str) -> Translation:
    return lambda graph, node, x: graph.reduce(kind, x, node.params["axes"])


def _number(value: float, node: Node) -> Operand:
    return np.array(value, node.dtype)


def _relu(graph: Graph, node: Node, x: Operand) -> str:
    return graph.op("Relu", x) if is_float(node.dtype) else graph.op("Max", x, _number(0, node))


def _sign(graph: Graph, node: Node, x: Operand) -> str:
    sign = graph.op("Sign", x)
    return graph.op("Where", graph.op("IsNaN", x), x, sign) if is_float(node.dtype) else sign


def _cos(graph: Graph, node: Node, x: Operand) -> str:
    """In float64, all but the newest releases of ONNX Runtime have only the sine."""
    if node.dtype != np.float64:
        return graph.op("Cos", x)
    sine = graph.op("Sin", x)
    ratio = graph.op("Div", graph.op("Sin", graph.op("Add", x, x)), graph.op("Add", sine, sine))
    return graph.op("Where", graph.op("Equal", sine, _number(0, node)), _number(1, node), ratio)


def _expm1(graph: Graph, node: Node, x: Operand) -> str:
    """Near 0, the error of `exp(x) - 1` cancels against that of `log(exp(x))` (Kahan)."""
    power, one = graph.op("Exp", x), _number(1, node)
    plain = graph.op("Sub", power, one)
    mended = graph.op("Mul", plain, graph.op("Div", x, graph.op("Log", power)))
    near = graph.op("Where", graph.op("Equal", power, one), x, mended)
    return graph.op("Where", graph.op("Less", graph.op("Abs", x), one), near, plain)


def _log1p(graph: Graph, node: Node, x: Operand) -> str:
    """Near 0, the logarithm is scaled by what the rounding of `1 + x` lost."""
    one = _number(1, node)
    total = graph.op("Add", x, one)
    plain = graph.op("Log", total)
    mended = graph.op("Mul", plain, graph.op("Div", x, graph.op("Sub", total, one)))
    near = graph.op("Where", graph.op("Equal", total, one), x, mended)
    return graph.op("Where", graph.op("Less", x, one), near, plain)


def _equal_flags(graph: Graph, node: Node, x: Operand, y: Operand) -> str:
    return graph.op("Not", x) if scalar(node.operands[1]) == 0 else graph.op("Equal", x, y)


def _gelu(graph: Graph, node: Node, x: Operand) -> str:
    if graph.file.opset >= 20:
        return graph.op("Gelu", x, approximate="tanh" if node.params["approximate"] else "none")
    if node.params["approximate"]:
        cubic = graph.op("Mul", graph.op("Pow", x, _number(3, node)), _number(0.044715, node))
        scaled = graph.op("Mul", graph.op("Add", x, cubic), _number(math.sqrt(2 / math.pi), node))
        curve = graph.op("Tanh", scaled)
    else:
        curve = graph.op("Erf", graph.op("Div", x, _number(math.sqrt(2), node)))
    gated = graph.op("Mul", x, graph.op("Add", curve, _number(1, node)))
    return graph.op("Mul", gated, _number(0.5, node))


def _mean(graph: Graph, node: Node, x: Operand) -> str:
    if is_global_pooling(node):
        return graph.op("Flatten", graph.op("GlobalAveragePool", x))
    return graph.reduce("ReduceMean", x, node.params["axes"])


def _argmax(graph: Graph, node: Node, x: Operand) -> str:
    return graph.cast(graph.op("ArgMax", x, axis=node.params["axis"], keepdims=0), node.dtype)


def _argsort(graph: Graph, node: Node, x: Operand) -> Operand:
    if any(identical(size, 0) for size in node.shape):
        return _broadcast_to(graph, node, _number(0, node))
    axis = node.params["axis"]
    count = graph.sizes([node.shape[axis]])
    return graph.cast(graph.several("TopK", 2, x, count, axis=axis, largest=0)[1], node.dtype)


def _reshaped(graph: Graph, x: Operand, old: Shape, new: Shape) -> str:
    """`x` in the shape `new`, with as little arithmetic on sizes as that allows."""
    if any(identical(size, 0) for size in new):
        return graph.op("Reshape", x, graph.sizes(new), allowzero=1)
    # To `Reshape`, 0 is the old size of the same axis, and -1 whatever is left.
    sizes = [
        0 if known(size) is None and identical((size,), old[axis : axis + 1]) else size
        for axis, size in enumerate(new)
    ]
    unknown = [axis for axis, size in enumerate(new) if known(size) is None]
    if len(unknown) == 1 and known(sizes[unknown[0]]) is None:
        sizes[unknown[0]] = -1
    if None not in map(known, sizes):
        return graph.op("Reshape", x, integers(sizes))
    if identical(without_units(old), new) or identical(old, without_units(new)):
        kind, longer = ("Squeeze", old) if len(old) > len(new) else ("Unsqueeze", new)
        return graph.op(kind, x, integers(i for i, n in enumerate(longer) if identical(n, 1)))
    return graph.op("Reshape", x, graph.sizes(new), allowzero=1)


def _broadcast_to(graph: Graph, node: Node, x: Operand) -> str:
    return graph.op("Expand", x, graph.sizes(node.shape))


def _flip(graph: Graph, node: Node, x: Operand) -> Operand:
    axes = [axis for axis in node.params["axes"] if known(node.shape[axis]) not in (0, 1)]
    return graph.flip(x, axes) if axes else x


def _slice(graph: Graph, node: Node, x: Operand) -> str:
    old = node.operands[0].shape
    starts, stops, steps = (node.params[key] for key in ("starts", "stops", "steps"))
    axes = [axis for axis, size in enumerate(old) if not identical(size, node.shape[axis])]

    def counted_back(place: int, length: int) -> int:
        """A position that is a known way from the end needs no arithmetic."""
        gap = known(length - place)
        return place if known(place) is not None or gap is None else -gap or LAST

    bounds = ([counted_back(side[axis], old[axis]) for axis in axes] for side in (starts, stops))
    strides = graph.sizes([steps[axis] for axis in axes])
    return graph.op("Slice", x, *map(graph.sizes, bounds), integers(axes), strides)


def _pad(graph: Graph, node: Node, x: Operand) -> Operand:
    shape = node.operands[0].shape
    before, after, between = zip(*node.params["widths"], strict=True)
    if any(identical(size, 0) for size in shape):
        return _broadcast_to(graph, node, _number(0, node))
    for axis, gap in enumerate(between):
        if not identical(gap, 0):
            # Each element is followed by zeros along a new axis, and the last one's are cut off.
            widths = [0] * (2 * len(shape) + 2)
            widths[len(shape) + axis + 2] = gap
            x = graph.op("Pad", graph.op("Unsqueeze", x, integers([axis + 1])), graph.sizes(widths))
            length = shape[axis] * (gap + 1)
            x = _reshaped(graph, x, (), (*shape[:axis], length, *shape[axis + 1 :]))
            shape = (*shape[:axis], larger(length - gap, 0), *shape[axis + 1 :])
            x = graph.op("Slice", x, integers([0]), graph.sizes([shape[axis]]), integers([axis]))
    return graph.op("Pad", x, graph.sizes([*before, *after]))


def _matmul(graph: Graph, node: Node, x: Operand, y: Operand) -> str:
    if any(identical(size, 0) for operand in node.operands for size in operand.shape):
        return _broadcast_to(graph, node, _number(0, node))
    return graph.op("MatMul", x, y)


def _layer_norm(graph: Graph, node: Node, *operands: Operand) -> str:
    axis, epsilon = -node.operands[1].ndim, float(node.params["epsilon"])
    return graph.op("LayerNormalization", *operands, axis=axis, epsilon=epsilon)


def _batch_norm(graph: Graph, node: Node, *operands: Operand) -> str:
    """A scale and a shift, as the operator that stays within a runtime's blocked layout."""
    ones = np.ones(node.shape[1], node.dtype)
    return graph.op("BatchNormalization", *operands, 0 * ones, ones / 2, epsilon=0.5)


def _lookup(graph: Graph, node: Node, x: Operand) -> Operand:
    keys, values, default = (node.params[key] for key in ("keys", "values", "default"))
    if not len(keys):
        return _broadcast_to(graph, node, np.array(default, node.dtype))
    graph.file.domains["ai.onnx.ml"] = 2
    key_type, value_type = ("string" if x.dtype == object else "int64" for x in (keys, values))
    attributes = {f"keys_{key_type}s": keys.tolist(), f"values_{value_type}s": values.tolist()}
    attributes[f"default_{value_type}"] = default
    return graph.op("LabelEncoder", x, domain="ai.onnx.ml", **attributes)


_SAME_OPERANDS = {
    **{name: name.capitalize() for name in ("abs", "floor", "round", "exp", "log", "sqrt", "sin")},
    **{name: name.capitalize() for name in ("tanh", "erf", "sigmoid", "add", "less")},
    **{name: name.capitalize() for name in ("where", "clip", "softplus")},
    "negative": "Neg",
    "arccos": "Acos",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "power": "Pow",
    "less_equal": "LessOrEqual",
    "hard_silu": "HardSwish",
    "take": "Gather",
    "global_pool": "GlobalAveragePool",
}

TRANSLATIONS: dict[str, Translation] = {
    **{name: _direct(kind) for name, kind in _SAME_OPERANDS.items()},
    "constant": lambda graph, node: node.value,
    "size": lambda graph, node: graph.size(node.params["size"]),
    "range": lambda graph, node: graph.op(
        "Range", np.int64(0), graph.size(node.shape[0]), np.int64(1)
    ),
    "stop_gradient": lambda graph, node, x: x,
    "cast": lambda graph, node, x: graph.cast(x, node.dtype),
    "relu": _relu,
    "sign": _sign,
    "cos": _cos,
    "expm1": _expm1,
    "log1p": _log1p,
    "floor_divide": lambda graph, node, x, y: graph.floor_divide(x, y),
    "fmod": _direct("Mod", fmod=1),
    "maximum": _by_dtype(_direct("Max"), _direct("Or")),
    "minimum": _by_dtype(_direct("Min"), _direct("And")),
    "equal": _by_dtype(_direct("Equal"), _equal_flags),
    "not_equal": lambda graph, node, x, y: graph.op("Not", graph.op("Equal", x, y)),
    "gelu": _gelu,
    "elu": _with("Elu", "alpha", "alpha", float),
    "leaky_relu": _with("LeakyRelu", "alpha", "negative_slope", float),
    "hard_sigmoid": _direct("HardSigmoid", alpha=1 / 6, beta=0.5),
    "softmax": _with("Softmax", "axis", "axis"),
    "log_softmax": _with("LogSoftmax", "axis", "axis"),
    "layer_norm": _layer_norm,
    "batch_norm": _batch_norm,
    "sum": _reduction("ReduceSum"),
    "prod": _reduction("ReduceProd"),
    "max": _reduction("ReduceMax"),
    "peak": _reduction("ReduceMax"),
    "min": _reduction("ReduceMin"),
    "mean": _mean,
    "argmax": _argmax,
    "argsort": _argsort,
    "cumsum": lambda graph, node, x: graph.op("CumSum", x, np.int64(node.params["axis"])),
    "reshape": lambda graph, node, x: _reshaped(graph, x, node.operands[0].shape, node.shape),
    "transpose": _with("Transpose", "perm", "axes", list),
    "broadcast_to": _broadcast_to,
    "flip": _flip,
    "slice": _slice,
    "pad": _pad,
    "concatenate": _with("Concat", "axis", "axis"),
    "gather": _with("Gather", "axis", "axis"),
    "scatter_add": routines.scatter,
    "scatter_reduce": routines.scatter,
    "cumprod": routines.cumprod,
    "frames": routines.frames,
    "fft": routines.fft,
    "rfft": routines.rfft,
    "irfft": routines.irfft,
    "arctan2": routines.arctan2,
    "det": _direct("Det"),
    "matmul": _matmul,
    "conv_first": windows.conv,
    "conv_transpose_first": windows.conv_transpose,
    "pool_first": windows.pool,
    "max_pool_first": windows.pool,
    "resize_first": windows.resize,
    "repeat": windows.repeat,
    "lookup": _lookup,
    "xor": lambda graph, node, x, y: (Word(graph, x) ^ Word(graph, y)).name,
    "shift_right": _direct("BitShift", direction="RIGHT"),
    "remainder": _direct("Mod"),
    "seed": randomness.seed,
    "random_bits": randomness.random_bits,
    "dropout": randomness.dropout,
}

# The routines for which ONNX has no operator, and what each computes.
REFUSALS = {
    "cholesky": "a Cholesky factorization",
    "eigh": "eigenvalues",
    "qr": "a QR factorization",
    "svd": "a singular value decomposition",
    "singular_values": "singular values",
    "solve": "an inverse or the solution of a linear system",
    "solve_triangular": "the solution of a triangular system",
}
