"""Noticing that an object changed after a function that used it was compiled."""

from collections.abc import Iterator
from typing import Any, ClassVar

from keraslite.backend.frames import Frame, Mode, current_frame, mode, outside_frames

_PLAIN = (bool, int, float, str, type(None))

# Counts every edit anywhere, so that the usual case, no edit at all, is one comparison.
edit_count = 0


class Watched:
    """Setting an attribute makes the compiled functions that used this object trace again.

    Setting it back to an earlier number, string or flag finds the earlier trace.
    """

    # Attributes whose value no traced code depends on.
    _unwatched: ClassVar[frozenset[str]] = frozenset()

    def __setattr__(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)
        # A property's setter records whichever attributes it sets.
        if name not in self._unwatched and name in vars(self) and mode() is Mode.EAGER:
            self._record_edit(name, value)

    def _record_edit(self, name: str, value: Any) -> None:
        global edit_count
        edit_count += 1
        plain = isinstance(value, _PLAIN)
        vars(self).setdefault("_edits", {})[name] = value if plain else object()

    def _watch(self) -> None:
        """Make the function being traced depend on this object and all that it holds."""
        frame = current_frame.get()
        pending: list[Watched] = [self]
        while frame is not None and pending:
            item = pending.pop()
            if id(item) not in frame.watched:
                frame.watched[id(item)] = item
                pending.extend(members(item, Watched))


def edits(item: Watched) -> dict[str, Any]:
    recorded: dict[str, Any] = vars(item).get("_edits", {})
    return recorded


def members(owner: Watched, kind: Any) -> Iterator[Any]:
    """The instances of `kind` among the attributes of `owner`, also inside containers."""
    for name, value in list(vars(owner).items()):
        if name != "_edits" and name not in owner._unwatched:
            yield from _search(value, kind)


def _search(value: Any, kind: Any) -> Iterator[Any]:
    if isinstance(value, kind):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            if not isinstance(item, _PLAIN):
                yield from _search(item, kind)


class Snapshot:
    """The settings of some objects, and of all that they hold, at one moment."""

    def __init__(self, items: list[Watched]) -> None:
        self._edits = [(item, dict(edits(item))) for item in items]
        self._valid_at = edit_count

    @classmethod
    def of(cls, *roots: Watched) -> "Snapshot":
        with outside_frames(), Frame() as frame:
            for root in roots:
                root._watch()
        return cls(list(frame.watched.values()))

    def is_current(self) -> bool:
        """Whether every setting is as it was."""
        count = edit_count
        if self._valid_at != count and all(edits(x) == seen for x, seen in self._edits):
            self._valid_at = count
        return self._valid_at == count
