"""Gradients and control flow."""

import functools
from collections.abc import Callable
from typing import Any

from keraslite.backend import control_flow, gradients, tree
from keraslite.backend.contract.sizes import fits
from keraslite.backend.packing import numbers_to_tensors
from keraslite.backend.tensor import Tensor, as_tensor, primitive
from keraslite.backend.tracebacks import filtered
from keraslite.hints import Tensors
from keraslite.ops.creation import zeros
from keraslite.ops.reductions import sum
from keraslite.symbolic import Operation, has_symbolic, operation


@operation
def stop_gradient(variable: Any) -> Tensor:
    """The same values, through which no gradient flows.

    Args:
        variable: A tensor or a variable.
    """
    return primitive("stop_gradient", as_tensor(variable))


def grad(f: Callable[..., Any], argnums: Any = 0) -> Callable[..., Any]:
    """A function giving the gradient of `f` in the argument, or tuple of arguments, `argnums`.

    Args:
        f: A function of tensors. Its result is summed, if it is no scalar.
        argnums: The position of the argument, which may be nested, or a tuple of positions.

    >>> float(grad(grad(lambda x: x**3))(2.0))
    12.0
    """
    positions = [argnums] if isinstance(argnums, int) else list(argnums)

    @filtered
    @functools.wraps(f)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = tree.split([args[position] for position in positions])
        masks = [getattr(leaf, "_keras_mask", None) for leaf in leaves]

        def at(points: list[Tensor]) -> tuple[Any, None]:
            arguments = list(args)
            points = [x.with_mask(mask) for x, mask in zip(points, masks, strict=True)]
            for position, value in zip(positions, tree.join(structure, points), strict=True):
                arguments[position] = value
            return sum(f(*arguments, **kwargs)), None

        slopes = tree.join(structure, gradients.differentiate(at, list(map(as_tensor, leaves)))[2])
        return slopes[0] if isinstance(argnums, int) else tuple(slopes)

    return gradient


def custom_gradient(f: Callable[..., tuple[Any, Callable[..., Any]]]) -> Callable[..., Any]:
    """Give a function its own gradient.

    `f(*args)` returns its output and a function, `grad(upstream)` or `grad(*args, upstream)`,
    that returns a gradient for each argument. Gradients flow to the arguments alone, so every
    tensor and trainable variable that the output depends on must be among them.

    Args:
        f: Returns its output, and the function that gives its gradients.

    >>> reverse = custom_gradient(lambda x: (x, lambda upstream: -upstream))
    >>> float(grad(reverse)(3.0))
    -1.0
    """

    @functools.wraps(f)
    def function(*args: Any) -> Any:
        if has_symbolic(args, {}):
            return Operation(function)(*args)
        return gradients.with_returned_gradient(f, args)

    return function


@operation
def cond(pred: Any, true_fn: Callable[[], Any], false_fn: Callable[[], Any]) -> Tensors:
    """`true_fn()` if the scalar `pred` holds, else `false_fn()`. Only that one takes effect.

    Args:
        pred: One truth value, which may be traced.
        true_fn, false_fn: Functions without arguments. In compiled code their results must have the
            same shapes.
    """
    if not fits((condition := as_tensor(pred)).size, 1):
        raise ValueError(f"cond needs one condition, not shape {condition.shape}. Use ops.where.")
    return numbers_to_tensors(control_flow.switch(condition, true_fn, false_fn))


@operation
def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> tuple[Any, Any]:
    """Fold `f(carry, x) -> (carry, y)` over the first axis of `xs`; return the carry and all `y`.

    With no `xs`, it takes `length` steps.

    Args:
        f: Takes the carry and one row, and returns the next carry, with the same shapes, and an
            output.
        init: The first carry, which may be nested.
        xs: A tensor, or nested tensors with first axes of one length.
        length: The number of steps.
        reverse: Whether to go from the last row to the first. The outputs keep the order of the
            rows.
        unroll: Has no effect: the backend decides how far to unroll.
    """
    if xs is None and length is None:
        raise ValueError("scan needs `xs` or `length`.")
    steps = () if length is None else zeros(length, "bool")
    return control_flow.scan(lambda carry, row: f(carry, row[0]), init, (xs, steps), reverse)
