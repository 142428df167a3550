"""Gradients of stateful code."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from keraslite.backend import passes, tree
from keraslite.backend.contract import Array, Arrays, Spec, is_float
from keraslite.backend.frames import Frame, Mode, current_frame, mode
from keraslite.backend.interruptions import isolated
from keraslite.backend.packing import Layout, pack, unwrap, wrap
from keraslite.backend.selection import active
from keraslite.backend.tensor import Tensor, as_tensor, filled, is_array
from keraslite.backend.tracebacks import filtered
from keraslite.backend.transcripts import transcribed
from keraslite.backend.variables import Variable, commit

P = ParamSpec("P")
T = TypeVar("T")


@isolated
def differentiate(
    fn: Callable[[list[Tensor]], tuple[Any, Any]], points: list[Tensor]
) -> tuple[Tensor, Any, list[Tensor]]:
    """Run `fn(points) -> (scalar, aux)` once, and return those with the scalar's gradients."""
    for point in points:
        if not is_float(point.dtype):
            raise TypeError(f"Only floats have gradients; received a tensor of {point.dtype}.")
    written: list[Variable] = []
    layouts: list[Layout] = []
    ended: list[passes.Pass] = []

    def pure(inputs: list[Tensor]) -> list[Tensor]:
        with Frame() as frame:
            value, aux = fn(inputs)
            if not is_array(value) and not isinstance(value, float):
                raise TypeError(
                    f"A gradient needs a scalar, but the function returned {type(value).__name__}. "
                    "To return more beside it, pass has_aux=True."
                )
            value = as_tensor(value)
            if value.shape or not is_float(value.dtype):
                raise ValueError(
                    f"A gradient needs a float scalar, but the function returned {value.dtype} of "
                    f"shape {value.shape}. Reduce it with ops.mean or ops.sum."
                )
            # The losses that layers added come out too, for `layer.losses` to give afterwards.
            ended[:] = passes.passes_in(frame)
            losses = [list(each.losses.values()) for each in ended]
            tensors, layout = pack((aux, list(frame.writes.values()), losses))
        written.extend(frame.writes)
        layouts.append(layout)
        return [value, *tensors]

    if mode() is Mode.ABSTRACT:
        specs = [point.spec for point in points]
        outputs = pure(list(map(Tensor, transcribed("points", points, specs))))
        gradients = list(map(Tensor, transcribed("gradients", outputs[:1], specs)))
    else:
        arrays = active().gradient(lambda inputs: unwrap(pure(wrap(inputs))), unwrap(points))
        outputs, gradients = map(wrap, arrays)
    aux, values, losses = layouts[0].fill(outputs[1:])
    commit(dict(zip(written, values, strict=True)))
    for each, added in zip(ended, losses, strict=True):
        passes.repeat(each, added)
    return outputs[0], aux, gradients


def value_and_grad(
    fn: Callable[..., Any], variables: Sequence[Variable], has_aux: bool = False
) -> Callable[..., Any]:
    """A function that calls `fn` and returns `(value, gradients)`, one gradient a variable.

    With `has_aux`, `fn` returns `(value, aux)` and the result is `((value, aux), gradients)`.
    Whatever `fn` assigns, such as moving statistics and random state, takes effect once.

    Args:
        fn: A function that returns a float scalar.
        variables: The Variables to differentiate by. The gradients are nested like them.
        has_aux: Whether `fn` returns other results beside the scalar.

    >>> w = Variable(3.0)
    >>> value, (slope,) = value_and_grad(lambda: w * w, [w])()
    >>> float(value), float(slope)
    (9.0, 6.0)
    """
    listed = tree.flatten(variables)
    for variable in listed:
        if not isinstance(variable, Variable):
            raise TypeError(
                f"value_and_grad takes Variables, not {type(variable).__name__}. "
                "For the gradient with respect to a tensor, use ops.grad."
            )
    distinct = list(dict.fromkeys(listed))

    @filtered
    @functools.wraps(fn)
    def evaluate(*args: Any, **kwargs: Any) -> Any:
        def at(points: list[Tensor]) -> tuple[Any, Any]:
            with Frame(values=dict(zip(distinct, points, strict=True))) as frame:
                result = split_aux(fn(*args, **kwargs), has_aux)
            commit(frame.writes)
            for each in passes.passes_in(frame):
                passes.repeat(each, list(each.losses.values()))
            return result

        value, aux, gradients = differentiate(at, [variable.read() for variable in distinct])
        by_variable = dict(zip(distinct, gradients, strict=True))
        nested = tree.pack_sequence_as(variables, [by_variable[variable] for variable in listed])
        return ((value, aux) if has_aux else value), nested

    return evaluate


def split_aux(result: Any, has_aux: bool) -> tuple[Any, Any]:
    """`(value, aux)`, with any Variable in them replaced by its present value."""
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise TypeError("With has_aux=True the function must return a pair: (value, aux).")
    pair = tuple(result) if has_aux else (result, None)
    value, aux = values_of(pair)
    return value, aux


def values_of(nested: Any) -> Any:
    return tree.map_structure(lambda x: x.value if isinstance(x, Variable) else x, nested)


class _Gradients(Sequence[Array]):
    """What a hand-written rule returned. Each gradient is made when the backend asks for it."""

    def __init__(self, given: list[Any], specs: list[Spec]) -> None:
        self._given, self._specs, self._make = given, specs, _in_a_frame(_as_gradient)

    def __len__(self) -> int:
        return len(self._specs)

    def __getitem__(self, position: Any) -> Array:
        return self._make(self._given[position], self._specs[position])


def _as_gradient(given: Any, spec: Spec) -> Array:
    given = given() if callable(given) else given
    gradient = filled(spec) if given is None else as_tensor(given, spec.dtype)
    if gradient.shape != spec.shape:
        raise ValueError(f"A gradient of shape {gradient.shape} came for shape {spec.shape}.")
    return unwrap([gradient])[0]


def _in_a_frame(rule: Callable[P, T]) -> Callable[P, T]:
    """A user's `jax.grad` runs the rules of staged code after keraslite's frames have ended."""
    if mode() is Mode.EAGER:
        return rule

    @isolated
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        with Frame(Mode.STAGED) if current_frame.get() is None else contextlib.nullcontext():
            return rule(*args, **kwargs)

    return run


def with_gradient(
    forward: Callable[..., tuple[Any, Any]], backward: Callable[[Any, Any], Any], *operands: Any
) -> Any:
    """The outputs of `forward(*operands) -> (outputs, saved)`, with a hand-written gradient.

    `backward(saved, output_gradients)` returns a gradient, or None, for each operand. All of
    these may be nested. In place of a gradient it may return a function of no arguments, which is
    not called if that operand is frozen. Both functions must be pure: every tensor and variable
    that they use comes in through `operands`.
    """
    tensors, layout = pack(operands, attachments=False)
    if mode() is Mode.ABSTRACT:
        return forward(*layout.fill(tensors))[0]
    specs = [tensor.spec for tensor in tensors]
    layouts: dict[str, Layout] = {}

    def run_forward(arrays: Arrays) -> tuple[Arrays, Arrays]:
        outputs, saved = forward(*layout.fill(wrap(arrays)))
        output_tensors, layouts["outputs"] = pack(outputs, attachments=False)
        saved_tensors, layouts["saved"] = pack(saved, attachments=False)
        return unwrap(output_tensors), unwrap(saved_tensors)

    def run_backward(saved: Arrays, upstream: Arrays) -> Sequence[Array]:
        result = backward(
            layouts["saved"].fill(wrap(saved)), layouts["outputs"].fill(wrap(upstream))
        )
        leaves, given = tree.flatten(operands), tree.flatten(result)
        if len(given) != len(leaves):
            raise ValueError(
                f"Expected {len(leaves)} gradient(s), one an argument; got {len(given)}."
            )
        given = [gradient for leaf, gradient in zip(leaves, given, strict=True) if is_array(leaf)]
        return _Gradients(given, specs)

    rules = (_in_a_frame(run_forward), _in_a_frame(run_backward))
    outputs = active().custom_gradient(*rules, unwrap(tensors))
    return layouts["outputs"].fill(wrap(outputs))


@isolated
def with_returned_gradient(f: Callable[..., tuple[Any, Callable[..., Any]]], args: Any) -> Any:
    """`with_gradient` for a stateful `f(*args) -> (outputs, function giving the gradients)`."""
    args = values_of(args)
    with Frame(Mode.ABSTRACT) as probe:
        probe.reads = {}
        outputs, rule = f(*args)
        if lost := [variable.path for variable in probe.reads if variable.trainable]:
            raise ValueError(
                f"A function with a custom gradient uses the trainable variables {lost}, which "
                "would get no gradient. Pass them to it as arguments."
            )
        written = list(probe.writes)
        _apply_rule(rule, args, outputs)
    used = list(probe.reads | probe.writes)

    def forward(args: Any, state: list[Tensor]) -> tuple[Any, Any]:
        with Frame(values=dict(zip(used, state, strict=True))):
            return (f(*args)[0], [variable.read() for variable in written]), (args, state)

    def backward(saved: Any, upstream: Any) -> Any:
        args, state = saved
        with Frame(values=dict(zip(used, state, strict=True))):
            return _apply_rule(f(*args)[1], args, upstream[0]), [None] * len(state)

    outputs, values = with_gradient(forward, backward, args, [variable.read() for variable in used])
    commit(dict(zip(written, values, strict=True)))
    return outputs


def _apply_rule(rule: Callable[..., Any], args: Any, upstream: Any) -> Any:
    """Keras's backends spell it `rule(upstream)` and `rule(*args, upstream)`."""
    if "upstream" in inspect.getfullargspec(rule).kwonlyargs:
        return rule(*args, upstream=upstream)
    return rule(upstream)
