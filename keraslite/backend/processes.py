"""What the processes of one distributed run do together. With one process, all of it is trivial."""

import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from keraslite.backend import selection, tree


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
    if count() == 1:
        return offer
    said = selection.active().gather(np.array([_checksum([otherwise, facts]), offer], np.int64))
    if (differs := said[:, 0] != said[0, 0]).any():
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
