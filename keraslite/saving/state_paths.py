"""Which Variable each path of a model's state tree stands for."""

import operator
from collections import Counter
from typing import TYPE_CHECKING

from keraslite.backend.holdings import Holdings
from keraslite.backend.seeds import SeedGenerator
from keraslite.backend.user_code import is_built_in
from keraslite.backend.variables import Variable
from keraslite.layers.layer import Layer
from keraslite.metrics import Metric
from keraslite.optimizers import Optimizer

if TYPE_CHECKING:
    from keraslite.models.model import Model

TRAINING_GROUPS = ("optimizer_variables", "metrics_variables")
GROUPS = ("trainable_variables", "non_trainable_variables", *TRAINING_GROUPS)

# A class that overrides one of these may list anything, so its list is never kept.
_LISTS = frozenset({"weights", "trainable_weights", "variables", "optimizer", *GROUPS})
_facts_of = operator.attrgetter("path", "name", "trainable")


class StatePaths:
    """Finding the Variables takes ten times as long as checking that they are still the same."""

    def __init__(self, model: "Model", for_training: bool) -> None:
        if for_training:
            model._keras_engine.build_for_training()
        self._for_training = for_training
        self.groups = _by_path(model)
        self.variables = [x for named in self.groups.values() for x in named.values()]
        # For each group, the folders and the name of each of its Variables.
        self.places = {
            group: [(*_split(path), variable) for path, variable in named.items()]
            for group, named in self.groups.items()
        }
        self._facts, self._metrics = list(map(_facts_of, self.variables)), model.metrics
        kinds = (Layer, Metric, Optimizer, SeedGenerator)
        self._holdings = Holdings([*model._flatten_layers(), *self._metrics], kinds)
        classes = {base for owner in self._holdings.owners for base in type(owner).__mro__}
        self._is_plain = all(is_built_in(x) or _LISTS.isdisjoint(vars(x)) for x in classes)

    @classmethod
    def of(cls, model: "Model", for_training: bool = False) -> "StatePaths":
        """`for_training` first gives a model that has not been trained its slots and metrics."""
        kept: StatePaths | None = model._keras_engine.state_paths
        if kept is None or for_training > kept._for_training or not kept._is_current(model):
            kept = model._keras_engine.state_paths = cls(model, for_training)
        return kept

    def _is_current(self, model: "Model") -> bool:
        return (
            self._is_plain
            and self._holdings.are_unchanged()
            and list(map(_facts_of, self.variables)) == self._facts
            and list(map(id, model.metrics)) == list(map(id, self._metrics))
        )


def _split(path: str) -> tuple[list[str], str]:
    *folders, name = path.split("/")
    return folders, name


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
        GROUPS, (trained, others, slots, model.metrics_variables), strict=True
    ):
        named, repeats = found.setdefault(group, {}), Counter[str]()
        for variable in variables:
            path = stem = renamed.get(variable, variable.path)
            while path in named:
                repeats[stem] += 1
                path = f"{stem}_{repeats[stem]}"
            named[path] = variable
    return found
