"""Facts about a model that are too slow to work out on each call."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from keraslite.backend import watching
from keraslite.backend.frames import Frame, outside_frames

T = TypeVar("T")

MOST_FACTS = 256


class Memo:
    """Keeps each fact until the model, or anything within it, is edited."""

    def __init__(self, model: watching.Watched) -> None:
        self._model = model
        self._facts: dict[Hashable, Any] = {}
        self._edits: dict[int, dict[str, Any]] = {}
        self._checked_at = -1
        self._lock = threading.RLock()

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        with self._lock:
            if self._checked_at != watching.edit_count or len(self._facts) > MOST_FACTS:
                self._forget_if_stale()
            if key not in self._facts:
                self._facts[key] = compute()
            fact: T = self._facts[key]
            return fact

    def _forget_if_stale(self) -> None:
        self._checked_at = watching.edit_count
        with outside_frames(), Frame() as frame:
            self._model._watch()
        edits = {key: dict(watching.edits(item)) for key, item in frame.watched.items()}
        if edits != self._edits or len(self._facts) > MOST_FACTS:
            self._edits, self._facts = edits, {}
