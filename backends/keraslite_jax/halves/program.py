"""A jaxpr with its calls inlined, so that its operations can be reordered."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jax.extend import core

from keraslite.backend.contract import Shape

_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
_LOOPS = {"while": ("body_jaxpr", "cond_jaxpr"), "scan": ("jaxpr",)}


@dataclass(eq=False)
class Value:
    aval: Any
    constant: Any = None
    source: "Operation | None" = None

    @property
    def shape(self) -> Shape:
        return tuple(self.aval.shape)

    @property
    def bytes(self) -> int:
        return int(math.prod(self.shape) * self.aval.dtype.itemsize)


@dataclass(eq=False)
class Operation:
    primitive: Any
    params: dict[str, Any]
    inputs: list[Value]
    outputs: list[Value] = field(default_factory=list)
    # Of a loop: its body, and then any condition.
    bodies: list["Program"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return str(self.primitive.name)


class Program(NamedTuple):
    inputs: list[Value]
    operations: list[Operation]
    outputs: list[Value]


def flattened(closed: core.ClosedJaxpr) -> Program:
    inputs = [Value(x.aval) for x in closed.jaxpr.invars]
    operations: list[Operation] = []
    outputs = _inline(closed, inputs, operations)
    return Program(inputs, needed_for(outputs, operations), outputs)


def needed_for(outputs: Sequence[Hashable], steps: Sequence[Any]) -> list[Any]:
    """Those of `steps`, each with `inputs` and `outputs`, that `outputs` depend on."""
    needed, kept = set(outputs), []
    for step in reversed(steps):
        if needed.intersection(step.outputs):
            needed.update(step.inputs)
            kept.append(step)
    return kept[::-1]


def _inline(
    closed: core.ClosedJaxpr, arguments: Sequence[Value], operations: list[Operation]
) -> list[Value]:
    jaxpr = closed.jaxpr
    values = dict(zip(jaxpr.invars, arguments, strict=True))
    values |= {x: Value(x.aval, y) for x, y in zip(jaxpr.constvars, closed.consts, strict=True)}

    def read(x: Any) -> Value:
        return Value(x.aval, x.val) if isinstance(x, core.Literal) else values[x]

    for equation in jaxpr.eqns:
        name, params, inputs = equation.primitive.name, equation.params, map(read, equation.invars)
        if name in _CALLS:
            outputs = _inline(params[_CALLS[name]], list(inputs), operations)
        else:
            operation = Operation(equation.primitive, params, list(inputs))
            operation.bodies = [flattened(params[key]) for key in _LOOPS.get(name, ())]
            outputs = operation.outputs = [Value(x.aval, None, operation) for x in equation.outvars]
            operations.append(operation)
        values.update(zip(equation.outvars, outputs, strict=True))
    return list(map(read, jaxpr.outvars))


def loop_operands(loop: Operation) -> tuple[range, range, range]:
    """The positions among a loop's inputs of its body's constants, its carry, and what it scans."""
    body, count = loop.bodies[0], len(loop.inputs)
    first = count - len(body.inputs)  # The condition's constants come before.
    pairs = zip(loop.inputs[first:], body.inputs, strict=True)
    scanned = count - sum(outer.shape != inner.shape for outer, inner in pairs)
    carried = scanned - sum(
        x.shape == y.shape for x, y in zip(loop.outputs, body.outputs, strict=True)
    )
    return range(first, carried), range(carried, scanned), range(scanned, count)
