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


class Layout(NamedTuple):
    """All of a nested value but its tensors."""

    structure: tree.Structure
    leaves: tuple[Any, ...]

    def fill(self, tensors: Iterable[Tensor]) -> Any:
        """The nested value, taking from `tensors` as many as it needs."""
        supply = iter(tensors)
        return tree.join(
            self.structure,
            [_restore(leaf, supply) if type(leaf) is Slot else leaf for leaf in self.leaves],
        )


def _restore(slot: Slot, supply: Iterator[Tensor]) -> Tensor:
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
    leaves = list(map(prepare, leaves)) if prepare else leaves
    tensors: list[Tensor] = []
    for position, leaf in enumerate(leaves):
        if is_array(leaf):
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
