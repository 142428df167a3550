"""Turning a traced program into one Python function of `out=` calls on planned buffers."""

import functools
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from keraslite.backend.contract import Spec
from keraslite_numpy.buffers import Pool, Storage
from keraslite_numpy.graph import OPS, Block, Host, Kernel, Node, Value, body_of
from keraslite_numpy.source import Source, Template
from keraslite_numpy.workers import map_tiles
from keraslite_numpy.workspace import Memory, Program

_SMALLEST_MIRRORED = 1 << 15
# On NumPy scalars these cost a tenth of a ufunc call.
_ARITHMETIC = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
_COMPARISONS = {"less": "<", "less_equal": "<=", "equal": "==", "not_equal": "!="}
_INFIX = {
    **dict.fromkeys("fiu", _ARITHMETIC | _COMPARISONS),
    "b": {"minimum": "&", "maximum": "|"},
}


class Place(NamedTuple):
    """Where the generated code finds a value."""

    name: str
    # The constant, or the stand-in of the planned buffer, where the value is in the same place on
    # every run. Views of it then cost nothing.
    array: Host | None = None
    storage: Storage | None = None
    is_scalar: bool = False


def generate(block: Block, threads: int) -> Program:
    """The program for `block`, whose tiles this many threads share."""
    pool, tile_pool = Pool(), Pool()
    writer = _Writer(pool, tile_pool)
    template = writer.function(block)
    kept = template.kept_bytes + threads * writer.tile_code_bytes
    return Program(template, pool.size, tile_pool.size, threads, tuple(writer.mirrored), kept)


class _Writer:
    """Writes one function on the buffers of `pool`. A tile uses those of `tile_pool`."""

    def __init__(self, pool: Pool, tile_pool: Pool) -> None:
        self._source, self._pool, self._tile_pool = Source(), pool, tile_pool
        self._kernels: dict[Hashable, Kernel] = {}
        self.tile_code_bytes = 0
        self.mirrored: list[Spec] = []
        # For the buffer of each of those carries, the name of its `Mirror`.
        self._mirrors: dict[str, str] = {}

    def function(self, block: Block) -> Template:
        params = [Place(self._source.new_name()) for _ in block.params]
        # Copied, since the planned buffers are overwritten by the next run.
        copies = [
            f"{self._mirrors[x.name]}.copy()" if x.name in self._mirrors else f"copy({x.name})"
            for x in self._block(block, params)
        ]
        self._source.write(f"return [{', '.join(copies)}]")
        return self._source.template([param.name for param in params])

    def tile_function(self, block: Block, replaced: Sequence[int | None]) -> Template:
        """A function that writes its outputs to its last arguments, or over those `replaced`."""

        def argument() -> Place:
            return Place(self._source.new_name(), None, Storage.borrowed())

        params = [argument() for _ in block.params]
        targets = [argument() if index is None else params[index] for index in replaced]
        fresh = [target for target, index in zip(targets, replaced, strict=True) if index is None]
        self._move(targets, self._block(block, params, targets))
        return self._source.template([place.name for place in (*params, *fresh)])

    def _fixed(self, array: Host, storage: Storage | None = None) -> Place:
        if storage is None:
            return Place(self._source.bind(array), array)
        return Place(self._source.bind_later(storage.locate(array)), array, storage)

    def _computed(
        self, expression: str, storage: Storage | None = None, is_scalar: bool = False
    ) -> Place:
        name = self._source.new_name()
        self._source.write(f"{name} = {expression}")
        return Place(name, None, storage, is_scalar)

    def _buffer(self, spec: Spec | Value) -> Place:
        storage = self._pool.take(spec)
        return self._fixed(storage.array(spec), storage)

    def _hold(self, place: Place, reads: int = 1) -> Place:
        if place.storage:
            place.storage.readers += reads
        return place

    def _release(self, places: Sequence[Place]) -> None:
        for place in places:
            if place.storage:
                self._pool.release(place.storage)

    def _move(self, targets: Sequence[Place], sources: Sequence[Place]) -> None:
        """Copy each source to its target, all as if at once, and release the sources."""
        moves = [pair for pair in zip(targets, sources, strict=True) if pair[0] is not pair[1]]
        overwritten = {target.storage for target, _ in moves}
        saved = [
            self._computed(f"copy({x.name})") if x.storage in overwritten else x for _, x in moves
        ]
        for (target, _), source in zip(moves, saved, strict=True):
            self._source.write(f"{target.name}[...] = {source.name}")
        self._release(sources)

    def _block(
        self, block: Block, params: Sequence[Place], targets: Sequence[Place] = ()
    ) -> list[Place]:
        """Write `block`, and return its outputs with one read each still held.

        The first outputs go straight into `targets` where that overwrites nothing alive.
        """
        body = body_of(block)
        used = itertools.chain(block.outputs, *(node.inputs for node in body))
        reads = Counter(x for x in used if isinstance(x, Node))
        places = {
            x: self._hold(place, reads[x]) for x, place in zip(block.params, params, strict=True)
        }
        wishes = {
            x: place
            for x, place in zip(block.outputs, targets, strict=False)
            if isinstance(x, Node)
        }
        items: dict[Value, dict[int, Node]] = defaultdict(dict)
        for node in body:
            if node.op == "item":
                items[node.inputs[0]][node.params["index"]] = node

        def locate(x: Value) -> Place:
            return places[x] if isinstance(x, Node) else self._fixed(x)

        for node in body:
            if node.op == "item":
                continue
            operands = [locate(x) for x in node.inputs]
            if node in items:
                wished = {
                    index: wishes[item] for index, item in items[node].items() if item in wishes
                }
                results = getattr(self, f"_{node.op}")(node, operands, wished)
                for index, item in items[node].items():
                    places[item] = self._hold(results[index], reads[item])
                self._release(results)
            else:
                places[node] = self._hold(
                    self._operation(node, operands, wishes.get(node)), reads[node]
                )
            self._release(operands)
        return [locate(x) for x in block.outputs]

    def _operation(self, node: Node, operands: list[Place], wish: Place | None) -> Place:
        op = OPS[node.op]
        if not node.shape and (expression := self._on_scalars(node, operands)):
            return self._computed(expression, is_scalar=True)
        specs = [Spec(x.shape, x.dtype) for x in (node, *node.inputs)]
        prepare = functools.partial(op.prepare, *specs, **node.params)
        if op.stateful:
            name = self._source.bind_later(lambda _: prepare())
        else:
            key = node.op, *specs, *node.params.items()
            kernel = self._kernels[key] = self._kernels.get(key) or prepare()
            if op.view:
                return self._view(node, kernel, operands[0])
            name = self._source.bind(kernel)
        out = self._destination(node, operands, wish)
        self._source.write(f"{name}({', '.join(x.name for x in operands)}, out={out.name})")
        return out

    def _on_scalars(self, node: Node, operands: list[Place]) -> str | None:
        if symbol := _INFIX.get(node.inputs[0].dtype.kind, {}).get(node.op):
            return f" {symbol} ".join(map(self._scalar, operands))
        if node.op == "where":
            return "{1} if {0} else {2}".format(*map(self._scalar, operands))
        if node.op == "cast" and node.dtype == "float64":
            return f"{self._source.bind(node.dtype.type)}({self._scalar(operands[0])})"
        return None

    def _scalar(self, place: Place) -> str:
        if place.array is not None and place.storage is None:
            return self._source.bind(place.array[()])
        return place.name if place.is_scalar else f"{place.name}[()]"

    def _view(self, node: Node, kernel: Callable[[Host], Host], source: Place) -> Place:
        if source.array is None:
            return self._computed(f"{self._source.bind(kernel)}({source.name})", source.storage)
        if node.op != "reshape" or source.storage is None:
            return self._fixed(kernel(source.array), source.storage)
        try:
            return self._fixed(source.array.reshape(node.shape, copy=False), source.storage)
        except ValueError:
            out = self._buffer(node.inputs[0])
            self._move([out], [self._hold(source)])
            return self._view(node, kernel, out)

    def _destination(self, node: Node, operands: list[Place], wish: Place | None) -> Place:
        """The wished buffer, else that of an operand read for the last time, else a free one."""
        overwritable = operands if OPS[node.op].elementwise else []
        if wish is not None and _last_read(wish, overwritable):
            return wish
        for place in overwritable:
            array, storage = place.array, place.storage
            if (
                array is None
                or storage is None
                or storage.reserved
                or not _last_read(place, operands)
            ):
                continue
            if (array.shape, array.dtype) == (node.shape, node.dtype) and array.flags.carray:
                return place
        return self._buffer(node)

    def _cond(self, node: Node, operands: list[Place], _: Any) -> list[Place]:
        branches = node.params["blocks"]
        results = [self._hold(self._buffer(x)) for x in branches[0].outputs]
        for header, branch in zip((f"if {operands[0].name}:", "else:"), branches, strict=True):
            with self._source.indented(header):
                self._move(results, self._block(branch, operands[1:]))
        return results

    def _carry(self, first: Value) -> Place:
        """The buffer of a carry. It is mirrored if it may start as the last call's result."""
        is_argument = isinstance(first, Node) and first.op == "input" and self._source.is_outermost
        if not is_argument or math.prod(first.shape) < _SMALLEST_MIRRORED:
            return self._buffer(first)
        index = len(self.mirrored)
        self.mirrored.append(Spec(first.shape, first.dtype))
        storage = Storage(np.empty(first.shape, first.dtype), mirror=index)
        place = self._fixed(storage.array(first), storage)
        self._mirrors[place.name] = self._source.bind_later(lambda memory: memory.mirrors[index])
        return place

    def _loop(self, node: Node, operands: list[Place], _: Any) -> list[Place]:
        (body,), carried, sliced = (node.params[name] for name in ("blocks", "carried", "sliced"))
        start, stop, *rest = operands
        length = node.inputs[2 + carried].shape[0]
        carry = [self._carry(x) for x in node.inputs[2 : 2 + carried]]
        stacked = [
            self._hold(self._buffer(Spec((length, *x.shape), x.dtype)))
            for x in body.outputs[carried:]
        ]
        reserved = [x.storage for x in carry if x.storage and x.name not in self._mirrors]
        for storage in reserved:
            storage.reserved = True
        for place, first in zip(carry, rest, strict=False):
            if place.name in self._mirrors:
                self._source.write(f"{self._mirrors[place.name]}.load({first.name})")
            else:
                self._move([place], [self._hold(first)])
        for place in stacked:
            self._source.write(f"{place.name}.fill(0)")
        index = self._source.new_name()
        with self._source.indented(f"for {index} in range({start.name}, {stop.name}):"):
            rows = [
                self._computed(f"{x.name}[{index}, ...]", x.storage)
                for x in rest[carried : carried + sliced]
            ]
            outputs = self._block(body, [*carry, *rows, *rest[carried + sliced :]], carry)
            for place, output in zip(stacked, outputs[carried:], strict=True):
                self._source.write(f"{place.name}[{index}] = {output.name}")
            self._release(outputs[carried:])
            self._move(carry, outputs[:carried])
        for storage in reserved:
            storage.reserved = False
        return [*map(self._hold, carry), *stacked]

    def _tiled(self, node: Node, operands: list[Place], wished: dict[int, Place]) -> list[Place]:
        (body,), whole, specs = (node.params[name] for name in ("blocks", "whole", "results"))
        # A result may replace an operand that is split alike, and that nothing else will read.
        positions = {
            id(place): position for position, place in enumerate(operands) if position >= whole
        }
        free = {
            index: wish
            for index, wish in wished.items()
            if _last_read(wish, [wish] * (id(wish) in positions))
        }
        replaced = [positions.get(id(free.get(index))) for index in range(len(specs))]
        results = [free.get(index) or self._buffer(spec) for index, spec in enumerate(specs)]
        fresh = [index for index, position in enumerate(replaced) if position is None]
        shapes = [
            x.shape for x in (*body.params[whole:], *(body.outputs[index] for index in fresh))
        ]
        template = _Writer(self._tile_pool, Pool()).tile_function(body, replaced)
        tiles = node.params["tiles"]
        self.tile_code_bytes += template.kept_bytes

        def on_threads(memory: Memory) -> Callable[..., None]:
            bodies = [template(Memory(scratch)) for scratch in memory.tile_scratch]
            return functools.partial(map_tiles, bodies, tiles, shapes)

        run = self._source.bind_later(on_threads)
        names = [x.name for x in (*operands, *(results[index] for index in fresh))]
        self._source.write(f"{run}([{', '.join(names[:whole])}], [{', '.join(names[whole:])}])")
        return list(map(self._hold, results))


def _last_read(place: Place, operands: Sequence[Place]) -> bool:
    """Whether these operands make all the reads that remain of the memory under `place`."""
    return place.storage is not None and place.storage.readers == sum(x is place for x in operands)
