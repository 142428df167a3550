"""What arithmetic does differently within a layer or a step, where its operands are data.

Integer data are int64 there, and a result that even int64 cannot hold is an error. NaN at a masked
step does not pass into what two sequences, or a sequence and a weight, make together.
Elsewhere, and in every other integer dtype, ops agree with NumPy.
"""

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar, copy_context
from typing import Any, ParamSpec, TypeVar

import numpy as np

from keraslite.backend import checks
from keraslite.backend.frames import observer
from keraslite.backend.passes import current_layer
from keraslite.backend.recording import is_recording
from keraslite.backend.tensor import Tensor, as_tensor

P = ParamSpec("P")
R = TypeVar("R")

_INT64 = np.dtype("int64")
_PAIRWISE = ("add", "subtract", "multiply", "matmul")
# The ops whose integer results may wrap, with the number of their operands.
_OPERANDS = dict.fromkeys((*_PAIRWISE, "power"), 2) | dict.fromkeys(
    ("sum", "prod", "cumsum", "cumprod"), 1
)

# Whether a step of fit, evaluate or predict is running.
in_step: ContextVar[bool] = ContextVar("in_step", default=False)
# An integer power squares its base further than its result needs, so only that result is checked.
_in_power: ContextVar[bool] = ContextVar("in_power", default=False)
# What to do with operands that carry a mask. The layers set it, since only they make masks.
prepare_masked: Callable[[Sequence[Any]], Sequence[Any]] = tuple


def with_flag(
    flag: ContextVar[bool], function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs
) -> R:
    """Call `function` in a context of its own, in which `flag` is set."""
    context = copy_context()
    context.run(flag.set, True)
    return context.run(function, *args, **kwargs)


def guarded(op: Callable[..., Any]) -> Callable[..., Any]:
    """The built-in `op`, with those of the two rules that concern it."""
    name = op.__name__
    if name == "concatenate":
        return _guarded_joining(op)
    if name not in _OPERANDS:
        return op
    is_pairwise = name in _PAIRWISE
    compute = functools.partial(with_flag, _in_power, op) if name == "power" else op

    @functools.wraps(op)
    def call(*args: Any, **kwargs: Any) -> Any:
        if is_pairwise and _has_mask(args):
            args = tuple(prepare_masked(args))
        result = compute(*args, **kwargs)
        if type(result) is Tensor and result.raw.dtype == _INT64:
            _require_unwrapped(op, args, kwargs, result)
        return result

    return call


def _guarded_joining(op: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(op)
    def call(xs: Any, *args: Any, **kwargs: Any) -> Any:
        has_mask = isinstance(xs, list | tuple) and _has_mask(xs)
        return op(prepare_masked(xs) if has_mask else xs, *args, **kwargs)

    return call


def _has_mask(operands: Sequence[Any]) -> bool:
    for x in operands:  # noqa: SIM110 - a generator would slow every addition.
        if type(x) is Tensor and x._keras_mask is not None:
            return True
    return False


def _require_unwrapped(
    op: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], result: Tensor
) -> None:
    count = _OPERANDS[op.__name__]
    if _in_power.get() or (current_layer.get() is None and not in_step.get()):
        return
    if len(args) < count or kwargs.get("dtype") is not None or observer.get() or is_recording():
        return
    rough = op(*[as_tensor(x, "float64") for x in args[:count]], *args[count:], **kwargs)
    # Wrapping changes a result by a multiple of 2 ** 64, which is far more than rounding does.
    is_near = abs(as_tensor(rough, "float64") - as_tensor(result, "float64")) < 2.0**63

    def explain() -> Exception:
        bad = rough.host()[~is_near.host()][0]
        return OverflowError(
            f"The result of `{op.__name__}` on integers, about {bad:.3g}, does not fit int64. Cast "
            "the data to floats first or, for a hash that is meant to wrap, to uint64."
        )

    checks.require(is_near, explain)
