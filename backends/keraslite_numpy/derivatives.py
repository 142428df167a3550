"""One gradient rule for each operand of each operation.

A rule is `rule(g, node, *operands)`. Rules are written in operations, so they have gradients too.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from keraslite.backend.contract import DType, is_float
from keraslite_numpy.depthwise import spread
from keraslite_numpy.graph import Node, Value, apply
from keraslite_numpy.movement import Region, cut


class Placed(NamedTuple):
    """Zeros but for `piece` in `region`. Left unbuilt, many slices cost one array, not one each."""

    piece: Value
    region: Region


class Product(NamedTuple):
    """`left.T @ right`. Left unbuilt, the uses of one weight matrix join into a single product."""

    left: Value
    right: Value


Term: TypeAlias = "Value | Placed | Product"
Rule: TypeAlias = Callable[..., "Term | list[Term]"]


def _binary(name: str) -> Callable[[Value | float, Value | float], Value]:
    def operation(a: Any, b: Any) -> Value:
        a = np.array(a, b.dtype) if isinstance(a, int | float) else a
        return apply(name, a, np.array(b, a.dtype) if isinstance(b, int | float) else b)

    return operation


add, sub, mul, div, power = map(_binary, ("add", "subtract", "multiply", "divide", "power"))
less, equal, not_equal = map(_binary, ("less", "equal", "not_equal"))
neg, exp, log, sqrt, keep = (
    functools.partial(apply, name) for name in ("negative", "exp", "log", "sqrt", "keep")
)


def logical_not(mask: Value) -> Value:
    return equal(mask, False)


def cast(x: Value, dtype: DType) -> Value:
    return x if x.dtype == dtype else apply("cast", x, dtype=dtype)


def widened(x: Value) -> Value:
    """16-bit floats as float32, in which a long sum keeps growing. Other dtypes as they are."""
    return cast(x, np.dtype("float32")) if x.dtype.itemsize == 2 and is_float(x.dtype) else x


def in_float32(fn: Callable[..., Value]) -> Callable[..., Value]:
    """`fn`, and so its gradient, computed in float32 if its operands are 16-bit floats."""
    return lambda *operands, **params: cast(
        fn(*map(widened, operands), **params), operands[0].dtype
    )


def reshape(x: Value, shape: tuple[int, ...]) -> Value:
    return x if x.shape == shape else apply("reshape", x, shape=shape)


def swap(x: Value) -> Value:
    rank = len(x.shape)
    return apply("transpose", x, axes=(*range(rank - 2), rank - 1, rank - 2))


def _unreduce(g: Value, node: Node) -> Value:
    """A reduction's result, with the reduced axes back as unit axes."""
    axes, shape = node.params["axes"], node.inputs[0].shape
    return reshape(g, tuple(1 if axis in axes else size for axis, size in enumerate(shape)))


def _extremum(g: Value, node: Node, x: Value) -> Value:
    g = widened(g)
    hits = cast(equal(x, _unreduce(node, node)), g.dtype)
    return cast(mul(hits, _unreduce(div(g, apply("sum", hits, **node.params)), node)), x.dtype)


def _prod(g: Value, node: Node, x: Value) -> Value:
    """The product of the other factors, by running products from both ends: zeros are safe."""
    axes = node.params["axes"]
    order = (*axes, *(axis for axis in range(len(x.shape)) if axis not in axes))
    moved = apply("transpose", x, axes=order)
    count, width = math.prod(moved.shape[: len(axes)]), math.prod(node.shape)
    table = reshape(moved, (count, width))
    flip = functools.partial(apply, "flip", axes=(0,))
    others = mul(_product_before(table), flip(_product_before(flip(table))))
    gradient = reshape(mul(others, reshape(g, (1, width))), moved.shape)
    return apply("transpose", gradient, axes=tuple(np.argsort(order).tolist()))


def _product_before(table: Value) -> Value:
    """For each row, the product of the rows above it, in a logarithmic number of steps."""
    count, width = table.shape

    def shifted(rows: Value, by: int) -> Value:
        head = cut(rows, ((0, 0), (count - by, width), (1, 1)))
        return apply("concatenate", np.ones((by, width), table.dtype), head, axis=0)

    result, reach = shifted(table, min(1, count)), 1
    while reach < count:
        result, reach = mul(result, shifted(result, reach)), reach * 2
    return result


def _winner(g: Value, node: Node, x: Value, other: Value) -> Value:
    tied = apply("cast", equal(other, node), dtype=g.dtype)
    return keep(div(g, add(tied, 1)), equal(x, node))


def _power_base(g: Value, node: Node, x: Value, y: Value) -> Value:
    return mul(
        g, mul(y, power(x, keep(sub(y, 1), apply("maximum", not_equal(x, 0), not_equal(y, 0)))))
    )


def _power_exponent(g: Value, node: Node, x: Value, y: Value) -> Value:
    return mul(g, mul(node, log(apply("where", equal(x, 0), np.ones((), x.dtype), x))))


def _fmod_divisor(g: Value, node: Node, x: Value, y: Value) -> Value:
    return neg(mul(g, apply("round", div(sub(x, node), y))))


def _take(g: Value, node: Node, x: Value, indices: Value) -> Value:
    return cast(apply("scatter_add", widened(g), indices, rows=x.shape[0]), g.dtype)


def _cumsum(g: Value, node: Node, x: Value) -> Value:
    axes = (node.params["axis"],)
    return apply("flip", apply("cumsum", apply("flip", g, axes=axes), **node.params), axes=axes)


def _fold(g: Value, node: Node, patches: Value) -> Value:
    return apply("patches", g, **{k: v for k, v in node.params.items() if k != "space"})


def _passed(g: Value, *_: Value) -> Value:
    return g


# A gradient may come back in a broadcast shape; the backward pass sums it to the operand's.
RULES: dict[str, tuple[Rule | None, ...]] = {
    "identity": (_passed,),
    "copy": (_passed,),
    "broadcast_to": (_passed,),
    "negative": (lambda g, z, x: neg(g),),
    "abs": (lambda g, z, x: apply("where", less(x, 0), neg(g), g),),
    "exp": (lambda g, z, x: mul(g, z),),
    "expm1": (lambda g, z, x: mul(g, add(z, 1)),),
    "log": (lambda g, z, x: div(g, x),),
    "log1p": (lambda g, z, x: div(g, add(x, 1)),),
    "sqrt": (lambda g, z, x: mul(g, div(0.5, z)),),
    "sin": (lambda g, z, x: mul(g, apply("cos", x)),),
    "cos": (lambda g, z, x: neg(mul(g, apply("sin", x))),),
    "arccos": (lambda g, z, x: neg(div(g, sqrt(sub(1, mul(x, x))))),),
    "tanh": (lambda g, z, x: mul(g, sub(1, mul(z, z))),),
    "erf": (lambda g, z, x: mul(g, mul(2 / math.sqrt(math.pi), exp(neg(mul(x, x))))),),
    "sigmoid": (lambda g, z, x: mul(g, mul(z, sub(1, z))),),
    "relu": (lambda g, z, x: keep(g, less(0, z)),),
    "cast": (lambda g, z, x: apply("cast", g, dtype=x.dtype, is_gradient=True),),
    "add": (_passed, _passed),
    "subtract": (_passed, lambda g, z, x, y: neg(unbroadcast(g, y.shape))),
    "multiply": (lambda g, z, x, y: mul(g, y), lambda g, z, x, y: mul(g, x)),
    "divide": (
        lambda g, z, x, y: div(g, y),
        lambda g, z, x, y: neg(div(unbroadcast(mul(g, z), y.shape), y)),
    ),
    "power": (_power_base, _power_exponent),
    "fmod": (_passed, _fmod_divisor),
    "maximum": (_winner, lambda g, z, x, y: _winner(g, z, y, x)),
    "minimum": (_winner, lambda g, z, x, y: _winner(g, z, y, x)),
    "keep": (lambda g, z, x, mask: keep(g, mask), None),
    "where": (
        None,
        lambda g, z, mask, x, y: keep(g, mask),
        lambda g, z, mask, x, y: keep(g, logical_not(mask)),
    ),
    "sum": (lambda g, z, x: apply("broadcast_to", _unreduce(g, z), shape=x.shape),),
    "prod": (_prod,),
    "max": (_extremum,),
    "min": (_extremum,),
    "cumsum": (_cumsum,),
    "reshape": (lambda g, z, x: reshape(g, x.shape),),
    "transpose": (
        lambda g, z, x: apply("transpose", g, axes=tuple(np.argsort(z.params["axes"]).tolist())),
    ),
    "flip": (lambda g, z, x: apply("flip", g, **z.params),),
    "slice": (
        lambda g, z, x: Placed(g, (z.params["starts"], z.params["stops"], z.params["steps"])),
    ),
    "take": (_take, None),
    "scatter_add": (lambda g, z, updates, indices: apply("take", g, indices), None),
    "matmul": (
        lambda g, z, x, y: apply("matmul", g, swap(y)),
        lambda g, z, x, y: Product(x, g) if len(x.shape) == 2 else apply("matmul", swap(x), g),
    ),
    "product": (
        lambda g, z, x, y: apply("matmul", y, swap(g)),
        lambda g, z, x, y: apply("matmul", x, g),
    ),
    "patches": (lambda g, z, x: apply("fold", g, space=x.shape[1:-1], **z.params),),
    "fold": (_fold,),
    "depthwise": (
        lambda g, z, x, kernel: spread(g, kernel, **z.params),
        lambda g, z, x, kernel: apply("depthwise_slopes", x, g, **z.params),
    ),
    "depthwise_slopes": (
        lambda g, z, x, y: spread(y, g, **z.params),
        lambda g, z, x, y: apply("depthwise", x, g, **z.params),
    ),
}


def unbroadcast(g: Value, shape: tuple[int, ...]) -> Value:
    if g.shape == shape:
        return g
    padded = (1,) * (len(g.shape) - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(g.shape) if size != padded[axis])
    return reshape(apply("sum", g, axes=axes) if axes else g, shape)
