"""XLA's options for keraslite's own programs on a CPU."""

import platform
from typing import Any

import jax

# Elsewhere, Eigen's products were not measured against YNNPACK's.
_MAY_USE_EIGEN = (platform.system(), platform.machine()) == ("Linux", "x86_64")


def compiler_options(is_small: bool = False, ynn_products: bool = True) -> dict[str, Any]:
    # Leaving the first out keeps `materialized` effective until after fusion, as in JAX 0.11.
    skipped = ["cse_barrier_expander", *["cpu-parallel-task-assigner"] * is_small]
    kinds = [*["INDIVIDUAL_DOT"] * (ynn_products or not _MAY_USE_EIGEN), "REDUCE"]
    is_hurried = jax.config.values.get("jax_disable_most_optimizations")
    return {
        # XLA keeps to 256-bit vectors unless told; a processor without wider ones ignores this.
        "xla_cpu_prefer_vector_width": 512,
        # At 3, LLVM unrolls a loop over up to 32 channels whole, and then fails to vectorize it.
        "xla_backend_optimization_level": 0 if is_hurried else 2,
        # The default order keeps more arrays alive, for a concurrency that seldom comes.
        "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
        # All that it gives to its YNNPACK library but convolutions, where Eigen is twice as fast.
        "xla_cpu_experimental_ynn_fusion_type": ",".join(f"LIBRARY_FUSION_TYPE_{x}" for x in kinds),
        # Without it, a weight that is read and then updated in place is copied at every step.
        "xla_cpu_copy_insertion_use_region_analysis": True,
        "xla_disable_hlo_passes": ",".join(skipped),
    }
