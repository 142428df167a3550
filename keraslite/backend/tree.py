"""Nested lists, tuples and dicts. Dicts are visited in sorted key order, as in Keras."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

# None for a leaf; otherwise the container's type, its keys, and the structures of its items.
Structure: TypeAlias = tuple[Any, tuple[Any, ...], tuple[Any, ...]] | None


def is_nested(value: object) -> bool:
    return isinstance(value, list | tuple | dict)


def split(tree: Any) -> tuple[list[Any], Structure]:
    """The leaves of `tree`, and a hashable description from which `join` rebuilds it."""
    leaves: list[Any] = []
    return leaves, _describe(tree, leaves)


def _describe(node: Any, leaves: list[Any]) -> Structure:
    if isinstance(node, (list, tuple)):
        return type(node), (), tuple([_describe(item, leaves) for item in node])
    if isinstance(node, dict):
        return dict, tuple(node), tuple([_describe(node[key], leaves) for key in sorted(node)])
    leaves.append(node)
    return None


def join(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _build(structure, iter(leaves))


def _build(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    items = [_build(child, leaves) for child in children]
    if kind is dict:
        by_key = dict(zip(sorted(keys), items, strict=True))
        return {key: by_key[key] for key in keys}
    return kind(*items) if hasattr(kind, "_fields") else kind(items)


def flatten(tree: Any) -> list[Any]:
    return split(tree)[0]


def pack_sequence_as(template: Any, leaves: Iterable[Any]) -> Any:
    return join(split(template)[1], leaves)


def map_structure(fn: Callable[..., Any], first: Any, *others: Any) -> Any:
    """`fn` of corresponding leaves, nested like `first`."""
    leaves, structure = split(first)
    columns = zip(leaves, *map(flatten, others), strict=True)
    return join(structure, [fn(*column) for column in columns])
