"""What `RNN` asks of any cell, and the cell that is a stack of others."""

from collections.abc import Sequence
from typing import Any

from keraslite import ops
from keraslite.backend import tree
from keraslite.backend.contract.sizes import fits
from keraslite.layers.layer import Layer


def checked_cell(cell: Any) -> Any:
    has_states = isinstance(cell, Layer) and getattr(cell, "state_size", None) is not None
    if not has_states or hasattr(cell, "return_sequences"):
        raise ValueError(
            "A cell must be a Layer with a `state_size` and a `call(inputs, states)` that returns "
            f"(output, states), such as LSTMCell(8); received {cell!r}."
        )
    return cell


def initial_state_of(cell: Any, batch_size: int | None) -> Any:
    """What the cell's `get_initial_state` gives or, if it has none, zeros."""
    if hasattr(cell, "get_initial_state"):
        return cell.get_initial_state(batch_size=batch_size)
    return tree.map_structure(
        lambda size: ops.zeros((batch_size, size), cell.compute_dtype), cell.state_size
    )


def output_size_of(cell: Any) -> Any:
    return getattr(cell, "output_size", None) or tree.flatten(cell.state_size)[0]


def advance(cell: Any, inputs: Any, states: Any, training: Any) -> tuple[Any, Any]:
    """One step. The cell gets its states as a list; they come back nested and typed as given."""
    result = cell(inputs, as_list(states), training=training)
    if not tree.is_nested(result) or len(result) != 2:
        raise ValueError(f"{type(cell).__name__}.call must return a pair: (output, states).")
    before, after = tree.flatten(states), tree.flatten(result[1])
    shapes = [[state.shape for state in side] for side in (before, after)]
    if not fits(*shapes):
        raise ValueError(
            f"{type(cell).__name__} was given states of shapes {shapes[0]} but returned "
            f"{shapes[1]}. Check its `state_size`, and any `initial_state`."
        )
    cast = [ops.cast(new, old.dtype) for new, old in zip(after, before, strict=True)]
    return result[0], tree.pack_sequence_as(states, cast)


def as_list(states: Any) -> list[Any]:
    return list(states) if tree.is_nested(states) else [states]


class StackedRNNCells(Layer):
    """One cell made of several, each fed the output of the one before. `RNN([...])` makes one.

    Args:
        cells: The cells, starting with the one that gets the input.

    >>> cells = [keraslite.layers.GRUCell(6), keraslite.layers.LSTMCell(4)]
    >>> keraslite.layers.RNN(StackedRNNCells(cells))(ops.ones((2, 5, 3))).shape
    (2, 4)
    """

    def __init__(self, cells: Sequence[Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not cells:
            raise ValueError("`cells` is empty; a stack needs at least one cell.")
        self.cells = list(map(checked_cell, cells))

    @property
    def state_size(self) -> list[Any]:
        """That of each cell."""
        return [cell.state_size for cell in self.cells]

    @property
    def output_size(self) -> Any:
        """That of the last cell."""
        return output_size_of(self.cells[-1])

    def get_initial_state(self, batch_size: int | None = None) -> list[Any]:
        """That of each cell."""
        return [initial_state_of(cell, batch_size) for cell in self.cells]

    def build(self, input_shape: Any) -> None:
        for cell in self.cells:
            if not cell.built:
                cell.build(input_shape)
            input_shape = (input_shape[0], output_size_of(cell))

    def call(self, inputs: Any, states: Any, training: Any = False) -> Any:
        advanced = []
        for cell, own in zip(self.cells, states, strict=True):
            inputs, own = advance(cell, inputs, own, training)
            advanced.append(own)
        return inputs, advanced
