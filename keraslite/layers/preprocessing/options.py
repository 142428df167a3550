"""Options that are set after a layer is made get the checks that its constructor makes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

Class = TypeVar("Class", bound=type)
# Called with a layer and a new one that has the changed option. It may refuse, by raising.
Reconcile = Callable[[Any, Any], None]


def rechecked(
    *names: str, reconcile: Reconcile | None = None, **constants: object
) -> Callable[[Class], Class]:
    """Decorate a layer's class, so that setting one of `names` is like passing it to the class.

    The value is tried in a throwaway layer, made from the other `names` and from `constants`. That
    raises the constructor's errors and gives the value its standard form. `reconcile` then brings
    any state that depends on the option up to date. A random layer needs a constant `seed`, or the
    throwaway one would advance the global sequence of seeds.
    """

    def decorate(cls: Class) -> Class:
        for name in names:
            setattr(cls, name, _Option(cls, name, names, constants, reconcile))
        return cls

    return decorate


@dataclass
class _Option:
    """Has no `__get__`, so reading the option is as fast as reading any attribute."""

    owner: type
    name: str
    names: tuple[str, ...]
    constants: dict[str, object]
    reconcile: Reconcile | None

    def __set__(self, layer: Any, value: object) -> None:
        state = vars(layer)
        # Until every option has a value, the constructor is still running.
        is_made = all(name in state for name in (*self.names, "name"))
        if is_made and value is not state[self.name]:
            options = {name: state[name] for name in self.names} | {self.name: value}
            trial = self.owner(
                **options, **self.constants, name=layer.name, dtype=layer.dtype_policy
            )
            if self.reconcile:
                self.reconcile(layer, trial)
            value = vars(trial)[self.name]
        state[self.name] = value
