"""Surviving Ctrl-C and signal handlers, which Python runs between any two instructions."""

import contextvars
import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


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
    """Whether the caller runs within a signal handler, or a debugger's hook.

    Such code inherits the context of whatever it interrupted, open frames included. Python has
    no flag for it, but passes a handler the interrupted stack frame, which is also its caller.
    """
    call = inspect.currentframe()
    while call is not None and (caller := call.f_back) is not None:
        names, rest, _, values = inspect.getargvalues(call)
        given = [values.get(name) for name in names]
        if rest is not None and type(values.get(rest)) is tuple:
            given += values[rest]
        if any(value is caller for value in given):
            return True
        call = caller
    return False
