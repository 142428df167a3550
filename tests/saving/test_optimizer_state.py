"""An optimizer's state survives a file, whatever was set, frozen or not yet built."""

import io

import numpy as np
import pytest

import keraslite
from keraslite import callbacks, optimizers
from keraslite.models import load_model
from keraslite.optimizers import schedules
from tests.saving.support import X, Y, assert_same, small_model, trained_model

FIT = {"batch_size": 8, "verbose": 0}


def reloaded(model, **custom_objects):
    model.save(stream := io.BytesIO())
    return load_model(stream, custom_objects)


def weights_file(model):
    model.save_weights(stream := io.BytesIO())
    return stream


def assert_train_alike(model, twin):
    for one in (model, twin):
        one.fit(X, Y, **FIT)
    assert_same(twin.weights, model.weights)
    assert int(twin.optimizer.iterations) == int(model.optimizer.iterations)


@pytest.mark.parametrize(
    "make",
    [
        lambda: optimizers.Nadam(0.1, use_ema=True),
        lambda: optimizers.SGD(schedules.ExponentialDecay(0.1, 1, 0.5)),
    ],
)
@pytest.mark.parametrize("save", ["save", "save_weights"])
def test_load_weights_restores_an_optimizer_that_is_not_built(make, save):
    model, twin = small_model(optimizer=make()), small_model(optimizer=make())
    model.fit(X, Y, **FIT)
    getattr(model, save)(stream := io.BytesIO())
    twin.load_weights(stream)
    assert_train_alike(model, twin)


@pytest.mark.parametrize("change", ["rule", "frozen"])
def test_a_state_that_does_not_fit_leaves_the_optimizer_as_it_was(change):
    model = trained_model()
    twin = small_model(optimizer=(optimizers.Adamax if change == "rule" else optimizers.Adam)(0.5))
    twin.layers[0].trainable = change != "frozen"
    with pytest.warns(UserWarning, match="optimizer .* was not loaded"):
        twin.load_weights(weights_file(model))
    assert_same(twin.weights, model.weights)
    assert_same(twin.optimizer.variables, [0, 0.5])


def test_a_refused_file_or_a_skipped_optimizer_builds_nothing():
    stream, other, twin = weights_file(trained_model()), small_model(units=5), small_model()
    with pytest.raises(ValueError, match="do not match"):
        other.load_weights(stream)
    twin.load_weights(stream, objects_to_skip=[twin.optimizer])
    small_model(optimizer=None).load_weights(stream)
    assert not other.optimizer.built and not twin.optimizer.built


def test_load_weights_restores_a_second_optimizer():
    model, twin = small_model(), small_model()
    model.critic, twin.critic = optimizers.Adam(), optimizers.Adam()
    head = model.layers[-1].weights
    model.critic.apply([np.ones(weight.shape) for weight in head], head)
    twin.load_weights(weights_file(model))
    assert_same(twin.critic.variables, model.critic.variables)


@pytest.mark.parametrize("steps_first", [False, True])
def test_decay_exclusions_are_saved(steps_first):
    model = small_model(optimizer=optimizers.AdamW(0.1, weight_decay=0.5))
    model.optimizer.exclude_from_weight_decay([model.layers[0].kernel], ["gam+a"])
    if steps_first:
        model.fit(X, Y, **FIT)
    assert_train_alike(model, reloaded(model))


@pytest.mark.parametrize("way", ["model", "weights"])
def test_the_loss_scale_is_saved(way):
    keraslite.config.set_dtype_policy("mixed_float16")
    model, twin = small_model(), small_model()
    model.fit(X, 100 * Y, epochs=5, **FIT)
    assert 0 < int(model.optimizer.iterations) < 15, "Some steps must overflow, and not all."
    if way == "model":
        twin = reloaded(model)
    else:
        twin.load_weights(weights_file(model))
    for one in (model, twin):
        one.fit(X, 100 * Y, **FIT)
    assert_same(twin.weights, model.weights)


class Preset(optimizers.Adam):
    def __init__(self):
        super().__init__(0.1, clipnorm=1.0)


@pytest.mark.parametrize("make", [Preset, lambda: optimizers.Adam(0.1, clipnorm=1.0)])
def test_settings_made_later_are_saved(make):
    model = small_model(optimizer=(optimizer := make()))
    model.fit(X, Y, **FIT)
    optimizer.clipnorm, optimizer.clipvalue = None, 0.01
    optimizer.beta_1, optimizer.amsgrad, optimizer.learning_rate = 0.5, True, 0.25
    assert_train_alike(model, reloaded(model, Preset=Preset))


def test_a_frozen_layer_keeps_its_slots_for_when_it_thaws():
    model = trained_model()
    model.layers[0].trainable = False
    twin = reloaded(model)
    model.layers[0].trainable = twin.layers[0].trainable = True
    assert_train_alike(model, twin)


def test_saving_does_not_change_the_optimizer():
    model = small_model()
    model.layers[0].trainable = False
    model.fit(X, Y, **FIT)
    model.layers[0].trainable, count = True, len(model.optimizer.variables)
    twin = reloaded(model)
    assert len(model.optimizer.variables) == count
    assert_train_alike(model, twin)


def test_a_backup_has_the_settings_that_a_callback_annealed(tmp_path):
    def run(epochs, *others):
        keraslite.utils.set_random_seed(0)
        model = small_model(optimizer=(optimizer := optimizers.SGD(0.1, momentum=0.8)))
        anneal = callbacks.LambdaCallback(
            on_epoch_end=lambda *_: setattr(optimizer, "momentum", optimizer.momentum / 2)
        )
        model.fit(X, Y, epochs=epochs, callbacks=[anneal, *others], **FIT)
        return model.weights

    backup = callbacks.BackupAndRestore(tmp_path, delete_checkpoint=False)
    run(1, backup)
    assert_same(run(2, backup), run(2))
