"""Keras's RMSNormalization drops the mask, and so does one that is loaded from its files."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from keraslite import layers
from keraslite.serialization import releases


@pytest.mark.filterwarnings("ignore:.*does not support masking")
@pytest.mark.parametrize(("release", "expected"), [(None, 1.0), ("3.16", 0.5)])
def test_the_mean_after_it_counts_padding_only_in_a_file_of_keras(backend, release, expected):
    normalize = layers.RMSNormalization()
    releases.stamp(normalize, release)
    steps = normalize(layers.Masking()(np.array([[[3.0], [0.0]]], "float32")))
    assert_allclose(layers.GlobalAveragePooling1D()(steps), [[expected]], atol=1e-5)
