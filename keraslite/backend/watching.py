"""Objects that report when their attributes are set, and finding what they hold."""

import itertools
from collections import deque
from collections.abc import Collection, Iterator
from typing import Any, ClassVar, Self

from keraslite.backend import user_code
from keraslite.backend.frames import Mode, current_frame, mode
from keraslite.backend.probes import PLAIN_TYPES, all_plain

CONTAINERS = (list, tuple, dict, set, frozenset, deque)

_serials = itertools.count()

# Changes with every edit anywhere, so that the usual case, no edit at all, is one comparison.
edit_count = 0


class Watched:
    """Setting an attribute makes the compiled functions that used this object trace again.

    Setting it back to an earlier number, string or flag finds the earlier trace.
    """

    # Attributes whose value no traced code depends on. The private ones among them are
    # keraslite's own records, and are not searched for layers or variables.
    _keras_unwatched: ClassVar[frozenset[str]] = frozenset()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        user_code.note_extension(cls)

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        instance = super().__new__(cls)
        vars(instance)["_keras_serial"] = next(_serials)
        return instance

    def __setattr__(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)
        # A property's setter records whichever attributes it sets.
        if name not in self._keras_unwatched and name in vars(self) and mode() is Mode.EAGER:
            self._keras_record_edit(name, value)

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        if name not in self._keras_unwatched and mode() is Mode.EAGER:
            self._keras_record_edit(name, object())

    def _keras_record_edit(self, name: str, value: Any) -> None:
        global edit_count
        mark = (type(value), value) if type(value) in PLAIN_TYPES else object()
        # The record is replaced and never changed, so snapshots and copies can share it.
        vars(self)["_keras_edits"] = edits(self) | {name: mark}
        edit_count = next(_serials)

    def _keras_watch(self) -> None:
        """Make the function being traced depend on this object and all that it holds."""
        frame = current_frame.get()
        pending: list[Watched] = [self]
        while frame is not None and pending:
            item = pending.pop()
            if id(item) not in frame.watched:
                frame.watched[id(item)] = item
                held = [value for name, value in attributes(item) if not is_initializer(name)]
                pending.extend(search(held, Watched))


def is_initializer(name: str) -> bool:
    """Whether this attribute, which may hold a large table, is in no step that does not name it."""
    return name.endswith("initializer")


def edits(item: Watched) -> dict[str, object]:
    """For each attribute of `item`, a mark that differs unless its value is surely the same."""
    recorded: dict[str, object] = vars(item).get("_keras_edits", {})
    return recorded


def attributes(owner: Watched) -> list[tuple[str, Any]]:
    """The attributes of `owner` that may hold something, without keraslite's own records."""
    return [
        (name, value)
        for name, value in list(vars(owner).items())
        if type(value) not in PLAIN_TYPES
        and not (
            name == "_keras_edits" or (name in owner._keras_unwatched and name.startswith("_"))
        )
    ]


def members(owner: Watched, kind: Any) -> Iterator[Any]:
    """The instances of `kind` among the attributes of `owner`, also inside containers."""
    return search([value for _, value in attributes(owner)], kind)


def items_of(container: Collection[Any]) -> list[Any]:
    """The items of a container, in an order that is the same in every process.

    A dict gives its values. A set gives its layers and variables in the order of their creation.
    """
    if isinstance(container, set | frozenset):
        return sorted(container, key=_creation_order)
    return list(container.values() if isinstance(container, dict) else container)


def _creation_order(item: object) -> int:
    first = next(search(item, Watched), None)
    return -1 if first is None else int(first._keras_serial)


def search(value: object, kind: Any) -> Iterator[Any]:
    """The instances of `kind` in `value`, through containers at any depth, even cyclic ones."""
    pending, entered = [value], set()
    while pending:
        item = pending.pop()
        if isinstance(item, kind):
            yield item
        elif isinstance(item, CONTAINERS) and id(item) not in entered:
            entered.add(id(item))
            if not all_plain(item.values() if isinstance(item, dict) else item):
                pending += reversed(items_of(item))
