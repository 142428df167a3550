"""Objects that report when their attributes are set, and finding what they hold."""

import dis
import functools
import inspect
import itertools
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from types import FrameType
from typing import Any, ClassVar, Self

from keraslite.backend import bytecode, user_code
from keraslite.backend.frames import Mode, current_frame, mode
from keraslite.backend.probes import PLAIN_TYPES, all_plain

CONTAINERS = (list, tuple, dict, set, frozenset, deque)

# Gives rising numbers, to objects as they are made and to edits.
next_serial = itertools.count().__next__
_lookups_lock = threading.RLock()

# Changes with every edit anywhere, so that the usual case, no edit at all, is one comparison.
edit_count = 0


class Watched:
    """Setting an attribute makes the compiled functions that used this object trace again.

    Setting it back to an earlier number, string or flag finds the earlier trace.
    """

    # Attributes whose value no traced code depends on. The private ones among them are
    # keraslite's own records, and are not searched for layers or variables.
    _keras_unwatched: ClassVar[frozenset[str]] = frozenset()
    _keras_serial: int

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        user_code.note_extension(cls)

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        instance = super().__new__(cls)
        vars(instance)["_keras_serial"] = next_serial()
        return instance

    def __setattr__(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)
        # Nothing depends on an object that no snapshot has seen, such as one under construction.
        if "_keras_edits" not in self.__dict__:
            return
        # A property's setter records whichever attributes it sets.
        if name not in self._keras_unwatched and name in self.__dict__ and mode() is Mode.EAGER:
            self._keras_record_edit(name, value)

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        if name not in self._keras_unwatched and mode() is Mode.EAGER:
            self._keras_record_edit(name, object())

    def __getstate__(self) -> object:
        """Without the record of edits, so that using an object does not change its pickle."""
        state = super().__getstate__()
        if isinstance(state, dict):
            return {name: value for name, value in state.items() if name != "_keras_edits"}
        return state

    def _keras_record_edit(self, name: str, value: Any) -> None:
        global edit_count
        # The record is replaced and never changed, so snapshots and copies can share it.
        vars(self)["_keras_edits"] = edits(self) | {name: _mark(value)}
        edit_count = next_serial()

    def _keras_passes_on(self) -> Iterable[object]:
        """The arguments that keraslite keeps for users' code, which reads them by other names."""
        return ()

    def _keras_watch(self) -> None:
        """Make the function being traced depend on this object and all that it holds."""
        frame = current_frame.get()
        if frame is None or frame.mode is Mode.EAGER:
            return
        pending: list[Watched] = [self]
        while pending:
            item = pending.pop()
            if id(item) not in frame.watched:
                frame.watched[id(item)] = item
                held = [value for name, value in _held(item, Watched) if not is_initializer(name)]
                pending.extend(search(held, Watched))


def is_initializer(name: str) -> bool:
    """Whether this attribute, which may hold a large table, is in no step that does not name it."""
    return name.endswith("initializer")


def edits(item: Watched) -> dict[str, object]:
    """For each attribute of `item`, a mark that differs unless its value is surely the same."""
    state = vars(item)
    if "_keras_edits" not in state:
        watched = state.keys() - item._keras_unwatched
        state.setdefault("_keras_edits", {name: _mark(state.get(name)) for name in watched})
    recorded: dict[str, object] = state["_keras_edits"]
    return recorded


def _mark(value: object) -> object:
    return (type(value), value) if type(value) in PLAIN_TYPES else object()


def looked_up(owner: Watched) -> frozenset[str]:
    """The attributes of `owner` that traced code has read by a computed name."""
    return frozenset(vars(owner).get("_keras_looked_up", ()))


def note_lookups(run: Callable[[], object]) -> None:
    """Find which attributes `run` reads by a computed name, as with `getattr(self, name)`.

    Every read of an attribute is slower meanwhile, so this is only for code that is known to need
    it. A name that is new counts as an edit, since earlier snapshots may have left it out.
    """
    thread = threading.get_ident()

    def read(owner: Watched, name: str) -> Any:
        caller = (frame := inspect.currentframe()) and frame.f_back
        is_computed = caller and threading.get_ident() == thread and _computes_name(caller)
        if is_computed and not name.startswith("__") and name not in (names := looked_up(owner)):
            vars(owner)["_keras_looked_up"] = names | {name}
            owner._keras_record_edit("_keras_looked_up", names)
        return object.__getattribute__(owner, name)

    with _lookups_lock:
        try:
            Watched.__getattribute__ = read  # type: ignore[assignment, method-assign]
            run()
        finally:
            if "__getattribute__" in vars(Watched):
                del Watched.__getattribute__


def _computes_name(reader: FrameType) -> bool:
    if str(reader.f_globals.get("__name__")).startswith("keraslite."):
        return False
    return dis.opname[reader.f_code.co_code[reader.f_lasti]] not in bytecode.ATTRIBUTE_LOADS


def attributes(owner: Watched) -> list[tuple[str, Any]]:
    """The attributes of `owner` that may hold something, without keraslite's own records."""
    return [
        (name, value)
        for name, value in list(vars(owner).items())
        if type(value) not in PLAIN_TYPES and name not in _records(owner._keras_unwatched)
    ]


@functools.cache
def _records(unwatched: frozenset[str]) -> frozenset[str]:
    """The attributes that are keraslite's own records, given a class's `_keras_unwatched`."""
    return frozenset({"_keras_edits", *(name for name in unwatched if name.startswith("_"))})


def members(owner: Watched, kind: Any) -> Iterator[Any]:
    """The instances of `kind` among the attributes of `owner`, also inside containers."""
    held = _held(owner, kind)
    return search([value for _, value in held], kind) if held else iter(())


def _held(owner: Watched, kind: Any) -> list[tuple[str, Any]]:
    """The `attributes` that are a `kind` or a container, picked out with no Python loop."""
    state = vars(owner).copy()
    may_hold = map(isinstance, state.values(), itertools.repeat((kind, *CONTAINERS)))
    records = _records(owner._keras_unwatched)
    return [x for x in itertools.compress(state.items(), may_hold) if x[0] not in records]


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
        elif isinstance(item, CONTAINERS) and item and id(item) not in entered:
            entered.add(id(item))
            if not all_plain(item.values() if isinstance(item, dict) else item):
                pending += reversed(items_of(item))
