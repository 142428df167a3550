import pytest

import keraslite
from tests.support import BACKENDS


@pytest.fixture(autouse=True)
def _on_jax():
    if "jax" not in BACKENDS:
        pytest.skip("needs the JAX backend")
    with keraslite.config.set_backend("jax"):
        if keraslite.distribution.list_devices()[0] != "cpu:0":
            pytest.skip("concerns programs for the CPU")
        yield
