"""How XLA is asked to compile."""

import math
import threading
from collections.abc import Callable
from typing import Any

import jax
from jax.extend import core

from keraslite_jax import halves, products

# Up to this many elements, waking a second thread takes longer than an elementwise pass.
_LARGEST_SERIAL_ARRAY = 1 << 15
_NO_PASS = ("while", "scan", "dynamic_update_slice", "broadcast_in_dim")


def _options(is_small: bool = False) -> dict[str, Any]:
    # Leaving the first out keeps `materialized` effective until after fusion, as in JAX 0.11.
    skipped = ["cse_barrier_expander", *["cpu-parallel-task-assigner"] * is_small]
    is_hurried = jax.config.values.get("jax_disable_most_optimizations")
    return {
        # XLA keeps to 256-bit vectors unless told; a processor without wider ones ignores this.
        "xla_cpu_prefer_vector_width": 512,
        # At 3, LLVM unrolls a loop over up to 32 channels whole, and then fails to vectorize it.
        "xla_backend_optimization_level": 0 if is_hurried else 2,
        # The default order keeps more arrays alive, for a concurrency that seldom comes.
        "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
        # All that it gives to its YNNPACK library but convolutions, where Eigen is twice as fast.
        "xla_cpu_experimental_ynn_fusion_type": ",".join(
            f"LIBRARY_FUSION_TYPE_{kind}" for kind in ("INDIVIDUAL_DOT", "REDUCE")
        ),
        # Without it, a weight that is read and then updated in place is copied at every step.
        "xla_cpu_copy_insertion_use_region_analysis": True,
        "xla_disable_hlo_passes": ",".join(skipped),
    }


def _is_small(program: core.Jaxpr) -> bool:
    results = (x for e in program.eqns if e.primitive.name not in _NO_PASS for x in e.outvars)
    if any(math.prod(getattr(x.aval, "shape", ())) > _LARGEST_SERIAL_ARRAY for x in results):
        return False
    return all(map(_is_small, core.subjaxprs(program)))


def _has_batch(program: core.Jaxpr) -> bool:
    is_named = (
        e.params["name"] == halves.BATCH for e in program.eqns if e.primitive.name == "name"
    )
    return any(is_named) or any(map(_has_batch, core.subjaxprs(program)))


def _fastest(traced: Any, arrays: Any) -> Callable[..., Any]:
    program = traced.trace(arrays).jaxpr
    options = _options(is_small := _is_small(program.jaxpr))
    if not is_small and _has_batch(program.jaxpr):
        from keraslite_jax.halves import pair

        if by_halves := pair.compiled(program, options):
            return by_halves
    return jax.jit(traced, compiler_options=options)


def compiled(fn: Callable[..., Any]) -> Callable[..., Any]:
    if not products.on_cpu():
        return jax.jit(fn)
    traced: Any = jax.jit(fn, inline=True)
    chosen: list[Callable[..., Any]] = []
    lock = threading.Lock()

    def run(arrays: Any) -> Any:
        if not chosen:
            with lock:  # Threads that came together would each compile.
                if not chosen:
                    outputs = (function := _fastest(traced, arrays))(arrays)
                    chosen.append(function)
                    return outputs
        return chosen[0](arrays)

    return run
