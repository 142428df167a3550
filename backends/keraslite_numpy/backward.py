"""The backward pass: differentiating a traced program into more of the same program."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from keraslite.backend.contract import is_float
from keraslite_numpy.derivatives import (
    RULES,
    Placed,
    Product,
    add,
    cast,
    swap,
    unbroadcast,
    widened,
)
from keraslite_numpy.graph import SEVERAL, Block, Node, Value, apply, item, reachable
from keraslite_numpy.movement import cut, regions_of

_JOINS = ("assemble", "concatenate")
_GROUPS = ("cond", "custom")
_DIFFERENTIABLE = {*RULES, *_JOINS, *_GROUPS, "item"}
# Joining products saves a pass over the weight gradient for each, but copies their operands.
_FEWEST_JOINED_PRODUCTS = 4


def zeros_like(x: Value) -> Value:
    return np.broadcast_to(np.zeros((), x.dtype), x.shape)


def backpropagate(
    outputs: Sequence[Value],
    seeds: Sequence[Value],
    sources: Sequence[Node],
    boundary: Sequence[Node] = (),
) -> list[Value]:
    """The gradients at `sources`, given those at `outputs`. No path enters `boundary`."""
    first = min((source.serial for source in sources), default=0)
    ends = {*sources, *boundary}
    moving = set(sources)
    path = []
    for node in reachable(outputs, lambda node: node.serial < first or node in ends):
        carries = node.op in _DIFFERENTIABLE and (node.op in _GROUPS or is_float(node.dtype))
        if carries and any(isinstance(x, Node) and x in moving for x in _differentiated(node)):
            moving.add(node)
            path.append(node)

    terms: defaultdict[Node, list[Any]] = defaultdict(list)
    for output, seed in zip(outputs, seeds, strict=True):
        if isinstance(output, Node):
            terms[output].append(seed)
    for node in reversed(path):
        if node in terms:
            for operand, term in _step_back(node, terms.pop(node), moving):
                terms[operand].extend(term if isinstance(term, list) else [term])
    return [_total(source, terms[source]) for source in sources]


def _differentiated(node: Node) -> Sequence[Value]:
    return node.inputs[node.params["count"] :] if node.op == "custom" else node.inputs


def _step_back(node: Node, terms: list[Any], moving: set[Node]) -> Iterator[tuple[Node, Any]]:
    operands = _differentiated(node)
    wanted = {i: x for i, x in enumerate(operands) if isinstance(x, Node) and x in moving}
    if node.op == "cond":
        yield from _cond_back(node, dict(terms), list(wanted.values()))
    elif node.op == "custom":
        given = dict(terms)
        outputs = node.inputs[: node.params["count"]]
        upstream = [given.get(index, zeros_like(x)) for index, x in enumerate(outputs)]
        gradients = node.params["backward"](node.params["saved"], upstream)
        if max(wanted) >= len(gradients):
            raise TypeError(
                "A function with a custom gradient uses a tensor that is being differentiated but "
                "is not among its arguments. Pass it as one."
            )
        yield from ((x, gradients[position]) for position, x in wanted.items())
    elif node.op == "item":
        yield wanted[0], (node.params["index"], _total(node, terms))
    elif node.op in _JOINS:
        g, regions = _total(node, terms), regions_of(node)
        yield from ((x, cut(g, regions[position])) for position, x in wanted.items())
    else:
        g = _total(node, terms)
        for position, x in wanted.items():
            rule = RULES[node.op][position]
            assert rule is not None, "only floats move"
            yield x, rule(g, node, *operands)


def _cond_back(
    node: Node, given: dict[int, Value], wanted: list[Node]
) -> Iterator[tuple[Node, Value]]:
    """A second real branch, which recomputes what it needs of the first."""
    seeds = list(given.values())
    captured = node.params["blocks"][0].params
    params = list(dict.fromkeys([*captured, *(x for x in seeds if isinstance(x, Node))]))
    branches = [
        Block(params, backpropagate([branch.outputs[i] for i in given], seeds, wanted, captured))
        for branch in node.params["blocks"]
    ]
    group = Node("cond", SEVERAL, [node.inputs[0], *params], blocks=branches)
    return ((x, item(group, index, x)) for index, x in enumerate(wanted))


def _total(node: Node, terms: list[Any]) -> Value:
    """The sum of the gradient terms that reached `node`."""
    # Two terms are rounded once in any case. More could lose the small ones in 16 bits.
    wide = widened if len(terms) > 2 else lambda x: x
    placed = [term for term in terms if isinstance(term, Placed)]
    products = [term for term in terms if isinstance(term, Product)]
    parts = [wide(unbroadcast(term, node.shape)) for term in terms if not isinstance(term, tuple)]
    if placed:
        pieces, regions = zip(*placed, strict=True)
        parts.append(apply("assemble", *map(wide, pieces), shape=node.shape, regions=regions))
    if len(products) >= _FEWEST_JOINED_PRODUCTS:
        sides = zip(*products, strict=True)
        products = [Product(*(apply("concatenate", *side, axis=0) for side in sides))]
    parts += [wide(multiplied(*product)) for product in products]
    return cast(functools.reduce(add, parts), node.dtype) if parts else zeros_like(node)


def multiplied(left: Value, right: Value) -> Value:
    """`left.T @ right`, in the form that tiles along whichever axis of `left` is far longer."""
    rows, columns = left.shape
    return (
        apply("product", left, right) if rows >= 2 * columns else apply("matmul", swap(left), right)
    )
