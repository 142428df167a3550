"""Large arrays take a path of their own through sine and cosine on JAX."""

import numpy as np
import pytest

import keraslite
from keraslite import ops


@pytest.mark.parametrize("reach", [1e-3, 7, 999, 1e6])
def test_values_and_slopes_are_within_rounding(backend, reach):
    x = np.linspace(-reach, reach, 20_001, dtype="float32")
    waves = keraslite.jit(
        lambda x: (ops.sin(x), ops.cos(x), ops.grad(ops.sin)(x), ops.grad(ops.cos)(x))
    )
    sine, cosine = np.sin(x.astype("float64")), np.cos(x.astype("float64"))
    for actual, expected in zip(waves(x), (sine, cosine, cosine, -sine), strict=True):
        np.testing.assert_allclose(
            actual, expected, rtol=0, atol=2.5e-7 * min(reach, 1) if expected is sine else 2.5e-7
        )
