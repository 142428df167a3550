"""A model's state as plain values, for training loops that keep it themselves."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from keraslite import arguments
from keraslite.backend import stateless
from keraslite.backend.contract.extras import Array, Nested
from keraslite.backend.stateless import State
from keraslite.backend.tensor import Tensor
from keraslite.backend.tracebacks import filtered
from keraslite.backend.variables import Variable, assign_together, snapshot

if TYPE_CHECKING:
    from keraslite.models.model import Model

_NUMBER = re.compile(r"_\d+$")
_TRAINING_GROUPS = ("optimizer_variables", "metrics_variables")
_GROUPS = ("trainable_variables", "non_trainable_variables", *_TRAINING_GROUPS)


def _keras_paths(model: "Model", slots: list[Variable]) -> dict[Variable, str]:
    """The paths that Keras starts with a Sequential model's name, where keraslite's lack it.

    With them, a model's tree is the same whether an Input or its first data built it.
    """
    if not getattr(model, "_keras_is_sequential", False):
        return {}
    bare = [weight for weight in model.weights if not weight.path.startswith(f"{model.name}/")]
    stems = tuple(f"{weight.path.replace('/', '_')}_" for weight in bare)
    return {weight: f"{model.name}/{weight.path}" for weight in bare} | {
        slot: f"{slot.path.removesuffix(slot.name)}{model.name}_{slot.name}"
        for slot in slots
        if slot.name.startswith(stems)
    }


def _by_path(model: "Model") -> dict[str, dict[str, Variable]]:
    """Each group's Variables. A path that comes again gets a number, as a default name does."""
    trained = dict.fromkeys(model.trainable_variables)
    others = [variable for variable in model.variables if variable not in trained]
    slots = [] if model.optimizer is None else model.optimizer.variables
    renamed = _keras_paths(model, slots)
    found: dict[str, dict[str, Variable]] = {}
    for group, variables in zip(
        _GROUPS, (trained, others, slots, model.metrics_variables), strict=True
    ):
        named, repeats = found.setdefault(group, {}), Counter[str]()
        for variable in variables:
            path = stem = renamed.get(variable, variable.path)
            while path in named:
                repeats[stem] += 1
                path = f"{stem}_{repeats[stem]}"
            named[path] = variable
    return found


def get_state_tree(self: "Model", value_format: str = "backend_tensor") -> dict[str, Any]:
    """The values of all Variables, in dicts that are nested by the parts of their paths.

    The outer keys are `trainable_variables`, `non_trainable_variables`, `optimizer_variables` and
    `metrics_variables`.

    Args:
        value_format: "backend_tensor" for tensors, or "numpy_array".
    """
    arguments.one_of("value_format", value_format, ("backend_tensor", "numpy_array"))
    groups = _by_path(self)
    values = snapshot(variable for named in groups.values() for variable in named.values())
    state: dict[str, Any] = {group: {} for group in groups}
    for group, named in groups.items():
        for path, variable in named.items():
            *folders, name = path.split("/")
            node, value = state[group], values[variable]
            for folder in folders:
                node = node.setdefault(folder, {})
            node[name] = value.numpy() if value_format.lower() == "numpy_array" else value
    return state


def _leaves(node: Nested, *folders: str) -> Iterator[tuple[str, Array]]:
    if not isinstance(node, Mapping):
        yield "/".join(folders), node
        return
    for name, child in node.items():
        yield from _leaves(child, *folders, name)


def _renumbered(node: Mapping[str, Nested], paths: Iterable[str]) -> dict[str, Nested]:
    """`node` with a default name such as "adam_1" changed to that of the model's one "adam".

    The number only tells how many others the process had made before.
    """

    def only_match(name: str, others: Iterable[str]) -> str | None:
        found = {x for x in others if _NUMBER.sub("", x) == _NUMBER.sub("", name)}
        return found.pop() if len(found) == 1 else None

    own = [path.partition("/")[0] for path in paths]
    return {(only_match(x, node) and only_match(x, own)) or x: node[x] for x in node}


def set_state_tree(self: "Model", state_tree: Mapping[str, Nested]) -> None:
    """Assign all of these values or, if one does not fit or has no Variable, none.

    Args:
        state_tree: What `get_state_tree` gave, or any part of it. Paths hold the names of layers
            and models, so give those names to move a state between models.
    """
    if unknown := state_tree.keys() - _GROUPS:
        raise ValueError(f"A state tree has the keys {[*_GROUPS]}; received {sorted(unknown)}.")
    # A model that has not been trained yet has no slots and no metrics to take the values.
    if any(map(state_tree.get, _TRAINING_GROUPS)):
        self._keras_engine.build_for_training()
    writes: dict[Variable, Array] = {}
    for group, named in _by_path(self).items():
        node = state_tree.get(group, {})
        if group in _TRAINING_GROUPS:
            if not self.compiled and not named:
                continue  # A model that only predicts can do without them.
            node = _renumbered(node, named)
        given = dict(_leaves(node))
        if strays := [path for path in given if path not in named]:
            raise ValueError(
                f"The {group} of model {self.name!r} have no {strays!s:.300}. Their paths are "
                f"{[*named]!s:.300}."
            )
        writes |= {named[path]: value for path, value in given.items()}
    assign_together(writes, writes.values())


@filtered
def stateless_compute_loss(
    self: "Model",
    trainable_variables: Sequence[Array],
    non_trainable_variables: Sequence[Array],
    metrics_variables: Sequence[Array],
    x: Nested = None,
    y: Nested = None,
    y_pred: Nested = None,
    sample_weight: Nested = None,
    training: bool = True,
) -> tuple[Tensor, tuple[list[Array], ...]]:
    """`compute_loss` as a pure function: returns the loss, and the three lists of new values.

    The losses that layers add in a call come from `stateless_call(..., return_losses=True)`.

    Args:
        trainable_variables, non_trainable_variables, metrics_variables: A value for each Variable
            in the model's list of that name.
        x, y, y_pred, sample_weight, training: As in `compute_loss`.
    """
    states = [
        State("trainable_variables", self.trainable_variables, trainable_variables),
        State("non_trainable_variables", self.non_trainable_variables, non_trainable_variables),
        State("metrics_variables", self.metrics_variables, metrics_variables),
    ]
    loss, after = stateless.run(
        self.compute_loss, states, x, y, y_pred, sample_weight, training=training
    )
    return loss, tuple(after)
