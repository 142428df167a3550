"""Printing from compiled code.

Each print passes the flag of the checks through the backend. That keeps prints in order, carries
them through loops and branches like any assignment, and keeps batches from being merged.
"""

import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keraslite.backend.checks import ALL_PASSED
from keraslite.backend.contract import Arrays
from keraslite.backend.contract.base import Function
from keraslite.backend.frames import Mode, mode
from keraslite.backend.packing import unwrap
from keraslite.backend.selection import active
from keraslite.backend.tensor import Tensor
from keraslite.backend.variables import Variable

Writer = Callable[[list[NDArray[Any]]], None]

# A print reads this, which tells whoever compiles the function that it prints.
MARK = Variable(np.True_, trainable=False, name="prints")
# True while code that has printed already runs again, for its gradient.
is_repeat: ContextVar[bool] = ContextVar("is_repeat", default=False)

# The prints of the compiled call that holds the lock. A backend makes them on a thread of its own.
_held: list[tuple[Writer, list[NDArray[Any]]]] | None = None
_lock = threading.RLock()


def show(tensors: list[Tensor], write: Writer) -> None:
    """Call `write` with the values of `tensors`, once they have some."""
    if is_repeat.get():
        return
    if mode() is Mode.EAGER:
        write([tensor.host() for tensor in tensors])
        return

    def deliver(values: list[NDArray[Any]]) -> None:
        if (held := _held) is None:
            write(values)
        else:
            held.append((write, list(map(np.array, values))))

    MARK.read()
    flag, backend = ALL_PASSED.read(), active()
    if mode() is Mode.STAGED:
        flag = Tensor(backend.show(flag.on(backend), unwrap(tensors), deliver), backend)
    ALL_PASSED.assign(flag)


def on_success(executable: Function, flag_position: int) -> Function:
    """`executable`, printing only if its checks pass. If not, its steps are run a second time."""

    def run(arrays: Arrays) -> Arrays:
        global _held
        held: list[tuple[Writer, list[NDArray[Any]]]] = []
        with _lock:
            try:
                _held = held
                outputs = executable(arrays)
                has_passed = active().to_host(outputs[flag_position])  # It waits for the prints.
            finally:
                _held = None
            for write, values in held if has_passed else ():
                write(values)
        return outputs

    return run
