"""Passing nested tensors through a backend transform, which takes flat lists of arrays."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from keraslite.backend import tree
from keraslite.backend.contract import Arrays
from keraslite.backend.selection import active
from keraslite.backend.tensor import Tensor, as_tensor, is_array


class Slot(NamedTuple):
    """Where a tensor stood, and which of its attachments follow it in the flat list."""

    masked: bool = False
    activation: tuple[str, int | None] | None = None


_PLAIN = Slot()


class Layout(NamedTuple):
    """All of a nested value but its tensors."""

    structure: tree.Structure
    leaves: tuple[Any, ...]

    def fill(self, tensors: Iterable[Tensor]) -> Any:
        """The nested value, taking from `tensors` as many as it needs."""
        supply = iter(tensors)
        leaves = [next(supply) if x is _PLAIN else _restore(x, supply) for x in self.leaves]
        return tree.join(self.structure, leaves)


def _restore(slot: object, supply: Iterator[Tensor]) -> object:
    if not isinstance(slot, Slot):
        return slot
    tensor = next(supply)
    if slot.masked or slot.activation:
        tensor = tensor.with_mask(next(supply) if slot.masked else None)
        tensor.logits = (*slot.activation, next(supply)) if slot.activation else None
    return tensor


def pack(
    value: Any, attachments: bool = True, prepare: Callable[[Any], Any] | None = None
) -> tuple[list[Tensor], Layout]:
    """Split a nested value into its tensors, with their masks and logits, and the rest."""
    leaves, structure = tree.split(value)
    tensors: list[Tensor] = []
    for position, leaf in enumerate(leaves):
        # This runs at each call of compiled code, where most leaves are such tensors.
        if type(leaf) is Tensor and leaf._keras_mask is None and leaf.logits is None:
            tensors.append(leaf)
            leaves[position] = _PLAIN
        elif leaf is not None:
            leaf = leaves[position] = prepare(leaf) if prepare else leaf
            if not is_array(leaf):
                continue
            tensor = as_tensor(leaf)
            mask, logits = (tensor._keras_mask, tensor.logits) if attachments else (None, None)
            tensors.append(tensor)
            if mask is not None:
                tensors.append(mask)
            if logits is not None:
                tensors.append(logits[2])
            leaves[position] = Slot(mask is not None, logits[:2] if logits else None)
    return tensors, Layout(structure, tuple(leaves))


def numbers_to_tensors(value: Any) -> Any:
    return tree.map_structure(lambda x: as_tensor(x) if isinstance(x, int | float) else x, value)


def unwrap(tensors: Iterable[Tensor]) -> Arrays:
    backend = active()
    return [tensor.on(backend) for tensor in tensors]


def wrap(arrays: Arrays) -> list[Tensor]:
    backend = active()
    return [Tensor(array, backend) for array in arrays]
