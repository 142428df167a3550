"""Undoing what a user's code stored on its own objects during a run with unknown sizes.

A layer may keep a size, or a table made from one, in an attribute. Neither a symbol nor its
example may reach a later run or a config that way.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from keraslite.backend import tree
from keraslite.backend.contract import Spec
from keraslite.backend.contract.sizes import Scope, Size
from keraslite.backend.tensor import Tensor
from keraslite.backend.watching import Watched


class Attributes:
    """The attributes of the users' objects among some, as they were when each was added."""

    def __init__(self, owners: Iterable[Watched]) -> None:
        self._saved: dict[int, tuple[Watched, dict[str, tuple[object, list[object]]]]] = {}
        self.add(owners)

    def add(self, owners: Iterable[Watched]) -> None:
        for owner in owners:
            if not type(owner).__module__.startswith("keraslite."):
                saved = {name: (value, _items(value)) for name, value in _own(owner).items()}
                self._saved[id(owner)] = owner, saved

    def forget(self, scope: Scope) -> None:
        """Take out of the attributes all that depends on the symbols of `scope`."""
        for owner, saved in self._saved.values():
            changed = {
                name: value
                for name, value in _own(owner).items()
                if name not in saved or not _is_as_saved(value, *saved[name])
            }
            leaves = list(_leaves(list(changed.values()), set()))
            # Weights and sublayers must stay, and so must the attributes that were set with them.
            was_built = "built" in changed or any(isinstance(x, Watched) for x in leaves)
            if not was_built and any(_may_depend(leaf, scope) for leaf in leaves):
                for name in changed:
                    _restore(owner, name, saved.get(name))
            for name, value in list(vars(owner).items()):
                if any(_belongs(leaf, scope) for leaf in _leaves(value, set())):
                    vars(owner)[name] = tree.map_structure(
                        lambda leaf: None if _belongs(leaf, scope) else leaf, value
                    )


def _own(owner: Watched) -> dict[str, object]:
    """The attributes that are not keraslite's own records."""
    return {
        name: value
        for name, value in vars(owner).items()
        if not (
            name in owner._keras_unwatched or name == "_keras_edits" or name.startswith("_keras_")
        )
    }


def _items(value: object) -> list[Any]:
    if isinstance(value, dict):
        return [part for pair in value.items() for part in pair]
    return list(value) if isinstance(value, list | tuple | set) else []


def _leaves(value: object, seen: set[int]) -> Iterator[object]:
    if not isinstance(value, list | tuple | set | dict):
        yield value
    elif id(value) not in seen:
        seen.add(id(value))
        for item in _items(value):
            yield from _leaves(item, seen)


def _is_as_saved(value: object, saved: object, items: list[object]) -> bool:
    return value is saved and list(map(id, _items(value))) == list(map(id, items))


def _belongs(leaf: object, scope: Scope) -> bool:
    if isinstance(leaf, Tensor):
        return any(_belongs(size, scope) for size in leaf.shape)
    return type(leaf) is Size and leaf.scope is scope


def _may_depend(leaf: object, scope: Scope) -> bool:
    if type(leaf) is Size or (isinstance(leaf, Tensor) and isinstance(leaf.raw, Spec)):
        return True
    is_number = isinstance(leaf, int | float | np.number | np.ndarray | Tensor)
    return scope.looked and is_number and not isinstance(leaf, bool)


def _restore(owner: Watched, name: str, saved: tuple[object, list[Any]] | None) -> None:
    if saved is None:
        del vars(owner)[name]
        return
    value, items = saved
    vars(owner)[name] = value
    if isinstance(value, list):
        value[:] = items
    elif isinstance(value, dict | set):
        value.clear()
        value.update(
            zip(items[::2], items[1::2], strict=True) if isinstance(value, dict) else items
        )
