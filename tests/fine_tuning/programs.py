"""The program that a backend makes of a model's loss and gradients, in one form for both."""

import math
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest

import keraslite as keras
from keraslite import ops
from keraslite.backend.selection import active

PRODUCTS = {
    "matmul",
    "product",
    "dot_general",
    "conv_general_dilated",
    "scatter_add",
    "scatter-add",
}
_CALLS = ("jit", "pjit", "custom_jvp_call", "custom_vjp_call")


class Value(NamedTuple):
    op: str
    shape: tuple[int, ...]
    is_float: bool
    # The positions of its operands in the program's list of values.
    operands: tuple[int, ...]


class Program:
    """The values that the loss needs, and the further ones that its gradients need."""

    def __init__(self, model, x):
        loss = keras.value_and_grad(
            lambda x: ops.sum(ops.square(model(x, training=True))), model.trainable_weights
        )
        backend, traced = active(), []
        spying = mock.patch.object(type(backend), "compile", lambda _, fn: _Spy(fn, traced))
        with spying, pytest.raises(_Traced):
            keras.jit(loss)(x)
        self.values, outputs = traced
        floats = [i for i in outputs if self.values[i].is_float]
        loss = next(i for i in floats if not self.values[i].shape)
        self.forward = self._needed([loss])
        self.backward = self._needed(floats) - self.forward

    def _needed(self, pending):
        found = set()
        while pending:
            if (position := pending.pop()) not in found:
                found.add(position)
                pending += self.values[position].operands
        return found

    def gradient_sizes(self):
        """The numbers of elements of the products that only the gradients need."""
        values = [self.values[i] for i in self.backward]
        return sorted(math.prod(x.shape) for x in values if x.op in PRODUCTS)

    def saved_sizes(self):
        """The numbers of elements of the activations that the gradients read."""
        read = {i for position in self.backward for i in self.values[position].operands}
        values = [self.values[i] for i in read & self.forward]
        return sorted(math.prod(x.shape) for x in values if x.op != "input")


class _Traced(BaseException):
    """Ends the call once there is a program, which need not be compiled."""


class _Spy(NamedTuple):
    fn: object
    traced: list

    def __call__(self, arrays):
        trace = _trace_numpy if keras.backend.backend() == "numpy" else _trace_jax
        self.traced[:] = trace(self.fn, arrays)
        raise _Traced


def _value(op, array, operands=()):
    return Value(op, array.shape, np.dtype(array.dtype).kind == "f", tuple(operands))


def _trace_numpy(fn, arrays):
    from keraslite_numpy.graph import Block, Node, body_of, placeholder
    from keraslite_numpy.simplify import simplify

    params = list(map(placeholder, arrays))
    block = simplify(Block(params, fn(list(params))))
    positions = {node: i for i, node in enumerate([*params, *body_of(block)])}

    def places(nodes):
        return [positions[x] for x in nodes if isinstance(x, Node)]

    return [_value(x.op, x, places(x.inputs)) for x in positions], places(block.outputs)


def _trace_jax(fn, arrays):
    import jax
    from jax.extend.core import Literal

    values = []

    def add(op, variable, operands=()):
        values.append(_value(op, variable.aval, operands))
        return len(values) - 1

    def inline(jaxpr, arguments):
        places = dict(zip(jaxpr.invars, arguments, strict=True))

        def place(x):
            return add("input", x) if isinstance(x, Literal) or x not in places else places[x]

        for equation in jaxpr.eqns:
            name, operands = equation.primitive.name, list(map(place, equation.invars))
            if name in _CALLS:
                inner = equation.params.get("jaxpr") or equation.params["call_jaxpr"]
                results = inline(getattr(inner, "jaxpr", inner), operands)
            else:
                results = [add(name, x, operands) for x in equation.outvars]
            places.update(zip(equation.outvars, results, strict=True))
        return list(map(place, jaxpr.outvars))

    with jax.enable_x64():
        jaxpr = jax.make_jaxpr(fn)(arrays).jaxpr
    return values, inline(jaxpr, [add("input", x) for x in jaxpr.invars])
