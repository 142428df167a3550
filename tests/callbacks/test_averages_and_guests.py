"""SwapEMAWeights, callbacks that were written for Keras, and plots in notebooks."""

import numpy as np
import pytest

import keraslite
from keraslite import callbacks, utils

X = np.linspace(-1, 1, 8, dtype="float32")[:, None]
Y = 3 * X


def line(k=keraslite, use_ema=True):
    model = k.Sequential([k.Input((1,)), k.layers.Dense(1, kernel_initializer="zeros")])
    model.compile(k.optimizers.SGD(0.2, use_ema=use_ema, ema_momentum=0.7), "mse")
    return model


def run(k, model, hooks, epochs=3):
    """The history, the weight that a later callback sees after each epoch, and the last weight."""
    seen = []
    watch = k.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: seen.append(model.get_weights()[0].item())
    )
    options = {"validation_data": (X, Y), "shuffle": False, "verbose": 0}
    history = model.fit(X, Y, 4, epochs, callbacks=[*hooks, watch], **options).history
    return [*history["loss"], *history["val_loss"], *seen, model.get_weights()[0].item()]


@pytest.mark.parametrize("on_epoch", [False, True])
def test_averages_are_swapped_in_as_in_keras(on_epoch):
    import keras

    ours, theirs = (
        run(k, line(k), [k.callbacks.SwapEMAWeights(on_epoch)]) for k in (keraslite, keras)
    )
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)


def failing(hook, epoch=None):
    def fail(*args):
        if epoch in (None, args[0]):
            raise KeyboardInterrupt

    return callbacks.LambdaCallback(**{hook: fail})


def test_an_error_brings_the_trained_weights_back():
    model, plain = line(), line()
    with pytest.raises(KeyboardInterrupt):
        run(keraslite, model, [callbacks.SwapEMAWeights(), failing("on_test_batch_end")])
    plain.train_on_batch(X[:4], Y[:4]), plain.train_on_batch(X[4:], Y[4:])
    assert model.get_weights() == plain.get_weights()
    averaged = model.predict(X, callbacks=[callbacks.SwapEMAWeights()], verbose=0)
    assert model.get_weights() == plain.get_weights()
    plain.optimizer.finalize_variable_values(plain.weights)
    assert averaged.tolist() == plain.predict(X, verbose=0).tolist()
    with pytest.raises(ValueError, match="use_ema=True"):
        run(keraslite, line(use_ema=False), [callbacks.SwapEMAWeights()])


def test_a_backup_made_with_the_averages_in_place_resumes_exactly(tmp_path):
    def last(*others):
        hooks = [callbacks.SwapEMAWeights(True), callbacks.BackupAndRestore(tmp_path), *others]
        return run(keraslite, line(), hooks)[-1]

    expected = last()
    with pytest.raises(KeyboardInterrupt):
        last(failing("on_epoch_begin", 2))
    assert last() == expected


def test_the_callbacks_of_keras_act_as_ours_do(backend):
    import keras

    def outcome(k):
        class Counting(k.callbacks.Callback):
            def on_epoch_begin(self, epoch, logs=None):  # As tqdm's does, it sets a hook late.
                self.on_batch_end = lambda batch, logs: batches.append(self.params["steps"] - batch)

        utils.set_random_seed(0)
        batches = []
        hooks = [
            Counting(),
            k.callbacks.LearningRateScheduler(lambda epoch, rate: rate * 3),
            k.callbacks.EarlyStopping(restore_best_weights=True),
        ]
        return run(keraslite, line(use_ema=False), hooks, 9), batches

    assert outcome(keras) == (expected := outcome(keraslite))
    assert expected[1] == [2, 1] * 2
    quiet = callbacks.CallbackList([keras.callbacks.EarlyStopping()])
    assert quiet.steps_until_needed("train", 0) > 1
    with pytest.raises(TypeError, match="instances"):
        callbacks.CallbackList([keras.callbacks.EarlyStopping])
