"""Frames: where Variables are read and written while a function is being transformed.

A frame holds writes back from the Variables themselves. That makes stateful code pure, and lets
its effects be committed only on success.
"""

import functools
from collections.abc import Callable
from contextvars import ContextVar, Token
from enum import IntEnum
from typing import Any, ParamSpec, Self, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class Mode(IntEnum):
    EAGER = 0  # Tensors have values.
    STAGED = 1  # The backend is tracing for compilation.
    ABSTRACT = 2  # Only shapes and dtypes are computed; no backend runs.


class Frame:
    """A layer of Variable values over the enclosing frame, in force inside `with`."""

    def __init__(self, mode: Mode = Mode.EAGER, values: dict[Any, Any] | None = None) -> None:
        self.parent = current_frame.get()
        self.mode: Mode = max(mode, self.parent.mode) if self.parent else mode
        self.values = values or {}
        self.writes: dict[Any, Any] = {}
        # Shared with the enclosing frames: all that the outermost function depends on.
        self.reads: dict[Any, None] = self.parent.reads if self.parent else {}
        self.watched: dict[int, Any] = self.parent.watched if self.parent else {}
        # Results that must not outlive this frame, such as the losses that layers add.
        self.notes: dict[Any, Any] = {}

    def __enter__(self) -> Self:
        self._token = current_frame.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        current_frame.reset(self._token)

    def lookup(self, variable: Any) -> Any:
        """The variable's value here, or None where no frame overrides it."""
        self.reads[variable] = None
        frame: Frame | None = self
        while frame is not None:
            if variable in frame.values:
                return frame.values[variable]
            frame = frame.parent
        return None

    def write(self, variable: Any, value: Any) -> None:
        self.values[variable] = self.writes[variable] = value


current_frame: ContextVar[Frame | None] = ContextVar("frame", default=None)
# Told of each primitive and loop of an abstract run: (name, operands, params, result's spec).
observer: ContextVar[Callable[..., None] | None] = ContextVar("observer", default=None)


def mode() -> Mode:
    frame = current_frame.get()
    return frame.mode if frame else Mode.EAGER


# These two are classes, not generators: a generator that Ctrl-C abandons runs its cleanup at
# some later time, in whichever context is current then.


class outside_frames:
    """Compute real values and write real Variables, as building a layer must, even mid-trace."""

    def __enter__(self) -> None:
        self._token = current_frame.set(None)

    def __exit__(self, *_: object) -> None:
        current_frame.reset(self._token)


class adding_up_rows:
    """Vouch that a block or function only adds a batch's rows to totals, whatever its size.

    An `observer` then sees neither its operations nor its assignments.
    """

    def __enter__(self) -> None:
        self._tokens: list[Token[Any]] = []
        if observer.get() is not None:
            self._tokens = [observer.set(None), current_frame.set(Frame())]

    def __exit__(self, *_: object) -> None:
        for token in self._tokens:
            token.var.reset(token)

    def __call__(self, fn: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(fn)
        def run(*args: P.args, **kwargs: P.kwargs) -> T:
            with adding_up_rows():
                return fn(*args, **kwargs)

        return run
