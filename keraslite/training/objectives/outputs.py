"""Telling which loss, metric, target or weight belongs to which output of a model."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from keraslite.backend import tree


def _keys(node: Any) -> Sequence[Any]:
    return sorted(node) if isinstance(node, dict) else range(len(node))


def _paths(node: Any) -> Iterator[tuple[Any, ...]]:
    if not tree.is_nested(node):
        yield ()
        return
    for key in _keys(node):
        yield from ((key, *rest) for rest in _paths(node[key]))


class Outputs:
    """A model's outputs, flat. `layer_names` are those of the layers that make them, if known."""

    # The positions of the outputs that have a loss.
    scored: Collection[int] = ()

    def __init__(self, structure: Any, layer_names: Sequence[str] | None) -> None:
        self.structure = structure
        self.values = tree.flatten(structure)
        self.paths = list(_paths(structure))
        known = layer_names is not None and len(layer_names) == len(self.values)
        self._layer_names: Sequence[Any] = (layer_names or ()) if known else [None] * len(self)

    def __len__(self) -> int:
        return len(self.values)

    def name(self, position: int, default: str | None = None) -> str | None:
        """What the logs call an output: its key in a dict, else its layer's name."""
        *parents, last = self.paths[position] or (0,)
        last = (self._layer_names[position] or default) if isinstance(last, int) else last
        return None if last is None else "/".join(map(str, [*parents, last]))

    def label(self, position: int) -> str:
        name = self.name(position)
        return f"output {position if name is None else repr(name)}"

    def spread(
        self, value: Any, argument: str, is_item: Callable[[Any], bool] | None = None
    ) -> list[Any]:
        """One item of `value` for each output, or None where it has none.

        `value` is one item for all, or is nested like the outputs, or is a flat list, or a dict
        by layer name. `is_item` tells items that are themselves lists or dicts.
        """

        def match(value: Any, node: Any, names: Sequence[Any]) -> list[Any]:
            if not tree.is_nested(value) or (is_item and is_item(value)):
                count = len(names)
                if count == 1 or not isinstance(value, list | tuple):
                    return [value] * count
            if _nested_alike(value, node):
                items: list[Any] = []
                for key in _keys(node):
                    part = value.get(key) if isinstance(value, dict) else value[key]
                    own = names[len(items) :][: len(tree.flatten(node[key]))]
                    items += match(part, node[key], own)
                return items
            if isinstance(value, dict) and value.keys() <= set(names):
                return [match(value.get(name), None, [name])[0] for name in names]
            if not isinstance(value, dict) and len(value) == len(names):
                return [match(item, None, [None])[0] for item in value]
            raise self._mismatch(value, argument)

        return match(value, self.structure, self._layer_names)

    def targets(self, y: Any) -> list[Any]:
        """The target of each output. `y` may leave out the outputs that have no loss."""
        given, count = y if isinstance(y, list | tuple) else [y], len(self.scored)
        if not isinstance(y, dict) and len(tree.flatten(y)) == len(given) == count:
            supply = iter(given)
            return [next(supply) if i in self.scored else None for i in range(len(self))]
        if count > 1 and y is not None and not tree.is_nested(y):
            raise ValueError(
                f"The model has {count} outputs with a loss, but `y` is one array. "
                "Give a list or dict with the targets of each."
            )
        return self.spread(y, "y")

    def _mismatch(self, value: Any, argument: str) -> ValueError:
        names = [self.name(position) for position in range(len(self))]
        given = f"the keys {list(value)}" if isinstance(value, dict) else f"{len(value)} entries"
        by_name = f", or a dict with keys among {names}" if all(names) else ""
        return ValueError(
            f"`{argument}` has {given}, but the model has {len(self)} output(s). "
            f"Give a list with one entry for each output{by_name}."
        )


def _nested_alike(value: Any, node: Any) -> bool:
    if isinstance(value, dict):
        return isinstance(node, dict) and value.keys() <= node.keys()
    return isinstance(node, list | tuple) and len(node) == len(value)


def unique(name: str, taken: Any) -> str:
    """`name`, numbered if `taken` already has it."""
    options = (f"{name}_{number}" if number else name for number in range(len(taken) + 1))
    return next(option for option in options if option not in taken)
