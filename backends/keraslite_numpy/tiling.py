"""Running stretches of a program a few rows at a time: in cache, and on several cores.

Operations that treat rows independently are gathered into regions. A region becomes one `tiled`
node, whose body is the same operations on one tile. In a network with no statistics over the
batch, the forward and backward passes together form one region.
"""

import functools
import graphlib
import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from keraslite.backend.contract import Spec
from keraslite_numpy import workers
from keraslite_numpy.buffers import size_of
from keraslite_numpy.graph import (
    OPS,
    SEVERAL,
    Block,
    Node,
    Value,
    body_of,
    connected,
    item,
    map_blocks,
    placeholder,
    rewritten,
)
from keraslite_numpy.splitting import (
    is_partial,
    mask_offsets,
    on_tile,
    part_of,
    rows_of,
    split_operands,
)

# Rough speeds of one core, a microsecond. Only their orders of magnitude matter.
_FLOPS, _BYTES = 200_000, 20_000
# Waking the threads takes 60 microseconds, and a kernel call holds the interpreter for 1 or 2.
_SHORTEST_REGION, _SHORTEST_MEAN_CALL = 300, 5
_TILE_BYTES = 1 << 20
# From where a region's arrays stay this many times smaller than its largest, it may be cut.
_SHRINKAGE = 3


def _is_product(node: Node) -> bool:
    return node.op in ("matmul", "product")


def _microseconds(node: Node) -> float:
    if node.op not in OPS or OPS[node.op].view:
        return 0
    if _is_product(node):
        return 2 * math.prod(node.inputs[0].shape) * node.shape[-1] / _FLOPS
    if node.op in ("depthwise", "depthwise_slopes"):
        products = math.prod(axis.outputs * axis.taps for axis in node.params["moves"])
        return node.shape[0] * products * node.shape[-1] * node.dtype.itemsize / _BYTES
    if node.op == "random_mask":
        return 20 * size_of(node) / _BYTES
    return max(map(size_of, [node] if node.op == "take" else [node, *node.inputs])) / _BYTES


@dataclass(eq=False)
class _Region:
    nodes: list[Node]
    tiles: int


class _RegionFinder:
    """Finds the regions of one block."""

    def __init__(self, block: Block) -> None:
        self.block, self.body = block, body_of(block)
        splits = {node: split_operands(node) for node in self.body}
        self.splits = {node: split for node, split in splits.items() if split is not None}
        # What is too brief to tile, such as turning a kernel, must not put off the stage after it.
        links = [(x, node) for node in self.splits for x, by_tile in self._edges(node) if by_tile]
        for nodes in connected(self.splits, links):
            if sum(map(_microseconds, nodes)) < _SHORTEST_REGION:
                for node in nodes:
                    del self.splits[node]

    def _edges(self, node: Node) -> Iterator[tuple[Node, bool]]:
        """Each traced operand, and whether it can be handed over a tile at a time."""
        for position, x in enumerate(node.inputs):
            if isinstance(x, Node):
                yield (
                    x,
                    position in self.splits.get(node, ())
                    and x in self.splits
                    and not is_partial(x),
                )

    def _stages(self) -> dict[Node, int]:
        """A node comes a stage after any splittable node that it needs whole."""
        stages: dict[Node, int] = defaultdict(int)
        for node in self.body:
            waits = (
                stages[x] + (x in self.splits and not by_tile) for x, by_tile in self._edges(node)
            )
            stages[node] = max(waits, default=0)
        # What could start early, such as a dropout mask, waits for the stage that uses it.
        latest = {x: stages[x] for x in self.block.outputs if isinstance(x, Node)}
        for node in reversed(self.body):
            stages[node] = latest[node]
            for x, by_tile in self._edges(node):
                wanted = stages[node] if by_tile else stages[x]
                latest[x] = min(latest.get(x, wanted), wanted)
        return stages

    def regathered(self) -> Block:
        """The block, with each stage making its own patches and padded copies.

        They are larger than their source, so keeping them for a gradient costs more than making
        them again in cache.
        """
        stages, renamed = self._stages(), dict[Node, Value]()

        @functools.cache
        def remade(x: Node, stage: int) -> Node | None:
            if x not in self.splits or stages[x] == stage or len(x.inputs) != 1:
                return None
            (source,), is_copy = x.inputs, x.op in ("patches", "assemble")
            if not isinstance(source, Node) or not (is_copy or OPS[x.op].view):
                return None
            if not (base := remade(source, stage)) and not is_copy:
                return None
            return Node(x.op, x, [base or renamed.get(source, source)], **x.params)

        def rule(node: Node, operands: list[Value]) -> Node:
            for position in self.splits.get(node, ()):
                if isinstance(x := node.inputs[position], Node):
                    operands[position] = remade(x, stages[node]) or operands[position]
            return Node(node.op, node, operands, **node.params)

        return rewritten(self.block, rule, renamed)

    def groups(self) -> list[list[Node]]:
        """Splittable nodes of one stage that are connected tile to tile."""
        stages = self._stages()
        links = (
            (x, node)
            for node in self.splits
            for x, by_tile in self._edges(node)
            if by_tile and stages[x] == stages[node]
        )
        return connected(self.splits, links)

    def tile_count(self, nodes: list[Node], threads: int) -> int:
        """The number of tiles that suits these nodes; 1 if tiling would not pay."""
        working = [node for node in nodes if not OPS[node.op].view]
        duration = sum(map(_microseconds, working))
        if duration < _SHORTEST_REGION:
            return 1
        tile_bytes = _TILE_BYTES
        if threads == 1:
            # Alone, BLAS's threads need more rows, and other work can afford shorter calls.
            has_products = any(map(_is_product, working))
            tile_bytes = tile_bytes * workers.cores() if has_products else tile_bytes // 4
        # Each tile reads all of a weight matrix again, and writes a whole gradient for it.
        repeated = sum(size_of(node) for node in working if is_partial(node))
        repeated += sum(
            size_of(n.inputs[1]) for n in working if n.op == "matmul" and len(n.shape) == 2
        )
        ideal = min(max(map(size_of, working)) / tile_bytes, duration * _BYTES / (8 * repeated + 1))
        most = duration / (len(working) * _SHORTEST_MEAN_CALL)
        reshaped = (node.inputs[0].shape[0] for node in nodes if node.op == "reshape")
        rows = math.gcd(*map(rows_of, nodes), *reshaped)

        def unfitness(count: int) -> float:
            idle = math.ceil(count / threads) * threads / count
            return abs(math.log(count / max(ideal, threads))) + 4 * math.log(idle)

        counts = (n for n in range(1, min(rows, int(most)) + 1) if rows % n == 0)
        return min(counts, key=unfitness, default=1)

    def regions(self, threads: int) -> list[_Region]:
        regions = (region for nodes in self.groups() for region in self._cut(nodes, threads))
        return [region for region in regions if region.tiles > 1]

    def _cut(self, nodes: list[Node], threads: int) -> list[_Region]:
        """One region, or several if its arrays shrink for good, as an image network's do.

        Tiles that fit the first layers in cache would give the last ones only a few rows at a time.
        """
        whole = _Region(nodes, self.tile_count(nodes, threads))
        tiled = ([x for x, by_tile in self._edges(node) if by_tile] for node in nodes)
        sizes = [max(map(size_of, [node, *xs])) for node, xs in zip(nodes, tiled, strict=True)]
        small = max(sizes) / _SHRINKAGE
        cut = 1 + max((i for i, size in enumerate(sizes) if size > small), default=len(nodes))
        rest = self._cut(nodes[cut:], threads) if nodes[cut:] and whole.tiles > threads else []
        first = _Region(nodes[:cut], self.tile_count(nodes[:cut], threads))
        if not rest or min(region.tiles for region in rest) == 1:
            return [whole]
        if first.tiles == rest[0].tiles:
            return [_Region(first.nodes + rest[0].nodes, first.tiles), *rest[1:]]
        return [first, *rest]


def tile(block: Block) -> tuple[Block, int]:
    """The block with its regions tiled, and the number of threads that should share the tiles."""
    finders = [_RegionFinder(inner) for inner in _blocks(block)]
    if all(sum(map(_microseconds, finder.body)) < _SHORTEST_REGION for finder in finders):
        return block, 1
    threads = workers.cores()
    if threads > workers.MOST_WORKERS or not _sharing_pays(finders, threads):
        threads = 1

    def rewrite(block: Block) -> Block:
        finder = _RegionFinder(_RegionFinder(block).regathered())
        return _Rewriter(finder, finder.regions(threads), rewrite).block()

    return rewrite(block), threads


def _blocks(block: Block) -> Iterator[Block]:
    yield block
    for node in body_of(block):
        for inner in node.params.get("blocks", ()):
            yield from _blocks(inner)


def _sharing_pays(finders: list[_RegionFinder], threads: int) -> bool:
    """Sharing speeds up all that is tiled, but takes BLAS's threads from the other products."""
    gain = 0.0
    for finder in finders:
        tiled = {node for region in finder.regions(threads) for node in region.nodes}
        for node in finder.body:
            if not _is_product(node):
                # Half, since such work waits for memory and for the interpreter's lock.
                gain += _microseconds(node) / 2 * (node in tiled)
            elif node not in tiled:
                gain -= _microseconds(node)
    return gain > 0


class _Rewriter:
    """Copies a block, with one `tiled` node for each region."""

    def __init__(
        self, finder: _RegionFinder, regions: list[_Region], rewrite: Callable[[Block], Block]
    ) -> None:
        self.finder, self.rewrite = finder, rewrite
        self.region_of = {node: region for region in regions for node in region.nodes}
        self.renamed: dict[Node, Value] = {param: param for param in finder.block.params}
        self.exported: set[Node] = set()
        for user in (None, *finder.body):
            for x in user.inputs if user else finder.block.outputs:
                region = self.region_of.get(x) if isinstance(x, Node) else None
                if user is None or region is not self.region_of.get(user):
                    self._export(x)

    def _export(self, x: Value) -> None:
        """Mark a value as needed outside its region. A view is made again there, of its base."""
        while isinstance(x, Node) and x in self.region_of and x not in self.exported:
            self.exported.add(x)
            if OPS[x.op].view:
                x = x.inputs[0]

    def _rename(self, x: Value) -> Value:
        return self.renamed[x] if isinstance(x, Node) else x

    def _copy(self, node: Node) -> None:
        operands = [self._rename(x) for x in node.inputs]
        self.renamed[node] = Node(node.op, node, operands, **map_blocks(self.rewrite, node.params))

    def block(self) -> Block:
        for unit in self._schedule():
            if unit[0] in self.region_of:
                self._emit(self.region_of[unit[0]])
            else:
                self._copy(unit[0])
        return Block(self.finder.block.params, [self._rename(x) for x in self.finder.block.outputs])

    def _schedule(self) -> Iterator[list[Node]]:
        """Regions and single nodes, as nearly in the traced order as their needs allow."""
        units = {
            node: self.region_of[node].nodes if node in self.region_of else [node]
            for node in self.finder.body
        }
        by_serial = {unit[-1].serial: unit for unit in units.values()}
        sorter: graphlib.TopologicalSorter[int] = graphlib.TopologicalSorter()
        for node, unit in units.items():
            needs = [units[x] for x in node.inputs if isinstance(x, Node) and x in units]
            sorter.add(unit[-1].serial, *(other[-1].serial for other in needs if other is not unit))
        sorter.prepare()
        ready: list[int] = []
        while sorter.is_active():
            for serial in sorter.get_ready():
                heapq.heappush(ready, serial)
            sorter.done(serial := heapq.heappop(ready))
            yield by_serial[serial]

    def _emit(self, region: _Region) -> None:
        tiles = region.tiles
        inside: dict[Node, Node] = {}
        # The region's operands, keyed by identity: each with its stand-in within the body.
        whole: dict[int, tuple[Value, Node]] = {}
        split: dict[int, tuple[Value, Node]] = {}

        def operand(x: Value, by_tile: bool) -> Value:
            if isinstance(x, Node) and x in inside:
                return inside[x]
            if not by_tile and not isinstance(x, Node):
                return x
            table, shape = (split, part_of(x.shape, tiles)) if by_tile else (whole, x.shape)
            return table.setdefault(id(x), (self._rename(x), placeholder(Spec(shape, x.dtype))))[1]

        for node in region.nodes:
            operands = [
                operand(x, i in self.finder.splits[node]) for i, x in enumerate(node.inputs)
            ]
            if node.op == "random_mask":
                operands[-1] = operand(mask_offsets(node, tiles), by_tile=True)
            inside[node] = on_tile(node, operands, tiles)

        exported = [node for node in region.nodes if node in self.exported]
        results = [node for node in exported if not OPS[node.op].view]
        values, params = zip(*whole.values(), *split.values(), strict=True)
        body = Block(list(params), [inside[node] for node in results])
        specs = [Spec((tiles, *x.shape) if is_partial(x) else x.shape, x.dtype) for x in results]
        group = Node(
            "tiled", SEVERAL, values, blocks=[body], whole=len(whole), tiles=tiles, results=specs
        )
        items = [item(group, index, spec) for index, spec in enumerate(specs)]
        for node, result in zip(results, items, strict=True):
            merge = "sum" if node.op == "product" else node.op
            self.renamed[node] = (
                Node(merge, node, [result], axes=(0,)) if is_partial(node) else result
            )
        for node in exported:
            if OPS[node.op].view:
                self._copy(node)
