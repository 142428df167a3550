"""A new release of JAX may move its private names and XLA's options without breaking keraslite."""

import ast

import numpy as np
import pytest
from numpy.testing import assert_allclose

import keraslite
from keraslite.backend import selection
from keraslite_jax import options
from tests.support import ROOT, run_python


def jax_names(node):
    """The dotted names of JAX that a statement imports, or that an expression reads."""
    if isinstance(node, ast.Import):
        names = [alias.name for alias in node.names]
    elif isinstance(node, ast.ImportFrom):
        names = [f"{node.module}.{alias.name}" for alias in node.names]
    else:
        names = [ast.unparse(node)] if isinstance(node, ast.Attribute) else []
    return [name for name in names if name.startswith(("jax.", "jaxlib.", "jnp.", "lax."))]


def test_unstable_api_is_imported_where_it_is_used_and_private_api_only_for_clusters():
    private, at_import = set(), set()
    for path in (ROOT / "backends").rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        deferred = {
            x for node in nodes if isinstance(node, ast.FunctionDef) for x in ast.walk(node)
        }
        for node in nodes:
            for name in jax_names(node):
                if name.endswith(".__version__"):
                    continue
                if is_private := "._" in name or name.startswith("jaxlib."):
                    private.add(path.name)
                is_unstable = name.startswith(("jax.experimental", "jax.extend"))
                if (is_private or is_unstable) and node not in deferred:
                    at_import.add((path.name, name))
    assert private == {"cluster.py"}
    assert at_import == set()


@pytest.fixture
def given_options(monkeypatch):
    """The options of each attempt to compile."""
    given, without_refused = [], options.without_refused

    def noting(wanted):
        given.append(without_refused(wanted))
        return given[-1]

    monkeypatch.setattr(options, "_is_accepted", {})
    monkeypatch.setattr(options, "without_refused", noting)
    return given


@pytest.mark.parametrize(
    "unknown",
    [
        {"xla_cpu_no_such_option": True},
        {"xla_cpu_scheduler_type": "NO_SUCH_VALUE", "xla_cpu_prefer_vector_width": "wide"},
    ],
)
def test_only_the_options_that_xla_refuses_are_left_out(unknown, given_options, monkeypatch):
    known = {"xla_backend_optimization_level": 0}
    monkeypatch.setattr(options, "for_program", lambda *_: known | unknown)
    double = keraslite.jit(lambda x: x * 2)
    assert_allclose(double(np.arange(3.0)), [0, 2, 4])
    assert given_options[-1] == known
    given_options.clear()
    assert_allclose(double(np.arange(2.0)), [0, 2])
    assert given_options == [known]


@pytest.mark.parametrize(
    ("method", "rows", "depth", "library"),
    [
        ("compile_inference", 1024, 64, "Eigen"),
        ("compile_inference", 2, 1024, "YNNPACK"),
        ("compile", 1024, 64, "YNNPACK"),
        ("compile", 2, 64, "serial Eigen"),
    ],
)
def test_large_inference_and_tiny_programs_use_eigen(method, rows, depth, library, monkeypatch):
    wanted, for_program, backend = [], options.for_program, selection.active()
    monkeypatch.setattr(options, "_MAY_USE_EIGEN", True)
    monkeypatch.setattr(options, "for_program", lambda *x: wanted.append(for_program(*x)) or {})

    def product(arrays):
        return backend.cond(
            np.True_, lambda: [backend.matmul(*arrays)], lambda: [arrays[0][:, :64]]
        )

    (result,) = getattr(backend, method)(product)([np.ones((rows, depth)), np.ones((depth, 64))])
    assert_allclose(result, depth)
    assert ("DOT" in wanted[0]["xla_cpu_experimental_ynn_fusion_type"]) == (library == "YNNPACK")
    assert ("xla_cpu_multi_thread_eigen" in wanted[0]) == (library == "serial Eigen")


def test_a_second_run_may_read_the_persistent_compilation_cache(tmp_path):
    code = """
import jax, numpy as np, keraslite as keras
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
keras.utils.set_random_seed(0)
model = keras.Sequential([keras.layers.Conv2D(32, 3), keras.layers.GlobalMaxPooling2D()])
model.compile("sgd", "mse")
model.fit(np.ones((256, 28, 28, 1)), np.ones((256, 32)), 128, verbose=0)
print(model.get_weights()[0].sum(), any("cache_hits" in event for event in events))
"""
    variables = {
        "KERASLITE_BACKEND": "jax",
        "JAX_COMPILATION_CACHE_DIR": tmp_path,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": 0,
    }
    first, second = (run_python("-c", code, **variables).stdout.split() for _ in range(2))
    assert second == [first[0], "True"]
