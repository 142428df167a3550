"""What the processes of one distributed run do together. With one process, all of it is trivial."""

import os
import sys
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from keraslite.backend import selection, tree
from keraslite.backend.contract import Backend

_ENDED = "has ended while others were still at work, so all of them stop."


def count() -> int:
    return 1 if selection.spread is None else selection.active().process_count


def index() -> int:
    return 0 if selection.spread is None else selection.active().process_index


def by_first(action: Callable[[], Any]) -> None:
    """Act, as on a file, in the first process only. The others wait until it has."""
    if index() == 0:
        action()
    if count() > 1:
        selection.active().follow_first()


def agree(facts: Any, otherwise: str, offer: int = 0) -> int:
    """The least `offer` of any process. All raise, saying `otherwise`, if their `facts` differ.

    Without this, processes that fall out of step would hang, or train different models.
    """
    return offer if count() == 1 else _agree(selection.active(), facts, otherwise, offer)


def leave(everyone: Backend, member_pid: int) -> None:
    """At exit, wait for the others to end too, unless they are dead or waiting for this one."""
    if os.getpid() != member_pid:  # A forked child inherits exit handlers, but is not in the run.
        return
    crashed = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
    try:
        if not crashed:
            _agree(everyone, None, _ENDED, 0)
            return
    except (RuntimeError, ConnectionError) as error:
        print(error, file=sys.stderr)
    for stream in filter(None, (sys.stdout, sys.stderr)):  # They are None under pythonw.
        stream.flush()
    os._exit(1)  # The backend's own farewell would wait for minutes.


def _agree(backend: Backend, facts: Any, otherwise: str, offer: int) -> int:
    # The one code that no checksum equals lets the others tell an exit from a disagreement.
    code = -1 if otherwise is _ENDED else _checksum([otherwise, facts])
    said = backend.gather(np.array([code, offer], np.int64))
    if (differs := said[:, 0] != said[0, 0]).any():
        if said[:, 0].min() < 0:
            raise ConnectionError(f"Process {said[:, 0].argmin()} {_ENDED}")
        raise RuntimeError(f"Processes 0 and {differs.argmax()} disagree: {otherwise}")
    return int(said[:, 1].min())


def _checksum(facts: Any) -> int:
    total = 0
    for fact in tree.flatten(facts):
        if isinstance(fact, np.ndarray):
            total = zlib.crc32(fact.tobytes(), total)
            fact = fact.shape
        total = zlib.crc32(repr(fact).encode(), total)
    return total
