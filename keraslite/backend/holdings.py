"""Telling quickly whether some objects still hold exactly what they held."""

import itertools
import operator
from collections.abc import Collection, Iterable
from typing import Any

from keraslite.backend.probes import all_plain
from keraslite.backend.watching import CONTAINERS


class Holdings:
    """The attributes of `roots`, and of the `kinds` within them, down through all containers.

    Unlike a `Snapshot`, it relies on no reports of edits, and looks into nothing else.
    """

    def __init__(self, roots: Iterable[object], kinds: tuple[type, ...]) -> None:
        self.owners: list[object] = []
        # These show what is in their dicts, lists and sets now.
        self._views: list[Collection[Any]] = []
        pending, seen = list(roots), set()
        while pending:
            if id(item := pending.pop()) in seen:
                continue
            seen.add(id(item))
            if isinstance(item, kinds):
                self.owners.append(item)
                self._views.append(vars(item).values())
                pending += [x for name, x in list(vars(item).items()) if name != "_keras_edits"]
            elif isinstance(item, CONTAINERS):
                views: list[Collection[Any]] = [item]
                views += [item.values()] if isinstance(item, dict) else []
                self._views += [] if isinstance(item, tuple | frozenset) else views
                pending += [x for view in views if not all_plain(view) for x in list(view)]
        self._attributes = list(map(vars, self.owners))
        self._lengths = list(map(len, self._views))
        self._items = list(itertools.chain.from_iterable(self._views))

    def are_unchanged(self) -> bool:
        # What is built aside takes effect as a new `__dict__`.
        if not all(map(operator.is_, map(vars, self.owners), self._attributes)):
            return False
        if list(map(len, self._views)) != self._lengths:
            return False
        return all(map(operator.is_, itertools.chain.from_iterable(self._views), self._items))
