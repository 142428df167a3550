"""Surviving Ctrl-C and signal handlers, which Python runs between any two instructions."""

import contextvars
import functools
import inspect
from collections.abc import Callable
from types import FrameType
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

# The call of a signal handler that has put aside the context of the code which it interrupted.
_settled: contextvars.ContextVar[FrameType | None] = contextvars.ContextVar("settled", default=None)


def isolated(fn: Callable[P, T]) -> Callable[P, T]:
    """Make `fn` run in a copy of the context, so that no ContextVar which it sets outlives it.

    A `with` or `finally` block cannot promise that, because Ctrl-C may interrupt the cleanup
    itself. A public function that opens a frame therefore has this decorator.
    """

    @functools.wraps(fn)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        return contextvars.copy_context().run(fn, *args, **kwargs)

    return run


def in_signal_handler() -> bool:
    """Whether the caller is a signal handler with the open frames of the code it interrupted."""
    return _handler_call() not in (None, _settled.get())


def settle() -> None:
    """Declare that, in this context, the frames from now on are the signal handler's own."""
    _settled.set(_handler_call())


def _handler_call() -> FrameType | None:
    """The stack frame of the signal handler, or debugger's hook, that this runs within.

    Python has no flag for it, but passes a handler the interrupted frame, which is its caller.
    """
    call = inspect.currentframe()
    while call is not None and (caller := call.f_back) is not None:
        names, rest, _, values = inspect.getargvalues(call)
        given = [values.get(name) for name in names]
        if rest is not None and type(values.get(rest)) is tuple:
            given += values[rest]
        if any(value is caller for value in given):
            return call
        call = caller
    return None
