"""The hook through which an export records a model, in place of the backend that computes."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

from keraslite.backend.frames import Mode, mode

P = ParamSpec("P")
T = TypeVar("T")

# The `exporting.recorder.Recorder` of this thread's export. Other threads keep computing.
recorder: ContextVar[Any] = ContextVar("recorder", default=None)


def is_recording() -> bool:
    """Whether primitives are recorded now. Building a layer in the middle of an export is real."""
    return recorder.get() is not None and mode() is Mode.STAGED


def replaced(function: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]) -> T:
    """Call `function` or, while recording, the substitute that the export has for it."""
    result: T = (recorder.get().substitute(function) if is_recording() else function)(
        *args, **kwargs
    )
    return result


def replaceable(function: Callable[P, T]) -> Callable[P, T]:
    """Let an export record something else for `function`, as it may for every op.

    That is for code which computes in NumPy, and for formulas that runtimes have one kernel for.
    """

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if recorder.get() is None:
            return function(*args, **kwargs)
        return replaced(function, args, kwargs)

    return call
