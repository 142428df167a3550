"""The contract, implemented by tracing."""

import functools
import math
from contextvars import ContextVar
from typing import Any

import numpy as np

from keraslite.backend.contract import ESCAPED, Array, Arrays, Backend, Body, InferenceLimits, Spec
from keraslite.backend.contract.base import Branch, Function
from keraslite_numpy import convolution, kernels, movement, randomness, sums, windows, workers  # noqa: F401
from keraslite_numpy.backward import backpropagate
from keraslite_numpy.derivatives import in_float32
from keraslite_numpy.executor import Executable
from keraslite_numpy.extras import NumpyExtras
from keraslite_numpy.graph import (
    SEVERAL,
    Block,
    Host,
    Node,
    Value,
    apply,
    captured_by,
    captured_since,
    custom_gradient,
    item,
    placeholder,
    reachable,
    serials,
    value_of,
)
from keraslite_numpy.widening import note_gradient

_inside_gradient: ContextVar[bool] = ContextVar("inside_gradient", default=False)


def _traced(name: str) -> Any:
    return staticmethod(functools.partial(apply, name))


def _settled(x: Value) -> Value:
    value = value_of(x)
    return x if value is None else value


class NumpyBackend(NumpyExtras, Backend):
    """Runs on NumPy alone."""

    def from_host(self, x: Host, /) -> Array:
        return x

    def to_host(self, x: Array, /) -> Host:
        value = value_of(x)
        if value is None:
            raise TypeError(ESCAPED)
        return value

    def is_traced(self, x: Array, /) -> bool:
        return isinstance(x, Node)

    def devices(self) -> list[str]:
        return ["cpu:0"]

    def inference_limits(self, has_scan: bool, /) -> InferenceLimits:
        # Each NumPy call must outlast its overhead, so batches merge far.
        if not has_scan:
            # Such a program shares its tiles among threads by itself.
            return InferenceLimits(threads=1, merged_rows=2048)
        # A time step works on a small part of each array. A third thread would only queue for the
        # interpreter's lock.
        threads = min(workers.cores(), 2)
        return InferenceLimits(threads, merged_rows=2048, merged_bytes=32 << 20)

    def versions(self) -> dict[str, str]:
        return {"numpy": np.__version__}

    def dropout(
        self,
        x: Array,
        key: Array,
        threshold: Array,
        scale: Array,
        /,
        *,
        noise_shape: tuple[int, ...],
    ) -> Array:
        return randomness.dropout(x, key, threshold, scale, noise_shape=noise_shape)

    def in_train_phase(self, training: bool | Array, train: Branch, test: Branch, /) -> Arrays:
        if isinstance(training, Node):
            return self.cond(training, train, test)
        return train() if training else test()

    random_bits = _traced("random_bits")
    negative = _traced("negative")
    abs = _traced("abs")
    sign = _traced("sign")
    floor = _traced("floor")
    round = _traced("round")
    exp = _traced("exp")
    expm1 = _traced("expm1")
    log = _traced("log")
    log1p = _traced("log1p")
    sqrt = _traced("sqrt")
    sin = _traced("sin")
    cos = _traced("cos")
    arccos = _traced("arccos")
    tanh = _traced("tanh")
    erf = _traced("erf")
    sigmoid = _traced("sigmoid")
    relu = _traced("relu")
    stop_gradient = _traced("stop_gradient")
    add = _traced("add")
    subtract = _traced("subtract")
    multiply = _traced("multiply")
    divide = _traced("divide")
    floor_divide = _traced("floor_divide")
    fmod = _traced("fmod")
    power = _traced("power")
    maximum = _traced("maximum")
    minimum = _traced("minimum")
    equal = _traced("equal")
    not_equal = _traced("not_equal")
    less = _traced("less")
    less_equal = _traced("less_equal")
    where = _traced("where")
    cast = _traced("cast")
    sum = _traced("sum")
    prod = _traced("prod")
    max = _traced("max")
    min = _traced("min")
    argmax = _traced("argmax")
    argsort = _traced("argsort")
    cumsum = _traced("cumsum")
    reshape = _traced("reshape")
    transpose = _traced("transpose")
    broadcast_to = _traced("broadcast_to")
    flip = _traced("flip")
    slice = _traced("slice")
    concatenate = _traced("concatenate")
    take = _traced("take")
    scatter_add = _traced("scatter_add")
    routine = _traced("routine")
    max_pool = staticmethod(in_float32(windows.max_pool))
    pad = staticmethod(movement.pad)
    conv = staticmethod(in_float32(convolution.conv))
    conv_transpose = staticmethod(in_float32(convolution.conv_transpose))

    def matmul(self, x: Array, y: Array, /) -> Array:
        if len(x.shape) == len(y.shape):
            return apply("matmul", x, y)
        # One large product is several times faster than a stack of small ones.
        rows = apply("reshape", x, shape=(math.prod(x.shape[:-1]), x.shape[-1]))
        return apply("reshape", apply("matmul", rows, y), shape=(*x.shape[:-1], y.shape[-1]))

    def compile(self, fn: Function, /) -> Function:
        return Executable(fn)

    def kept_bytes(self, compiled: Function, /) -> int:
        # A subclass's `compile` may have wrapped it.
        if not isinstance(compiled, Executable):
            return super().kept_bytes(compiled)
        return compiled.kept_bytes

    def gradient(self, fn: Function, xs: Arrays, /) -> tuple[Arrays, Arrays]:
        sources = [Node("identity", x, [x]) for x in xs]
        for source, x in zip(sources, xs, strict=True):
            source.value = value_of(x)
        note_gradient()
        token = _inside_gradient.set(True)
        try:
            outputs = fn(list(sources))
            gradients = backpropagate(outputs[:1], [np.ones((), outputs[0].dtype)], sources)
        finally:
            _inside_gradient.reset(token)
        if _inside_gradient.get():
            return outputs, gradients
        return list(map(_settled, outputs)), list(map(_settled, gradients))

    custom_gradient = staticmethod(custom_gradient)

    def cond(self, condition: Array, then: Branch, otherwise: Branch, /) -> Arrays:
        start = next(serials)
        results = then(), otherwise()
        captured = captured_since(start, [*results[0], *results[1]])
        branches = [Block(captured, result) for result in results]
        group = Node("cond", SEVERAL, [condition, *captured], blocks=branches)
        return [item(group, index, x) for index, x in enumerate(results[0])]

    def scan(
        self, body: Body, carry: Arrays, xs: Arrays, /, *, reverse: bool
    ) -> tuple[Arrays, Arrays]:
        """Unrolled: the steps become ordinary nodes, which the backward pass already handles."""
        length = xs[0].shape[0]
        table: list[Arrays] = [[]] * length
        for step in reversed(range(length)) if reverse else range(length):
            cuts = [movement.cut(x, movement.band(x.shape, 0, step, step + 1)) for x in xs]
            carry, outputs = body(carry, [apply("reshape", x, shape=x.shape[1:]) for x in cuts])
            table[step] = [apply("reshape", x, shape=(1, *x.shape)) for x in outputs]
        return carry, [apply("concatenate", *column, axis=0) for column in zip(*table, strict=True)]

    def loop(
        self, body: Body, carry: Arrays, xs: Arrays, start: Array, stop: Array, /
    ) -> tuple[Arrays, Arrays]:
        state, rows = (
            [placeholder(x) for x in carry],
            [placeholder(Spec(x.shape[1:], x.dtype)) for x in xs],
        )
        advanced, outputs = body(list(state), list(rows))
        # What depends on neither the carry nor the row is computed once, before the loop.
        varying = {*state, *rows}
        first = (state or rows)[0].serial
        for node in reachable([*advanced, *outputs], lambda node: node.serial < first):
            if any(isinstance(x, Node) and x in varying for x in node.inputs):
                varying.add(node)
        captured = captured_by(sorted(varying, key=lambda x: x.serial), [*advanced, *outputs])
        block = Block([*state, *rows, *captured], [*advanced, *outputs])
        operands = [start, stop, *carry, *xs, *captured]
        group = Node("loop", SEVERAL, operands, blocks=[block], carried=len(carry), sliced=len(xs))
        stacked = [Spec((xs[0].shape[0], *x.shape), x.dtype) for x in outputs]
        items = [item(group, index, x) for index, x in enumerate([*carry, *stacked])]
        return items[: len(carry)], items[len(carry) :]
