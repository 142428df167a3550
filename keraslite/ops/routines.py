"""Calling the contract's routines, whose gradients the frontend supplies."""

from collections.abc import Callable
from typing import Any, TypeVar

from keraslite.backend.frames import Mode, mode
from keraslite.backend.gradients import with_gradient
from keraslite.backend.tensor import Tensor, primitive
from keraslite.ops.shaping import stack, unstack

R = TypeVar("R")


def is_traced(x: Tensor) -> bool:
    return x.backend is not None and x.backend.is_traced(x.raw)


def with_rule(forward: Callable[..., R], rule: Callable[..., Any], /, *operands: Tensor) -> R:
    """`forward(*operands)`, for which `rule(gradient, *operands)` gives each operand's gradient.

    A rule that needs the result calls the op again, so that the rule has a gradient too. Compiled
    code computes the two equal calls once.
    """
    if mode() is Mode.EAGER and not any(map(is_traced, operands)):
        return forward(*operands)
    result: R = with_gradient(
        lambda *xs: (forward(*xs), xs), lambda xs, gradient: rule(gradient, *xs), *operands
    )
    return result


def routine(name: str, rule: Callable[..., Any], /, *operands: Tensor, **params: Any) -> Tensor:
    """The routine `name`, with the gradient `rule(gradient, *operands, **params)`."""
    return with_rule(
        lambda *xs: primitive("routine", *xs, kind=name, **params),
        lambda gradient, *xs: rule(gradient, *xs, **params),
        *operands,
    )


def components(x: Tensor, count: int, axis: int = -1) -> list[Tensor]:
    """`unstack`, whose gradient is one `stack`. XLA would pad each part and add them, slowly."""
    return with_rule(lambda x: unstack(x, count, axis), lambda parts, _: stack(parts, axis), x)
