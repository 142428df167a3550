"""The threads of NumPy's BLAS, which are held to one while tiles run and then given back."""

import functools
import os
import threading
from collections.abc import Callable, Iterable
from typing import Protocol, TypeVar, TypeVarTuple

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")


class _Library(Protocol):
    """A threadpoolctl `LibController`."""

    internal_api: str
    num_threads: int

    def set_num_threads(self, num_threads: int) -> None: ...


@functools.cache
def _libraries() -> list[_Library]:
    import threadpoolctl

    return list(threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers)


@functools.cache
def per_thread_libraries() -> list[_Library]:
    """Those in which each thread may have a limit of its own. NumPy's wheels hold none."""
    return [
        library
        for library in _libraries()
        if library.internal_api == "mkl" or getattr(library, "threading_layer", None) == "openmp"
    ]


def threads() -> int:
    return min((int(library.num_threads) for library in _libraries()), default=1)


def architecture() -> str | None:
    """The processor whose kernels BLAS chose, where it says."""
    return next((getattr(library, "architecture", None) for library in _libraries()), None)


def _set(library: _Library, count: int) -> None:
    library.set_num_threads(count)
    # From 3.8, threadpoolctl ignores all threads but the first to set OpenBLAS's limit. Ours may be
    # lifted by another thread, and the user's own threads must be heard afterwards.
    if release := getattr(library, "clear_controlling_thread", None):
        release()


def _limit(libraries: Iterable[_Library], before: dict[_Library, int]) -> None:
    for library in libraries:
        if (count := library.num_threads) > 1:
            before[library] = count
            _set(library, 1)


def _restore(before: dict[_Library, int]) -> None:
    for library, count in list(before.items()):
        # A number that the user has set meanwhile stays.
        _set(library, count if library.num_threads == 1 else library.num_threads)
        before.pop(library, None)


# Reentrant, since a signal handler may run a model while its thread holds the lock.
_lock = threading.RLock()
# The calls in progress, each with its thread, and the process-wide limits from before the first.
_calls: dict[object, int] = {}
_before: dict[_Library, int] = {}


def serially(fn: Callable[[*Arguments], Result], *args: *Arguments) -> Result:
    """`fn(*args)` with BLAS on one thread, since its idle ones would spin on the tiles' cores."""
    call, own_before = object(), dict[_Library, int]()

    def leave() -> None:
        _restore(own_before)
        with _lock:
            _calls.pop(call, None)
            if not _calls:
                _restore(_before)

    try:
        _limit(per_thread_libraries(), own_before)
        with _lock:
            _calls[call] = threading.get_ident()
            _limit((x for x in _libraries() if x not in per_thread_libraries()), _before)
        return fn(*args)
    finally:
        try:
            leave()
        except BaseException:  # Ctrl-C may come at any line, and leaving twice does no harm.
            leave()
            raise


def _after_fork() -> None:
    """The calls of the parent's other threads never end in the child."""
    for call, thread in list(_calls.items()):
        if thread != threading.get_ident():
            del _calls[call]
    _lock.release()
    if not _calls:
        _restore(_before)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_after_fork
    )
