"""Surviving Ctrl-C and signal handlers, which Python runs between any two instructions."""

import contextvars
import functools
import inspect
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

# The call of a signal handler that has put aside the context of the code which it interrupted.
_settled: contextvars.ContextVar[FrameType | None] = contextvars.ContextVar("settled", default=None)
# Requests to stop that Python could not raise where they landed.
_lost: list[BaseException] = []


def isolated(fn: Callable[P, T]) -> Callable[P, T]:
    """Make `fn` run in a copy of the context, so that no ContextVar which it sets outlives it.

    A `with` or `finally` block cannot promise that, because Ctrl-C may interrupt the cleanup
    itself. A public function that opens a frame therefore has this decorator.
    """

    @functools.wraps(fn)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        return contextvars.copy_context().run(fn, *args, **kwargs)

    return run


def interruptible(fn: Callable[P, T]) -> Callable[P, T]:
    """Make sure that Ctrl-C, or a signal handler's `sys.exit`, ends `fn`.

    Python only prints an exception that lands in a finalizer, or in a callback of the garbage
    collector or of a weak reference. JAX has one that runs at every collection. While `fn` runs,
    such a request is kept, and raised by `raise_if_lost` or at the end of `fn`.
    """

    @functools.wraps(fn)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        if not _is_main_thread():
            return fn(*args, **kwargs)
        earlier = sys.unraisablehook
        hook = functools.partial(_keep_request, earlier)
        try:
            sys.unraisablehook = hook
            return fn(*args, **kwargs)
        finally:
            if sys.unraisablehook is hook:
                sys.unraisablehook = earlier
            raise_if_lost()

    return run


def _keep_request(
    earlier: Callable[["sys.UnraisableHookArgs"], object], event: "sys.UnraisableHookArgs"
) -> None:
    if issubclass(event.exc_type, KeyboardInterrupt | SystemExit) and _is_main_thread():
        _lost[:] = [event.exc_value or event.exc_type()]
    else:
        earlier(event)


def raise_if_lost() -> None:
    """Within an `interruptible` function, raise the request to stop that Python has dropped."""
    if _lost and _is_main_thread():
        raise _lost.pop().with_traceback(None)


def _is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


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
