"""Whether a plan is faster than the program as it is. No timing decides, so that runs repeat."""

import math

from keraslite_jax.halves.cuts import Cut
from keraslite_jax.halves.plan import Plan, Step
from keraslite_jax.halves.program import Operation

# Rough speeds of one core, a microsecond. XLA fuses several passes over bytes into one.
_FLOPS, _BYTES = 220_000, 200_000
_SWAP_MICROSECONDS, _SWAPPED_BYTES = 120, 3_000
_BRIEF_MICROSECONDS = 12
# What halving saves, as a share of one core's time, over XLA's own use of two.
_OF_PRODUCTS, _OF_PASSES, _OF_INNER_LOOPS = 0.15, 0.3, 0.4
# Each half keeps a copy of the weights and the optimizer's state.
_MOST_STATE_BYTES = 256 << 20
_PRODUCTS = ("dot_general", "conv_general_dilated")
_NO_PASS = ("broadcast_in_dim", "layout_constraint", "name", "optimization_barrier", "reshape")


def pays(plan: Plan, cores_a_half: int) -> bool:
    if sum(x.bytes for x, _ in plan.outputs) > _MOST_STATE_BYTES:
        return False
    # What is outside the loop of steps differs with their number, which must not change a result.
    bodies = (body for step in plan.steps for body in step.bodies)
    return sum(_saved(step, cores_a_half) for body in bodies for step in body.steps) > 0


def repeats_brief_products(plan: Plan, depth: int = 0) -> bool:
    """Whether a loop within the loop of steps has a product that takes little time."""
    products = (x for x, *_ in plan.steps if x and x.name in _PRODUCTS and depth > 1)
    return any(_microseconds(x) < _BRIEF_MICROSECONDS for x in products) or any(
        repeats_brief_products(body, depth + 1) for step in plan.steps for body in step.bodies
    )


def _saved(step: Step, cores: int, in_loop: bool = False) -> float:
    operation = step.operation
    if operation is None:
        size = sum(x.bytes / (1 + isinstance(share, Cut)) for x, share in step.inputs)
        return -(_SWAP_MICROSECONDS + size / _SWAPPED_BYTES) if step.is_swap else 0
    if step.bodies:
        once = sum(_saved(inner, cores, True) for body in step.bodies for inner in body.steps)
        return once * int(operation.params.get("length", 1))
    time = _microseconds(operation)
    if not any(isinstance(share, Cut) for _, share in (*step.inputs, *step.outputs)):
        return -2 * time / cores  # Both do it, and compete for memory.
    if in_loop:
        return time * _OF_INNER_LOOPS
    return time * (_OF_PRODUCTS if operation.name in _PRODUCTS else _OF_PASSES) / cores


def _microseconds(operation: Operation) -> float:
    inputs, result = operation.inputs, operation.outputs[0]
    match operation.name, operation.params.get("dimension_numbers"):
        case "dot_general", ((summed, _), _):
            depth = math.prod(inputs[0].shape[axis] for axis in summed)
        case "conv_general_dilated", (_, (_, *summed), _):
            depth = math.prod(inputs[1].shape[axis] for axis in summed)
        case "dynamic_update_slice", _:
            return inputs[1].bytes / _BYTES
        case name, _:
            largest = inputs[0] if name.startswith("reduce") else result
            return 0 if name in _NO_PASS else largest.bytes / _BYTES
    return 2 * depth * math.prod(result.shape) / _FLOPS
