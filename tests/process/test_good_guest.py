"""keraslite leaves the process as it found it, and works or explains itself after a fork."""

import os
import signal
import socket

import pytest

from tests.support import BACKENDS, CORES, run_python

needs_jax = pytest.mark.skipif("jax" not in BACKENDS, reason="needs the JAX backend")
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

# On NumPy, a batch of this size is tiled and shared among threads.
PRELUDE = """
import os, signal, sys, traceback
import numpy as np, keraslite as keras
signal.alarm(200) if hasattr(signal, "alarm") else None
x, y = np.ones((4096, 128), "float32"), np.ones(4096, "float32")

def trained():
    stack = [keras.layers.Dense(128, "relu"), keras.layers.Dropout(0.1), keras.layers.Dense(1)]
    model = keras.Sequential(stack)
    model.compile("sgd", "mse")
    model.fit(x, y, 4096, verbose=0)
    return model

def in_child(action):
    if not (child := os.fork()):
        signal.alarm(60)
        try:
            print(action(), flush=True)
        except Exception as error:
            print(repr(error), flush=True)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""


def lines_of(code, backend, **variables):
    variables |= {"KERASLITE_BACKEND": backend, "OPENBLAS_NUM_THREADS": min(CORES, 2)}
    return run_python("-c", PRELUDE + code, JAX_PLATFORMS="cpu", **variables).stdout.splitlines()


@pytest.mark.parametrize("name", BACKENDS)
def test_the_process_is_left_as_it_was(name, tmp_path):
    code = """
import random, threadpoolctl
def state():
    blas = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
    return {
        "python's generator": random.getstate(),
        "numpy's generator": repr(np.random.get_state()[1].tolist()),
        "its position": np.random.get_state()[2:],
        "floating-point errors": np.geterr(),
        "blas": blas[:1],
        "affinity": hasattr(os, "sched_getaffinity") and os.sched_getaffinity(0),
        "signals": [signal.getsignal(x) for x in (signal.SIGINT, signal.SIGTERM)],
        "recursion": sys.getrecursionlimit(),
    }
def settings():
    return dict(os.environ), dict(sys.modules["jax"].config.values) if "jax" in sys.modules else {}

keras.utils.set_random_seed(0)
before = state()
keras.backend.backend()  # JAX's own import sets variables of the environment.
settings_before = settings()
model = trained()
model.predict(x, verbose=0), model.evaluate(x, y, verbose=0), model(x), model.summary()
model.save(path := os.path.join(os.environ["FOLDER"], "model.keras"))
keras.models.load_model(path)
print([name for name, value in state().items() if value != before[name]])
print(settings() == settings_before)
"""
    assert lines_of(code, name, FOLDER=tmp_path)[-2:] == ["[]", "True"]


def test_tiles_still_run_at_exit():
    code = """
import atexit
model = trained()
expected = model.predict(x, verbose=0)
atexit.register(lambda: print(np.array_equal(model.predict(x, verbose=0), expected)))
"""
    assert lines_of(code, "numpy") == ["True"]


@needs_fork
def test_numpy_trains_in_a_forked_child_as_in_its_parent():
    code = """
model = trained()
def go_on():
    return model.fit(x, y, 4096, verbose=0).history, model.predict(x, verbose=0).sum()
in_child(go_on)
print(go_on())
"""
    child, parent = lines_of(code, "numpy")
    assert child == parent


@needs_fork
@needs_jax
def test_jax_refuses_only_in_a_child_forked_after_it_has_started():
    code = """
def on_numpy():
    keras.config.set_backend("numpy")
    return model.fit(x, y, 4096, verbose=0).epoch

keras.backend.backend()
in_child(lambda: trained().built)
model = trained()
for action in (
    lambda: model.fit(x, y, 4096, verbose=0),
    lambda: model.predict(x, verbose=0),
    lambda: model(x),
    lambda: keras.ops.exp(x),
    trained,
    lambda: len(model.get_weights()),
    on_numpy,
):
    in_child(action)
"""
    early, *refusals, weights, on_numpy = lines_of(code, "jax")
    assert (early, weights, on_numpy) == ("True", "4", "[0]")
    assert len(refusals) == 5
    for message in refusals:
        assert message.startswith("RuntimeError") and "forked after JAX had started" in message


@needs_jax
@pytest.mark.skipif(not os.path.exists("/proc/self/task"), reason="only Linux can tell")
def test_jax_refuses_also_if_the_parent_started_it_without_keraslite():
    code = """
import jax.numpy as jnp
jnp.ones(3).sum().block_until_ready()
in_child(trained)
"""
    assert "forked after JAX had started" in lines_of(code, "jax")[0]


@needs_jax
@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_sigterm_ends_a_process_that_has_joined_a_cluster():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    code = f"""
import os, signal, time, keraslite as keras
keras.distribution.initialize("127.0.0.1:{port}", 1, 0)
import jax
assert jax.config.values["jax_enable_preemption_service"]
os.kill(os.getpid(), signal.SIGTERM)
time.sleep(10)
"""
    proxies = dict.fromkeys(name for name in os.environ if name.lower().endswith("_proxy"))
    ended = run_python("-c", code, check=False, KERASLITE_BACKEND="jax", **proxies)
    assert ended.returncode == -signal.SIGTERM, ended.stderr
