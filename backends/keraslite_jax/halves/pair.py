"""Compiling a program to run by halves."""

from collections.abc import Callable

import jax
import numpy as np
from jax.extend import core

from keraslite.backend.contract import Array, Arrays
from keraslite_jax.halves import clients, cost
from keraslite_jax.halves.plan import planned
from keraslite_jax.halves.program import flattened
from keraslite_jax.halves.replay import Half
from keraslite_jax.options import compiler_options


def compiled(program: core.ClosedJaxpr) -> Callable[[Arrays], Arrays] | None:
    """`program` run by halves, or None unless that is faster."""
    # Constants would become arguments of the executable that only JAX knows of.
    hoists = jax.config.values.get("jax_use_simplified_jaxpr_constants")
    # An executable names its device, and each client has only a device 0.
    is_elsewhere = jax.device_put(np.int32(0)).device.id != 0
    if hoists or is_elsewhere or program.effects or not (cores := clients.cores_a_half()):
        return None
    plan = planned(flattened(program))
    if not cost.pays(plan, cores):
        return None

    def half(side: Array, *arrays: Array) -> Arrays:
        return Half(side, clients.swap).run(plan, arrays)

    # On one core Eigen multiplies faster, above all at odd sizes, but takes longer to start.
    options = compiler_options(ynn_products=cores > 1 or cost.repeats_brief_products(plan))
    lowered = jax.jit(half, keep_unused=True).lower(np.int32(0), *program.in_avals)
    return clients.on_both(lowered.compile(options).runtime_executable(), program.in_avals)
