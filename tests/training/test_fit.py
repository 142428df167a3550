import types

import numpy as np
import pytest

import keraslite as keras
from keraslite import layers
from keraslite.training import dispatch
from tests.support import BACKENDS, run_python
from tests.training.support import (
    LOSS,
    Recorder,
    assert_same,
    batches,
    classifier,
    data,
    each_step,
    fit,
    numbered,
    regressor,
    state,
    two_headed,
)


def test_grouping_of_steps_changes_no_bit(backend):
    x, y = data(44)
    reference = classifier(0.3)
    history = fit(reference, x, y, batch_size=8, epochs=2, shuffle=False)
    stepwise, streamed, by_hand = (classifier(0.3) for _ in range(3))
    options = {"epochs": 2, "shuffle": False}
    assert fit(stepwise, x, y, batch_size=8, callbacks=[each_step()], **options) == history
    assert fit(streamed, batches(x, y), **options) == history
    for batch in batches(x, y) * 2:
        by_hand.train_on_batch(*batch)
    for model in (stepwise, streamed, by_hand):
        assert_same(state(model), state(reference))


@pytest.mark.skipif("jax" not in BACKENDS, reason="about XLA's optimizer")
def test_grouping_changes_no_bit_with_all_of_xlas_optimizations():
    script = """
from tests.training.support import *
x, y = data(400)
grouped, by_hand = classifier(0.3), classifier(0.3)
fit(grouped, x, y, batch_size=8, shuffle=False)
for batch in batches(x, y):
    by_hand.train_on_batch(*batch)
assert_same(state(by_hand), state(grouped))
"""
    run_python(
        "-c", script, KERASLITE_BACKEND="jax", JAX_DISABLE_MOST_OPTIMIZATIONS=None, XLA_FLAGS=None
    )


def test_one_seed_gives_one_run_on_every_backend():
    keras.config.set_floatx("float64")
    x, y = data(400)
    runs = []
    for name in BACKENDS:
        with keras.config.set_backend(name):
            model = classifier(0.3)
            first = model.get_weights()
            losses = fit(model, x.astype(float), y, batch_size=8, epochs=4)["loss"]
            assert int(model.optimizer.iterations) == 200
            runs.append((first, losses, model.get_weights()))
    for first, losses, last in runs:
        assert_same(first, runs[0][0])
        np.testing.assert_allclose(losses, runs[0][1], rtol=0, atol=1e-9)
        for a, b, start in zip(last, runs[0][2], first, strict=True):
            np.testing.assert_allclose(a, b, rtol=0, atol=1e-9)
            assert a.dtype == "float64" and np.abs(a - start).max() > 1e-3


def test_each_epoch_has_its_own_order_of_all_rows():
    model = Recorder()
    fit(model, numbered(10), batch_size=4, epochs=2)
    assert [len(rows) for rows in model.rows()] == [4, 4, 2] * 2
    first, second = np.concatenate(model.rows()).reshape(2, 10).tolist()
    assert sorted(first) == sorted(second) == list(range(10)) and first != second


def test_shuffling_by_batch_keeps_each_batch_whole():
    model = Recorder()
    fit(model, numbered(21), batch_size=2, shuffle="batch")
    in_order = [[i, i + 1] for i in range(0, 20, 2)] + [[20]]
    assert model.rows() != in_order == sorted(model.rows())


def test_short_epochs_carry_on_through_the_data():
    model = Recorder()
    fit(model, numbered(8), batch_size=2, steps_per_epoch=2, epochs=4)
    first, second = np.concatenate(model.rows()).reshape(2, 8).tolist()
    assert sorted(first) == sorted(second) == list(range(8)) and first != second


def test_steps_alone_choose_the_batch_size():
    model = Recorder()
    fit(model, numbered(10), steps_per_epoch=2, shuffle=False)
    assert model.rows() == [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]]
    with pytest.warns(UserWarning, match="ran out of data after 2 of 3 steps"):
        fit(model, numbered(10), batch_size=5, steps_per_epoch=3)


@pytest.mark.parametrize("steps", [None, 2])
def test_a_fit_in_two_parts_equals_one(steps):
    x, y = data(48)
    whole, parts = classifier(0.3), classifier(0.3)
    options = {"batch_size": 8, "steps_per_epoch": steps}
    fit(whole, x, y, epochs=4, **options)
    fit(parts, x, y, epochs=2, **options)
    assert parts.fit(x, y, epochs=4, initial_epoch=2, verbose=0, **options).epoch == [2, 3]
    assert_same(state(parts), state(whole))


@pytest.mark.parametrize("last_step", [1, 4])
def test_a_callback_can_resume_in_mid_epoch(last_step):
    def interrupt(step, logs):
        if step == last_step:
            raise KeyboardInterrupt

    x, y = data()
    whole, resumed = classifier(0.3), classifier(0.3)
    history = fit(whole, x, y, batch_size=8, epochs=2)
    with pytest.raises(KeyboardInterrupt):
        fit(resumed, x, y, batch_size=8, callbacks=[each_step(interrupt)])
    resume = keras.callbacks.LambdaCallback(
        on_train_begin=lambda _: setattr(resumed._keras_engine, "resume_at", (0, last_step + 1))
    )
    assert fit(resumed, x, y, batch_size=8, epochs=2, callbacks=[resume]) == history
    assert resumed._keras_engine.resume_at is None
    assert_same(state(resumed), state(whole))


def test_callbacks_see_each_hook_in_order():
    events = []

    class Spy(keras.callbacks.Callback):
        pass

    for mode in ("train", "test"):
        for edge in ("begin", "end"):
            for hook in (f"on_{mode}_{edge}", f"on_{mode}_batch_{edge}", f"on_epoch_{edge}"):
                setattr(
                    Spy, hook, lambda _, *args, hook=hook: events.append((hook[3:], *args[:-1]))
                )
    x, y = data(24)
    spy = Spy()
    fit(classifier(), x, y, batch_size=8, validation_split=1 / 3, callbacks=[spy])
    assert spy.params == {"verbose": 0, "epochs": 1, "steps": 2}
    assert events == [
        ("train_begin",),
        ("epoch_begin", 0),
        *[(f"train_batch_{edge}", step) for step in (0, 1) for edge in ("begin", "end")],
        ("test_begin",),
        ("test_batch_begin", 0),
        ("test_batch_end", 0),
        ("test_end",),
        ("epoch_end", 0),
        ("train_end",),
    ]


def test_stop_training_ends_the_run_after_that_step():
    model = classifier()
    stop = each_step(lambda step, logs: setattr(model, "stop_training", step == 2))
    history = fit(model, *data(), batch_size=8, epochs=3, callbacks=[stop])
    assert int(model.optimizer.iterations) == 3 and len(history["loss"]) == 1


def test_validation_arguments():
    x, y = data()
    model = classifier()
    history = fit(model, x, y, epochs=4, validation_split=0.25, validation_freq=2)
    assert [len(history[key]) for key in ("loss", "val_loss")] == [4, 2]
    assert history["val_loss"][-1] == model.evaluate(x[30:], y[30:], verbose=0)[0]
    options = {"validation_batch_size": 4, "validation_steps": 2, "validation_freq": [1, 2]}
    history = fit(model, x, y, epochs=2, validation_data=(x, y), **options)
    assert history["val_loss"][-1] == pytest.approx(model.evaluate(x[:8], y[:8], verbose=0)[0])


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"epochs": 1.5},
        {"shuffle": "yes"},
        {"steps_per_epoch": -1},
        {"validation_split": 1.0},
        {"validation_split": 0.999},
        {"validation_freq": 0},
        {"class_weight": {"cat": 1.0}},
        {"class_weight": {0: -1.0}},
        {"class_weight": [1.0, 2.0, 3.0]},
    ],
)
def test_bad_arguments_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        fit(classifier(), *data(), **options)


def test_compile_comes_first_and_a_refused_one_changes_nothing():
    with pytest.raises(ValueError, match=r"compile\(\)"):
        two_headed().fit(*data())
    model = classifier()
    optimizer = model.optimizer
    with pytest.raises(ValueError, match="acuracy"):
        model.compile("sgd", LOSS, metrics=["acuracy"])
    assert model.optimizer is optimizer


def test_class_weights_are_sample_weights():
    x, y = data()
    weights = np.array([2.0, 1.0, 0.5], "float32")[y]
    expected = fit(classifier(), x, y, sample_weight=weights)
    assert fit(classifier(), x, y, class_weight={0: 2, 2: 0.5}) == expected
    one_hot = classifier(loss="categorical_crossentropy")
    history = fit(one_hot, x, np.eye(3)[y], class_weight={0: 2, 2: 0.5})
    assert history["loss"] == pytest.approx(expected["loss"])
    with pytest.raises(ValueError, match="not both"):
        fit(classifier(), x, y, class_weight={0: 2}, sample_weight=weights)


def test_class_weights_apply_to_each_time_step():
    x, y = (part.reshape(10, 4, *part.shape[1:]) for part in data())
    model = keras.Sequential([keras.Input((4, 4)), layers.Dense(3, "softmax")])
    model.compile(keras.optimizers.SGD(0.0), LOSS)
    expected = model.evaluate(x, y, sample_weight=np.where(y == 1, 3.0, 1.0), verbose=0)
    assert model.train_on_batch(x, y, class_weight={1: 3.0}) == pytest.approx(expected)


@pytest.mark.parametrize("as_dict", [False, True])
def test_several_outputs_by_list_or_by_name(as_dict):
    x, y = data()
    weights = np.where(y == 1, 3.0, 1.0)
    model = two_headed(as_dict=as_dict)
    model.compile(
        keras.optimizers.SGD(0.0),
        {"label": LOSS, "amount": "mse"},
        loss_weights={"amount": 0.5},
        metrics={"label": ["accuracy"]},
    )
    targets = {"amount": x[:, 3], "label": y}
    logs = model.test_on_batch(x, targets, {"label": weights}, return_dict=True)
    assert list(logs) == ["amount_loss", "label_accuracy", "label_loss", "loss"]
    assert logs["loss"] == pytest.approx(logs["label_loss"] + 0.5 * logs["amount_loss"])
    by_class = {"label": {1: 3.0}}
    trained = model.train_on_batch(x, targets, class_weight=by_class, return_dict=True)
    assert trained == pytest.approx(logs)
    with pytest.raises(ValueError, match="which it is for"):
        model.train_on_batch(x, targets, class_weight={1: 3.0})
    with pytest.raises(ValueError, match=r"`y` has the keys \['label', 'amont'\].*'amount'"):
        model.test_on_batch(x, {"label": y, "amont": x[:, 3]})
    with pytest.raises(ValueError, match="`y` is one array"):
        model.test_on_batch(x, y)


def test_an_output_without_a_loss_needs_no_targets():
    x, y = data()
    model = two_headed()
    model.compile("sgd", [LOSS, None], metrics=[["accuracy"], None])
    results = [model.test_on_batch(x, targets) for targets in (y, [y, None], {"label": y})]
    assert len(results[0]) == 2 and results[0] == results[1] == results[2]


def test_compile_config_round_trip():
    x, y = data()
    model = classifier(metrics=["acc", keras.metrics.SparseTopKCategoricalAccuracy(2)])
    other = keras.Sequential.from_config(model.get_config())
    assert other.get_compile_config() == {}
    other.set_weights(model.get_weights())
    other.compile_from_config(model.get_compile_config())
    assert other.optimizer.built
    assert fit(other, x, y, shuffle=False) == fit(model, x, y, shuffle=False)


def test_averaged_weights_are_installed_at_the_end():
    x, y = data()
    plain = regressor(optimizer=keras.optimizers.SGD(0.1))
    averaged = regressor(optimizer=keras.optimizers.SGD(0.1, use_ema=True, ema_momentum=0.9))
    assert fit(plain, x, y, batch_size=8) == fit(averaged, x, y, batch_size=8)
    assert not np.allclose(plain.get_weights()[0], averaged.get_weights()[0])


def test_more_epochs_and_other_data_compile_nothing_more():
    model = classifier(0.3)
    fit(model, *data(40), batch_size=8)
    fit(model, *data(800), batch_size=8, epochs=2, callbacks=[each_step()])
    assert model._keras_engine.dispatcher("train").compilations == 1


@pytest.mark.parametrize(("size", "scaled"), [(1e-9, True), (1e-9, False), (10.0, True)])
def test_the_loss_is_scaled_in_mixed_float16(size, scaled):
    keras.config.set_dtype_policy("mixed_float16")
    model = regressor(
        optimizer=keras.optimizers.SGD(1 / size),
        loss=lambda y_true, y_pred: size * y_pred,
        auto_scale_loss=scaled,
    )
    fit(model, *data(), batch_size=8)
    steps = int(model.optimizer.iterations)
    # A gradient of 10 overflows until the factor has been halved three times.
    assert steps == (2 if size > 1 else 5)
    assert float(model.weights[1][0]) == pytest.approx(-steps if scaled else 0, rel=0.02)


@pytest.mark.parametrize(("seconds", "steps"), [(1 / 64, 32), (0.25, 4), (1, 2), (4, 1)])
def test_slow_steps_share_a_dispatch_for_up_to_two_seconds(monkeypatch, seconds, steps):
    clock, counts, run = types.SimpleNamespace(), [], dispatch.Dispatcher._dispatch
    clock.perf_counter = lambda: sum(counts) * seconds

    def counting(self, block, start, stop):
        counts.append(stop - start)
        return run(self, block, start, stop)

    monkeypatch.setattr(dispatch, "time", clock)
    monkeypatch.setattr(dispatch.Dispatcher, "_dispatch", counting)
    model = keras.Sequential([layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(np.ones((65, 1)), np.ones(65), batch_size=1, verbose=0)
    assert counts == [1] + [steps] * (64 // steps)
