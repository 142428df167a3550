"""Training by halves: the same results, the same errors, and no thread left waiting."""

import dataclasses
import gc
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import keraslite as keras
from benchmarks.workloads import STANDARD, compiled_model
from keraslite_jax.halves import clients, cost
from tests.parity.running import assert_close
from tests.support import run_python
from tests.training.support import assert_same, classifier, data, each_step, fit, state

TINY = {
    "convnet": {"shape": (12, 12, 3), "widths": (4, 6)},
    "lstm": {"shape": (5,), "widths": (4, 6), "vocabulary": 50},
    "transformer": {"shape": (4,), "widths": (8, 6), "vocabulary": 9, "blocks": 1},
}


def swaps_a_step(plan):
    (loop,) = (step for step in plan.steps if step.bodies)
    return sum(step.is_swap for step in loop.bodies[0].steps)


@pytest.mark.parametrize("name", TINY)
def test_a_run_equals_numpys_with_one_swap_a_step(name, plans):
    keras.config.set_floatx("float64")
    spec = dataclasses.replace(STANDARD[name], batch=6, steps=4, **TINY[name])

    def run():
        keras.utils.set_random_seed(0)
        model = compiled_model(keras, spec)
        return list(fit(model, *spec.data(), spec.batch, epochs=2).values()), state(model)

    with keras.config.set_backend("numpy"):
        expected = run()
    assert_close(run(), expected)
    assert list(map(swaps_a_step, plans)) == [1]


@pytest.mark.parametrize(("name", "pays"), [("mlp", False), ("convnet", True), ("lstm", True)])
def test_only_steps_that_gain_are_halved(name, pays, monkeypatch):
    class Decided(BaseException):
        pass

    def decide(plan, _, pays=cost.pays):
        raise Decided(pays(plan, 1))

    monkeypatch.setattr(cost, "pays", decide)
    spec = dataclasses.replace(STANDARD[name], steps=2)
    with pytest.raises(Decided, match=str(pays)):
        fit(compiled_model(keras, spec), *spec.data(), spec.batch)


def test_bits_do_not_depend_on_how_steps_are_grouped(plans):
    x, y = data(43)  # The last batch cannot be halved.
    together, apart, by_hand = (classifier(0.3) for _ in range(3))
    fit(together, x, y, batch_size=8, shuffle=False)
    fit(apart, x, y, batch_size=8, shuffle=False, callbacks=[each_step()])
    for start in range(0, len(x), 8):
        by_hand.train_on_batch(x[start : start + 8], y[start : start + 8])
    assert plans
    assert_same(state(apart), state(together))
    assert_same(state(by_hand), state(together))


@pytest.mark.parametrize("row", [17, 22])
def test_a_mistake_in_either_half_stops_both(row, plans):
    x, y = data()
    y[row] = 7
    failed, stopped = classifier(), classifier()
    with pytest.raises((ValueError, IndexError), match="label"):
        fit(failed, x, y, batch_size=8, shuffle=False)
    fit(stopped, x[:16], y[:16], batch_size=8, shuffle=False)
    assert_same(state(failed), state(stopped))


@pytest.mark.parametrize("failing", [0, 1])
def test_a_failure_of_one_side_is_reported_and_loses_nothing(failing, plans, monkeypatch):
    x, y = data()
    model, untroubled = classifier(), classifier()
    fit(model, x, y, batch_size=8)

    def no_room(*_, **__):
        raise MemoryError("no room")

    doomed = clients._sides()[failing]
    run, broken = doomed.run, types.SimpleNamespace(execute_sharded=no_room)
    with monkeypatch.context() as patch:
        patch.setattr(doomed, "run", lambda _, *args: run(broken, *args))
        with pytest.raises(MemoryError, match="no room"):
            model.train_on_batch(x[:8], y[:8])
    fit(untroubled, x, y, batch_size=8)
    for each in (model, untroubled):
        each.train_on_batch(x[:8], y[:8])
    assert_same(state(model), state(untroubled))


def test_weights_set_between_steps_reach_both_sides_and_old_ones_are_freed(plans):
    x, y = data()
    gc.collect()
    before = len(clients._copies)
    reset, fresh = classifier(optimizer="sgd"), classifier(optimizer="sgd")
    reset.train_on_batch(x, y)
    reset.set_weights(fresh.get_weights())
    reset.train_on_batch(x, y)
    fresh.train_on_batch(x, y)
    assert_same(reset.get_weights(), fresh.get_weights())
    assert len(clients._copies) > before
    del reset, fresh
    gc.collect()
    assert len(clients._copies) <= before


def test_threads_train_their_own_models_at_once(plans):
    x, y = data(400)
    alone, *models = (classifier(0.3) for _ in range(3))

    def train(model):
        fit(model, x, y, batch_size=8, epochs=5)

    train(alone)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda model: keras.config.set_backend("jax") and train(model), models))
    for model in models:
        assert_same(state(model), state(alone))


FORCED = """
import jax, os, signal, threading
from keraslite_jax import compiler
from keraslite_jax.halves import cost
from tests.training.support import classifier, data, fit

compiler._is_small, cost.pays = (lambda _: False), (lambda *_: True)
"""
INTERRUPTED = """
model, (x, y) = classifier(), data(4000)
cores = os.sched_getaffinity(0)
fit(model, x, y, batch_size=8)
for delay in (0.05, 0.11, 0.17):
    threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        fit(model, x, y, batch_size=8, epochs=10_000)
    except KeyboardInterrupt:
        print("stopped")
print(fit(model, x, y, batch_size=8)["accuracy"][0] > 0.5, os.sched_getaffinity(0) == cores)
"""


def test_ctrl_c_is_quiet_and_training_goes_on_after_it():
    result = run_python("-c", FORCED + INTERRUPTED, KERASLITE_BACKEND="jax")
    assert (result.stdout.split(), result.stderr) == (["stopped"] * 3 + ["True"] * 2, "")


ON_EACH_DEVICE = """
for device in jax.devices():
    with jax.default_device(device):
        model = classifier()
        print(fit(model, *data(), batch_size=8)["loss"][0], model.weights[0].value.raw.device.id)
"""


def test_training_stays_on_jaxs_default_device():
    result = run_python(
        "-c", FORCED + ON_EACH_DEVICE, KERASLITE_BACKEND="jax", JAX_NUM_CPU_DEVICES=2
    )
    first, second = np.loadtxt(result.stdout.splitlines())
    np.testing.assert_allclose([first, second], [[first[0], 0], [first[0], 1]], rtol=1e-6)


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16"])
def test_mixed_precision_learns(policy, plans):
    keras.config.set_dtype_policy(policy)
    x, y = data(400)
    keras.utils.set_random_seed(0)
    stack = [keras.layers.Dense(8), keras.layers.BatchNormalization(), keras.layers.Dense(3)]
    model = keras.Sequential([keras.Input((4,)), *stack])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.03), loss, metrics=["accuracy"])
    assert np.max(fit(model, x, y, batch_size=40, epochs=5)["accuracy"]) > 0.85
    assert plans
