"""Recomputing and printing."""

import functools
from collections.abc import Callable

from keraslite.backend.contract import Spec, is_float
from keraslite.backend.contract.extras import Extras
from keraslite_numpy.backward import backpropagate
from keraslite_numpy.graph import (
    SEVERAL,
    Host,
    Kernel,
    Node,
    Value,
    apply,
    captured_since,
    define,
    item,
    serials,
    value_of,
)
from keraslite_numpy.movement import cut

Function = Callable[[list[Value]], list[Value]]
Writer = Callable[[list[Host]], None]


@define("show", lambda flag, *xs, write: Spec((), flag.dtype))
def _show(result: Spec, *operands: Spec, write: Writer) -> Kernel:
    def kernel(flag: Host, *xs: Host, out: Host) -> None:
        write(list(xs))
        out[...] = flag

    return kernel


def _after(x: Value, gradient: Value) -> Value:
    """`x`, by way of a choice that waits for `gradient`.

    Simplifying would otherwise merge what is recomputed from `x` with the forward pass, and tiling
    would move it there. Where the rows match, a row waits only for its own, so that both can stay
    in one tiled region.
    """
    rank = len(gradient.shape)
    by_row = bool(rank and x.shape[:1] == gradient.shape[:1])
    stops = (gradient.shape[0], *(1,) * (rank - 1)) if by_row else (1,) * rank
    corner = cut(gradient, ((0,) * rank, stops, (1,) * rank))
    shape = (x.shape[0], *(1,) * (len(x.shape) - 1)) if by_row else ()
    corner = apply("reshape", corner, shape=shape)
    return apply("where", apply("less", corner, corner), x, x)


def _source(x: Value) -> Node:
    source = Node("identity", x, [x])
    source.value = value_of(x)
    return source


def _pull_back(
    fn: Function, count: int, operands: list[Value], upstream: list[Value]
) -> list[Value]:
    """Run `fn` again. It takes the first `count` of `operands`, and captured the rest."""
    xs, captured = operands[:count], [x for x in operands[count:] if isinstance(x, Node)]
    if traced := [g for g in upstream if isinstance(g, Node) and 0 not in g.shape]:
        xs = [_after(x, traced[0]) if isinstance(x, Node) else x for x in xs]
    sources = list(map(_source, xs))
    # A constant stays an array, since `fn` may need its value.
    outputs = fn(
        [source if isinstance(x, Node) else x for source, x in zip(sources, xs, strict=True)]
    )
    wanted = [x for x in (*sources, *captured) if is_float(x.dtype)]
    found = dict(zip(wanted, backpropagate(outputs, upstream, wanted, captured), strict=True))
    return [found.get(x, x) for x in (*sources, *captured)]


class NumpyExtras(Extras):
    def checkpoint(self, fn: Function, xs: list[Value], /) -> list[Value]:
        start = next(serials)
        outputs = fn(xs)
        others = [x for x in captured_since(start, outputs) if not any(x is given for given in xs)]
        operands = [*xs, *others]
        if not any(isinstance(x, Node) for x in outputs):
            return outputs
        # Outside compiled code nodes hold their values, so the group must not refer to inner ones.
        kept = [x if (value := value_of(x)) is None else value for x in outputs]
        backward = functools.partial(_pull_back, fn, len(xs))
        group = Node(
            "custom",
            SEVERAL,
            [*kept, *operands],
            backward=backward,
            saved=operands,
            count=len(kept),
        )
        results = list(outputs)
        for index, output in enumerate(outputs):
            if isinstance(output, Node):
                results[index] = alias = item(group, index, output)
                alias.value = output.value
        return results

    def show(self, flag: Value, xs: list[Value], write: Writer, /) -> Value:
        return apply("show", flag, *xs, write=write)
