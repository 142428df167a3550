"""Turning a traced program into one Python function of `out=` calls on planned buffers."""

import contextlib
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from keraslite.backend.contract import Spec
from keraslite_numpy.buffers import Pool, Storage
from keraslite_numpy.graph import OPS, Block, Host, Node, Value, body_of

# On NumPy scalars these cost a tenth of a ufunc call.
_INFIX = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "less": "<", "equal": "=="}


class Place(NamedTuple):
    """Where the generated code finds a value."""

    name: str
    # The array itself, where it is the same on every run. Views of it then cost nothing.
    array: Host | None = None
    storage: Storage | None = None
    is_scalar: bool = False


class Writer:
    """Writes one function, and owns its buffers."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._depth = 1
        self._globals: dict[str, Any] = {"copy": functools.partial(np.array, order="C")}
        self._names = (f"v{number}" for number in itertools.count())
        self._pool = Pool()

    def function(self, block: Block) -> Callable[..., list[Host]]:
        params = [Place(next(self._names)) for _ in block.params]
        results = self._block(block, params)
        # Copied, since the planned buffers are overwritten by the next run.
        self._write(f"return [{', '.join(f'copy({x.name})' for x in results)}]")
        header = f"def run({', '.join(param.name for param in params)}):"
        exec(compile("\n".join([header, *self._lines]), "<keraslite>", "exec"), self._globals)
        run: Callable[..., list[Host]] = self._globals.pop("run")
        return run

    def _write(self, line: str) -> None:
        self._lines.append(" " * self._depth + line)

    @contextlib.contextmanager
    def _indented(self, header: str) -> Iterator[None]:
        self._write(header)
        self._depth += 1
        self._write("pass")
        yield
        self._depth -= 1

    def _bind(self, value: Any) -> str:
        name = next(self._names)
        self._globals[name] = value
        return name

    def _fixed(self, array: Host, storage: Storage | None = None) -> Place:
        return Place(self._bind(array), array, storage)

    def _computed(
        self, expression: str, storage: Storage | None = None, is_scalar: bool = False
    ) -> Place:
        name = next(self._names)
        self._write(f"{name} = {expression}")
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

    def _copy(self, targets: Sequence[Place], sources: Sequence[Place]) -> None:
        for target, source in zip(targets, sources, strict=True):
            if target is not source:
                self._write(f"{target.name}[...] = {source.name}")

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
        items: dict[Node, list[Node]] = {}
        for node in body:
            if node.op == "item" and isinstance(node.inputs[0], Node):
                items.setdefault(node.inputs[0], []).append(node)

        def locate(x: Value) -> Place:
            return places[x] if isinstance(x, Node) else self._fixed(x)

        for node in body:
            if node.op == "item":
                continue
            operands = [locate(x) for x in node.inputs]
            if node in items:
                results = getattr(self, f"_{node.op}")(node, operands)
                for item in items[node]:
                    places[item] = self._hold(results[item.params["index"]], reads[item])
                self._release(results)
            else:
                places[node] = self._hold(
                    self._operation(node, operands, wishes.get(node)), reads[node]
                )
            self._release(operands)
        return [locate(x) for x in block.outputs]

    def _operation(self, node: Node, operands: list[Place], wish: Place | None) -> Place:
        op = OPS[node.op]
        if not node.shape and node.op in _INFIX and node.inputs[0].dtype.kind in "fiu":
            return self._computed(
                f" {_INFIX[node.op]} ".join(map(self._scalar, operands)), is_scalar=True
            )
        kernel = op.prepare(Spec(node.shape, node.dtype), *node.inputs, **node.params)
        if op.view:
            return self._view(node, kernel, operands[0])
        out = self._destination(node, operands, wish)
        self._write(f"{self._bind(kernel)}({', '.join(x.name for x in operands)}, out={out.name})")
        return out

    def _scalar(self, place: Place) -> str:
        if place.array is not None and place.storage is None:
            return self._bind(place.array[()])
        return place.name if place.is_scalar else f"{place.name}[()]"

    def _view(self, node: Node, kernel: Callable[[Host], Host], source: Place) -> Place:
        if source.array is None:
            return self._computed(f"{self._bind(kernel)}({source.name})", source.storage)
        if node.op != "reshape" or source.storage is None:
            return self._fixed(kernel(source.array), source.storage)
        try:
            return self._fixed(source.array.reshape(node.shape, copy=False), source.storage)
        except ValueError:
            out = self._buffer(node.inputs[0])
            self._copy([out], [source])
            return self._view(node, kernel, out)

    def _destination(self, node: Node, operands: list[Place], wish: Place | None) -> Place:
        """The wished buffer, else that of an operand read for the last time, else a free one."""
        in_place = OPS[node.op].elementwise
        for place in [wish, *operands]:
            if place is None or place.storage is None or place.array is None:
                continue
            last_reads = sum(operand is place for operand in operands) if in_place else 0
            array = place.array
            fits = (array.shape, array.dtype) == (
                node.shape,
                node.dtype,
            ) and array.flags.c_contiguous
            allowed = place is wish or not place.storage.reserved
            if fits and allowed and array.flags.writeable and place.storage.readers == last_reads:
                return place
        return self._buffer(node)

    def _cond(self, node: Node, operands: list[Place]) -> list[Place]:
        branches = node.params["branches"]
        results = [self._hold(self._buffer(x)) for x in branches[0].outputs]
        for header, branch in zip((f"if {operands[0].name}:", "else:"), branches, strict=True):
            with self._indented(header):
                outputs = self._block(branch, operands[1:])
                self._copy(results, outputs)
                self._release(outputs)
        return results

    def _loop(self, node: Node, operands: list[Place]) -> list[Place]:
        body, carried, sliced = (node.params[name] for name in ("body", "carried", "sliced"))
        start, stop, *rest = operands
        length = node.inputs[2 + carried].shape[0]
        carry = [self._buffer(x) for x in body.params[:carried]]
        stacked = [
            self._hold(self._buffer(Spec((length, *x.shape), x.dtype)))
            for x in body.outputs[carried:]
        ]
        reserved = [place.storage for place in carry if place.storage]
        for storage in reserved:
            storage.reserved = True
        self._copy(carry, rest[:carried])
        for place in stacked:
            self._write(f"{place.name}.fill(0)")
        index = next(self._names)
        with self._indented(f"for {index} in range({start.name}, {stop.name}):"):
            rows = [
                self._computed(f"{x.name}[{index}, ...]", x.storage)
                for x in rest[carried : carried + sliced]
            ]
            outputs = self._block(body, [*carry, *rows, *rest[carried + sliced :]], carry)
            for place, output in zip(stacked, outputs[carried:], strict=True):
                self._write(f"{place.name}[{index}] = {output.name}")
            # A value that still lies in some carry must be saved before any is overwritten.
            advanced = [
                self._computed(f"copy({new.name})")
                if new is not old and new.storage in reserved
                else new
                for old, new in zip(carry, outputs, strict=False)
            ]
            self._copy(carry, advanced)
            self._release(outputs)
        for storage in reserved:
            storage.reserved = False
        return [*map(self._hold, carry), *stacked]
