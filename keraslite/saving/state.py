"""A model's state as plain values, for training loops that keep it themselves."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from keraslite import arguments
from keraslite.backend import stateless
from keraslite.backend.contract.extras import Array, Nested
from keraslite.backend.stateless import State
from keraslite.backend.tensor import Tensor
from keraslite.backend.tracebacks import filtered
from keraslite.backend.variables import Variable, assign_together, snapshot
from keraslite.saving.state_paths import GROUPS, TRAINING_GROUPS, StatePaths

if TYPE_CHECKING:
    from keraslite.models.model import Model

_NUMBER = re.compile(r"_\d+$")


def get_state_tree(self: "Model", value_format: str = "backend_tensor") -> dict[str, Any]:
    """The values of all Variables, in dicts that are nested by the parts of their paths.

    The outer keys are `trainable_variables`, `non_trainable_variables`, `optimizer_variables` and
    `metrics_variables`.

    Args:
        value_format: "backend_tensor" for tensors, or "numpy_array".
    """
    arguments.one_of("value_format", value_format, ("backend_tensor", "numpy_array"))
    paths, copies = StatePaths.of(self), value_format.lower() == "numpy_array"
    values = snapshot(paths.variables)
    state: dict[str, Any] = {group: {} for group in GROUPS}
    for group, places in paths.places.items():
        for folders, name, variable in places:
            node = state[group]
            for folder in folders:
                node = node.setdefault(folder, {})
            node[name] = values[variable].numpy() if copies else values[variable]
    return state


def _leaves(node: Nested, folder: str = "") -> dict[str, Array]:
    leaves: dict[str, Array] = {}
    for name, child in node.items():
        if type(child) is not Tensor and isinstance(child, Mapping):
            leaves |= _leaves(child, f"{folder}{name}/")
        else:
            leaves[f"{folder}{name}"] = child
    return leaves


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
    if unknown := state_tree.keys() - GROUPS:
        raise ValueError(f"A state tree has the keys {[*GROUPS]}; received {sorted(unknown)}.")
    paths = StatePaths.of(self, for_training=any(map(state_tree.get, TRAINING_GROUPS)))
    writes: dict[Variable, Array] = {}
    for group, named in paths.groups.items():
        if not isinstance(node := state_tree.get(group, {}), Mapping):
            raise ValueError(f"The {group} of a state tree are a dict; received {node!r:.80}.")
        given = _leaves(node)
        if group in TRAINING_GROUPS and not given.keys() <= named.keys():
            if not self.compiled and not named:
                continue  # A model that only predicts can do without them.
            given = _leaves(_renumbered(node, named))
        if not given.keys() <= named.keys():
            strays = [path for path in given if path not in named]
            raise ValueError(
                f"The {group} of model {self.name!r} have no {strays!s:.300}. Their paths are "
                f"{[*named]!s:.300}."
            )
        writes.update(zip(map(named.__getitem__, given), given.values(), strict=True))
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
