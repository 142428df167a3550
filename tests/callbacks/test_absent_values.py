"""Callbacks that watch a value, in epochs where it is absent or NaN, and after a crash."""

import numpy as np
import pytest

from keraslite import callbacks
from keraslite.models import load_model
from tests.saving.support import X, Y, small_model

pytestmark = pytest.mark.filterwarnings("ignore:.*which is not available")


def fit(scores, callback):
    """An epoch of one step for each score, where None leaves the score out of the logs."""

    def log(epoch, logs):
        logs.update({} if scores[epoch] is None else {"score": scores[epoch]})

    model, both = small_model(), [callbacks.LambdaCallback(on_epoch_end=log), callback]
    return model.fit(X, Y, epochs=len(scores), callbacks=both, verbose=0)


@pytest.mark.parametrize("threshold", [None, np.nan])
def test_only_a_better_value_replaces_the_best_model(threshold, tmp_path):
    options = {"save_best_only": True, "mode": "min", "initial_value_threshold": threshold}
    checkpoint = callbacks.ModelCheckpoint(tmp_path / "a.keras", "score", **options)
    fit([None, np.nan, 2.0, 1.0, None, 3.0, np.nan, None], checkpoint)
    assert int(load_model(tmp_path / "a.keras").optimizer.iterations) == 4


def test_a_value_that_never_comes_overwrites_nothing(tmp_path):
    (path := tmp_path / "a.keras").write_bytes(b"precious")
    with pytest.warns(UserWarning, match="'val_loss', which is not available"):
        fit([1.0], callbacks.ModelCheckpoint(path, save_best_only=True, save_freq=1))
    assert path.read_bytes() == b"precious"


def test_a_backup_of_a_run_that_stopped_early_trains_no_further(tmp_path):
    def steps():
        model, stopping = small_model(), callbacks.EarlyStopping("loss", min_delta=99, patience=1)
        backup = callbacks.BackupAndRestore(tmp_path, delete_checkpoint=False)
        model.fit(X, Y, epochs=9, callbacks=[stopping, backup], verbose=0)
        return int(model.optimizer.iterations)

    assert [steps(), steps()] == [2, 2]


def test_patience_counts_nan_but_not_absence():
    scores = [1.0, None, None, np.nan, None, 2.0, 3.0]
    stopping = callbacks.EarlyStopping("score", patience=2, mode="min")
    assert (fit(scores, stopping).epoch[-1], stopping.best_epoch) == (5, 0)
    plateau = callbacks.ReduceLROnPlateau("score", 0.5, patience=2, mode="min")
    assert fit(scores, plateau).history["learning_rate"] == pytest.approx([1e-3] * 6 + [5e-4])
