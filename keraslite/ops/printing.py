"""Printing tensors."""

import builtins
from typing import Any, TextIO

from numpy.typing import NDArray

from keraslite.backend import printing, tree
from keraslite.backend.tensor import HasValue
from keraslite.symbolic import has_symbolic


class _Plain:
    """Shows an array in a list or a dict as it would be shown alone."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._text = str(array)

    def __repr__(self) -> str:
        return self._text


def print(
    *values: object, sep: str = " ", end: str = "\n", file: TextIO | None = None, flush: bool = True
) -> None:
    """Python's `print`, which also shows the values of tensors in a compiled step.

    It prints each time that the step runs, in order, and never while only shapes are traced.

    Args:
        *values: Tensors, variables, lists and dicts of those, and anything else, such as labels.
            Pass a tensor by itself: in an f-string it is formatted before it has a value.
        sep: The text between two values.
        end: The text after the last one.
        file: Where to print; by default, the standard output.
        flush: Whether to flush `file` after each print.

    >>> keraslite.jit(lambda x: ops.print("sum:", ops.sum(x)))(ops.ones(3))
    sum: 3.0
    """
    if has_symbolic(values, {}):
        raise TypeError(
            "ops.print received a symbolic tensor, which has no values. Print within a layer's "
            "`call`, or within the function of a Lambda layer."
        )
    leaves, structure = tree.split(values)
    tensors = [leaf.value for leaf in leaves if isinstance(leaf, HasValue)]
    # The traced tensors themselves must not be kept alive by the compiled function.
    template = [_Plain if isinstance(leaf, HasValue) else leaf for leaf in leaves]

    def write(arrays: list[NDArray[Any]]) -> None:
        supply = map(_Plain, arrays)
        filled = [next(supply) if leaf is _Plain else leaf for leaf in template]
        builtins.print(*tree.join(structure, filled), sep=sep, end=end, file=file, flush=flush)

    printing.show(tensors, write)
