"""The JAX backend: a thin mapping of the contract onto jax.numpy, lax and jit."""

try:
    from keraslite_jax.backend import JaxBackend as JaxBackend
except ModuleNotFoundError as error:
    if error.name not in ("jax", "jaxlib"):
        raise
    raise ImportError(
        "JAX is not installed (run `pip install jax`, or install keraslite with its [jax] extra)"
    ) from error
