"""Saving what was changed within a layer after it was made, and changing it again on loading.

An edit in a config has the `path` from the layer to an object within it, as attributes' names and
positions in containers, the `name` of that object's attribute, and its `value`.
"""

import copy
import functools
import inspect
import io
import logging
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar, copy_context
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from keraslite.backend import copies, probes, snapshots, user_code, watching
from keraslite.backend.contract.sizes import Size
from keraslite.backend.tensor import Tensor, as_tensor
from keraslite.backend.variables import Variable
from keraslite.backend.watching import CONTAINERS, Watched
from keraslite.serialization import changes, records, registry, unsaved
from keraslite.serialization.changes import Route, is_layer
from keraslite.symbolic import KerasTensor

KEY = "keraslite_edits"
# The attribute for what `adapt` has learned and no weight holds. A `build` may depend on it.
ADAPTED = "_keras_adapted"

Path: TypeAlias = tuple[str | int, ...]

# Settings that every layer has, although they are not named among its constructor's arguments.
_METHODS = frozenset({"call", "predict_step"})
_COMMON_SETTINGS = _METHODS | {"dtype_policy", "supports_masking", ADAPTED}
# Arguments that change no result, or that a file keeps elsewhere.
_KEPT_ELSEWHERE = frozenset({"name", "trainable", "inputs", "outputs", "lora_rank", "lora_alpha"})
# A class that names an attribute in one of these sees to that attribute itself.
_SAVING_METHODS = (
    "get_config", "from_config", "build_from_config", "load_own_variables", "load_assets",
)  # fmt: skip
_KINDS: dict[str, Any] = {kind.__name__: kind for kind in CONTAINERS if kind is not dict}
# The values of a larger array, as text, would near the limit on the size of a config.
_MOST_VALUES = 1 << 21
# A larger array, in a container that `call` edits, is taken for a cache and not for a setting.
_MOST_CACHED = 1 << 12

# An object in an edit may hold parts of the edited layer, and its config then gives their paths.
# While that is written: the Writer, and the paths that were given. While it is read: the layer.
_writing: "ContextVar[tuple[Writer, list[Path]] | None]" = ContextVar("writing", default=None)
_reading: ContextVar[Any] = ContextVar("reading")


def path_of_part(obj: object) -> Path | None:
    """Where the layer whose edit is being written has `obj`. None if it is not one of its parts."""
    if (writing := _writing.get()) is None or not is_layer(obj):
        return None
    writer, given = writing
    if (path := writer._paths.get(id(obj))) is not None:
        given.append(path)
    return path


def part_at(path: Path) -> Any:
    """The inverse of `path_of_part`."""
    if not is_layer(part := _found(_reading.get(), tuple(path))):
        raise ValueError(f"The config refers to a layer at {path!r:.80}, where there is none.")
    return part


class _Left:
    """Stands for an entry of a dict that is left as the constructor makes it."""


class Writer:
    """Describes the edits within one layer.

    `serialize` makes an object's config, and adds the objects that it meets to `met`. Those from
    `start` on are in the layer's own config, where each has its own edits. `name_of` gives the name
    of a class in `custom_objects`. The configs of the `outer` layers enclose this one.
    """

    def __init__(
        self,
        root: Any,
        serialize: Callable[[Any], Any],
        name_of: Callable[[type, str], str],
        met: list[Any],
        start: int,
        outer: Collection[Any],
    ) -> None:
        self._name_of, self._outer, self._keeps_records = name_of, outer, False
        self._root, self._serialize, self._met = root, serialize, met
        self._in_config = set(map(id, met[start:]))
        # By id, where the root's own code puts each object, and so where a loaded one has it too.
        self._paths: dict[int, Path] = {}
        self._changed: list[tuple[Any, Route]] = []
        self._walk()

    def _walk(self) -> None:
        pending: deque[tuple[Any, Path]] = deque([(self._root, ())])
        while pending:
            item, path = pending.popleft()
            if id(item) in self._paths or id(item) in self._in_config:
                continue
            self._paths[id(item)] = path
            if isinstance(item, CONTAINERS):
                if not probes.all_plain(item.values() if isinstance(item, dict) else item):
                    inner = enumerate(watching.items_of(item))
                    pending += [(x, (*path, i)) for i, x in inner if _is_part(x)]
            elif not isinstance(item, Variable):
                routes = changes.changed(item)
                # The fields of an options object that was replaced go with it.
                whole = sorted(x for x in routes if not any(x[:n] in routes for n in range(len(x))))
                if item is self._root and user_code.is_built_in(type(item)):
                    whole = [route for route in whole if _is_beyond_config(item, route[0])]
                if user_code.is_built_in(type(self._root)):  # Its config has what a build needs.
                    whole = [route for route in whole if route != (ADAPTED,)]
                # A vocabulary must fit the layer's other options, so it follows them.
                whole.sort(key=lambda x: (_position_of_weight(item, x), x == (ADAPTED,)))
                self._changed += [(item, route) for route in whole]
                settings = _settings_of(item)
                pending += [
                    (x, (*path, name))
                    for name, x in watching.attributes(item)
                    if (name,) not in routes
                    if _is_part(x) or (name in settings and isinstance(x, Watched))
                ]

    @functools.cached_property
    def _reads(self) -> snapshots.Reads:
        return snapshots.read_in_prediction(self._root)

    def edits(self) -> list[dict[str, Any]]:
        """Raises if one that may change the predictions cannot be saved."""
        return [edit for owner, route in self._changed for edit in self._edit(owner, route)]

    def _edit(self, owner: Any, route: Route) -> Iterator[dict[str, Any]]:
        name, path = route[-1], (*self._paths[id(owner)], *route[:-1])
        if route == ("_keras_stack",):
            if not self._in_config.issuperset(map(id, owner.layers)):
                raise self._refusal((*path, "layers"), "its constructor would add other layers")
            return
        is_setting = route == (name,) and name in _settings_of(owner)
        is_by_name = is_setting or user_code.is_built_in(type(owner))
        value: Any = getattr(owner, name, probes.MISSING) if is_by_name else _found(owner, route)
        # Without this edit, a loaded layer would have weights that the file lacks.
        lost_layers = changes.held_layers(owner, route)
        value = None if lost_layers and value is probes.MISSING else value
        # A method that was replaced for a while, and then put back, is no edit.
        if value is probes.MISSING or _is_own_method(owner, name, value):
            return
        if isinstance(value, dict) and probes.all_plain(value):  # It may hold settings and logs.
            value = {k: _Left if _is_scratch(owner, route, x) else x for k, x in value.items()}
            if value and all(x is _Left for x in value.values()):
                return
        elif _is_scratch(owner, route, value):
            return
        is_needed = is_setting or self._is_read(owner, route, value, surely=True)
        is_handled = route[0] in user_code.names_in_methods(type(owner), _SAVING_METHODS)
        # The file has these weights even if nothing reads them, so loading needs their place.
        has_weights = not is_handled and self._adds_weights(route, value)
        # A second name for a part may decide the part's path in the file.
        is_alias = any(id(x) in self._paths for x in watching.search(value, Watched))
        shapes_file = has_weights or (not is_handled and (lost_layers or is_alias))
        if not (is_needed or shapes_file or self._is_read(owner, route, value, surely=False)):
            return
        # Loading may need the class of a record, which is too much to ask for one in a log.
        is_assigned = route in changes.assigned(owner)
        self._keeps_records = is_needed and (is_assigned or not _is_edited_by_call(owner, route))
        try:
            if isinstance(value, Variable) and route == (name,) and id(value) not in self._paths:
                encoded = self._new_weight(owner, value)
                self._paths[id(value)] = (*path, name)
            else:
                encoded = self._encoded(value.name if name == "dtype_policy" else value, ())
        except (TypeError, NotImplementedError) as error:
            # What else cannot be saved, in a container that was not assigned, is from `call` too.
            is_users = is_assigned or _holds_parts(value)
            if (is_needed or has_weights) and is_users and not is_handled:
                raise self._refusal((*path, name), str(error).rstrip(".")) from None
        else:
            yield {"path": list(path), "name": name, "value": encoded}

    def _adds_weights(self, route: Route, value: Any) -> bool:
        new = [x for x in watching.search(value, Watched) if id(x) not in self._paths]
        if not new or len(route) > 1:
            return False
        ends = [self._root, *self._outer]
        inner = [x for x in new if is_layer(x) and not is_around(x, self._root)]
        held = [*new, *(w for x in _layers_in(inner, ends) for w in x._keras_own_weights())]
        weights = {id(x) for x in held if isinstance(x, Variable)} - self._paths.keys()
        in_config = made_with([x for x in self._met if id(x) in self._in_config])
        return bool(weights - {id(w) for x in in_config for w in x._keras_own_weights()})

    def _new_weight(self, owner: Any, weight: Variable) -> Any:
        """A file lists a layer's weights by position, which is sure only if all came later."""
        later = {id(_found(owner, route)) for route in changes.assigned(owner)}
        if not later.issuperset(map(id, owner._keras_own_weights())):
            raise TypeError("it is a weight beside those that the constructor or `build` creates")
        if weight.regularizer or weight.constraint:
            raise TypeError("it is a new weight with a regularizer or a constraint")
        options = [weight.read(), owner._keras_adopted[weight], weight.name]
        return {"weight": [self._encoded(x, ()) for x in options]}

    def _is_read(self, owner: Any, route: Route, value: Any, surely: bool) -> bool:
        if route[0] in owner._keras_unwatched | _KEPT_ELSEWHERE or route[0].startswith("_keras_"):
            return False
        if user_code.is_built_in(type(owner)):
            return isinstance(value, Variable) or route[0] in self._reads.names
        if "layers" in self._reads.names and any(map(is_layer, watching.search(value, Watched))):
            return True
        if self._reads.names.issuperset(route):
            return True
        # A function that has no name stops a save, which is too much for one that may be unused.
        if surely or any(True for _ in watching.search(value, FunctionType | MethodType)):
            return False
        return self._reads.may_be_more or changes.may_reach_build(owner, route)

    def _encoded(self, value: Any, enclosing: tuple[int, ...]) -> Any:
        """As plain data in which, unlike in JSON, tuples, sets and keys keep their types."""
        if not enclosing:
            _require_small(value)
        if value is _Left:
            return {"left": None}
        if isinstance(value, Watched) and id(value) in self._paths:
            return {"at": list(self._paths[id(value)])}
        if id(value) in enclosing:
            raise TypeError("it holds itself")
        if self._keeps_records and records.is_record(value):
            return self._encoded_record(value, (*enclosing, id(value)))
        if isinstance(value, CONTAINERS):
            if hasattr(value, "_fields"):
                raise TypeError("it is a named tuple")
            kind = next(kind for kind in CONTAINERS if isinstance(value, kind))
            items = value.items() if isinstance(value, dict) else watching.items_of(value)
            if kind is list and set(map(type, value)) <= {str, int, float}:  # As a vocabulary is.
                return {"list": items}
            return {kind.__name__: [self._encoded(x, (*enclosing, id(value))) for x in items]}
        if isinstance(value, Variable):
            raise TypeError("it holds a weight that the constructor and `build` do not create")
        if changes.is_options(value) and not hasattr(value, "get_config"):
            raise TypeError(f"its class, {type(value).__name__}, has no `get_config`")
        parts: list[Path] = []
        start, token = len(self._met), _writing.set((self, parts))
        try:
            config = self._serialize(value)
        finally:
            _writing.reset(token)
        for x in self._met[start:]:
            if is_layer(x) and id(x) in self._paths and self._paths[id(x)] not in parts:
                raise TypeError(f"it shares the layer {x.name!r} with another attribute")
        if parts:
            return {"with_parts": [config, list(map(list, parts))]}
        if not isinstance(config, dict):
            return config
        return {"tensor" if isinstance(value, Tensor) else "object": config}

    def _encoded_record(self, record: object, enclosing: tuple[int, ...]) -> Any:
        cls, state = type(record), records.state_of(record)
        if any(id(x) not in self._paths for x in watching.search(state, Watched) if _is_part(x)):
            raise TypeError(f"a file has no place for the weights in a {cls.__name__}")
        _require_small(state)
        names = [self._name_of(cls, cls.__name__), cls.__qualname__]
        return {"record": [*names, self._encoded(state, enclosing)]}

    def _refusal(self, path: Path, cause: str) -> ValueError:
        return ValueError(
            f"Cannot save or copy {self._root.name!r}: `{_spelled(path)}` was changed "
            f"after the layer was made, and a loaded one would lose that, since {cause}. Make the "
            "change in the constructor, or restore it in `from_config`. `save_weights` still works."
        )


def _spelled(path: Path) -> str:
    return "".join(f"[{x}]" if isinstance(x, int) else f".{x}" for x in path).removeprefix(".")


def _require_small(value: object) -> None:
    if sum(array.size for array in watching.search(value, np.ndarray | Tensor)) > _MOST_VALUES:
        raise TypeError("its arrays are too large for a config; use a weight")


def _layers_in(
    starts: list[Any], ends: Collection[Any] = (), inner: Any = lambda x: x._keras_sublayers()
) -> set[Any]:
    """The layers among `starts` and all within them, as far as `ends`."""
    found, pending = set(ends), list(filter(is_layer, starts))
    while pending:
        if (layer := pending.pop()) not in found:
            found.add(layer)
            pending += filter(is_layer, inner(layer))
    return found - set(ends)


def made_with(objects: list[Any]) -> set[Any]:
    """The layers among `objects`, and those that their own code makes or is given."""

    def inner(layer: Any) -> Iterator[Any]:
        later = {route[0] for route in changes.assigned(layer) if len(route) == 1}
        if later:
            later -= user_code.names_in_methods(type(layer), _SAVING_METHODS)
        own = [
            x
            for name, x in watching.attributes(layer)
            if name not in later or _is_kept(layer, name)
        ]
        return watching.search(own, Watched)

    return _layers_in(objects, (), inner)


def _is_kept(layer: Any, name: str) -> bool:
    return name.startswith("_keras_") or changes.held_layers(layer, (name,))


def attached(model: Any) -> Iterator[tuple[str, Any]]:
    """The attributes with layers or weights that were set on a model later, in their order."""
    for name, value in watching.attributes(model):
        if (name,) in changes.assigned(model):
            held = list(filter(_is_part, watching.search(value, Watched)))
            if held and not any(is_around(x, model) for x in held):
                yield name, value


def is_around(other: Any, layer: Any) -> bool:
    """Whether `other` is a model of which `layer` is a part, and so is no part of `layer`."""
    return hasattr(other, "_keras_graph") and layer in made_with([other])


def _is_part(value: object) -> bool:
    """Optimizers and metrics are no parts, since `compile` may have put them there."""
    return is_layer(value) or isinstance(value, (Variable, *CONTAINERS))


def _is_beyond_config(layer: Watched, name: str) -> bool:
    """Whether this attribute of a built-in layer matters, although its config leaves it out."""
    value = getattr(layer, name, None)
    is_argument = name in user_code.built_in_arguments(type(layer))
    held = [x for x in watching.search(value, Watched) if not (is_argument and is_layer(x))]
    return name in _METHODS or any(map(_is_part, held))


def _position_of_weight(owner: Any, route: Route) -> int:
    """Where the weight in this place is among those of `owner`. -1 if it holds none."""
    value = _found(owner, route)
    weights = owner._keras_own_weights() if isinstance(value, Variable) and is_layer(owner) else []
    return next((i for i, weight in enumerate(weights) if weight is value), -1)


def _is_own_method(owner: Watched, name: str, value: object) -> bool:
    function = getattr(type(owner), name, None)
    return inspect.ismethod(value) and value.__self__ is owner and value.__func__ is function


def _is_scratch(owner: Watched, route: Route, value: object) -> bool:
    """Whether this is a log or a cache, which the `call` of a loaded layer fills again."""
    if isinstance(value, logging.Logger | io.IOBase):
        return True
    tensors = list(watching.search(value, Tensor | KerasTensor | Size))
    if not all(isinstance(x, Tensor) and x.is_known for x in tensors):
        return True
    if not tensors and all(x.size <= _MOST_CACHED for x in watching.search(value, np.ndarray)):
        return False
    return _is_edited_by_call(owner, route)


def _is_edited_by_call(owner: Watched, route: Route) -> bool:
    called = {"call", *user_code.names_in_methods(type(owner), ["call"])}
    return any(
        name in called and copies.edits_attribute(method.__code__, route[-1])
        for name, method in user_code.methods(type(owner))
    )


def _holds_parts(container: object) -> bool:
    return any(True for _ in watching.search(container, Watched | np.ndarray))


def _settings_of(owner: Watched) -> Collection[str]:
    return (user_code.built_in_arguments(type(owner)) | _COMMON_SETTINGS) - _KEPT_ELSEWHERE


def _trail(root: Any, path: Path) -> list[Any]:
    """The objects along `path`, from `root` on, as far as they exist. No code of theirs runs."""
    trail = [root]
    for step in path:
        item = trail[-1]
        inner: dict[Any, Any]
        if isinstance(item, CONTAINERS):
            inner = dict(enumerate(watching.items_of(item)))
        else:
            is_open = isinstance(item, Watched) or changes.is_options(item)
            inner = {**changes.fields_of(item)} if is_open else {}
        if step not in inner:
            break
        trail.append(inner[step])
    return trail


def _found(root: Any, path: Path) -> Any:
    trail = _trail(root, path)
    return trail[-1] if len(trail) > len(path) else probes.MISSING


class _Reference(NamedTuple):
    path: Path


class _WithParts(NamedTuple):
    """An object that can be made only once the parts that it holds are there."""

    make: Callable[[], Any]
    parts: list[_Reference]


class _Record(NamedTuple):
    name: str
    qualified_name: str
    # The class, if it is registered or among the `custom_objects`.
    cls: Any
    state: Any


class _Edit(NamedTuple):
    """One edit of a layer that is being loaded."""

    root: Any
    path: Path
    name: str
    # As it is in the config, but with its objects made.
    value: Any

    def apply(self, is_after_build: bool = False, is_last_try: bool = False) -> None:
        """Make the edit now if that is possible, and again after a `build` that may undo it."""
        trail = _trail(self.root, self.path)
        target = trail[-1] if len(trail) > len(self.path) else None
        depth, layer = [(i, x) for i, x in enumerate(trail) if is_layer(x)][-1]
        references = [_found(self.root, x.path) for x in watching.search(self.value, _Reference)]
        is_ready = isinstance(target, Watched) or changes.is_options(target)
        is_ready = is_ready and not any(x is probes.MISSING for x in references)
        if is_last_try and not is_ready:
            raise ValueError(
                f"The saved {type(self.root).__name__} had a changed {self.name!r} at "
                f"{list(self.path)}, but its class no longer has such a place."
            )
        built_here = self.name in user_code.names_in_methods(type(layer), ["build"])
        will_build = built_here and not (layer.built or is_last_try or is_after_build)
        if will_build or not is_ready:
            waiting = vars(layer).get("_keras_after_build", ())
            vars(layer)["_keras_after_build"] = (*waiting, functools.partial(self.apply, True))
        # A `build` may add to a list of layers, which must then be as the constructor left it.
        held = watching.search(self.value, Watched | _WithParts)
        has_layers = any(is_layer(x) or isinstance(x, _WithParts) for x in held)
        if not is_ready or (will_build and has_layers and isinstance(self.value, dict)):
            return
        fields = changes.fields_of(target)
        # The layer's own values show the classes of records, and `build` may have yet to set them.
        has_records = any(watching.search(self.value, _Record))
        if will_build and has_records and self.name not in fields:
            return
        classes = (
            records.classes_in([fields, getattr(type(target), self.name, None)])
            if has_records
            else {}
        )
        value = self._decoded(classes, self.value, fields.get(self.name))
        if isinstance(target, Watched):
            setattr(target, self.name, value)
            if isinstance(value, Variable):
                layer._keras_own_weights()  # This gives it the next position.
            changes.note(target, (self.name,))
        else:
            object.__setattr__(target, self.name, value)
            changes.note(layer, (*map(str, self.path[depth:]), self.name))

    def _decoded(self, classes: dict[str, type], value: Any, old: Any = None) -> Any:
        """In place of a defaultdict, a Counter or a bounded deque, it is again one of those."""
        decoded = functools.partial(self._decoded, classes)
        if isinstance(value, _WithParts):
            return value.make()
        if isinstance(value, _Record):
            known = {"SimpleNamespace": SimpleNamespace, **classes}
            if (cls := known.get(value.qualified_name) or value.cls) is None:
                raise ValueError(
                    f"The saved `{self.name}` holds a {value.name}, which is not part of "
                    f"keraslite. Pass `custom_objects={{{value.name!r}: ...}}`."
                )
            return records.make(cls, decoded(value.state))
        if isinstance(value, _Reference):
            return _found(self.root, value.path)
        if not isinstance(value, dict):
            return value
        ((kind, items),) = value.items()
        if kind == "deque" and isinstance(old, deque):
            return deque(map(decoded, items), old.maxlen)
        if kind != "dict":
            return _KINDS[kind](map(decoded, items))
        old = old if isinstance(old, dict) else {}
        new = copy.copy(old)
        new.clear()
        make_default = old.default_factory if isinstance(old, defaultdict) else None
        for pair in items:
            key, item = pair["tuple"]
            key = decoded(key)
            like = make_default() if make_default and key not in old else old.get(key)
            if item is not _Left or key in old:
                new[key] = like if item is _Left else decoded(item, like)
        return new


def leave_out_nameless_functions(config: dict[str, Any]) -> None:
    """In the edits of one object's config, replace each such function by the mark of its place."""
    for edit in config.get(KEY, ()):
        held = edit["value"].get("object", {}) if isinstance(edit["value"], dict) else {}
        if held.get("class_name") == "function" and held["registered_name"].startswith("<"):
            owner = config["config"].get("name") or config["class_name"]
            edit["value"] = {"unsaved": (key := _spelled((owner, *edit["path"], edit["name"])))}
            unsaved.warn(key)


def replay(
    root: Any, edits: list[dict[str, Any]], deserialize: Callable[[Any], Any]
) -> list[Callable[[], None]]:
    """Edit a layer that was just made from its config. What needs its `build` follows that.

    Returns the edits that must wait until the whole model is built, since they would make it raise.
    """

    def made(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        ((kind, inner),) = value.items()
        if kind == "left":
            return _Left
        if kind == "at":
            return _Reference(tuple(inner))
        if kind == "unsaved":
            return registry.get_registered_object(inner) or unsaved.Function(inner)
        if kind == "record":
            name, qualified_name, state = inner
            return _Record(name, qualified_name, registry.get_registered_object(name), made(state))
        if kind == "with_parts":
            context = copy_context()
            context.run(_reading.set, root)
            make = functools.cache(lambda: context.run(deserialize, inner[0]))
            return _WithParts(make, [_Reference(tuple(path)) for path in inner[1]])
        if kind in ("object", "tensor"):
            obj = deserialize(inner)
            return as_tensor(obj, obj.dtype) if kind == "tensor" else obj
        if kind == "weight":
            initial, trainable, name = map(made, inner)
            return Variable(initial, dtype=initial.dtype, trainable=trainable, name=name)
        return {kind: list(map(made, inner))}

    last: list[Callable[[], None]] = []
    for edit in edits:
        is_private = edit["name"].startswith(("__", "_keras_")) and edit["name"] != ADAPTED
        if is_private or not is_layer(root):
            raise ValueError(f"A config cannot set {edit['name']!r} on a {type(root).__name__}.")
        change = _Edit(root, tuple(edit["path"]), edit["name"], made(edit["value"]))
        if isinstance(change.value, unsaved.Function):
            unsaved.warn(change.value.key)
            last.append(change.apply)
        else:
            change.apply()
    return last


def finish(root: Any) -> None:
    """Make the edits that are still waiting, once `root` has been built."""
    for layer in root._flatten_layers():
        for edit in vars(layer).pop("_keras_after_build", ()):
            edit(is_last_try=True)
