"""How XLA is asked to compile."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from keraslite_jax import products


@functools.cache
def _options() -> dict[str, Any]:
    wishes = {
        # XLA keeps to 256-bit vectors unless told; a processor without wider ones ignores this.
        "xla_cpu_prefer_vector_width": 512,
        # All that it gives to its YNNPACK library but convolutions, where Eigen is twice as fast.
        "xla_cpu_experimental_ynn_fusion_type": ",".join(
            f"LIBRARY_FUSION_TYPE_{kind}" for kind in ("INDIVIDUAL_DOT", "REDUCE")
        ),
        # Without it, a weight that is read and then updated in place is copied at every step.
        "xla_cpu_copy_insertion_use_region_analysis": True,
        # Keeps `materialized` effective until after fusion, as JAX 0.11 does by itself.
        "xla_disable_hlo_passes": "cse_barrier_expander",
    }
    return wishes if products.on_cpu() else {}


def compiled(fn: Callable[..., Any]) -> Callable[..., Any]:
    return jax.jit(fn, compiler_options=_options())
