"""The backend contract, implemented by writing down each call."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NoReturn, cast

from numpy.typing import NDArray

from keraslite.backend import selection
from keraslite.backend.contract import PRIMITIVES, Array, Arrays, Backend, Body, Spec
from keraslite.backend.contract.base import Branch, Function
from keraslite.backend.contract.program import Builder, Node, Nodes
from keraslite.backend.frames import outside_frames
from keraslite.backend.tensor import Tensor, TracingError, filled
from keraslite.backend.variables import Variable
from keraslite.exporting.gradients import Differentiator
from keraslite.exporting.sizes import ExportScope, running_layer

Substitutes = dict[Callable[..., Any], Callable[..., Any]]


class Recorder:
    """Acts as the backend while a model is recorded. Its arrays are the nodes of a program.

    `substitutes` has, for some ops and `replaceable` functions, what to call in their place:
    `substitute(recorder, function, *args, **kwargs)`.
    """

    def __init__(self, scope: ExportScope, substitutes: Substitutes) -> None:
        self.scope, self.substitutes = scope, substitutes
        self.builder = Builder(scope, selection.default())
        self.builder.layer = running_layer
        self.variables = _Variables(self)
        # Within a gradient only primitives are recorded, since those have the rules.
        self.open_gradients = 0
        self._serials = itertools.count()

    def substitute(self, function: Callable[..., Any]) -> Callable[..., Any]:
        found = self.substitutes.get(function)
        return function if found is None else functools.partial(found, self, function)

    def tensor(self, node: Node) -> Tensor:
        return Tensor(node, cast(Backend, self))

    def nodes(self, *values: Tensor | Array) -> Nodes:
        arrays = (x.on(cast(Backend, self)) if isinstance(x, Tensor) else x for x in values)
        return [x if isinstance(x, Node) else self.builder.constant(x) for x in arrays]

    def record(self, op: str, spec: Spec, /, *operands: Tensor, **params: Any) -> Tensor:
        """An operation that is no primitive."""
        return self.tensor(self.builder.node(op, spec, *self.nodes(*operands), **params))

    def refuse(self, message: str) -> NoReturn:
        self.scope.refuse(message)

    # The rest is the contract.

    def __getattr__(self, name: str) -> Callable[..., Node]:
        if name not in PRIMITIVES:
            raise AttributeError(f"{name!r} cannot be recorded for an export.")
        return lambda *xs, **params: self.builder.apply(name, *self.nodes(*xs), **params)

    def is_traced(self, x: Node) -> bool:
        return x.value is None

    def to_host(self, x: Node) -> NDArray[Any]:
        if x.value is None:
            raise TracingError("This tensor was made during an export, and has no value.")
        return x.value

    def in_train_phase(self, training: bool | Array, train: Branch, test: Branch) -> Arrays:
        if isinstance(training, bool):
            return train() if training else test()
        return self.cond(training, train, test)

    def cond(self, condition: Array, then: Branch, otherwise: Branch) -> Arrays:
        first = self.builder.block((), lambda _: self.nodes(*then()))
        second = self.builder.block((), lambda _: self.nodes(*otherwise()))
        specs = [x.spec for x in first.outputs]
        return self.builder.cond(self.nodes(condition)[0], first, second, specs)

    def scan(self, body: Body, carry: Arrays, xs: Arrays, reverse: bool) -> tuple[Arrays, Arrays]:
        def step(parameters: Nodes) -> Nodes:
            advanced, outputs = body(parameters[: len(carry)], parameters[len(carry) :])
            return self.nodes(*advanced, *outputs)

        specs = [Spec(x.shape, x.dtype) for x in carry] + [Spec(x.shape[1:], x.dtype) for x in xs]
        block = self.builder.block(specs, step)
        results = self.builder.scan(block, self.nodes(*carry), self.nodes(*xs), reverse)
        return results[: len(carry)], results[len(carry) :]

    def custom_gradient(
        self, forward: Callable[[Arrays], tuple[Arrays, Arrays]], backward: object, xs: Arrays
    ) -> Arrays:
        points = self.nodes(*xs)
        outputs, saved = (self.nodes(*arrays) for arrays in forward(points))
        if not self.open_gradients:
            return outputs
        params = {"outputs": len(outputs), "saved": len(saved), "backward": backward}
        specs = [x.spec for x in outputs]
        return self.builder.group("custom", specs, *outputs, *saved, *points, **params)

    def checkpoint(self, fn: Function, xs: Arrays) -> Arrays:
        return self.nodes(*fn(self.nodes(*xs)))

    def show(self, flag: Array, xs: Arrays, write: object) -> Node:
        """What `ops.print` shows is no part of the result, and is left out."""
        return self.nodes(flag)[0]

    def jax_code(self) -> NoReturn:
        self.refuse(
            f"Layer {running_layer()} runs JAX code, which cannot be exported. Write it with "
            "keraslite.ops instead."
        )

    def gradient(self, fn: Function, xs: Arrays) -> tuple[Arrays, Arrays]:
        # A point equals no other node, so that other uses of its value count as constants.
        points = [
            self.builder.node("identity", x.spec, x, serial=next(self._serials))
            for x in self.nodes(*xs)
        ]
        self.open_gradients += 1
        try:
            outputs = self.nodes(*fn(points))
            seed = filled(outputs[0].spec, 1)
            gradients = Differentiator(self).gradients(outputs[:1], [seed], points)
        finally:
            self.open_gradients -= 1
        return outputs, self.nodes(*gradients)


class _Variables(dict[Variable, Tensor]):
    """The values of a frame that overrides every Variable, with a node for its present value."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.nodes: dict[Variable, Node] = {}

    def __contains__(self, variable: object) -> bool:
        return True

    def __missing__(self, variable: Variable) -> Tensor:
        if variable not in self.nodes:
            with outside_frames():
                value = variable.read().host()
            op = "seed" if variable.name == "seed_generator_state" else "variable"
            spec = Spec(value.shape, value.dtype)
            self.nodes[variable] = self._recorder.builder.leaf(op, spec, value=value)
        return self._recorder.tensor(self.nodes[variable])
