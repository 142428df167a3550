"""Only so many programs stay loaded, and the others come back without being compiled again."""

import gc
import os
import subprocess
import sys
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import keraslite
from keraslite import ops
from keraslite_jax import compiler, residency


@pytest.fixture
def compiled_rows(monkeypatch):
    """Starts with no program loaded, and collects the batch size of each compilation."""
    rows, compile_ = [], compiler._compile

    def noting(fn, arrays, *rest):
        rows.append(len(arrays[-1]))
        return compile_(fn, arrays, *rest)

    monkeypatch.setattr(compiler, "_compile", noting)
    monkeypatch.setattr(residency, "_loaded", weakref.WeakSet())
    return rows


def run_epochs(sizes, epochs):
    total = keraslite.Variable(np.zeros((), "int64"), dtype="int64")
    add = keraslite.jit(lambda x: total.assign_add(ops.sum(ops.cast(x, "int64") * 2**33)))
    for _ in range(epochs):
        for size in sizes:
            add(np.ones(size, "int32"))
    assert_array_equal(total.numpy(), epochs * sum(sizes) * 2**33)
    return add


def test_unloaded_programs_are_not_compiled_again(compiled_rows, monkeypatch):
    monkeypatch.setattr(residency, "MOST_LOADED", 2)
    function = run_epochs([1, 2, 3, 4], epochs=3)
    assert (function.compilations, compiled_rows) == (4, [1, 2, 3, 4])
    assert len(residency._loaded) == 2


def test_most_programs_of_a_long_cycle_stay_and_the_rest_are_compiled_if_they_cannot_be_stored(
    compiled_rows, monkeypatch
):
    monkeypatch.setattr(residency, "MOST_LOADED", 10)
    monkeypatch.setattr(residency, "stored", lambda *_: None)
    run_epochs(range(1, 12), epochs=9)
    # Unloading the idlest would compile at each of the 99 steps. About 27 are expected.
    assert 11 + 8 <= len(compiled_rows) < 55


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_unloading_gives_mappings_back(compiled_rows, monkeypatch):
    def mappings_after(sizes):
        functions.append(run_epochs(sizes, epochs=1))
        return residency._mappings()

    functions = []
    gc.collect()
    first, second = mappings_after(range(2, 6)), mappings_after(range(6, 18))
    monkeypatch.setattr(residency, "MOST_MAPPINGS", second - 1)
    third = mappings_after(range(18, 30))
    assert third - second < (second - first) / 2


SCRIPT = """
import numpy as np, keraslite
from keraslite_jax import disk_cache, residency
residency.MOST_LOADED, disk_cache.FEWEST_SECONDS = 2, 0
double = keraslite.jit(lambda x: keraslite.ops.sum(x * 2))
print([int(double(np.ones(size, "float32"))) for size in [2, 3, 4, 5] * 3])
"""


@pytest.mark.parametrize("uses_jax_cache", [False, True])
def test_a_program_from_a_cache_comes_back_after_unloading(uses_jax_cache, tmp_path):
    settings = {"KERASLITE_BACKEND": "jax", "KERAS_HOME": str(tmp_path)}
    settings["JAX_ENABLE_COMPILATION_CACHE"] = "true"
    if uses_jax_cache:
        settings["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path / "jax")
        settings["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    for _ in range(2):
        printed = subprocess.check_output([sys.executable, "-c", SCRIPT], env=os.environ | settings)
        assert printed.decode().strip() == str([4, 6, 8, 10] * 3)
    assert any((tmp_path / ("jax" if uses_jax_cache else "compiled")).iterdir())
