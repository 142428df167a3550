"""Nested lists, tuples and dicts. Dicts are visited in sorted key order, as in Keras."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

# None for a leaf; otherwise the container's type, its keys, and the structures of its items.
Structure: TypeAlias = tuple[Any, tuple[Any, ...], tuple[Any, ...]] | None

_CONTAINERS = (list, tuple, dict)


def is_nested(value: object) -> bool:
    return isinstance(value, _CONTAINERS)


def split(tree: Any) -> tuple[list[Any], Structure]:
    """The leaves of `tree`, and a hashable description from which `join` rebuilds it."""
    leaves: list[Any] = []
    return leaves, _describe(tree, leaves)


def _describe(node: Any, leaves: list[Any]) -> Structure:
    kind: type
    keys: tuple[Any, ...]
    items: Iterable[Any]
    if isinstance(node, (list, tuple)):
        kind, keys, items = type(node), (), node
    elif isinstance(node, dict):
        kind, keys, items = dict, tuple(node), map(node.__getitem__, sorted(node))
    else:
        leaves.append(node)
        return None
    children: list[Structure] = []
    # Here and in `_build`, a call for each leaf would take most of the time.
    for item in items:
        if isinstance(item, _CONTAINERS):
            children.append(_describe(item, leaves))
        else:
            leaves.append(item)
            children.append(None)
    return kind, keys, tuple(children)


def join(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _build(structure, iter(leaves))


def _build(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    items = [_build(child, leaves) if child else next(leaves) for child in children]
    if kind is dict:
        by_key = dict(zip(sorted(keys), items, strict=True))
        return {key: by_key[key] for key in keys}
    return kind(*items) if kind is not tuple and hasattr(kind, "_fields") else kind(items)


def flatten(tree: Any) -> list[Any]:
    return split(tree)[0]


def pack_sequence_as(template: Any, leaves: Iterable[Any]) -> Any:
    return join(split(template)[1], leaves)


def map_structure(fn: Callable[..., Any], first: Any, *others: Any) -> Any:
    """`fn` of corresponding leaves, nested like `first`."""
    leaves, structure = split(first)
    if not others:
        return join(structure, [fn(leaf) for leaf in leaves])
    columns = zip(leaves, *map(flatten, others), strict=True)
    return join(structure, [fn(*column) for column in columns])
