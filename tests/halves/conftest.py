import pytest

import keraslite
from keraslite_jax import compiler
from keraslite_jax.halves import clients, cost
from tests.support import BACKENDS


@pytest.fixture(autouse=True)
def _on_jax():
    if "jax" not in BACKENDS or not clients.cores_a_half():
        pytest.skip("needs JAX, and two cores that threads can be kept to")
    with keraslite.config.set_backend("jax"):
        if keraslite.distribution.list_devices()[0] != "cpu:0":
            pytest.skip("only a CPU runs halves")
        yield


@pytest.fixture
def plans(monkeypatch):
    """Makes even tiny steps run by halves, and collects their plans."""
    seen = []
    monkeypatch.setattr(compiler, "_is_small", lambda _: False)
    monkeypatch.setattr(cost, "pays", lambda plan, _: seen.append(plan) or True)
    return seen
