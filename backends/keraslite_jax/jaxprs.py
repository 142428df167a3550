"""Reading traced programs: their constants, and guesses at how XLA will run them."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from keraslite_jax.accumulation import is_half

_PRODUCTS = ("dot_general", "conv_general_dilated")
# XLA stores the operands and results of these. It may fuse all else into its users.
_UNFUSED = (*_PRODUCTS, "optimization_barrier")
# These make no pass over the whole of their results.
_NO_PASS = ("while", "scan", "dynamic_update_slice", "broadcast_in_dim")


def _inner_programs(equation: Any) -> Iterator[Any]:
    """The jaxprs of a loop, a branch or a call."""
    for value in equation.params.values():
        yield from (
            x for x in (value if isinstance(value, tuple) else [value]) if hasattr(x, "eqns")
        )


def _equations(program: Any) -> Iterator[Any]:
    for equation in program.eqns:
        yield equation
        for inner in _inner_programs(equation):
            yield from _equations(inner)


def constants(program: Any) -> Iterator[Any]:
    """The arrays that the program holds. JAX keeps them in lists or as operands, by release."""
    yield from getattr(program, "consts", ())
    operands = (x for equation in program.eqns for x in equation.invars)
    for x in (*operands, *getattr(program, "jaxpr", program).outvars):
        if hasattr(x, "val") and _size(x) > 1:
            yield x.val
    for equation in program.eqns:
        for inner in _inner_programs(equation):
            yield from constants(inner)


def wiring(program: Any) -> Iterator[tuple[str, list[int]]]:
    """Which values each operation reads, and which are the results, numbered as they are made."""
    own = getattr(program, "jaxpr", program)
    made = (x for equation in own.eqns for x in equation.outvars)
    numbers = {id(x): n for n, x in enumerate((*own.constvars, *own.invars, *made))}
    for equation in own.eqns:
        yield equation.primitive.name, [numbers.get(id(x), -1) for x in equation.invars]
        for inner in _inner_programs(equation):
            yield from wiring(inner)
    yield "results", [numbers.get(id(x), -1) for x in own.outvars]


def _size(variable: Any) -> int:
    return math.prod(getattr(variable.aval, "shape", ()))


def largest_pass(program: Any) -> int:
    """The most elements that one operation computes."""
    passes = (x for x in _equations(program) if x.primitive.name not in _NO_PASS)
    return max((_size(result) for x in passes for result in x.outvars), default=0)


def largest_factor(program: Any) -> int:
    """The most elements in an operand of a matrix product or a convolution."""
    products = (x for x in _equations(program) if x.primitive.name in _PRODUCTS)
    return max((_size(operand) for x in products for operand in x.invars), default=0)


def _is_unfused(equation: Any) -> bool:
    inner = (x for program in _inner_programs(equation) for x in program.eqns)
    return equation.primitive.name in _UNFUSED or any(map(_is_unfused, inner))


def _needed(program: Any, results: set[int]) -> list[Any]:
    """The operations that the results depend on. JAX also traces gradients that nobody uses."""
    needed, used = [], set(results)
    for equation in reversed(program.eqns):
        if not used.isdisjoint(map(id, equation.outvars)):
            needed.append(equation)
            used.update(map(id, equation.invars))
    return needed[::-1]


def _temporaries(program: Any, fewest_elements: int) -> Iterator[tuple[int, int, int]]:
    """The bytes of each large array stored on the way, when it is made, and its last use."""
    results = set(map(id, getattr(program, "jaxpr", program).outvars))
    equations = _needed(program, results)
    unfused = filter(_is_unfused, equations)
    stored = {id(x) for equation in unfused for x in (*equation.invars, *equation.outvars)}
    # XLA computes a sigmoid only once, so each SiLU keeps one for its gradient.
    stored |= {id(x.outvars[0]) for x in equations if x.primitive.name == "logistic"}
    # A named value, such as an operand that a convolution saves, is the array that it names.
    for alias in (x for x in equations if x.primitive.name == "name"):
        if id(alias.outvars[0]) in stored:
            stored.remove(id(alias.outvars[0]))
            stored.add(id(alias.invars[0]))
    last_use = defaultdict[int, int](int)
    for time, equation in reversed(list(enumerate(equations))):
        until = time
        for x in equation.outvars:
            if _size(x) < fewest_elements or id(x) in results:
                continue
            if id(x) not in stored:
                # A fused value is computed where it is used, so its operands must last as long.
                until = max(until, last_use[id(x)])
            elif last_use[id(x)]:
                # XLA computes 16-bit floats in float32, and often stores them so.
                width = 4 if is_half(x.aval) else x.aval.dtype.itemsize
                yield _size(x) * width, time, last_use[id(x)]
        for x in equation.invars:
            last_use[id(x)] = max(last_use[id(x)], until)


def buffer_sizes(program: Any, fewest_elements: int) -> list[int]:
    """The bytes of buffers that hold the large temporaries of the program, or of a loop in it.

    As in XLA, the largest array comes first, and each takes a buffer that is free for its life.
    """
    sizes: list[int] = []
    # For each buffer, a bit for each operation during which it is taken.
    taken: list[int] = []
    for size, start, stop in sorted(_temporaries(program, fewest_elements), reverse=True):
        life = (1 << stop) - (1 << start)
        index = next((i for i in reversed(range(len(taken))) if not taken[i] & life), None)
        if index is None:
            sizes.append(size)
            taken.append(life)
        else:
            taken[index] |= life
    loops = (x for x in program.eqns if x.primitive.name == "while")
    bodies = (x for loop in loops for x in _inner_programs(loop))
    return max([sizes, *(buffer_sizes(x, fewest_elements) for x in bodies)], key=sum)
