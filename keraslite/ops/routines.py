"""Calling the contract's routines, whose gradients the frontend supplies."""

from collections.abc import Callable
from typing import Any

from keraslite.backend.frames import Mode, mode
from keraslite.backend.gradients import with_gradient
from keraslite.backend.tensor import Tensor, primitive


def is_traced(x: Tensor) -> bool:
    return x.backend is not None and x.backend.is_traced(x.raw)


def with_rule(
    forward: Callable[..., Tensor], rule: Callable[..., Any], /, *operands: Tensor
) -> Tensor:
    """`forward(*operands)`, for which `rule(gradient, *operands)` gives each operand's gradient.

    A rule that needs the result calls the op again, so that the rule has a gradient too. Compiled
    code computes the two equal calls once.
    """
    if mode() is Mode.EAGER and not any(map(is_traced, operands)):
        return forward(*operands)
    result: Tensor = with_gradient(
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
