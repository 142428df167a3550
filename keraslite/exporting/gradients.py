"""Gradients that a model takes while it predicts, recorded as more of the same program.

A rule is `rule(g, z, *operands, **params)` on Tensors, for the result `z` and its gradient `g`. It
gives one function for each operand, so that gradients which nothing needs are never recorded.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from keraslite import ops
from keraslite.backend.contract import Arrays, Shape, is_float
from keraslite.backend.contract.program import Block, Node, Nodes, Rewriter, ordered
from keraslite.backend.contract.sizes import identical, larger
from keraslite.backend.tensor import Tensor, filled, primitive
from keraslite.ops.shaping import narrow

if TYPE_CHECKING:
    from keraslite.exporting.recorder import Recorder

Terms: TypeAlias = Sequence[Callable[[], Any] | None]

# Their results do not change smoothly with their operands.
_FLAT = {"stop_gradient", "sign", "floor", "round", "peak"}


def _spread(g: Tensor, x: Tensor, axes: Shape) -> Tensor:
    return ops.broadcast_to(ops.expand_dims(g, axes), x.shape)


def _extremum(g: Tensor, z: Tensor, x: Tensor, axes: Shape) -> Tensor:
    hits = ops.cast(x == ops.expand_dims(z, axes), g.dtype)
    return ops.multiply(hits, ops.expand_dims(g / ops.sum(hits, axes), axes))


def _winner(g: Tensor, z: Tensor, x: Tensor, other: Tensor) -> Tensor:
    return ops.where(x == z, ops.where(other == z, g / 2, g), 0)


def _placed(g: Tensor, x: Tensor, starts: Shape, stops: Shape, steps: Shape) -> Tensor:
    """Zeros like `x`, with `g` in the places of a slice."""
    axes = zip(x.shape, g.shape, starts, steps, strict=True)
    widths = [(a, n - a - larger((m - 1) * step + 1, 0), step - 1) for n, m, a, step in axes]
    return primitive("pad", g, widths=tuple(widths))


def _unpadded(g: Tensor, widths: Sequence[Shape]) -> Tensor:
    starts, after, between = zip(*widths, strict=True)
    stops = tuple(size - margin for size, margin in zip(g.shape, after, strict=True))
    return primitive("slice", g, starts=starts, stops=stops, steps=tuple(n + 1 for n in between))


def _before_conv(g: Tensor, x: Tensor, kernel: Tensor, padding: Any, **steps: Any) -> Tensor:
    space = tuple(size + sum(pair) for size, pair in zip(x.shape[1:-1], padding, strict=True))
    spread = primitive("conv_transpose", g, kernel, space=space, **steps)
    return _unpadded(spread, [(*pair, 0) for pair in ((0, 0), *padding, (0, 0))])


def _before_pool(g: Tensor, z: Tensor, x: Tensor, window: Shape, strides: Shape) -> Any:
    parts = []
    for tap in itertools.product(*map(range, window)):
        reach = zip(tap, z.shape[1:-1], strides, strict=True)
        stops = (x.shape[0], *(a + (n - 1) * step + 1 for a, n, step in reach), x.shape[-1])
        region = {"starts": (0, *tap, 0), "stops": stops, "steps": (1, *strides, 1)}
        is_maximum = primitive("slice", x, **region) == z
        parts.append(_placed(ops.where(is_maximum, g, 0), x, **region))
        g = ops.where(is_maximum, 0, g)  # The first of tied maxima takes it all.
    return sum(parts)


def _parts(g: Tensor, z: Tensor, *xs: Tensor, axis: int) -> Terms:
    cuts = itertools.pairwise(itertools.accumulate((x.shape[axis] for x in xs), initial=0))
    return [functools.partial(narrow, g, axis, *pair) for pair in cuts]


_UNARY: dict[str, Callable[..., Any]] = {
    "identity": lambda g, z, x, serial: g,
    "broadcast_to": lambda g, z, x, shape: g,
    "negative": lambda g, z, x: -g,
    "abs": lambda g, z, x: ops.where(x < 0, -g, g),
    "exp": lambda g, z, x: g * z,
    "expm1": lambda g, z, x: g * (z + 1),
    "log": lambda g, z, x: g / x,
    "log1p": lambda g, z, x: g / (x + 1),
    "sqrt": lambda g, z, x: g * 0.5 / z,
    "sin": lambda g, z, x: g * ops.cos(x),
    "cos": lambda g, z, x: -g * ops.sin(x),
    "arccos": lambda g, z, x: -g / ops.sqrt(1 - x * x),
    "tanh": lambda g, z, x: g * (1 - z * z),
    "erf": lambda g, z, x: g * (2 / math.sqrt(math.pi)) * ops.exp(-x * x),
    "sigmoid": lambda g, z, x: g * z * (1 - z),
    "relu": lambda g, z, x: ops.where(z > 0, g, 0),
    "cast": lambda g, z, x, dtype: ops.cast(g, x.dtype),
    "sum": lambda g, z, x, axes: _spread(g, x, axes),
    "max": _extremum,
    "min": _extremum,
    "cumsum": lambda g, z, x, axis: ops.flip(ops.cumsum(ops.flip(g, axis), axis), axis),
    "reshape": lambda g, z, x, shape: ops.reshape(g, x.shape),
    "transpose": lambda g, z, x, axes: ops.moveaxis(g, range(len(axes)), axes),
    "flip": lambda g, z, x, axes: ops.flip(g, axes),
    "slice": lambda g, z, x, **region: _placed(g, x, **region),
    "pad": lambda g, z, x, widths: _unpadded(g, widths),
    "max_pool": _before_pool,
}
_RULES: dict[str, Callable[..., Terms]] = {
    "add": lambda g, z, x, y: (lambda: g, lambda: g),
    "subtract": lambda g, z, x, y: (lambda: g, lambda: -g),
    "multiply": lambda g, z, x, y: (lambda: g * y, lambda: g * x),
    "divide": lambda g, z, x, y: (lambda: g / y, lambda: -g * z / y),
    "fmod": lambda g, z, x, y: (lambda: g, lambda: -g * ops.round((x - z) / y)),
    "power": lambda g, z, x, y: (
        lambda: g * y * x ** ops.where((x == 0) & (y == 0), 0, y - 1),
        lambda: g * z * ops.log(ops.where(x == 0, 1, x)),
    ),
    **dict.fromkeys(
        ("maximum", "minimum"),
        lambda g, z, x, y: (lambda: _winner(g, z, x, y), lambda: _winner(g, z, y, x)),
    ),
    "where": lambda g, z, c, x, y: (None, lambda: ops.where(c, g, 0), lambda: ops.where(c, 0, g)),
    "concatenate": _parts,
    "take": lambda g, z, x, at: (lambda: primitive("scatter_add", g, at, rows=x.shape[0]), None),
    "scatter_add": lambda g, z, x, at, rows: (lambda: primitive("take", g, at), None),
    "matmul": lambda g, z, x, y: (
        lambda: g @ ops.swapaxes(y, -1, -2),
        lambda: ops.swapaxes(x, -1, -2) @ g,
    ),
    "conv": lambda g, z, x, kernel, **params: (lambda: _before_conv(g, x, kernel, **params), None),
    "conv_transpose": lambda g, z, x, kernel, space, **steps: (
        lambda: primitive("conv", g, kernel, padding=((0, 0),) * len(space), **steps),
        None,
    ),
}


def _unbroadcast(g: Tensor, shape: Shape) -> Tensor:
    padded = (1,) * (g.ndim - len(shape)) + shape
    axes = [i for i, n in enumerate(padded) if identical(n, 1) and not identical(g.shape[i], 1)]
    return ops.reshape(ops.sum(g, axes), shape)


class Differentiator:
    """Reverse-mode differentiation of the nodes of a `Recorder`."""

    def __init__(self, recorder: "Recorder") -> None:
        self._recorder = recorder

    def gradients(self, outputs: Nodes, seeds: Sequence[Tensor], sources: Nodes) -> list[Tensor]:
        """The gradients at `sources`, given those at `outputs`. No path goes past a source."""
        moving, path = set(sources), []
        for node in ordered(outputs, set(sources).__contains__):
            carries = (is_float(node.dtype) or node.op in self._GROUPS) and node.op not in _FLAT
            if carries and not moving.isdisjoint(node.operands):
                moving.add(node)
                path.append(node)
        totals: dict[Node, Tensor] = {}
        items: dict[Node, dict[int, Tensor]] = {}

        def add(node: Node, term: Tensor) -> None:
            term = _unbroadcast(term, node.shape)
            totals[node] = totals[node] + term if node in totals else term

        for output, seed in zip(outputs, seeds, strict=True):
            add(output, seed)
        for node in reversed(path):
            if node.op == "item" and node in totals:
                items.setdefault(node.operands[0], {})[node.params["index"]] = totals[node]
            elif node in items:
                for operand, term in self._GROUPS[node.op](self, node, items[node], moving):
                    add(operand, term)
            elif node in totals:
                for operand, term in self._through(node, totals[node], moving):
                    add(operand, term)
        return [totals[x] if x in totals else filled(x.spec) for x in sources]

    def _through(self, node: Node, g: Tensor, moving: set[Node]) -> Iterator[tuple[Node, Tensor]]:
        arguments = g, *map(self._recorder.tensor, (node, *node.operands))
        terms: Terms = [None] * len(node.operands)
        if node.op in _UNARY:
            terms = [functools.partial(_UNARY[node.op], *arguments, **node.params)]
        elif node.op in _RULES:
            terms = _RULES[node.op](*arguments, **node.params)
        for position, (operand, term) in enumerate(zip(node.operands, terms, strict=True)):
            if operand in moving and term is None:
                self._recorder.refuse(
                    f"The model takes a gradient through `{node.op}`, by its operand {position}, "
                    "which cannot be exported. Give that step an `ops.custom_gradient`."
                )
            elif operand in moving and term is not None:
                yield operand, term()

    def _custom(
        self, node: Node, given: dict[int, Tensor], moving: set[Node]
    ) -> Iterator[tuple[Node, Tensor]]:
        count, kept = node.params["outputs"], node.params["outputs"] + node.params["saved"]
        outputs, saved = node.operands[:count], node.operands[count:kept]
        upstream = [given[i] if i in given else filled(x.spec) for i, x in enumerate(outputs)]
        gradients = node.params["backward"](list(saved), self._recorder.nodes(*upstream))
        for position, x in enumerate(node.operands[kept:]):
            if x in moving:
                yield x, self._recorder.tensor(*self._recorder.nodes(gradients[position]))

    def _again(self, node: Node, block: Block, parameters: Nodes) -> Nodes:
        """The outputs of one of the blocks of `node`, recorded anew from these parameters."""
        known = {x: x for x in node.operands} | dict(zip(block.parameters, parameters, strict=True))
        return Rewriter(self._recorder.builder).run(block.outputs, known)

    def _cond(
        self, node: Node, given: dict[int, Tensor], moving: set[Node]
    ) -> Iterator[tuple[Node, Tensor]]:
        wanted = [x for x in dict.fromkeys(node.operands) if x in moving]

        def branch(block: Block) -> Arrays:
            outputs = self._again(node, block, [])
            return self.gradients([outputs[i] for i in given], list(given.values()), wanted)

        branches = (functools.partial(branch, block) for block in node.params["blocks"])
        results = self._recorder.cond(node.operands[0], *branches)
        return zip(wanted, map(self._recorder.tensor, results), strict=True)

    def _scan(
        self, node: Node, given: dict[int, Tensor], moving: set[Node]
    ) -> Iterator[tuple[Node, Tensor]]:
        """One loop keeps each step's carry, and a second goes back through the steps."""
        recorder, (block,), count = self._recorder, node.params["blocks"], node.params["carried"]
        own = list(node.operands[: len(block.parameters)])
        outer = [x for x in node.operands[len(own) :] if x in moving]
        floats = [i for i, x in enumerate(own) if is_float(x.dtype)]
        carried, stacked = [i for i in floats if i < count], [i for i in given if i >= count]

        def forward(carry: Arrays, rows: Arrays) -> tuple[Arrays, Arrays]:
            return self._again(node, block, carry + rows)[:count], carry

        def backward(state: Arrays, rows: Arrays) -> tuple[Arrays, Arrays]:
            outputs = self._again(node, block, rows[: len(own)])
            seeds = [*map(recorder.tensor, state[: len(carried)] + rows[len(own) :])]
            sources = [*(rows[i] for i in floats), *outer]
            found = self.gradients([outputs[i] for i in carried + stacked], seeds, sources)
            sums = map(ops.add, found[len(floats) :], map(recorder.tensor, state[len(carried) :]))
            return [*found[: len(carried)], *sums], found[len(carried) : len(floats)]

        _, carries = recorder.scan(forward, own[:count], own[count:], node.params["reverse"])
        first = [given[i] if i in given else filled(own[i].spec) for i in carried]
        state, rows = recorder.scan(
            backward,
            first + [filled(x.spec) for x in outer],
            [*carries, *own[count:], *(given[i] for i in stacked)],
            not node.params["reverse"],
        )
        sources = [*(own[i] for i in carried), *outer, *(own[i] for i in floats[len(carried) :])]
        return zip(sources, map(recorder.tensor, state + rows), strict=True)

    _GROUPS = {"custom": _custom, "cond": _cond, "scan": _scan}  # noqa: RUF012
