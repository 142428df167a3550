"""Tracing: an operation on a Node makes a Node, and on plain arrays runs at once."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from keraslite.backend.contract import PRIMITIVES, DType, Shape, Spec

Host: TypeAlias = NDArray[Any]
Kernel: TypeAlias = Callable[..., Any]


@dataclass(frozen=True)
class Op:
    """How to run one operation.

    `prepare(result, *operands, **params)` sees only shapes and dtypes. It returns the kernel,
    `kernel(*operands, out=buffer)`, or for a view `kernel(operand) -> view`.
    """

    rule: Callable[..., Spec]
    prepare: Callable[..., Kernel]
    view: bool = False
    # Each output element needs only the operands' elements at its own position, and the kernel
    # allows `out` to be one of the operands.
    elementwise: bool = False
    # The kernel remembers something between calls, so each use in each thread gets its own. Other
    # kernels are shared, and so may keep no scratch arrays.
    stateful: bool = False


OPS: dict[str, Op] = {}


def define(
    name: str, rule: Callable[..., Spec] | None = None, **traits: bool
) -> Callable[[Callable[..., Kernel]], Callable[..., Kernel]]:
    """Register a `prepare` function. Operations outside the contract bring their own shape rule."""

    def register(prepare: Callable[..., Kernel]) -> Callable[..., Kernel]:
        OPS[name] = Op(rule or PRIMITIVES[name], prepare, **traits)
        return prepare

    return register


serials = itertools.count()
SEVERAL = Spec((), np.dtype(object))


class Node:
    """A traced array. Under an uncompiled gradient it also has its `value`."""

    __slots__ = ("dtype", "inputs", "op", "params", "serial", "shape", "value")

    def __init__(
        self, op: str, spec: "Spec | Value", inputs: "Sequence[Value]" = (), /, **params: Any
    ) -> None:
        self.op, self.inputs, self.params = op, tuple(inputs), params
        self.shape: Shape = spec.shape
        self.dtype: DType = spec.dtype
        self.value: Host | None = None
        self.serial = next(serials)


Value: TypeAlias = Node | Host


class Block(NamedTuple):
    """A function: the nodes that lie between `params` and `outputs`."""

    params: list[Node]
    outputs: list[Value]


def placeholder(spec: Spec | Value) -> Node:
    return Node("input", spec)


def value_of(x: Value) -> Host | None:
    return x.value if isinstance(x, Node) else x


def item(group: Node, index: int, like: Spec | Value) -> Node:
    """One output of an operation that has several."""
    return Node("item", like, [group], index=index)


def apply(name: str, /, *operands: Value, **params: Any) -> Value:
    op = OPS[name]
    spec = op.rule(*operands, **params)
    if not any(type(x) is Node for x in operands):
        return _run(op, spec, operands, params)
    node = Node(name, spec, operands, **params)
    values = [value_of(x) for x in operands]
    if all(value is not None for value in values):
        node.value = _run(op, spec, values, params)
    return node


def _run(op: Op, spec: Spec, operands: Sequence[Any], params: dict[str, Any]) -> Host:
    kernel = op.prepare(spec, *operands, **params)
    if op.view:
        view: Host = kernel(*operands)
        return view
    out = np.empty(spec.shape, spec.dtype)
    with np.errstate(all="ignore"):
        kernel(*operands, out=out)
    return out


def reachable(outputs: Iterable[Value], outside: Callable[[Node], bool]) -> list[Node]:
    """The nodes that `outputs` need, in the order they were traced, not entering `outside`."""
    found: set[Node] = set()
    pending = list(outputs)
    while pending:
        node = pending.pop()
        if isinstance(node, Node) and node not in found and not outside(node):
            found.add(node)
            pending.extend(node.inputs)
    return sorted(found, key=lambda node: node.serial)


def body_of(block: Block) -> list[Node]:
    return reachable(block.outputs, set(block.params).__contains__)


def map_blocks(fn: Callable[[Block], Block], params: dict[str, Any]) -> dict[str, Any]:
    """A node's parameters, with `fn` applied to the blocks of a branch or a loop."""
    return {**params, "blocks": list(map(fn, params["blocks"]))} if "blocks" in params else params


def rewritten(
    block: Block,
    rule: Callable[[Node, list[Value]], Value | None] = lambda *_: None,
    renamed: dict[Node, Value] | None = None,
) -> Block:
    """A copy of `block`, with `rule(node, new operands)` for each node where that is not None.

    `renamed` gives values for some parameters, and receives those of all nodes.
    """
    table = {} if renamed is None else renamed

    def rename(x: Value) -> Value:
        return table.get(x, x) if isinstance(x, Node) else x

    for node in body_of(block):
        operands = list(map(rename, node.inputs))
        new = rule(node, operands)
        table[node] = Node(node.op, node, operands, **node.params) if new is None else new
    return Block(block.params, list(map(rename, block.outputs)))


def connected(nodes: Iterable[Node], links: Iterable[tuple[Node, Node]]) -> list[list[Node]]:
    """The groups of `nodes` that `links` join, each in the given order."""
    leaders = {node: node for node in nodes}

    def leader(node: Node) -> Node:
        while leaders[node] is not node:
            leaders[node] = leaders[leaders[node]]
            node = leaders[node]
        return node

    for first, second in links:
        leaders[leader(first)] = leader(second)
    groups: dict[Node, list[Node]] = {}
    for node in leaders:
        groups.setdefault(leader(node), []).append(node)
    return list(groups.values())


def captured_by(body: Sequence[Node], outputs: Iterable[Value]) -> list[Node]:
    """The nodes outside `body` that it, or `outputs`, refer to."""
    inside = set(body)
    used = itertools.chain(outputs, *(node.inputs for node in body))
    return list({x: None for x in used if isinstance(x, Node) and x not in inside})


def captured_since(start: int, outputs: list[Value]) -> list[Node]:
    """The older nodes that what was traced since the serial `start` needs for `outputs`."""
    return captured_by(reachable(outputs, lambda node: node.serial < start), outputs)


def custom_gradient(
    forward: Callable[[list[Value]], tuple[list[Value], list[Value]]],
    backward: Callable[[list[Value], list[Value]], Sequence[Value]],
    xs: list[Value],
    /,
) -> list[Value]:
    """As in the contract."""
    start = next(serials)
    outputs, saved = forward(xs)
    # Listed after the operands, so that the backward pass notices if one needs a gradient.
    strays = [x for x in captured_since(start, outputs) if not any(x is given for given in xs)]
    if not strays and not any(isinstance(x, Node) for x in xs):
        return outputs
    params = {"backward": backward, "saved": saved, "count": len(outputs)}
    group = Node("custom", SEVERAL, [*outputs, *xs, *strays], **params)
    aliases = [item(group, index, output) for index, output in enumerate(outputs)]
    for alias, output in zip(aliases, outputs, strict=True):
        alias.value = value_of(output)
    return list(aliases)
