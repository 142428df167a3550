"""Random programs.

A program is a list of steps. Each reads two earlier values and adds new ones, and every value
broadcasts to one square shape, so that any two can be combined.
"""

import numpy as np
from hypothesis import strategies as st

import keraslite
from keraslite import backend as K
from keraslite import ops
from keraslite.backend import control_flow
from tests.parity.running import assert_close, on_baseline, on_host

# Comparisons stay away from values that are equal on paper but may round apart.
OFFSET = 0.123

ELEMENTWISE = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: ops.tanh(a) * b,
    "divide": lambda a, b: a / (1 + b * b),
    "maximum": lambda a, b: ops.maximum(a, b + OFFSET),
    "where": lambda a, b: ops.where(a > b + OFFSET, a, b),
    "masked": lambda a, b: ops.where(a > OFFSET, b, 0),
    "flag": lambda a, b: ops.cast(a > OFFSET, b.dtype) * b,
    "neutral": lambda a, b: (a * 1 + 0) / 1,
    "constant": lambda a, b: ops.ones_like(a) * 0.5,
    "negative": lambda a, b: -a,
    "relu": lambda a, b: ops.relu(a - OFFSET),
    "sigmoid": lambda a, b: ops.sigmoid(a),
    "sin": lambda a, b: ops.sin(a),
    "stop": lambda a, b: ops.stop_gradient(a),
    "dropout": lambda a, b: K.dropout(a, 0.25, seed=1),
}
# These get operands of the full square shape.
SQUARE = {
    "broadcast": lambda a, b: a,
    "transpose": lambda a, b: a.T,
    "plus_own_transpose": lambda a, b: a + a.T,
    "flip": lambda a, b: a[::-1],
    "reshape": lambda a, b: ops.reshape(ops.ravel(a.T)[::-1], a.shape),
    "row": lambda a, b: a[-1],
    "column": lambda a, b: a[:, :1],
    "shift": lambda a, b: ops.pad(a[1:], ((0, 1), (0, 0))),
    "splice": lambda a, b: ops.concatenate([a[:, 1:], b[:, :1]], axis=1),
    "take": lambda a, b: ops.take(a, np.arange(len(a)) // 2, axis=0),
    "row_means": lambda a, b: ops.mean(a, axis=1, keepdims=True),
    "column_means": lambda a, b: ops.mean(a * ops.tanh(b), axis=0),
    "mean": lambda a, b: ops.mean(a),
    "max": lambda a, b: ops.max(a + np.sqrt(np.arange(len(a))) / 7, axis=1),
    "cumsum": lambda a, b: ops.cumsum(a, axis=0) / len(a),
    "softmax": lambda a, b: ops.softmax(a),
    "matmul": lambda a, b: ops.tanh(a) @ b / len(a),
    "gram": lambda a, b: ops.tanh(a.T @ a / len(a)),
}


def programs(constructs, depth=2):
    places = st.integers(0, 6)
    step = st.tuples(st.sampled_from([*ELEMENTWISE, *SQUARE, "state"]), places, places, st.just(()))
    if not depth:
        return st.lists(step, max_size=3)
    inner = programs(constructs, 0) | programs(constructs, depth - 1)
    construct = st.tuples(st.sampled_from(constructs), places, places, st.tuples(inner, inner))
    kinds = st.sampled_from([step] * 5 + [construct]).flatmap(lambda kind: kind)
    return st.lists(kinds, min_size=6 if depth == 2 else 1, max_size=14 if depth == 2 else 3)


class Machine:
    """Runs a program. Place 0 is the newest value, so chains are the simplest programs."""

    def __init__(self, program, side):
        self.program, self.shape = program, (side, side)
        self.state = keraslite.Variable(np.full(self.shape, 0.5))

    def square(self, x):
        return ops.broadcast_to(x, self.shape)

    def run(self, program, values):
        values = list(values)
        for name, i, j, blocks in program:
            a, b = values[i % len(values)], values[j % len(values)]
            if name in ELEMENTWISE:
                new = [ELEMENTWISE[name](a, b)]
            elif name in SQUARE:
                new = [SQUARE[name](self.square(a), self.square(b))]
            elif name == "state":
                new = [self.state.value]
                self.state.assign(self.square(a))
            elif name == "cond":
                new = self.branch(blocks, values, a, b)
            else:
                new = self.repeat(name, blocks[0], values, self.square(a), self.square(b))
            values = [*new, *values]
        return values

    def branch(self, blocks, values, a, b):
        def side(block, other):
            return lambda: [self.square(self.run(block, values)[0]), other]

        return ops.cond(ops.mean(a) > OFFSET, side(blocks[0], b), side(blocks[1], -b))

    def repeat(self, name, block, values, a, b):
        def step(carry, row):
            first, second, third = carry
            result = self.square(self.run(block, [first, row, second, *values])[0])
            # Carries that swap, or come back as views of each other, must not be overwritten early.
            return (second.T, first, result) if name == "swap" else (result, third, second), first

        xs = ops.stack([a, b, a.T])
        if name == "scan":
            carry, outputs = ops.scan(step, (a, b, a), xs, reverse=len(block) % 2 == 1)
        else:
            carry, outputs = control_flow.loop(step, (a, b, a), xs, len(block) % 2, 3)
        return [*carry, ops.mean(outputs, axis=0)]

    def outputs(self, *inputs):
        values = self.run(self.program, inputs)
        return [values[0], *values[::3], self.state.value]

    def gradients(self, *inputs):
        def loss(*inputs):
            return sum(ops.mean(ops.sin(x)) for x in self.outputs(*inputs))

        return ops.grad(loss, argnums=(0, 1, 2))(*inputs)


def check_against_eager(method, program, side, compile=keraslite.jit):
    rng = np.random.default_rng(side)
    shapes = (side, side), (side, side), (side,)
    batches = [[rng.normal(shift, size=shape) for shape in shapes] for shift in (1, -1)]
    eager = getattr(Machine(program, side), method)
    expected = [on_baseline(eager, *batch) for batch in batches]
    function = compile(getattr(Machine(program, side), method))
    inputs = [list(map(ops.array, batch)) for batch in batches]
    # Both calls come before any reading, so a result that lives in a reused buffer shows.
    results = [function(*batch) for batch in inputs]
    assert_close(on_host(results), expected, 1e-8)
    assert_close(on_host(inputs), batches, 0)
