"""`ops.linspace`, for known and unknown counts."""

import numpy as np
import pytest

import keraslite as keras
from keraslite import layers, ops


@pytest.mark.parametrize("dtype", ["int32", "float64"])
@pytest.mark.parametrize("arguments", [(0, 49, 50), (-3.1, 7.7, 9, False), (2, 5, 1), (2, 5, 0)])
def test_linspace_gives_numpys_values(arguments, dtype, backend):
    expected = np.linspace(*arguments, dtype=dtype)
    np.testing.assert_allclose(ops.linspace(*arguments, dtype=dtype), expected, rtol=1e-14)


def test_linspace_takes_an_unknown_count():
    ramp = layers.Lambda(lambda x: x + ops.linspace(0, 1, x.shape[1]))
    model = keras.Sequential([keras.Input((None,)), ramp])
    assert model(np.zeros((1, 3))).tolist() == [[0, 0.5, 1]]
