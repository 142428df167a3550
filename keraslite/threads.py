"""Threads that work beside the caller's."""

import contextvars
import queue
import threading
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
