"""Leaving keraslite's own frames out of the tracebacks that users see."""

import functools
import itertools
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import ParamSpec, TypeVar

from keraslite.backend.user_code import is_library

P = ParamSpec("P")
T = TypeVar("T")

_is_enabled = True


def enable_traceback_filtering() -> None:
    """Hide keraslite's inner frames from tracebacks, as it does at first."""
    global _is_enabled
    _is_enabled = True


def disable_traceback_filtering() -> None:
    """Show all frames in tracebacks, for looking into keraslite itself."""
    global _is_enabled
    _is_enabled = False


def is_traceback_filtering_enabled() -> bool:
    """Whether tracebacks leave out keraslite's inner frames."""
    return _is_enabled


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))


def _is_ours(frame: FrameType) -> bool:
    package = _module(frame).partition(".")[0]
    return package in ("keraslite", "keraslite_numpy", "keraslite_jax", "keraslite_onnx")


def _shortened(start: TracebackType | None, keep_ends: bool) -> TracebackType | None:
    """Without keraslite's frames, nor those of the libraries through which it calls itself.

    With `keep_ends`, the frame that was entered first and the one that raised stay in any case.
    """
    entries = []
    while start is not None:
        entries.append(start)
        start = start.tb_next
    ours = [index for index, entry in enumerate(entries) if _is_ours(entry.tb_frame)]
    hidden = set(ours)
    for first, following in itertools.pairwise(ours):
        between = range(first + 1, following)
        if all(is_library(_module(entries[index].tb_frame)) for index in between):
            hidden.update(between)
    if keep_ends:
        hidden -= {0, len(entries) - 1}
    result = None
    for index, entry in reversed(list(enumerate(entries))):
        if index not in hidden:
            result = TracebackType(result, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return result


def hide_frames(error: BaseException) -> None:
    """Shorten the traceback of `error`, and of the errors that led to it, before a bare `raise`."""
    if not _is_enabled:
        return
    error.__traceback__ = _shortened(error.__traceback__, keep_ends=True)
    seen = {id(error)}
    while (earlier := error.__cause__ or error.__context__) and id(earlier) not in seen:
        seen.add(id(error := earlier))
        error.__traceback__ = _shortened(error.__traceback__, keep_ends=False)


def filtered(fn: Callable[P, T]) -> Callable[P, T]:
    """Make `fn`, which users call and which may run their code, raise with short tracebacks."""

    @functools.wraps(fn)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return fn(*args, **kwargs)  # config.disable_traceback_filtering() shows all frames.
        except Exception as error:
            hide_frames(error)
            raise

    return run
