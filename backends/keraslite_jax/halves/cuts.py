"""How each of XLA's operations can run on half of an array.

A rule labels the axes of the operands and of the result, as `einsum` does. Axes with one label are
cut together, and None marks an axis that must stay whole. What has no rule runs whole.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np

from keraslite.backend.contract import Array, Shape
from keraslite_jax.halves.program import Operation, Value


class Cut(NamedTuple):
    """An axis, seen as `(runs, 2, rest)`. There are several runs once others merge into it."""

    axis: int
    runs: int = 1


class Partial(NamedTuple):
    """Each half has the whole shape, and the two are still to be combined."""

    combine: Callable[[Array, Array], Array]


# How much of a value each half has. None is all of it.
Share: TypeAlias = Cut | Partial | None
Labels: TypeAlias = Sequence[Hashable]


class Division(NamedTuple):
    operands: list[Share]
    result: Share


class _Rule(NamedTuple):
    operands: Sequence[Labels]
    result: Labels
    # Joins the halves' results, if the label that is cut is not among the result's.
    combine: Callable[[Array, Array], Array] | None = None


ELEMENTWISE = frozenset(
    "abs acos add add_any and bitcast_convert_type clamp convert_element_type copy cos div eq erf "  # noqa: SIM905
    "exp expm1 floor ge gt integer_pow is_finite layout_constraint le log log1p logistic lt max "
    "min mul name ne neg not one_minus_square optimization_barrier or pow rem round rsqrt "
    "select_n shift_left shift_right_arithmetic shift_right_logical sign sin sqrt square "
    "stop_gradient sub tanh xor".split()
)
_REDUCTIONS = {
    "reduce_sum": jnp.add,
    "reduce_prod": jnp.multiply,
    "reduce_max": jnp.maximum,
    "reduce_min": jnp.minimum,
    "reduce_or": jnp.bitwise_or,
    "reduce_and": jnp.bitwise_and,
    "argmax": None,
}


def given_operand(operation: Operation, position: int, cut: Cut) -> Division | None:
    """How `operation` runs where one operand is cut, or None if it cannot."""
    if operation.name == "reshape":
        after = _reshaped(operation, cut, operation.inputs[0], operation.outputs[0])
        return after and Division([cut], after)
    rule = _rule(operation)
    return rule and _divided(rule, rule.operands[position][cut.axis], cut)


def given_result(operation: Operation, cut: Cut) -> Division | None:
    """How `operation` gives only half of its result, or None if it cannot."""
    if operation.name == "reshape":
        before = _reshaped(operation, cut, operation.outputs[0], operation.inputs[0])
        return before and Division([before], cut)
    rule = _rule(operation)
    return rule and _divided(rule, rule.result[cut.axis], cut)


def halved(shape: Sequence[int], share: Share) -> Shape:
    return tuple(
        n // 2 if isinstance(share, Cut) and i == share.axis else n for i, n in enumerate(shape)
    )


def halved_params(operation: Operation, division: Division) -> dict[str, Any]:
    first = next(iter(division.operands), None)
    shares = {"shape": division.result, "new_sizes": division.result}
    shares |= {"limit_indices": first, "slice_sizes": first}
    return {
        name: halved(value, shares[name]) if name in shares else value
        for name, value in operation.params.items()
    }


def _divided(rule: _Rule, label: Hashable, cut: Cut) -> Division | None:
    def share(labels: Labels) -> Cut | None:
        return Cut(labels.index(label), cut.runs) if label in labels else None

    result = share(rule.result) or (rule.combine and Partial(rule.combine))
    if label is None or result is None:
        return None
    return Division(list(map(share, rule.operands)), result)


def _reshaped(operation: Operation, cut: Cut, before: Value, after: Value) -> Cut | None:
    runs = math.prod(before.shape[: cut.axis]) * cut.runs
    if operation.params["dimensions"] is not None or not before.bytes:
        return None
    for axis, size in enumerate(after.shape):
        if size % (2 * runs) == 0:
            return Cut(axis, runs)
        if runs % size:
            break
        runs //= size
    return None


def _rule(operation: Operation) -> _Rule | None:
    name, params = operation.name, operation.params
    shapes, result = [x.shape for x in operation.inputs], operation.outputs[0].shape
    axes = range(len(shapes[0] if shapes else result))

    def all_but(*blocked: int) -> _Rule:
        """For operands that are scalars, or of the result's rank and broadcast to it."""
        labels = [None if axis in blocked else axis for axis in range(len(result))]
        sized = ([labels[i] if n == result[i] else None for i, n in enumerate(x)] for x in shapes)
        return _Rule(list(sized), labels)

    def resized(shape: Shape) -> list[int]:
        return [axis for axis in axes if shape[axis] != shapes[0][axis]]

    if name in ELEMENTWISE:
        is_plain = len(operation.outputs) == 1 and all(len(x) in (0, len(result)) for x in shapes)
        return all_but() if is_plain else None
    if name in _REDUCTIONS:
        return _Rule([axes], [a for a in axes if a not in params["axes"]], _REDUCTIONS[name])
    match name:
        case "transpose":
            return _Rule([axes], params["permutation"])
        case "squeeze":
            return _Rule([axes], [axis for axis in axes if axis not in params["dimensions"]])
        case "unstack":
            return _Rule([axes], [axis for axis in axes if axis != params["axis"]])
        case "stack":
            return _Rule(
                [axes] * len(shapes), [*axes[: params["axis"]], None, *axes[params["axis"] :]]
            )
        case "broadcast_in_dim":
            pairs = zip(params["broadcast_dimensions"], shapes[0], strict=True)
            return _Rule([[a if n == result[a] else None for a, n in pairs]], range(len(result)))
        case "slice" | "dynamic_slice":
            return all_but(*resized(result))
        case "dynamic_update_slice":
            return all_but(*resized(shapes[1]))
        case "pad":
            return all_but(*(a for a in axes if any(params["padding_config"][a])))
        case "concatenate" | "sort" | "iota":
            return all_but(params["dimension"])
        case "split" | "cumsum":
            return all_but(params["axis"])
        case "rev":
            return all_but(*params["dimensions"])
        case "dot_general":
            return _product(len(shapes[0]), len(shapes[1]), params["dimension_numbers"])
        case "conv_general_dilated":
            return _convolution(params)
        case "gather" | "scatter-add":
            return _by_row(operation)
    return None


def _product(left: int, right: int, numbers: Any) -> _Rule:
    labels = [[(side, axis) for axis in range(rank)] for side, rank in enumerate((left, right))]
    summed, stacked = numbers
    for first, second in (*zip(*summed, strict=True), *zip(*stacked, strict=True)):
        labels[1][second] = labels[0][first]
    free = [x for side in labels for x in side if (x in labels[0]) != (x in labels[1])]
    return _Rule(labels, [*(labels[0][axis] for axis in stacked[0]), *free], jnp.add)


def _convolution(params: dict[str, Any]) -> _Rule | None:
    if (params["feature_group_count"], params["batch_group_count"]) != (1, 1):
        return None
    names = ("batch", "channels"), ("filters", "channels"), ("batch", "filters")
    x, kernel, result = (
        [dict(zip(layout, pair, strict=False)).get(axis) for axis in range(len(layout))]
        for layout, pair in zip(params["dimension_numbers"], names, strict=True)
    )
    return _Rule([x, kernel], result, jnp.add)


def _by_row(operation: Operation) -> _Rule | None:
    """Taking whole rows of a table, or adding to them."""
    table, indices, *updates = operation.inputs
    rows = updates[0] if updates else operation.outputs[0]
    places, rest = range(len(indices.shape) - 1), range(1 - len(table.shape), 0)
    window = tuple(len(rows.shape) + axis for axis in rest)
    numbers = tuple(map(tuple, operation.params["dimension_numbers"]))
    if numbers != (window, (0,), (0,), (), ()) or rows.shape[len(places) :] != table.shape[1:]:
        return None
    labels = [None, *rest], [*places, None], [*places, *rest]
    if not updates:
        return _Rule(labels[:2], labels[2])
    # The halves swap whichever is less: their sums, or the rows.
    is_summed = _is_zeros(table) and table.bytes <= rows.bytes
    return _Rule(labels, labels[0], jnp.add if is_summed else None)


def _is_zeros(x: Value) -> bool:
    if x.source is not None and x.source.name == "broadcast_in_dim":
        return _is_zeros(x.source.inputs[0])
    return x.constant is not None and not np.any(x.constant)
