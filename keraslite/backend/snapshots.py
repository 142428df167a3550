"""Whether anything that a trace depends on was edited after the trace was made."""

import array
import contextlib
import functools
import itertools
import types
import weakref
from collections import ChainMap, UserDict, UserList, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from keraslite.backend import probes, user_code, watching
from keraslite.backend.operators import OPERATIONS
from keraslite.backend.probes import MISSING, PLAIN_TYPES, Probe, Probes
from keraslite.backend.tables import Table
from keraslite.backend.user_code import WHOLE, Use
from keraslite.backend.watching import CONTAINERS, Watched

# Methods that keraslite calls in a step although no base class defines them.
_STEP_METHODS = frozenset({"call", "get_initial_state", "state_size", "output_size"})
# Methods that run only before or after steps, so that what they read is in no trace.
_OTHER_METHODS = frozenset({
    "__init__", "__new__", "__post_init__", "__init_subclass__", "__repr__", "__str__", "__eq__",
    "__hash__", "__getstate__", "__setstate__", "__annotations__", "__dataclass_fields__",
    "__dict__", "__weakref__", "__doc__", "__module__", "build", "get_config", "from_config",
    "get_build_config", "build_from_config", "compile", "get_compile_config",
    "compile_from_config", "fit", "evaluate", "predict", "adapt", "summary", "save",
    "save_own_variables", "load_own_variables", "save_assets", "load_assets",
})  # fmt: skip
# Methods that keraslite calls only in training and evaluation.
_TRAINING_METHODS = frozenset({
    "train_step", "test_step", "compute_loss", "compute_metrics", "metrics", "reset_metrics",
    "get_metrics_result",
})  # fmt: skip
# This many items tell a list of layers from a log, however long that grows.
_FIRST_ITEMS = 8


class Snapshot:
    """The settings of some objects, and of all that they hold, at one moment."""

    def __init__(self, roots: Iterable[object]) -> None:
        self._valid_at = watching.edit_count
        survey = _Survey(roots)
        self._owners = survey.owners
        self._edits = list(map(watching.edits, self._owners))
        self._probes = Probes([x for x in survey.probes if not x.is_bulk]) or None
        self._bulk = Probes([x for x in survey.probes if x.is_bulk]) or None
        # By the id of their arrays. `is_current` knows only of the edits that were found in them.
        self.tables = survey.tables
        # If so, it is complete only for code that has run under `watching.note_lookups`.
        self.needs_lookups = survey.looks_up

    @classmethod
    def of(cls, *roots: object) -> "Snapshot":
        """The snapshot of these layers, functions or other objects."""
        return cls(roots)

    def is_current(self, bulk: bool = True) -> bool:
        """Whether every setting is as it was, with or without the values of large arrays."""
        if self._valid_at != (count := watching.edit_count):
            if list(map(watching.edits, self._owners)) != self._edits:
                return False
            self._valid_at = count
        if self._probes is not None and not self._probes.hold():
            return False
        return self._bulk is None or not bulk or self._bulk.hold()

    def covers(self, owners: Iterable[Watched]) -> bool:
        """Whether it includes all of `owners`."""
        return set(map(id, self._owners)).issuperset(map(id, owners))

    def ignore_writes_of(self, run: Callable[[], object]) -> None:
        """Stop comparing the places that `run` changes each time, such as a list that it logs to.

        Call this just after such a run. If anything has changed, it runs once more to tell the
        run's own writes from those of other threads.
        """
        if self._probes is not None and not self._probes.hold():
            self._probes = self._probes.without_those_changed_by(run)
        if self._bulk is not None and not self._bulk.hold():
            self._bulk = self._bulk.without_those_changed_by(run)


class Reads(NamedTuple):
    """The attributes that some users' code names, and whether it may compute further names."""

    names: frozenset[str]
    may_be_more: bool


def read_in_prediction(layer: Watched) -> Reads:
    """What users' code may read when `layer` predicts."""
    survey = _Survey([layer], predicts=True)
    names = frozenset(survey.mentioned)
    return Reads(names, survey.looks_up or not user_code.LISTINGS.isdisjoint(names))


class _Field(NamedTuple):
    """An attribute that matters only if the traced code reads it."""

    name: str
    read: Callable[[], Any]
    # Whether reflection may reach it, and not only its name.
    is_data: bool = True
    # The object that reports when it is set. Without one, that needs a probe.
    owner: Watched | None = None
    # Whether `watching.note_lookups` sees it being read through an instance.
    is_noted: bool = False
    # The uses of it that have their probes already.
    followed: frozenset[Use] = frozenset()


class _Survey:
    """Finds the Watched objects within some roots, and probes for all else that steps may read.

    Built-in classes read their constructors' arguments. What users' classes and functions read is
    found from the names in their code. So a vocabulary or a log that no step mentions costs
    nothing to check, and editing it compiles nothing.
    """

    def __init__(self, roots: Iterable[object], predicts: bool = False) -> None:
        """If it only `predicts`, other methods and functions count only where code names them."""
        self._predicts = predicts
        self.owners: list[Watched] = []
        self.probes: list[Probe] = []
        self.tables: dict[int, Table] = {}
        # Whether some code computes the name of an attribute, and whether it may do so for an
        # object that is not Watched.
        self.looks_up = self._looks_up_anywhere = False
        self._methods_of_owners: set[types.FunctionType] = set()
        self._taken_from: dict[int, NDArray[Any]] = {}
        self._pending = list(roots)
        # By id. The objects are kept so that no id is used twice.
        self._visited: dict[int, object] = {}
        self._globals: set[tuple[int, str, Use]] = set()
        self._extended: set[type] = set()
        self.mentioned: defaultdict[str, set[Use]] = defaultdict(set)
        self._unread: list[_Field] = []
        while self._pending:
            while self._pending:
                self._visit(self._pending.pop())
            self._follow_mentioned_fields()
        for key in self._taken_from.keys() - self._visited.keys():
            table = self.tables[key] = Table.of(self._taken_from[key])
            self.probes.append(Probe(partial(getattr, table, "is_edited"), False))
            self.probes.append(probes.of_summary(partial(getattr, table.array, "shape")))

    def _follow_mentioned_fields(self) -> None:
        lists = not user_code.LISTINGS.isdisjoint(self.mentioned)
        if not user_code.LOOKUPS.isdisjoint(self.mentioned):
            self.looks_up = self._looks_up_anywhere = True
        fields, self._unread = self._unread, []
        for field in fields:
            reflects = lists or (self._looks_up_anywhere and not field.is_noted)
            uses = {WHOLE} if reflects and field.is_data else self.mentioned.get(field.name, set())
            for use in {WHOLE} & uses or uses - field.followed:
                self._follow(field.read, use, is_reported=field.owner is not None)
            if WHOLE not in uses:
                self._unread.append(field._replace(followed=frozenset(uses)) if uses else field)

    def _follow(self, read: Callable[[], Any], use: Use = WHOLE, is_reported: bool = False) -> None:
        """Probe a place, unless its owner reports edits, and as much of its value as is used."""
        value = read()
        if not is_reported:
            self.probes.append(Probe(read, value))
        is_array = isinstance(value, np.ndarray) and value.ndim > 0
        if use.kind == "length" and (is_array or isinstance(value, CONTAINERS)):
            self.probes.append(probes.of_summary(partial(len, value)))
        elif use.kind == "fact" and is_array and hasattr(value, use.key):
            self.probes.append(probes.of_summary(partial(getattr, value, use.key)))
        elif use.kind == "taken" and Table.suits(value):
            self._taken_from[id(value)] = value
        elif probes.is_frame(value) and (part := _part_of_frame(value, use)):
            self.probes.append(probes.of_frame(part))
        elif use.kind == "item" and type(value) is dict:
            self._follow(partial(value.get, use.key, MISSING))
        else:
            self._pending.append(value)

    def _visit(self, item: Any) -> None:
        if type(item) in PLAIN_TYPES or id(item) in self._visited:
            return
        self._visited[id(item)] = item
        if isinstance(item, Watched):
            self._visit_owner(item)
        elif isinstance(item, CONTAINERS):
            self.probes += probes.of_container(item)
            if not probes.all_plain(item.values() if isinstance(item, dict) else item):
                self._pending += watching.items_of(item)
            if type(item) not in CONTAINERS:
                self._visit_object(item)
        elif isinstance(item, np.ndarray):
            self.probes += probes.of_array(item)
        elif probes.is_frame(item):
            self.probes.append(probes.of_frame(lambda: item))
            self._visit_object(item)
        elif probes.is_torch_tensor(item):
            with contextlib.suppress(TypeError):  # No step can read what NumPy cannot hold.
                self.probes += probes.of_torch_tensor(item)
        elif isinstance(item, bytearray | array.array):
            self.probes.append(probes.of_summary(partial(bytes, item)))
        elif isinstance(item, types.FunctionType):
            self._visit_function(item)
        elif isinstance(item, type):
            self._visit_class(item)
        elif isinstance(item, types.ModuleType):
            if not user_code.is_library(item.__name__):
                self._unread += _fields(vars(item), is_data=False)
        elif (parts := _parts_of_wrapper(item)) is not None:
            self._pending += parts
        else:
            self._visit_object(item)

    def _visit_owner(self, owner: Watched) -> None:
        self.owners.append(owner)
        self._pending += [cls := type(owner), *owner._keras_passes_on()]
        arguments, is_users = user_code.built_in_arguments(cls), not user_code.is_built_in(cls)
        if is_users and cls not in self._extended:
            self._follow_overrides(cls)
        for name in watching.looked_up(owner):
            self.mentioned[name].add(WHOLE)
        is_noted = _is_noted(cls)
        for name, value in watching.attributes(owner):
            is_setting = name not in owner._keras_unwatched and not name.startswith("_keras_")
            is_users_own = is_setting and (is_users or not name.startswith("_"))
            if watching.is_initializer(name):
                self._unread.append(_Field(name, partial(getattr, owner, name), False, owner))
                continue
            may_run = not self._predicts or name in ("call", "predict_step")
            if (callable(value) and may_run) or (is_setting and name in arguments):
                self._pending.append(value)
                continue
            within = list(watching.search(value, Watched))
            self._pending += within
            if is_users_own and within:  # Layers count even where no code names them.
                self._pending.append(value)
            elif is_users_own:
                read = partial(getattr, owner, name)
                self._unread.append(_Field(name, read, is_users, owner, is_noted))
                if isinstance(value, CONTAINERS) and not value:
                    self.probes.append(probes.of_value(partial(_has_got_layers, value)))

    def _visit_function(self, function: types.FunctionType) -> None:
        self._pending.append(vars(function).get("__wrapped__"))
        namespace = function.__globals__
        if user_code.is_library(namespace.get("__name__")):
            return
        names = user_code.names_in(function.__code__)
        for name, use in names.attributes:
            self.mentioned[name].add(_confirmed(use, namespace))
        # A notebook's automatic reloading replaces these within the old function.
        for name in ("__code__", "__defaults__", "__kwdefaults__"):
            if (value := getattr(function, name)) is not None:
                self.probes.append(Probe(partial(getattr, function, name), value))
        self._pending += [function.__defaults__, function.__kwdefaults__]
        self._pending += user_code.imported_by(function)
        self._unread += _fields(vars(function), is_data=False)
        for name, use in names.globals:
            use = _confirmed(use, namespace)
            if use.kind == "lookup":
                self._visit_lookup(function, use.key)
            elif name in user_code.LOOKUPS | user_code.LISTINGS:
                self.mentioned[name].add(use)
            if isinstance(namespace.get(name), types.ModuleType):
                self._pending.append(namespace[name])
            elif name in namespace and (id(namespace), name, use) not in self._globals:
                self._globals.add((id(namespace), name, use))
                self._follow(partial(namespace.get, name, MISSING), use)
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            # A cell compares as less than any other while it is empty.
            if cell != types.CellType():
                for use in [use for used, use in names.cells if used == name] or [WHOLE]:
                    self._follow(
                        partial(getattr, cell, "cell_contents"), _confirmed(use, namespace)
                    )

    def _visit_lookup(self, function: types.FunctionType, target: str) -> None:
        """`function` gives `getattr` a computed name, and the object of this dotted name."""
        found = _resolved(target, function.__globals__)
        if isinstance(found, types.ModuleType) and user_code.is_library(found.__name__):
            return
        self.looks_up = True
        self._looks_up_anywhere |= target != "self" or function not in self._methods_of_owners

    def _visit_class(self, cls: type) -> None:
        if user_code.is_library(cls.__module__):
            return
        self._pending += cls.__bases__
        namespace = vars(cls)
        self.probes.append(probes.of_summary(partial(len, namespace)))
        for field in _fields(namespace, is_data=True):
            if field.name in _OTHER_METHODS:
                self._unread.append(field._replace(is_data=False))
            elif field.name.startswith("__") and callable(namespace[field.name]):
                self._follow(field.read)  # An operator runs without being named.
            else:
                self._unread.append(field)

    def _follow_overrides(self, cls: type) -> None:
        """Follow the methods of a user's class that keraslite calls by itself."""
        self._extended.add(cls)
        if _is_noted(cls):
            self._methods_of_owners.update(function for _, function in user_code.methods(cls))
        inherited = [vars(base) for base in cls.__mro__ if user_code.is_built_in(base)]
        hooks = _STEP_METHODS.union(*inherited) - _OTHER_METHODS
        hooks -= _TRAINING_METHODS if self._predicts else frozenset()
        for base in cls.__mro__:
            if not user_code.is_library(base.__module__):
                for name in hooks & vars(base).keys():
                    self._follow(partial(vars(base).get, name, MISSING))

    def _visit_object(self, item: object) -> None:
        cls = type(item)
        namespace = vars(item) if cls.__dictoffset__ else {}
        self._pending += [cls, namespace.get("__wrapped__")]
        if user_code.is_built_in(cls):
            return
        is_options = cls.__name__ in ("SimpleNamespace", "Namespace")
        is_data = is_options or not user_code.is_library(cls.__module__)
        self._unread += _fields(namespace, is_data)
        if is_data:
            self.probes.append(probes.of_summary(partial(len, namespace)))
            self._unread += [
                _Field(name, partial(getattr, item, name, MISSING))
                for base in cls.__mro__
                for name, member in vars(base).items()
                if isinstance(member, types.MemberDescriptorType) and "__slots__" in vars(base)
            ]


def _is_noted(cls: type) -> bool:
    return not any(name == "__getattribute__" for name, _ in user_code.methods(cls))


def _resolved(dotted_name: str, namespace: Mapping[str, object]) -> object:
    """The global of this name, or what it leads to through modules. None for anything else."""
    first, *others = dotted_name.split(".")
    found = namespace.get(first)
    for name in others:
        found = getattr(found, name, None) if isinstance(found, types.ModuleType) else None
    return found


def _confirmed(use: Use, namespace: Mapping[str, object]) -> Use:
    """`use`, unless it is by some other `take` than that of `ops`, which marks what it reads."""
    is_other = use.kind == "taken" and _resolved(use.key, namespace) is not OPERATIONS["take"]
    return WHOLE if is_other else use


def _part_of_frame(frame: Any, use: Use) -> Callable[[], object] | None:
    """What reads the part of a data frame that is used. None if that may be all of it."""
    if use.kind == "length":
        return partial(len, frame)
    if use.kind == "fact" and hasattr(type(frame), use.key):
        return partial(getattr, frame, use.key)
    if use.kind == "item" and use.key in getattr(frame, "columns", ()):
        return partial(frame.__getitem__, use.key)
    return None


def _has_got_layers(container: Collection[object]) -> bool:
    """Whether a container that was empty is being filled with layers, and not with a log."""
    if not container:
        return False
    items = container.values() if isinstance(container, dict) else container
    return any(True for _ in watching.search(list(itertools.islice(items, _FIRST_ITEMS)), Watched))


def _fields(namespace: Mapping[str, object], is_data: bool) -> list[_Field]:
    return [_Field(name, partial(namespace.get, name, MISSING), is_data) for name in [*namespace]]


def _parts_of_wrapper(item: object) -> list[object] | None:
    """What a wrapper, such as one of Python's own, is made of. None for any other object."""
    match item:
        case types.MethodType():
            return [item.__func__, item.__self__]
        case types.BuiltinMethodType():
            return [item.__self__]
        case staticmethod() | classmethod():
            return [item.__func__]
        case property():
            return [item.fget]
        case functools.cached_property():
            return [item.func]
        case weakref.ref():
            return [item()]
        case partial() | functools.partialmethod():
            return [item.func, item.args, item.keywords]
        case UserDict() | UserList():
            return [item.data]
        case ChainMap():
            return [item.maps]
    if hasattr(type(item), "tocsr"):  # A sparse matrix keeps its entries in arrays or lists.
        return [vars(item)]
    return None
