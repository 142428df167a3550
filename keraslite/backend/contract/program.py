"""A recorded computation, which the frontend makes and an exporter in `backends/` writes.

A node's `op` is a primitive of the contract, or one of these:

    input, parameter    An input of the program, or of a block.
    constant            `value`.
    variable, seed      The `value` of a weight, or of a random generator, which each run renews.
    size, range         The int64 scalar `size`, and the int64 vector from 0 up to its length.
    cond, scan          The transforms, with their functions as `blocks`. After their own
                        operands come the nodes that the blocks use from outside.
    recurrent           A built-in `cell` over (time, batch, features), given its kernel, recurrent
                        kernel, bias and states. It gives all outputs, then the last states.
    custom              Its first operands, with a gradient of their own. That has been recorded.
    item                Result number `index` of one of the last four.
    identity            Its operand, as the point at which a gradient was taken.
    lookup              For each of the `keys` one of the `values`, and else the `default`.
    xor, shift_right, remainder
                        Of uint64 values.
    softmax, log_softmax, gelu, leaky_relu, elu, softplus, hard_sigmoid, hard_silu, mean
                        The ops of these names.
    layer_norm          Standardizes over the trailing axes of its second operand, a scale.
    pool                The `kind` of pooling, "max" or "average", which leaves its `padding` out.
    resize, repeat      Bilinear resizing of images, and each element repeated, to the node's shape.

Shapes may hold unknown sizes, whose scope stays open for as long as the program is in use.
"""

import contextlib
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from keraslite.backend.contract.base import Backend
from keraslite.backend.contract.expressions import Expression, name_of
from keraslite.backend.contract.shapes import ELEMENTWISE, PRIMITIVES, DType, Shape, Spec
from keraslite.backend.contract.sizes import Scope, Size, all_known, as_size, known

# What a node with several results has for a shape and a dtype.
SEVERAL = Spec((), np.dtype(object))
# An operation on constants is left to the runtime if it would add more elements than this.
_MOST_ADDED_ELEMENTS = 1024


class ExportError(ValueError):
    """A model cannot be exported. The message names the cause and the way round it."""


@dataclass(eq=False, repr=False)
class Node:
    """One value. `depth` counts the blocks around it, and `layer` says which layer made it."""

    op: str
    operands: tuple["Node", ...]
    params: dict[str, Any]
    shape: Shape
    dtype: DType
    depth: int
    layer: str

    @property
    def spec(self) -> Spec:
        return Spec(self.shape, self.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def value(self) -> NDArray[Any] | None:
        """The array, if this is a constant."""
        return self.params["value"] if self.op == "constant" else None


Nodes: TypeAlias = list[Node]


class Block(NamedTuple):
    """A function: the nodes that lie between `parameters` and `outputs`."""

    parameters: Nodes
    outputs: Nodes


def ordered(outputs: Iterable[Node], stop: Callable[[Node], bool] = lambda _: False) -> Nodes:
    """The nodes that `outputs` need, each after its operands, without those at which to `stop`."""
    found: dict[Node, None] = {}
    pending = [(node, False) for node in reversed(list(outputs))]
    while pending:
        node, is_ready = pending.pop()
        if is_ready:
            found[node] = None
        elif node not in found and not stop(node):
            pending += [(node, True), *((x, False) for x in reversed(node.operands))]
    return list(found)


def everything(outputs: Iterable[Node]) -> Nodes:
    """All the nodes that `outputs` need, also those within blocks."""
    found = dict.fromkeys(pending := ordered(outputs))
    for node in pending:
        for block in node.params.get("blocks", ()):
            pending += (inner := ordered(block.outputs, found.__contains__))
            found |= dict.fromkeys(inner)
    return pending


def key_of(value: object) -> Hashable:
    """What is equal for equal parameters of nodes. It never looks at an unknown size."""
    if type(value) is Size:
        return value.expression
    if isinstance(value, np.ndarray):
        is_small = value.size <= 64 and value.dtype != object
        return (value.dtype, value.shape, value.tobytes()) if is_small else id(value)
    if isinstance(value, dict):
        return key_of(sorted(value.items()))
    return tuple(map(key_of, value)) if isinstance(value, list | tuple) else value


def expression_of(size: int) -> Expression:
    """The expression of a size that is not `known`."""
    return cast(Size, size).expression


class Builder:
    """Makes nodes. Equal ones are made once, and `evaluator` computes those of constants."""

    def __init__(self, scope: Scope, evaluator: Backend) -> None:
        self.scope, self._evaluator = scope, evaluator
        # Symbols for the largest of several unknown sizes that were broadcast together.
        self.maxima: dict[str, frozenset[Expression]] = {}
        # Names the layer that is running.
        self.layer: Callable[[], str] = str
        # The nodes of each open block, by what they compute.
        self._tables: list[dict[Hashable, Node]] = [{}]

    @property
    def depth(self) -> int:
        return len(self._tables) - 1

    def leaf(self, op: str, spec: Spec, /, **params: Any) -> Node:
        """A node that equals no other, and that any block may use."""
        return Node(op, (), params, tuple(map(as_size, spec.shape)), spec.dtype, 0, "")

    def constant(self, value: Any, dtype: DType | None = None) -> Node:
        array = np.asarray(value, dtype)
        node = self.leaf("constant", Spec(array.shape, array.dtype), value=array)
        key = key_of(array)
        return self._tables[0].setdefault(key, node) if isinstance(key, tuple) else node

    def node(self, op: str, spec: Spec, /, *operands: Node, **params: Any) -> Node:
        shape = tuple(map(as_size, spec.shape))
        values = [x.value for x in operands]
        if op in PRIMITIVES and all(x is not None for x in values):
            # Every routine is computed, since a format may lack it.
            added = math.inf if op == "routine" else _MOST_ADDED_ELEMENTS
            budget = sum(math.prod(x.shape) for x in operands) + added
            if all_known(shape, *params.values()) and math.prod(shape) <= budget:
                with np.errstate(all="ignore"):
                    result = getattr(self._evaluator, op)(*values, **params)
                return self.constant(self._evaluator.to_host(result))
        key = op, operands, key_of(params), key_of(shape), spec.dtype
        for table in self._tables:
            if key in table:
                return table[key]
        node = Node(op, operands, params, shape, spec.dtype, self.depth, self.layer())
        return self._tables[-1].setdefault(key, node)

    def apply(self, name: str, /, *operands: Node, **params: Any) -> Node:
        """A primitive, whose rule gives the shape."""
        spec = PRIMITIVES[name](*operands, **params)
        if (name in ELEMENTWISE or name == "broadcast_to") and not all_known(spec.shape):
            shapes = [spec.shape, *(x.shape for x in operands)]
            axes = range(-len(spec.shape), 0)
            sizes = [self._widest([s[axis] for s in shapes if len(s) >= -axis]) for axis in axes]
            spec = Spec(tuple(sizes), spec.dtype)
            params |= {"shape": spec.shape} if "shape" in params else {}
        return self.node(name, spec, *operands, **params)

    def _widest(self, sizes: list[int]) -> int:
        """The size of a broadcast axis. The shape rule gave the first, which may turn out as 1."""
        if known(sizes[0]) is not None:
            return sizes[0]
        unknown = {expression_of(size) for size in sizes if known(size) is None}
        members = frozenset[Expression]().union(
            *(self.maxima.get(name_of(x) or "", [x]) for x in unknown)
        )
        if len(members) == 1:
            return sizes[0]
        names = {value: name for name, value in self.maxima.items()}
        name = names.get(members, f"widest_{len(names)}")
        self.maxima[name] = members
        return self.scope.symbol(name, max(map(self.scope.at_examples, members)))

    @contextlib.contextmanager
    def nested(self) -> Iterator[None]:
        """Make nodes that belong to a new block, and that nothing after it will share."""
        self._tables.append({})
        try:
            yield
        finally:
            self._tables.pop()

    def block(self, specs: Iterable[Spec], function: Callable[[Nodes], Nodes]) -> Block:
        with self.nested():
            parameters = [Node("parameter", (), {}, *spec, self.depth, "") for spec in specs]
            return Block(parameters, function(parameters))

    def group(self, op: str, specs: Iterable[Spec], /, *operands: Node, **params: Any) -> Nodes:
        """The results of an operation that has several."""
        used: Nodes = []
        for block in params.get("blocks", ()):
            inner = ordered(block.outputs, lambda node: node.depth <= self.depth)
            used += [*block.outputs, *(x for node in inner for x in node.operands)]
        outer = dict.fromkeys(x for x in used if x.depth <= self.depth)
        whole = self.node(op, SEVERAL, *operands, *outer, **params)
        return [self.node("item", spec, whole, index=index) for index, spec in enumerate(specs)]

    def cond(self, condition: Node, then: Block, otherwise: Block, specs: Iterable[Spec]) -> Nodes:
        return self.group("cond", specs, condition, blocks=(then, otherwise))

    def scan(self, body: Block, carry: Nodes, xs: Nodes, reverse: bool) -> Nodes:
        """The last carry, then the stacked outputs."""
        stacked = [Spec((xs[0].shape[0], *y.shape), y.dtype) for y in body.outputs[len(carry) :]]
        specs = [*(x.spec for x in carry), *stacked]
        params = {"blocks": (body,), "carried": len(carry), "reverse": reverse}
        return self.group("scan", specs, *carry, *xs, **params)


class Rewriter:
    """Copies nodes, without the results of loops and branches that nothing uses.

    A subclass's `rewrite` may make something else of each node.
    """

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self._uses: Counter[Node] = Counter()

    def rewrite(self, node: Node, operands: Nodes) -> Node:
        """What takes the place of `node`, whose operands have become `operands`."""
        if node.op in ("input", "constant", "variable", "seed"):
            return node
        return self.builder.node(node.op, self.spec_of(node), *operands, **node.params)

    def spec_of(self, node: Node) -> Spec:
        """The shape and dtype of the copy of `node`."""
        return node.spec

    def is_sole_use(self, node: Node) -> bool:
        """Whether only one node uses this new one, so that the two may be merged."""
        return self._uses[node] <= 1 and node.depth == self.builder.depth

    def run(self, outputs: Nodes, outer: dict[Node, Node] | None = None) -> Nodes:
        """The new `outputs`. `outer` has the new nodes of the enclosing blocks."""
        new = dict(outer or {})
        nodes = ordered(outputs, new.__contains__)
        uses = Counter([*outputs, *(x for node in nodes for x in node.operands)])
        items: dict[Node, Nodes] = {}
        for node in nodes:
            if node.op == "item" and "blocks" in node.operands[0].params:
                items.setdefault(node.operands[0], []).append(node)
        for node in nodes:
            self.builder.layer = node.layer.__str__
            if node in items:
                new |= zip(items[node], self._transform(node, items[node], new), strict=True)
                continue
            if node not in new:
                new[node] = self.rewrite(node, [new[x] for x in node.operands])
            self._uses[new[node]] += uses[node]
        return [new[x] for x in outputs]

    def _transform(self, node: Node, items: Nodes, new: dict[Node, Node]) -> Nodes:
        """The new `items` of a cond or a scan."""
        wanted, carried = [x.params["index"] for x in items], node.params.get("carried", 0)
        kept = sorted({*wanted, *range(carried)})

        def copied(block: Block) -> Block:
            def body(parameters: Nodes) -> Nodes:
                inner = new | dict(zip(block.parameters, parameters, strict=True))
                return self.run([block.outputs[index] for index in kept], inner)

            return self.builder.block(map(self.spec_of, block.parameters), body)

        first, *others = map(copied, node.params["blocks"])
        operands = [new[x] for x in node.operands]
        if node.op == "cond":
            specs = [self.spec_of(items[wanted.index(index)]) for index in kept]
            results = self.builder.cond(operands[0], first, others[0], specs)
        else:
            carry, xs = operands[:carried], operands[carried : len(first.parameters)]
            results = self.builder.scan(first, carry, xs, node.params["reverse"])
        return [results[kept.index(index)] for index in wanted]


class Program(NamedTuple):
    """A model's computation. Inputs and outputs are by name, and `builder` can rewrite it."""

    name: str
    inputs: dict[str, Node]
    outputs: dict[str, Node]
    builder: Builder


def are_alike(first: Sequence[Node], second: Sequence[Node]) -> bool:
    """Whether two lists of nodes compute the same, in the same way."""
    twins: dict[Node, Node] = {}
    pending = [(first, second)]
    for ours, theirs in pending:
        if len(ours) != len(theirs):
            return False
        for a, b in zip(ours, theirs, strict=True):
            if a is b or twins.get(a) is b:
                continue
            if a in twins or a.op in ("input", "variable", "seed") or _outline(a) != _outline(b):
                return False
            twins[a] = b
            pending.append((a.operands, b.operands))
            for x, y in zip(a.params.get("blocks", ()), b.params.get("blocks", ()), strict=True):
                pending += zip(x, y, strict=True)
    return True


def _outline(node: Node) -> Hashable:
    params = {
        name: (value.shape, value.tolist()) if isinstance(value, np.ndarray) else value
        for name, value in node.params.items()
        if name != "blocks"
    }
    return node.op, node.dtype, key_of(node.shape), key_of(params)
