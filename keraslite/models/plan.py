"""A model's computation as a flat list of calls, and its split into host and compiled parts."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from keraslite.backend import tree
from keraslite.backend.tensor import HasValue, Tensor, is_array
from keraslite.layers.precision import widened
from keraslite.symbolic import KerasTensor, symbolic_leaves

# The only key of the dict that a host stage returns, and that its model takes as input.
STAGED = "__host_outputs__"


class Step:
    """One call. Where `outputs` is one symbol, it stands for the whole result, nested or not."""

    def __init__(self, operation: Any, args: Any, kwargs: dict[str, Any], outputs: Any) -> None:
        self.operation, self.args, self.kwargs, self.outputs = operation, args, kwargs, outputs
        self.needs, self.makes = symbolic_leaves((args, kwargs)), symbolic_leaves(outputs)
        self.is_plain = not kwargs and len(args) == 1 and isinstance(args[0], KerasTensor)


class Plan:
    """Those of `steps`, in their order, that lead from the symbols `inputs` to `outputs`."""

    def __init__(self, steps: Sequence[Step], inputs: Sequence[KerasTensor], outputs: Any) -> None:
        self.inputs, self.outputs = inputs, outputs
        given, wanted = set(inputs), dict.fromkeys(symbolic_leaves(outputs))
        self.steps: list[Step] = []
        # For each step, the values that no later step needs, so that their memory is freed.
        self._last_uses: list[list[KerasTensor]] = []
        for step in reversed(steps):
            if any(symbol in wanted and symbol not in given for symbol in step.makes):
                self.steps.append(step)
                self._last_uses.append(list({x: None for x in step.needs if x not in wanted}))
                wanted.update(dict.fromkeys(step.needs))
        self.steps.reverse()
        self._last_uses.reverse()
        made = {symbol for step in self.steps for symbol in step.makes}
        # The symbols that the steps need and do not make themselves.
        self.sources = [symbol for symbol in wanted if symbol in given or symbol not in made]
        computing = [step for step in self.steps if _computes_on_integers(step.operation)]
        self._computed_on = given.intersection(x for step in computing for x in step.needs)

    def run(self, inputs: Iterable[Any], call: Callable[..., Any] | None = None) -> Any:
        """The outputs for these values of the inputs. `call(operation, ...)` makes each call."""
        values = dict(zip(self.inputs, inputs, strict=True))
        for symbol in self._computed_on:
            if type(x := values[symbol]) is Tensor and x.raw.dtype.kind in "iu":
                values[symbol] = widened(x, int32=True)
        for step, finished in zip(self.steps, self._last_uses, strict=True):
            function = step.operation if call is None else functools.partial(call, step.operation)
            if step.is_plain:
                result = function(values[step.needs[0]])
            else:
                args, kwargs = _fill((step.args, step.kwargs), values)
                result = function(*args, **kwargs)
            if isinstance(step.outputs, KerasTensor):
                values.setdefault(step.outputs, result)
            else:
                for symbol, value in zip(*map(tree.flatten, (step.outputs, result)), strict=True):
                    if isinstance(symbol, KerasTensor):
                        values.setdefault(symbol, value)
            for symbol in finished:
                del values[symbol]
        return _fill(self.outputs, values)

    def other_arguments(self) -> list[Any]:
        """What the calls are given beside tensors, such as functions and objects of options."""
        given = tree.flatten([(x.args, x.kwargs) for x in self.steps if not x.is_plain])
        return [x for x in given if not (isinstance(x, KerasTensor) or is_array(x))]

    def host_split(self) -> "HostSplit | None":
        """None, unless a layer here or in a nested model runs on the host."""
        # A nested model may have got other layers since the last time.
        is_nested = any(hasattr(step.operation, "_keras_host_stage") for step in self.steps)
        return self._split() if is_nested else self._lasting_split

    @functools.cached_property
    def _lasting_split(self) -> "HostSplit | None":
        return self._split()

    def _split(self) -> "HostSplit | None":
        steps: list[Step] = []
        on_host: list[Step] = []
        for step in self.steps:
            stage = getattr(step.operation, "_keras_host_stage", lambda: None)()
            if stage is not None and step.args:
                staged = placeholder()
                on_host.append(Step(stage, step.args[:1], {}, staged))
                rest = Step(step.operation, (staged, *step.args[1:]), step.kwargs, step.outputs)
                steps += [on_host[-1], rest]
            else:
                steps.append(step)
                on_host += [step] if getattr(step.operation, "_keras_runs_on_host", False) else []
        return HostSplit(self, steps, set(on_host)) if on_host else None


def _computes_on_integers(operation: Any) -> bool:
    """False for lookups, host layers and graphs of layers, which need no wider integers."""
    only_looks_up = getattr(operation, "_keras_looks_up", False) and operation._keras_keeps_integers
    return getattr(operation, "_keras_converts_inputs", True) and not only_looks_up


class HostSplit:
    """A plan in two: the host layers with all that feeds them, then what can be compiled."""

    def __init__(self, whole: Plan, steps: list[Step], on_host: set[Step]) -> None:
        compiled = [step for step in steps if step not in on_host]
        boundary = Plan(compiled, whole.inputs, whole.outputs).sources
        self.host = Plan(steps, whole.inputs, boundary)
        self.rest = Plan(compiled, boundary, whole.outputs)

    def stage(self, inputs: Iterable[Any]) -> dict[str, Any]:
        """Run the host part. `rest` takes the list under the result's one key."""
        for step in self.host.steps:
            if getattr(step.operation, "trainable_weights", None):
                raise ValueError(
                    f"Layer {step.operation.name!r} has trainable weights, but feeds a text or "
                    "lookup layer, which runs before the compiled step. Call the model directly, "
                    "or apply the text or lookup layer to the model's predictions."
                )
        arrays = tree.map_structure(
            lambda x: np.asarray(x) if isinstance(x, HasValue) else x, self.host.run(inputs)
        )
        return {STAGED: arrays}


def placeholder() -> KerasTensor:
    """A symbol for a value whose shape and nesting are not known."""
    return KerasTensor((), name="placeholder")


def chain(operations: Sequence[Any]) -> Plan:
    """The plan that feeds each operation's whole result to the next."""
    symbols = [placeholder() for _ in range(len(operations) + 1)]
    steps = [Step(op, (symbols[i],), {}, symbols[i + 1]) for i, op in enumerate(operations)]
    return Plan(steps, symbols[:1], symbols[-1])


def _fill(structure: Any, values: dict[KerasTensor, Any]) -> Any:
    if isinstance(structure, KerasTensor):
        return values[structure]
    return tree.map_structure(lambda x: values[x] if isinstance(x, KerasTensor) else x, structure)
