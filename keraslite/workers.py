"""Pools of threads and of processes that Ctrl-C can abandon at once."""

import contextlib
import contextvars
import functools
import os
import queue
import signal
import threading
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")


class Threads:
    """A pool of daemon threads. ThreadPoolExecutor's would hold up the exit after Ctrl-C."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._tasks: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for _ in range(count):
            threading.Thread(target=self._serve, name="keraslite-worker", daemon=True).start()

    def submit(self, function: Callable[..., T], *args: Any) -> "Future[T]":
        from concurrent.futures import Future

        future: Future[T] = Future()
        self._tasks.put((future, contextvars.copy_context(), function, args))
        return future

    def close(self) -> None:
        """Let the threads end after the tasks that are not cancelled, without waiting for that."""
        for _ in range(self._count):
            self._tasks.put(None)

    def _serve(self) -> None:
        while self._run(self._tasks.get()):
            pass

    def _run(self, task: Any) -> bool:
        """A method of its own, so that an idle thread holds on to no data or model."""
        if task is not None and task[0].set_running_or_notify_cancel():
            future, context, function, args = task
            try:
                future.set_result(context.run(function, *args))
            except BaseException as error:
                future.set_exception(error)
        return task is not None


def kept_threads() -> Callable[[int], Threads]:
    """A function that gives the same pool for the same count. A forked child makes new pools."""
    pools = functools.cache(Threads)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=pools.cache_clear)
    return pools


class Processes:
    """Worker processes that each run `function`, until `stack` kills them.

    Each has a pipe of its own. The standard pools share one, and hang if a worker dies mid-write.
    """

    def __init__(
        self, function: Callable[..., Any], count: int, stack: contextlib.ExitStack
    ) -> None:
        import multiprocessing

        self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        pipes = []
        for _ in range(count):
            ours, theirs = multiprocessing.Pipe()
            pipes.append(ours)
            worker = multiprocessing.Process(
                target=_serve, args=(function, theirs, pipes), daemon=True
            )
            worker.start()
            stack.callback(worker.join)
            stack.callback(worker.kill)
            theirs.close()
            self._idle.put(ours)

    def call(self, *args: Any) -> Any:
        """The function's result, from the first idle worker. Threads may call it at once."""
        pipe = self._idle.get()
        try:
            pipe.send(args)
            result, error = pipe.recv()
        except (EOFError, OSError):
            raise RuntimeError(
                "A worker process died. It may have run out of memory, or crashed in a library."
            ) from None
        finally:
            self._idle.put(pipe)
        if error is not None:
            raise error
        return result


def _serve(function: Callable[..., Any], pipe: Any, parents_pipes: list[Any]) -> None:
    # Ctrl-C reaches the whole process group, and is the parent's to handle.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for inherited in parents_pipes:  # Held open here, they would hide the parent's death.
        inherited.close()
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            args = pipe.recv()
            try:
                pipe.send((function(*args), None))
            except Exception as error:
                error.add_note(f"In a worker process:\n{traceback.format_exc()}")
                pipe.send((None, error))
