"""`fit`, `evaluate` and `predict` on a `data.Dataset`, and on no rows or unequal rows."""

import time

import numpy as np
import pandas as pd
import pytest

import keraslite as keras
from keraslite import callbacks, layers, ops, utils
from keraslite.data import AUTOTUNE, Dataset

X = np.random.default_rng(0).normal(size=(22, 3)).astype("float32")
Y = X.sum(1)


def regressor():
    model = keras.Sequential([keras.Input((3,)), layers.Dense(1)])
    model.compile("sgd", "mse")
    return model


def test_it_trains_as_arrays_do_and_ignores_batch_size(backend):
    dataset = Dataset.from_tensor_slices((X, Y)).batch(11)
    results = []
    for data in [(dataset,), (X, Y)]:
        utils.set_random_seed(1)
        size, model = (11 if len(data) == 2 else 5), regressor()
        held_out = data if len(data) == 2 else dataset.map(lambda x, y: (x, y))
        history = model.fit(
            *data, batch_size=size, epochs=2, shuffle=size == 5, validation_data=held_out, verbose=0
        )
        results.append([*history.history.values(), model.predict(data[0], size, verbose=0)])
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6)


def noisy():
    noise = layers.GaussianNoise(0.1, seed=1)
    return (
        Dataset.from_tensor_slices((X, Y))
        .shuffle(9)
        .map(lambda x, y: (noise(x, training=True), y + keras.random.normal(())), AUTOTUNE)
    )


# A dataset, and its `steps_per_epoch`. Some passes end before an epoch has all of its steps.
RUNS = {
    "whole passes": (lambda: noisy().batch(4).prefetch(2), None),
    "parts of passes": (lambda: noisy().batch(2), 4),
    "no end": (lambda: noisy().repeat().batch(4), 4),
    "unknown length": (lambda: noisy().filter(lambda x, y: y < 2).shuffle(5).batch(3), None),
    "parts of an unknown length": (lambda: noisy().filter(lambda x, y: y < 2).batch(3), 4),
    "interleaved": (lambda: Dataset.range(2).interleave(lambda _: noisy()).repeat().batch(4), 4),
}


@pytest.mark.filterwarnings("ignore:The input ran out of data after")
@pytest.mark.parametrize(("make", "steps"), RUNS.values(), ids=RUNS)
def test_a_backup_resumes_exactly_even_under_another_seed(make, steps, tmp_path):
    def run(seed, crash_after=None):
        def count(batch, logs):
            done.append(batch)
            if len(done) == crash_after:
                raise KeyboardInterrupt

        utils.set_random_seed(seed)
        model, done = regressor(), []
        hooks = [
            callbacks.LambdaCallback(on_train_batch_end=count),
            callbacks.BackupAndRestore(tmp_path, save_freq=7),
        ]
        options = {"validation_data": noisy().batch(4), "validation_steps": 2, "verbose": 0}
        history = model.fit(make(), epochs=5, steps_per_epoch=steps, callbacks=hooks, **options)
        return model.get_weights()[0].tolist(), history.history["val_loss"][-1]

    expected = run(1)
    with pytest.raises(KeyboardInterrupt):
        run(1, crash_after=16)
    assert run(2) == expected


class Recording(keras.Model):
    def train_step(self, data):
        self.seen.append(np.asarray(data).tolist())
        return {"loss": ops.zeros(())}


def batches_of(dataset, *calls):
    model = Recording()
    model.seen = []
    model.compile(run_eagerly=True)
    for options in calls:
        model.fit(dataset, verbose=0, **options)
    return [x for batch in model.seen for x in batch]


@pytest.mark.parametrize("is_counted", [True, False])
def test_epochs_go_on_where_the_last_stopped_and_each_pass_has_a_new_order(is_counted):
    numbers = Dataset.range(12) if is_counted else Dataset.from_generator(lambda: range(12))
    dataset, steps = numbers.shuffle(12).batch(2), {"steps_per_epoch": 3}
    utils.set_random_seed(1)
    seen = batches_of(dataset, {"epochs": 4, **steps})
    assert seen[:12] != seen[12:] and sorted(seen[:12]) == sorted(seen[12:]) == list(range(12))
    utils.set_random_seed(1)
    halves = {"epochs": 3, **steps}, {"initial_epoch": 3, "epochs": 4, **steps}
    assert batches_of(dataset, *halves) == seen


def test_the_batch_that_builds_the_model_is_not_lost():
    once = iter(np.arange(6).reshape(3, 2))
    assert batches_of(Dataset.from_generator(lambda: once), {}) == list(range(6))


def test_running_out_of_data_warns_at_the_call_of_fit():
    once = iter([(X, Y)])
    with pytest.warns(UserWarning, match="ran out of data in epoch 2") as caught:
        regressor().fit(Dataset.from_generator(lambda: once), epochs=2, verbose=0)
    assert caught[0].filename == __file__


def test_each_prediction_has_new_noise():
    model, dataset = regressor(), noisy().batch(22)
    assert not np.isin(*(model.predict(dataset, verbose=0) for _ in range(2))).any()


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (Dataset.from_tensor_slices((X, Y)), "as `batch` makes"),
        (Dataset.from_tensor_slices((X, Y)).batch(2).repeat(), "Dataset has no end"),
        (Dataset.from_tensor_slices((X, Y)).batch(99, drop_remainder=True), "gave no batch"),
    ],
)
def test_mistakes(dataset, message):
    with pytest.raises(ValueError, match=message):
        regressor().fit(dataset, verbose=0)


@pytest.mark.parametrize("options", [{}, {"batch_size": 4, "verbose": 1}])
def test_no_rows_give_no_predictions(options, backend):
    text, image = keras.Input((), dtype="string"), keras.Input((2, 2))
    words = layers.TextVectorization(vocabulary=["a"], output_sequence_length=5)(text)
    model = keras.Model([text, image], {"words": words, "flat": ops.reshape(image, (-1, 4))})
    outputs = model.predict([np.array([], object), np.zeros((0, 2, 2))], **options)
    assert (outputs["words"].shape, outputs["flat"].shape) == ((0, 5), (0, 4))
    assert regressor().predict(X[:0], **options).dtype == "float32"
    with pytest.raises(ValueError, match="shape"):
        regressor().predict(X[:0, :2], **options)


def test_one_batch_may_have_inputs_of_unequal_rows(backend):
    a, b = keras.Input((3,)), keras.Input((3,))
    doubled, halved = keras.Model([a, b], [a * 2, b / 2]).predict_on_batch([X[:3], X[:7]])
    assert (doubled.tolist(), halved.tolist()) == ((X[:3] * 2).tolist(), (X[:7] / 2).tolist())
    with pytest.raises(ValueError, match="same number of samples"):
        keras.Model([a, b], a * 2 + b).predict([X[:3], X[:7]])


def test_the_columns_of_a_sliced_frame_are_held_to_those_of_training():
    frame, model = pd.DataFrame(X, columns=list("abc")), regressor()
    model.fit(Dataset.from_tensor_slices((frame, Y)).shuffle().batch(11), verbose=0)
    backwards = Dataset.from_tensor_slices(frame[list("cba")]).batch(11)
    scaled, zipped = backwards.map(lambda x: x / 2), Dataset.zip(backwards, backwards)
    joined = Dataset.from_tensor_slices(frame).batch(11).concatenate(backwards)
    for swapped in (frame[list("cba")], backwards, scaled, zipped, joined):
        with pytest.raises(ValueError, match="another order"):
            model.predict(swapped, verbose=0)
    wider = Dataset.from_tensor_slices(frame.assign(d=0)[list("dcba")]).batch(11)
    restored = model.predict(wider.map(lambda x: x[:, :0:-1]), verbose=0)
    np.testing.assert_allclose(restored, model.predict(frame, verbose=0), atol=1e-6)


def test_only_the_first_batch_is_read_before_the_first_hooks():
    mapped, counts = [], []
    dataset = Dataset.from_tensor_slices((X, Y)).batch(2).map(lambda *xy: mapped.append(1) or xy)

    def begin(*_):
        time.sleep(0.1)  # A thread that was loading ahead would now have had its turn.
        counts.append(len(mapped))

    hook = callbacks.LambdaCallback(on_epoch_begin=begin)
    regressor().fit(dataset, epochs=2, verbose=0, callbacks=[hook])
    assert counts == [1, 11]
