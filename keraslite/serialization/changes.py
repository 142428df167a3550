"""Which attributes a user has changed since a layer's own code made it.

A layer is loaded by running its constructor and its `build` again, which repeats all that those
did. Only what was changed afterwards has to be saved beside their arguments.
"""

import dataclasses
import functools
import inspect
import zlib
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, TypeAlias

import numpy as np

from keraslite.backend import probes, user_code, watching
from keraslite.backend.frames import current_frame
from keraslite.backend.passes import current_layer
from keraslite.backend.tensor import Tensor
from keraslite.backend.watching import CONTAINERS, Watched

# An attribute's name or, for a field of an options object that it holds, the names that lead there.
Route: TypeAlias = tuple[str, ...]

# What a layer keeps for this module and for `edits`.
RECORDS = frozenset({
    "_keras_changed_routes", "_keras_originals", "_keras_before_build", "_keras_outlines",
    "_keras_after_build",
})  # fmt: skip


def is_layer(item: object) -> bool:
    return isinstance(item, Watched) and hasattr(type(item), "_keras_sublayers")


def is_options(item: object) -> bool:
    """Whether this is a plain object of the user's, whose fields can be set again."""
    cls = type(item)
    if cls in probes.PLAIN_TYPES or isinstance(item, (Watched, type, *CONTAINERS)):
        return False
    return cls.__name__ in ("SimpleNamespace", "Namespace") or not user_code.is_library(
        cls.__module__
    )


def fields_of(item: Any) -> dict[str, Any]:
    """The attributes of a layer or of an options object."""
    if dataclasses.is_dataclass(item) and not hasattr(item, "__dict__"):
        return {field.name: getattr(item, field.name, None) for field in dataclasses.fields(item)}
    return dict(getattr(item, "__dict__", {}))


def note(owner: Watched, *routes: Route) -> None:
    """Record that these places of `owner` were changed."""
    state = vars(owner)
    state["_keras_changed_routes"] = state.get("_keras_changed_routes", frozenset()).union(routes)


def user_who_assigns() -> FrameType | None:
    """Within `__setattr__`, the frame that makes the assignment. None if it is keraslite's."""
    caller = inspect.currentframe()
    while caller is not None and caller.f_code.co_name != "__setattr__":
        caller = caller.f_back
    while caller is not None and caller.f_code.co_name == "__setattr__":
        caller = caller.f_back
    if caller is None or str(caller.f_globals.get("__name__")).startswith("keraslite."):
        return None
    return caller


def note_assignment(owner: Watched, name: str, old: object) -> None:
    """From `__setattr__`, record `name` unless keraslite, or a layer's own code, is setting it."""
    route, state = (name,), vars(owner)
    if current_layer.get() is not None or current_frame.get() is not None:
        # The user may have emptied a cache, which the layer now fills again.
        if old is None and isinstance(state.get(name), np.ndarray | Tensor):
            _forget(owner, route)
        return
    if user_who_assigns() is None or any(x is owner or is_layer(x) for x in running("__init__")):
        return
    if _is_repeated_on_loading(owner):
        return
    originals = state.get("_keras_originals", {})
    if route not in assigned(owner):
        note(owner, route)
        # Large values are not kept alive, and a file can hold those anyway.
        if old is not probes.MISSING and (inspect.isroutine(old) or is_options(old)):
            state["_keras_originals"] = originals | {name: old}
    elif name in originals and originals[name] is state.get(name):
        _forget(owner, route)


def _forget(owner: Watched, route: Route) -> None:
    """A change was undone. It stays on record if `build` may have seen it."""
    if route in assigned(owner) and route not in vars(owner).get("_keras_before_build", ()):
        vars(owner)["_keras_changed_routes"] = assigned(owner) - {route}


def _is_repeated_on_loading(owner: Watched) -> bool:
    """Whether a method is under way that the class's own `from_config` calls, such as a `setup`."""
    methods = user_code.names_in_methods(type(owner), ["from_config", "build_from_config"])
    return any(x is owner for x in running(*methods))


def running(*methods: str) -> Iterator[object]:
    """The objects for which a method with one of these names is under way."""
    frame = inspect.currentframe()
    while frame is not None:
        if (code := frame.f_code).co_name in methods and code.co_argcount:
            yield frame.f_locals.get(code.co_varnames[0])
        frame = frame.f_back


def assigned(owner: Watched) -> frozenset[Route]:
    """The places that are on record as changed."""
    return frozenset(vars(owner).get("_keras_changed_routes", ()))


def changed(owner: Watched) -> frozenset[Route]:
    """The places that were assigned, or edited in place."""
    before: _Outlines | None = vars(owner).get("_keras_outlines")
    return assigned(owner).union(before.differences(_Outlines(owner)) if before else ())


def held_layers(owner: Watched, route: Route) -> bool:
    """Whether the layer's own code puts layers in this place."""
    before: _Outlines | None = vars(owner).get("_keras_outlines")
    return before is not None and route in before.with_layers


def may_reach_build(layer: Watched, route: Route) -> bool:
    """Whether this change came before the layer's `build`, and that names it."""
    is_early = route in vars(layer).get("_keras_before_build", [route])
    return is_early and route[0] in user_code.names_in_methods(type(layer), ["build"])


def watch_class(cls: type) -> None:
    """Have a user's layers take their outlines when their constructor and their `build` end."""
    for name, wrap in (("__init__", _constructor), ("build", _build)):
        if inspect.isfunction(method := vars(cls).get(name)):
            setattr(cls, name, functools.wraps(method)(wrap(method)))


def _constructor(method: Callable[..., None]) -> Callable[..., None]:
    def construct(layer: Any, /, *args: Any, **kwargs: Any) -> None:
        method(layer, *args, **kwargs)
        _take_outlines(layer, since=layer._keras_serial)

    return construct


def _build(method: Callable[..., None]) -> Callable[..., None]:
    def build_layer(layer: Any, /, *args: Any, **kwargs: Any) -> None:
        if not any(x is layer for x in running("__init__", "build")):
            note(layer, *changed(layer))
            vars(layer)["_keras_before_build"] = assigned(layer)
        start = watching.next_serial()
        try:
            method(layer, *args, **kwargs)
        finally:
            _take_outlines(layer, since=start)
        if not any(x is layer for x in running("build")):
            for action in vars(layer).pop("_keras_after_build", ()):
                action()

    return build_layer


def _take_outlines(layer: Any, since: int) -> None:
    """Those of `layer`, and of the layers that it has just made and may have edited."""
    for each in layer._flatten_layers():
        is_new = each is layer or each._keras_serial > since
        if is_new and not user_code.is_built_in(type(each)):
            vars(each)["_keras_outlines"] = _Outlines(each)


class _Outlines:
    """Enough of each value of a layer that can change without an assignment to tell if it has."""

    def __init__(self, layer: Watched) -> None:
        self._outlines: dict[Route, list[object]] = {}
        pending: list[tuple[Route, object]] = [
            ((name,), value)
            for name, value in watching.attributes(layer)
            if not name.startswith("_keras_") or name == "_keras_stack"
            if isinstance(value, (np.ndarray, *CONTAINERS)) or is_layer(value) or is_options(value)
        ]
        self.with_layers = {
            x for x, v in pending if any(map(is_layer, watching.search(v, Watched)))
        }
        entered = set()
        while pending:
            route, value = pending.pop()
            self._outlines[route] = _outline(value)
            if is_options(value) and id(value) not in entered:
                entered.add(id(value))
                pending += [((*route, name), x) for name, x in fields_of(value).items()]

    def differences(self, now: "_Outlines") -> Iterator[Route]:
        yield from self.with_layers - now._outlines.keys()
        for route, outline in now._outlines.items():
            before = self._outlines.get(route)
            # An attribute that is new, or is another layer, reports that itself if a user set it.
            if len(route) == 1 and (before is None or not probes.same(before[0], outline[0])):
                continue
            if before is None or not probes.same(tuple(before), tuple(outline)):
                yield route


def _outline(value: object) -> list[object]:
    """The items of `value` in a row, with no reference to a layer or to an array."""
    items: list[object] = []
    pending, entered = [value], set()
    while pending:
        item = pending.pop()
        if isinstance(item, Watched):
            items.append(item._keras_serial)
            pending.append(vars(item).get("_keras_stack"))
        elif isinstance(item, np.ndarray):
            items += ["array", item.shape]
            if not (item.dtype.hasobject or isinstance(item, np.memmap)):
                items.append(zlib.crc32(np.ascontiguousarray(item).reshape(-1).view(np.uint8).data))
        elif not isinstance(item, CONTAINERS):
            items.append(item)
        elif id(item) not in entered:
            entered.add(id(item))
            items += ["container", len(item), *(item if isinstance(item, dict) else ())]
            if isinstance(item, set | frozenset):
                items.append(sum(hash(x) for x in item if not isinstance(x, Watched)))
                pending += watching.search(item, Watched)
            elif probes.all_plain(inner := watching.items_of(item)):
                items += inner
            else:
                pending += inner
    return items
