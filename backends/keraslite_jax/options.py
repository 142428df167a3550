"""XLA's options for keraslite's own programs on a CPU.

They change only speed, and XLA may rename or drop any of them. One that it refuses is left out.
"""

import platform
from typing import TypeAlias

import jax
import numpy as np

Options: TypeAlias = dict[str, str | int | bool]

# What JAX raises for an unknown option or value.
REFUSALS = (jax.errors.JaxRuntimeError, ValueError, TypeError)
# Elsewhere, Eigen's products were not measured against YNNPACK's.
_MAY_USE_EIGEN = (platform.system(), platform.machine()) == ("Linux", "x86_64")

_is_accepted: dict[tuple[str, str | int | bool], bool] = {}


def for_program(
    is_small: bool, is_inference: bool, is_tiny: bool = False, is_large: bool = False
) -> Options:
    """In a small program every result is small. In a tiny one, so are the factors of products.

    A large one has a workspace.
    """
    # Leaving the first out keeps `materialized` effective until after fusion, as in JAX 0.11.
    skipped = ["cse_barrier_expander", *["cpu-parallel-task-assigner"] * is_small]
    # Inference keeps each core busy with batches of its own, and there Eigen's products are faster.
    # So are small products, once Eigen is kept from looking for other threads.
    is_serial = _MAY_USE_EIGEN and is_tiny
    uses_eigen = is_serial or (_MAY_USE_EIGEN and is_inference and not is_small)
    kinds = ["REDUCE"] if uses_eigen else ["INDIVIDUAL_DOT", "REDUCE"]
    is_hurried = jax.config.values.get("jax_disable_most_optimizations")
    return {
        # XLA keeps to 256-bit vectors unless told; a processor without wider ones ignores this.
        "xla_cpu_prefer_vector_width": 512,
        # At 3, LLVM unrolls a loop over up to 32 channels whole, and then fails to vectorize it.
        "xla_backend_optimization_level": 0 if is_hurried else 2,
        # All that it gives to its YNNPACK library but convolutions, where Eigen is twice as fast.
        "xla_cpu_experimental_ynn_fusion_type": ",".join(f"LIBRARY_FUSION_TYPE_{x}" for x in kinds),
        # Without it, a weight that is read and then updated in place is copied at every step.
        "xla_cpu_copy_insertion_use_region_analysis": True,
        "xla_disable_hlo_passes": ",".join(skipped),
        # The default order keeps more arrays alive, for a concurrency that seldom comes.
        **({"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"} if is_large else {}),
        **({"xla_cpu_multi_thread_eigen": False} if is_serial else {}),
    }


def without_refused(options: Options) -> Options:
    """`options`, less those that `find_refused` has found."""
    return dict(option for option in options.items() if _is_accepted.get(option, True))


def find_refused(options: Options) -> bool:
    """Try each option on an empty program, once in a process. True if XLA refuses any."""
    for name, value in options.items() - _is_accepted.keys():
        try:
            jax.jit(lambda x: x, compiler_options={name: value}).lower(np.float32(0)).compile()
        except REFUSALS:
            _is_accepted[name, value] = False
        else:
            _is_accepted[name, value] = True
    return without_refused(options) != options
