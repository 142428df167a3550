"""The part of an optimizer that owns Variables: which ones it has, and in what order.

Common arguments:
    shape: The Variable's shape.
    initializer: What makes the first value: an initializer or its name.
    dtype: By default, floatx.
    aggregation: Changes nothing.
    layout: Not supported.
    reference_variable: The variable that the slot belongs to.
"""

import copy
import functools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np

from keraslite import arguments, initializers
from keraslite.backend import tree
from keraslite.backend.copies import copied
from keraslite.backend.frames import outside_frames
from keraslite.backend.interruptions import isolated
from keraslite.backend.variables import Variable, assign_together
from keraslite.backend.watching import members
from keraslite.serialization import Configurable


def _growing(build: Callable[..., None]) -> Callable[..., None]:
    """Let `build` be asked again for more variables, although it is written to run once."""

    @functools.wraps(build)
    def run(self: "SlotOwner", *args: Any, **kwargs: Any) -> None:
        if self._keras_requests is not None:
            build(self, *args, **kwargs)
        else:
            self._cover(tree.flatten([*args, *kwargs.values()]))

    return run


class SlotOwner(Configurable):
    """Keeps slots: Variables that go with those being trained, such as their momentums.

    A slot lasts as long as the optimizer. So `build` can simply be run again, for another list
    of variables: it is handed the slots that exist, and it puts them in Keras's order.
    """

    _keras_unwatched = Configurable._keras_unwatched | {
        "built", "_keras_slots", "_keras_owned", "_keras_positions",
        "_keras_requests", "_keras_plan", "_keras_blanks",
    }  # fmt: skip

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "build" in vars(cls):
            cls.build = _growing(cls.build)  # type: ignore[method-assign]

    def __init__(self, name: str) -> None:
        self.name, self.built = name, False
        # By reference variable or shape, name, and how many such were asked for before.
        self._keras_slots: dict[tuple[Any, ...], Variable] = {}
        # Each Variable in order, and whether `build` asked for it.
        self._keras_owned: dict[Variable, bool] = {}
        self._keras_positions: dict[Variable, int] = {}
        self._keras_requests: Counter[Any] | None = None
        self._keras_plan: list[list[str]] = []
        self._keras_blanks: dict[str, Any] = {}

    def _slot_groups(self) -> list[list[str]]:
        """Names of slots. Within a group, all those of one variable come before the next's."""
        return []

    def _slot_initializer(self, name: str, variable: Variable) -> Any:
        return "zeros"

    @_growing
    def build(self, variables: Sequence[Variable]) -> None:
        """Create the slots of these variables. Those that exist already keep their values."""
        for group in self._keras_plan:
            for variable in variables:
                for name in group:
                    initializer = self._slot_initializer(name, variable)
                    self.add_variable_from_reference(variable, name, initializer)

    def _cover(self, variables: list[Variable]) -> None:
        """Build, unless these variables have all their slots."""
        for variable in variables:
            if not isinstance(variable, Variable):
                raise TypeError(f"An optimizer updates Variables, not {type(variable).__name__}.")
        given, known = dict.fromkeys(variables), self._keras_positions
        if self.built and given.keys() <= known.keys():
            if self._keras_plan == self._slot_groups():
                return
            order: Iterable[Variable] = known
        else:
            # After a layer is unfrozen, the new list has every variable in the model's order.
            order = given if known.keys() <= given.keys() else known | given
        # In one assignment, so that neither Ctrl-C nor a save finds the optimizer half built.
        self.__dict__ = vars(self._built_copy(order))

    @isolated
    def _built_copy(self, variables: Iterable[Variable]) -> Self:
        """A copy on which `build` has run as if for the first time. It shares existing slots."""
        twin = copy.copy(self)
        state, before = vars(twin), dict(vars(twin))
        if not twin.built:
            twin._remember_unbuilt_state()
        state.update({name: copy.copy(blank) for name, blank in twin._keras_blanks.items()})
        twin._keras_slots = dict(twin._keras_slots)
        twin._keras_owned = {
            variable: False for variable, built in twin._keras_owned.items() if not built
        }
        twin._keras_positions = {variable: place for place, variable in enumerate(variables)}
        twin.built, twin._keras_requests, twin._keras_plan = False, Counter(), twin._slot_groups()
        with outside_frames():
            twin.build(twin._trainable_variables)
        if before["built"]:  # Variables that `build` makes by itself keep their values too.
            state.update({name: x for name, x in before.items() if isinstance(x, Variable)})
        # A container that `build` left empty is the user's, who may hold it and fill it later.
        unused = {name for name in twin._keras_blanks if not state[name]}
        state.update({name: before[name] for name in unused})
        twin._keras_blanks = {
            name: blank for name, blank in twin._keras_blanks.items() if name not in unused
        }
        twin.built, twin._keras_requests = True, None
        return twin

    def _remember_unbuilt_state(self) -> None:
        """Note the constructor's Variables, and the empty containers that `build` may fill."""
        leading = set(self._leading_variables())
        self._keras_owned = {
            variable: False for variable in self.variables if variable not in leading
        }
        self._keras_blanks = {
            name: copy.copy(value)
            for name, value in vars(self).items()
            if isinstance(value, list | dict) and not value and name not in self._keras_unwatched
        }

    def _add_slot(self, key: Any, name: str, *options: Any) -> Variable:
        """The Variable with these `options` that `build` asks for, made only the first time."""

        def create() -> Variable:
            initializer, shape, dtype = options
            variable = Variable(
                initializers.get(initializer), shape, dtype, False, False, name=name
            )
            variable.path = f"{self.name}/{name}"
            return variable

        if self._keras_requests is None:
            self._keras_owned[variable := create()] = False
            return variable
        full_key = (*key, self._keras_requests[key])
        self._keras_requests[key] += 1
        if full_key not in self._keras_slots:
            self._keras_slots[full_key] = create()
        self._keras_owned[self._keras_slots[full_key]] = True
        return self._keras_slots[full_key]

    def add_variable(
        self,
        shape: Any,
        initializer: Any = "zeros",
        dtype: Any = None,
        aggregation: str = "none",
        layout: Any = None,
        name: str | None = None,
    ) -> Variable:
        """Create a Variable of this optimizer. Every device sees one value of it.

        Args:
            name: The last part of the Variable's `path`.
        """
        arguments.refuse("add_variable", layout=layout)
        name = name or "variable"
        return self._add_slot((tuple(shape), name), name, initializer, shape, dtype)

    def add_variable_from_reference(
        self, reference_variable: Variable, name: str | None = None, initializer: Any = "zeros"
    ) -> Variable:
        """Create a slot with the shape and dtype of a variable that is being trained.

        Args:
            name: What the slot holds, such as "momentum".
        """
        model = reference_variable
        return self._add_slot_for(model, name or "var", initializer, model.shape, model.dtype)

    def _add_slot_for(self, variable: Variable, name: str, *options: Any) -> Variable:
        full_name = f"{variable.path.replace('/', '_')}_{name}"
        return self._add_slot((variable, name), full_name, *options)

    def add_optimizer_variables(
        self, trainable_variables: Sequence[Variable], name: Any, initializer: Any = "zeros"
    ) -> Any:
        """A list with a slot for each variable; for a list of names, one such list for each.

        Args:
            name: What the slots hold, such as "momentum"; or a list of such names.
            initializer: What makes their first values; or a list, with one for each name.
        """
        names = [name] if isinstance(name, str) else list(name)
        makers = (
            initializer if isinstance(initializer, list | tuple) else [initializer] * len(names)
        )
        lists: tuple[list[Variable], ...] = tuple([] for _ in names)
        for variable in trainable_variables:
            for slots, slot_name, maker in zip(lists, names, makers, strict=True):
                slots.append(self.add_variable_from_reference(variable, slot_name, maker))
        return lists[0] if isinstance(name, str) else lists

    def _slot(self, variable: Variable, name: str) -> Variable:
        return self._keras_slots[variable, name, 0]

    def _get_variable_index(self, variable: Variable) -> int:
        """The place of `variable` in the list that `build` received."""
        return self._keras_positions[variable]

    @property
    def _trainable_variables(self) -> list[Variable]:
        """The variables that have slots, in the order of those."""
        return list(self._keras_positions)

    def _leading_variables(self) -> list[Variable]:
        return []

    @property
    @copied
    def variables(self) -> list[Variable]:
        """All state, in Keras's order: iterations, learning rate, EMA averages, other slots."""
        attributes = [x for x in members(self, Variable) if x not in self._keras_positions]
        return list(dict.fromkeys([*self._leading_variables(), *self._keras_owned, *attributes]))

    def variables_for(self, trainable_variables: Sequence[Variable]) -> list[Variable]:
        """What `variables` would be had the optimizer been built for exactly this list.

        That is what a model file holds, whichever layers were frozen or unfrozen since the first
        step. These are the optimizer's own Variables, so assigning them loads its state.
        """
        self.build(trainable_variables)
        return self._layout(trainable_variables)

    def _layout(self, trainable_variables: Sequence[Variable]) -> list[Variable]:
        """`variables_for` without changing the optimizer: slots that it lacks are temporary."""
        same = list(map(id, trainable_variables)) == list(map(id, self._keras_positions))
        if same and self._keras_plan == self._slot_groups():
            return self.variables
        return self._built_copy(dict.fromkeys(trainable_variables)).variables

    def set_weights(self, weights: Sequence[Any]) -> None:
        """Assign all of `variables` or, if one does not fit, none.

        Args:
            weights: An array for each of `variables`.
        """
        own = self.variables
        if len(own) != len(weights):
            hint = "" if self.built else " Call `build` first."
            raise ValueError(
                f"{self.name!r} has {len(own)} variables, but received {len(weights)}.{hint}"
            )
        assign_together(own, map(np.asarray, weights))
