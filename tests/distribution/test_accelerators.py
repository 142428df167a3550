"""What only an accelerator would run, run on the CPU."""

import threading

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import keraslite as keras
from keraslite import layers
from keraslite.backend import selection
from keraslite.training.data import blocks
from keraslite_jax import products
from tests.distribution import scenarios
from tests.distribution.launching import assert_same
from tests.distribution.scenarios import X, Y


@pytest.fixture
def accelerator(monkeypatch):
    monkeypatch.setattr(products, "on_cpu", lambda: False)
    jax.clear_caches()  # They hold the CPU's forms of the primitives.
    with keras.config.set_backend("jax"):
        yield selection.active()
    jax.clear_caches()


def test_arrays_stream_a_block_ahead_of_the_steps(accelerator, monkeypatch):
    monkeypatch.setattr(blocks, "MOST_BATCHES_A_BLOCK", 2)
    moved, from_host, arrived = [], accelerator.from_host, threading.Semaphore(0)

    def noting(x):
        if x.shape[1:] == (8, 5):
            moved.append(len(x))
            arrived.release()
        return from_host(x)

    def run(*callbacks):
        model = scenarios.classifier()
        model.fit(X[:40], Y[:40], 8, verbose=0, callbacks=callbacks)
        return scenarios.outcome(model)

    def await_two_blocks(step, _):
        assert step or (arrived.acquire(timeout=60) and arrived.acquire(timeout=60))
        assert step or len(moved) == 2

    monkeypatch.setattr(accelerator, "from_host", noting)
    results = run(keras.callbacks.LambdaCallback(on_train_batch_begin=await_two_blocks))
    assert moved == [2, 2, 2]
    with keras.config.set_backend("numpy"):
        assert_same(results, run())


@pytest.mark.parametrize("kind", ["generator", "dataset"])
def test_streams_are_read_on_the_callers_thread_and_moved_ahead(kind, accelerator, monkeypatch):
    movers, readers, from_host = [], set(), accelerator.from_host
    arrived = threading.Semaphore(0)

    class Batches(scenarios.Batches):
        def __init__(self):
            super().__init__(count=5)
            self.workers = 0

        def __getitem__(self, index):
            readers.add(threading.current_thread())
            return super().__getitem__(index)

    def noting(x):
        if x.shape[1:] == (8, 5):
            movers.append(threading.current_thread())
            arrived.release()
        return from_host(x)

    def run(*callbacks):
        model = scenarios.classifier()
        model.fit(
            Batches() if kind == "dataset" else iter(Batches()), callbacks=callbacks, verbose=0
        )
        return scenarios.outcome(model)

    def await_two_blocks(step, _):
        assert step or (arrived.acquire(timeout=60) and arrived.acquire(timeout=60))

    monkeypatch.setattr(accelerator, "from_host", noting)
    results = run(keras.callbacks.LambdaCallback(on_train_batch_begin=await_two_blocks))
    assert readers == {threading.current_thread()}
    assert [mover in readers for mover in movers] == [True] + [False] * 4
    with keras.config.set_backend("numpy"):
        assert_same(results, run())


def test_a_streams_error_comes_after_the_batches_before_it(accelerator):
    def failing():
        yield from scenarios.Batches(count=3)
        raise OSError("The disk is gone.")

    model = scenarios.classifier()
    with pytest.raises(OSError, match="disk"):
        model.fit(failing(), verbose=0)
    assert int(model.optimizer.iterations) == 3


def test_native_windows_train_as_numpy_does(accelerator):
    images = np.random.default_rng(0).normal(size=(4, 7, 7, 2)).astype("float32")

    def run():
        keras.utils.set_random_seed(0)
        stack = [layers.Conv2D(4, 2, groups=2), layers.MaxPooling2D(), layers.Conv2DTranspose(1, 2)]
        model = keras.Sequential([keras.Input((7, 7, 2)), *stack])
        model.compile("sgd", "mse")
        model.fit(images, images[:, :4, :4, :1], 2, verbose=0)
        return model.get_weights()

    with keras.config.set_backend("numpy"):
        expected = run()
    for found, wanted in zip(run(), expected, strict=True):
        assert_allclose(found, wanted, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(("asked", "used"), [(None, "HIGHEST"), ("tensorfloat32", "HIGH")])
def test_products_keep_full_precision_unless_jax_is_told(accelerator, asked, used):
    def loss(arrays):
        images, kernel, weights = arrays
        geometry = {"strides": (1,), "dilation": (1,), "padding": ((0, 0),), "groups": 1}
        return [accelerator.matmul(accelerator.conv(images, kernel, **geometry), weights).sum()]

    arrays = [np.ones(shape, "float32") for shape in ((1, 3, 2), (2, 2, 4), (4, 5))]
    with jax.default_matmul_precision(asked):
        text = jax.jit(lambda xs: accelerator.gradient(loss, xs)).lower(arrays).as_text()
    lines = [line for line in text.splitlines() if "dot_general" in line or "convolution" in line]
    assert len(lines) == 6
    assert all(line.replace(">", ",").count(f"{used},") for line in lines), lines
