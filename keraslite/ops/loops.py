"""Loops and choices, composed from `scan` and `cond`, so they compile and have gradients.

Common arguments:
    f, function: Takes one row, and returns tensors of the same shapes each time.
    xs, elements: A tensor, or nested tensors with first axes of one length.
"""

from collections.abc import Callable, Sequence
from typing import Any

from keraslite.backend import checks
from keraslite.backend.frames import Mode, mode
from keraslite.backend.packing import numbers_to_tensors
from keraslite.backend.tensor import as_tensor
from keraslite.hints import Tensors
from keraslite.ops.creation import arange
from keraslite.ops.transforms import cond as choose
from keraslite.ops.transforms import scan
from keraslite.symbolic import operation


@operation
def fori_loop(
    lower: Any, upper: Any, body_fun: Callable[[Any, Any], Any], init_val: Any
) -> Tensors:
    """`value = body_fun(i, value)` for i from `lower` up to `upper`, which must not be traced.

    Args:
        lower: The first value of `i`.
        upper: The limit of `i`, which is not included.
        body_fun: Takes `i` and the value, and returns the next value, with the same shapes.
        init_val: The first value, which may be nested.
    """
    return scan(lambda value, i: (body_fun(i, value), None), init_val, arange(lower, upper))[0]


@operation
def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Any,
    maximum_iterations: int | None = None,
) -> Tensors:
    """`loop_vars = body(*loop_vars)` while `cond(*loop_vars)` holds.

    Compiled code needs `maximum_iterations`.

    Args:
        cond: Takes the variables, and returns whether to go on, as a scalar.
        body: Takes the variables, and returns their next values, with the same shapes.
        loop_vars: The first values: a tensor, or a list or tuple of them.
        maximum_iterations: The most rounds to run.
    """
    several = isinstance(loop_vars, list | tuple)

    def advance(values: tuple[Any, ...]) -> tuple[Any, ...]:
        result = body(*values)
        return tuple(result) if several and isinstance(result, list | tuple) else (result,)

    def step(values: tuple[Any, ...], _: None) -> tuple[Any, None]:
        return choose(cond(*values), lambda: advance(values), lambda: values), None

    values = numbers_to_tensors(tuple(loop_vars) if several else (loop_vars,))
    if mode() is Mode.EAGER:
        steps = 0
        while steps != maximum_iterations and cond(*values):
            values, steps = advance(values), steps + 1
    elif maximum_iterations is None:
        raise ValueError("In compiled code, while_loop needs `maximum_iterations`.")
    else:
        values, _ = scan(step, values, length=maximum_iterations)
    return values if several else values[0]


@operation
def map(f: Callable[[Any], Any], xs: Any) -> Tensors:
    """`f` of each row of `xs`, stacked. `xs` and the results may be nested."""
    return scan(lambda _, row: (None, f(row)), None, xs)[1]


@operation
def vectorized_map(function: Callable[[Any], Any], elements: Any) -> Tensors:
    """The same as `map`: the rows are computed one after another."""
    return map(function, elements)


@operation
def switch(index: Any, branches: Sequence[Callable[..., Any]], *operands: Any) -> Tensors:
    """`branches[index](*operands)`, for an index that may be traced.

    Args:
        index: An integer scalar that picks a branch.
        branches: Functions whose results have the same shapes.
        *operands: The arguments of the branch.
    """
    count = len(branches)
    index = checks.as_indices(as_tensor(index), count, "index", f"there are {count} branches")

    def from_branch(first: int) -> Any:
        if first == count - 1:
            return branches[first](*operands)
        return choose(
            index == first, lambda: branches[first](*operands), lambda: from_branch(first + 1)
        )

    return from_branch(0)
