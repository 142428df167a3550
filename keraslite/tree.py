"""Nested lists, tuples and dicts, and the leaves within them.

Named tuples, deques, and ordered and default dicts are containers too, and keep their type.
Anything else is a leaf, None included. A dict is visited in the order of its sorted keys; an
`OrderedDict`, in its own.

Common arguments:
    structure: A container, nested to any depth, or a single leaf.
"""

import contextlib
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, TypeAlias

# The indices and keys that lead from the root of a structure to one of its parts.
Path: TypeAlias = tuple[Hashable, ...]
Nested: TypeAlias = Any

_CONTAINERS = (list, tuple, dict, deque)


def is_nested(structure: Nested) -> bool:
    """Whether `structure` is a container, even an empty one, and not a leaf."""
    return isinstance(structure, _CONTAINERS)


def _keys(node: Nested) -> Iterable[Any]:
    if not isinstance(node, dict):
        return range(len(node))
    if isinstance(node, OrderedDict):
        return node
    try:
        return sorted(node)
    except TypeError:  # Keys of several types are grouped by type.
        pass
    try:
        return sorted(node, key=lambda key: (type(key).__module__, type(key).__qualname__, key))
    except TypeError:
        return node


def _kind(node: Nested) -> type | None:
    """What the same place in another structure must be. A layer's tracked list is still a list."""
    if isinstance(node, tuple) and hasattr(node, "_fields"):
        return type(node)
    return next((kind for kind in (list, tuple, dict, deque) if isinstance(node, kind)), None)


def _rebuilt(node: Nested, items: dict[Any, Nested]) -> Nested:
    """A container like `node`, which holds `items` under the same keys or indices."""
    if isinstance(node, dict):
        ordered = {key: items[key] for key in node}
        if isinstance(node, defaultdict):
            return defaultdict(node.default_factory, ordered)
        return OrderedDict(ordered) if isinstance(node, OrderedDict) else ordered
    if isinstance(node, deque):
        return deque(items.values(), node.maxlen)
    kind: Any = _kind(node)
    return kind(*items.values()) if hasattr(kind, "_fields") else kind(items.values())


def _walk(node: Nested, path: Path) -> Iterator[tuple[Path, Any]]:
    if not is_nested(node):
        yield path, node
        return
    for key in _keys(node):
        yield from _walk(node[key], (*path, key))


def _collect(node: Nested, leaves: list[Any]) -> list[Any]:
    for item in map(node.__getitem__, _keys(node)) if isinstance(node, dict) else node:
        if isinstance(item, _CONTAINERS):
            _collect(item, leaves)
        else:
            leaves.append(item)
    return leaves


def flatten(structure: Nested) -> list[Any]:
    """The leaves, in order.

    >>> flatten({"b": [1, (2, 3)], "a": None})
    [None, 1, 2, 3]
    """
    return _collect([structure], [])


def flatten_with_path(structure: Nested) -> list[tuple[Path, Any]]:
    """Each leaf in order, as a pair of the indices and keys that lead to it, and the leaf."""
    return list(_walk(structure, ()))


def _described(node: Nested) -> str:
    if not is_nested(node):
        return "a leaf"
    content = f"the keys {list(node)}" if isinstance(node, dict) else f"{len(node)} item(s)"
    return f"a {type(node).__name__} with {content}"


def _require_alike(first: Nested, other: Nested, path: Path) -> None:
    kind = _kind(first)
    if kind is _kind(other) and (
        kind is None or (first.keys() == other.keys() if kind is dict else len(first) == len(other))
    ):
        return
    place = "".join(f"[{key!r}]" for key in path) or "the root"
    raise ValueError(
        f"The structures differ at {place}: one has {_described(first)}, and another "
        f"{_described(other)}."
    )


def _each(func: Callable[[Any], Any], node: Nested) -> Nested:
    """`_mapped` for one structure, which needs no comparing and no paths."""
    kind: Any = type(node)
    if kind is list or kind is tuple:
        # A call for each leaf would take most of the time.
        return kind([_each(func, x) if isinstance(x, _CONTAINERS) else func(x) for x in node])
    if not isinstance(node, _CONTAINERS):
        return func(node)
    items: dict[Any, Nested] = dict(node) if kind is dict else {}
    for key in _keys(node):
        items[key] = _each(func, x) if isinstance(x := node[key], _CONTAINERS) else func(x)
    return items if kind is dict else _rebuilt(node, items)


def _mapped(func: Callable[..., Any], nodes: tuple[Nested, ...], path: Path) -> Nested:
    first = nodes[0]
    if len(nodes) == 1:
        return _each(func, first)
    for other in nodes[1:]:
        _require_alike(first, other, path)
    if not is_nested(first):
        return func(*nodes)
    items = {
        key: _mapped(func, tuple([node[key] for node in nodes]), (*path, key))
        for key in _keys(first)
    }
    return _rebuilt(first, items)


def map_structure(
    func: Callable[..., Any], *structures: Nested, none_is_leaf: bool = True
) -> Nested:
    """`func` of the leaves at each place, nested like the first structure.

    Args:
        func: Takes one leaf from each structure.
        *structures: One or more, which must be nested alike.
        none_is_leaf: If false, `func` is not called for None, which stays. The other structures
            must then have None at the same places.

    >>> map_structure(max, {"a": [1, 5]}, {"a": [2, 3]})
    {'a': [2, 5]}
    """
    if not structures:
        raise ValueError("map_structure needs at least one structure.")

    def unless_none(*leaves: Any) -> Any:
        nones = sum(leaf is None for leaf in leaves)
        if 0 < nones < len(leaves):
            raise ValueError("The structures differ: one has None where another has a leaf.")
        return None if nones else func(*leaves)

    return _mapped(func if none_is_leaf else unless_none, structures, ())


def assert_same_structure(a: Nested, b: Nested, check_types: bool | None = None) -> None:
    """Raise a ValueError that names the first place where two structures are nested differently.

    Args:
        a, b: The structures. Their leaves are not compared.
        check_types: Has no effect, as in Keras: a list never matches a tuple.
    """
    _mapped(lambda *_: None, (a, b), ())


def pack_sequence_as(structure: Nested, flat_sequence: Iterable[Any]) -> Nested:
    """`structure` with other leaves: the inverse of `flatten`.

    Args:
        flat_sequence: A new leaf for each of `flatten(structure)`.
    """
    leaves = list(flat_sequence)
    unused = leaves[::-1]
    with contextlib.suppress(IndexError):
        packed = _each(lambda _: unused.pop(), structure)
        if not unused:
            return packed
    amount, count = "many" if unused else "few", len(flatten(structure))
    raise ValueError(f"Too {amount} leaves: the structure has {count}; received {len(leaves)}.")
