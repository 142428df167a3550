"""A large program's temporaries go into buffers that it keeps, which changes no result."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import keraslite
from keraslite import layers, ops
from keraslite_jax import compiler, heap, residency, workspace

X = np.random.default_rng(0).normal(size=(1024, 64)).astype("float32")


@pytest.fixture(autouse=True)
def idle(monkeypatch):
    """Gives programs of a few megabytes a workspace. Holds the buffers that are not in use."""
    monkeypatch.setattr(workspace, "FEWEST_BYTES", 1 << 17)
    monkeypatch.setattr(workspace, "FEWEST_ELEMENTS", 1 << 12)
    monkeypatch.setattr(workspace.Workspace, "_idle", weakref.WeakKeyDictionary())
    monkeypatch.setattr(residency, "_loaded", weakref.WeakSet())
    return workspace.Workspace._idle


def network():
    model = keraslite.Sequential([*(layers.Dense(128, "tanh") for _ in range(3)), layers.Dense(1)])
    model.compile("sgd", "mse")
    return model


def chain(x):
    return ops.tanh(ops.tanh(x @ X[:64]) @ X[64:128]) @ X[128:192]


def test_training_reuses_the_buffers_and_agrees_with_numpy(idle):
    weights, addresses = {}, []
    for backend in ("numpy", "jax"):
        with keraslite.config.set_backend(backend):
            keraslite.utils.set_random_seed(0)
            model = network()
            for _ in range(3):
                model.fit(X, X[:, 0], batch_size=512, verbose=0)
                addresses += [[x.unsafe_buffer_pointer() for x in kept] for kept in idle.values()]
            weights[backend] = model.get_weights()
    assert addresses == [addresses[0]] * 3
    for ours, expected in zip(weights["jax"], weights["numpy"], strict=True):
        assert_allclose(ours, expected, atol=1e-5)


def test_xla_stores_most_temporaries_in_the_buffers(monkeypatch):
    scratch, compile_ = [], compiler._compile

    def noting(*arguments):
        code = compile_(*arguments)
        scratch.append(code.executable.memory_analysis().temp_size_in_bytes)
        return code

    monkeypatch.setattr(compiler, "_compile", noting)
    network().train_on_batch(X, X[:, 0])
    monkeypatch.setattr(workspace, "FEWEST_BYTES", 1 << 40)
    network().train_on_batch(X, X[:, 0])
    assert scratch[0] < scratch[-1] / 2


def test_only_the_last_program_keeps_buffers_and_only_while_it_lives(idle):
    function = keraslite.jit(chain)
    for rows in (1024, 1000, 1024):
        function(X[:rows])
        assert [max(x.size for x in kept) for kept in idle.values()] == [X[:rows].nbytes]
    del function
    gc.collect()
    assert not idle


def test_a_gradient_that_nobody_uses_gets_no_buffers(idle):
    sizes = []
    for trains_all in (True, False):
        stack = [layers.Dense(128, trainable=trains_all or i == 0) for i in range(12)]
        model = keraslite.Sequential(stack)
        model.compile("sgd", "mse")
        model.train_on_batch(X, np.tile(X, 2))
        sizes += [sum(x.size for x in kept) for kept in idle.values()]
    assert sizes[1] < sizes[0] / 2


def test_threads_never_share_buffers(idle):
    function, inputs = keraslite.jit(chain), [X * factor for factor in range(8)]
    expected = [function(x).numpy() for x in inputs]
    assert idle

    def run(x):
        with keraslite.config.set_backend("jax"):
            return function(x).numpy()

    with ThreadPoolExecutor(4) as threads:
        assert_array_equal(list(threads.map(run, inputs * 3)), expected * 3)


def test_a_failed_step_leaves_the_model_whole_and_able_to_go_on():
    model = network()
    model.train_on_batch(X, X[:, 0])
    before = model.get_weights()
    with pytest.raises(FloatingPointError):
        model.train_on_batch(X, X[:, 0] * np.nan)
    for now, then in zip(model.get_weights(), before, strict=True):
        assert_array_equal(now, then)
    assert np.isfinite(model.train_on_batch(X, X[:, 0]))


def test_an_unloaded_program_comes_back_with_its_workspace(idle):
    function = keraslite.jit(chain)
    expected = function(X).numpy()
    for program in list(residency._loaded):
        program.unload()
    assert_array_equal(function(X), expected)
    assert idle


def test_the_heap_is_trimmed_only_while_the_process_grows(monkeypatch):
    megabytes, trims, calls = iter([500, 900, 910, 600, 905, 1200, 1200]), [], []
    monkeypatch.setattr(heap, "_resident_bytes", lambda: next(megabytes) << 20)
    monkeypatch.setattr(heap, "trim", lambda: trims.append(len(calls)))
    monkeypatch.setattr(compiler, "_SLOW_SECONDS", np.inf)
    function = keraslite.jit(chain)
    for _ in range(7):
        calls.append(function(X))
    assert trims == [0, 1, 5]
