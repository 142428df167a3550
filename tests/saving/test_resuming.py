"""Exact resume, and the callbacks that save."""

import signal

import numpy as np
import pytest

import keraslite
from keraslite import callbacks, layers
from keraslite.models import load_model
from tests.saving.support import X, Y, assert_same, resumable_model, small_model
from tests.support import run_python

FIT = {"batch_size": 4, "verbose": 0}
# Another seed than the test's, so that nothing matches by chance.
PREAMBLE = """
import os, signal, sys
import keraslite
from tests.saving.support import *
keraslite.utils.set_random_seed(99)
"""


def test_training_on_in_a_new_process_gives_the_same_bits(backend, tmp_path):
    model, path = resumable_model(), tmp_path / "model.keras"
    saver = callbacks.LambdaCallback(on_epoch_end=lambda epoch, _: epoch == 1 and model.save(path))
    model.fit(X, Y, epochs=4, callbacks=[saver], **FIT)
    script = f"""{PREAMBLE}
model = keraslite.models.load_model(sys.argv[1])
model.fit(X, Y, initial_epoch=2, epochs=4, **{FIT})
model.save(sys.argv[1])"""
    run_python("-c", script, path, KERASLITE_BACKEND=backend)
    assert_same(load_model(path).variables, model.variables)


def test_a_run_killed_in_mid_epoch_ends_with_the_same_bits(tmp_path):
    script = f"""{PREAMBLE}
model = resumable_model()
def kill(*_):
    if int(model.optimizer.iterations) == 10:
        os.kill(os.getpid(), signal.SIGKILL)
backup = keraslite.callbacks.BackupAndRestore(sys.argv[1], save_freq=4)
killer = keraslite.callbacks.LambdaCallback(on_train_batch_end=kill)
model.fit(X, Y, epochs=3, callbacks=[backup, killer], **{FIT})"""
    assert run_python("-c", script, tmp_path / "backup", check=False).returncode == -signal.SIGKILL
    resumed, backup = resumable_model(), callbacks.BackupAndRestore(tmp_path / "backup", 4)
    history = resumed.fit(X, Y, epochs=3, callbacks=[backup], **FIT).history
    keraslite.utils.set_random_seed(99)
    whole = resumable_model()
    assert history["mae"] == whole.fit(X, Y, epochs=3, **FIT).history["mae"][1:]
    assert_same(resumed.variables, whole.variables)
    assert not list(tmp_path.iterdir())


class Crash(callbacks.Callback):
    def __init__(self, step):
        self.step = step

    def on_train_batch_begin(self, batch, logs=None):
        if int(self.model.optimizer.iterations) == self.step:
            raise KeyboardInterrupt


class Noisy(keraslite.Layer):
    def call(self, x):
        return x + keraslite.random.normal(x.shape)


@pytest.mark.parametrize(("save_freq", "step"), [("epoch", 15), (1, 1), (3, 13), (5, 17), (7, 23)])
def test_a_backup_has_the_state_of_callbacks_rnns_and_global_draws(save_freq, step, tmp_path):
    def run(seed, *more):
        keraslite.utils.set_random_seed(seed)
        recurrent = layers.SimpleRNN(2, stateful=True, dropout=0.3)
        inputs = keraslite.Input((4, 1), batch_size=4)
        model = keraslite.Sequential([inputs, Noisy(), recurrent])
        model.compile("rmsprop", "mse")
        others = [
            callbacks.LearningRateScheduler(lambda _, rate: rate * 0.9),
            callbacks.ReduceLROnPlateau(patience=2, min_delta=10),
            callbacks.EarlyStopping(patience=9, min_delta=10, restore_best_weights=True),
        ]
        x = X[..., None]
        model.fit(x, Y, epochs=5, validation_data=(x, Y), callbacks=[*more, *others], **FIT)
        return model.variables, model.optimizer.variables

    with pytest.raises(KeyboardInterrupt):
        run(1, callbacks.BackupAndRestore(tmp_path, save_freq), Crash(step))
    assert_same(run(2, callbacks.BackupAndRestore(tmp_path, save_freq)), run(1))


def test_loading_leaves_the_global_generator_alone_unless_the_model_draws_from_it(tmp_path):
    model, state = resumable_model(), keraslite.backend.seeds.global_generator.state
    model.fit(X, Y, **FIT)
    model.save(tmp_path / "model.keras")
    keraslite.utils.set_random_seed(5)
    before = int(state)
    load_model(tmp_path / "model.keras")
    assert int(state) == before


def test_the_columns_of_a_frame_are_remembered(tmp_path):
    pandas = pytest.importorskip("pandas")
    model, frame = small_model(), pandas.DataFrame(X, columns=list("abcd"))
    model.fit(frame, Y, **FIT)
    model.save(tmp_path / "model.keras")
    with pytest.raises(ValueError, match="column"):
        load_model(tmp_path / "model.keras").predict(frame.rename(columns={"a": "z"}), verbose=0)


def test_a_damaged_backup_falls_back_on_the_one_before(tmp_path):
    def fit(epochs, **options):
        backup = callbacks.BackupAndRestore(tmp_path, **options)
        return resumable_model().fit(X, Y, epochs=epochs, callbacks=[backup], **FIT).epoch

    (tmp_path / "notes.txt").touch()
    fit(2, double_checkpoint=True, delete_checkpoint=False)
    (tmp_path / "latest.weights.h5").write_bytes(b"")
    with pytest.warns(UserWarning, match="backup before the latest"):
        assert fit(3) == [1, 2]
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_the_backup_of_another_model_is_refused_and_kept(tmp_path):
    backup = callbacks.BackupAndRestore(tmp_path, double_checkpoint=True, delete_checkpoint=False)
    resumable_model().fit(X, Y, epochs=2, callbacks=[backup], **FIT)
    with pytest.raises(ValueError, match="do not match"):
        small_model().fit(X, Y, epochs=3, callbacks=[backup], **FIT)
    assert len(list(tmp_path.iterdir())) == 2


def test_checkpoints_every_few_batches_count_across_epochs(tmp_path):
    checkpoint = callbacks.ModelCheckpoint(tmp_path / "new" / "{epoch}-{batch}.keras", save_freq=4)
    small_model().fit(X, Y, epochs=2, callbacks=[checkpoint], **FIT)
    steps = {p.stem: int(load_model(p).optimizer.iterations) for p in (tmp_path / "new").iterdir()}
    assert steps == {"1-4": 4, "2-2": 8, "2-6": 12}


def test_only_the_best_is_saved(tmp_path, capsys):
    scores = [np.nan, 0.4, 0.7, 0.6, 0.8]
    scorer = callbacks.LambdaCallback(on_epoch_end=lambda i, logs: logs.update(score=scores[i]))
    checkpoint = callbacks.ModelCheckpoint(
        tmp_path / "{epoch:02d}-{score}.weights.h5",
        "score",
        verbose=1,
        save_best_only=True,
        save_weights_only=True,
        mode="max",
        initial_value_threshold=0.5,
    )
    small_model().fit(X, Y, epochs=5, callbacks=[scorer, checkpoint], **FIT)
    assert sorted(p.name for p in tmp_path.iterdir()) == ["03-0.7.weights.h5", "05-0.8.weights.h5"]
    assert "Epoch 5: score improved from 0.70000 to 0.80000" in capsys.readouterr().out


def test_a_checkpoint_that_cannot_work_fails_before_training(tmp_path):
    with pytest.raises(ValueError, match="must end in"):
        callbacks.ModelCheckpoint("model.h5")
    with pytest.raises(ValueError, match="save_freq"):
        callbacks.BackupAndRestore(tmp_path, save_freq=0)
    model = keraslite.Sequential([layers.Lambda(lambda x: x), layers.Dense(2)])
    model.compile("sgd", "mse")
    with pytest.raises(ValueError, match="Lambda"):
        model.fit(X, Y, callbacks=[callbacks.ModelCheckpoint(tmp_path / "a.keras")], **FIT)
    assert int(model.optimizer.iterations) == 0
