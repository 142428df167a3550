"""CSVLogger and TensorBoard, read back by their formats' own readers."""

import csv
import json

import keras
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import keraslite
from keraslite import callbacks


def log(logger, *epochs):
    logger.on_train_begin()
    for epoch, logs in enumerate(epochs):
        logger.on_epoch_end(epoch, logs)
    logger.on_train_end()


def rows(path):
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("extra", [{}, {"val_loss": 2.0}, {"f1": np.array([0.5, 1.0])}])
def test_the_csv_is_the_one_that_keras_writes(tmp_path, extra):
    for k in (keraslite, keras):
        for append in (False, False, True):
            logger = k.callbacks.CSVLogger(tmp_path / k.__name__, ";", append)
            log(logger, {"loss": -1.5, "acc": 0.25, **extra}, {"loss": 1e-9, "acc": 1.0})
    assert (tmp_path / "keraslite").read_bytes() == (tmp_path / "keras").read_bytes()


def test_text_never_becomes_a_formula(tmp_path):
    texts = ["=1+1", " +1", "-a", "@SUM(A1)", "\tx"]
    log(callbacks.CSVLogger(tmp_path / "log"), *({"=cmd": text, "val_é": -1} for text in texts))
    expected = [[str(epoch), f"'{text}", "-1"] for epoch, text in enumerate(texts)]
    assert rows(tmp_path / "log") == [["epoch", "'=cmd", "val_é"], *expected]


def test_appending_follows_the_columns_of_the_file_and_loses_no_metric(tmp_path):
    (path := tmp_path / "log.csv").write_bytes(b"\xef\xbb\xbfepoch,z,loss\r\n0,9,1")
    log(callbacks.CSVLogger(path, append=True), {"loss": 2, "z": 8}, {"loss": 3, "late": 7})
    assert [",".join(row) for row in rows(path)] == [
        "epoch,z,loss,late",
        "0,9,1,NA",
        "0,8,2,NA",
        "1,NA,3,7",
    ]
    assert list(tmp_path.iterdir()) == [path]


def test_a_file_that_cannot_be_continued_fails_before_training(tmp_path):
    (path := tmp_path / "log.csv").write_text("epoch;loss\n0;1\n")
    with pytest.raises(ValueError, match="separator"):
        callbacks.CSVLogger(path, append=True).on_train_begin()
    assert path.read_text() == "epoch;loss\n0;1\n"
    with pytest.raises(FileNotFoundError):
        callbacks.CSVLogger(tmp_path / "absent" / "log.csv").on_train_begin()


def test_tensorboard_reads_the_log(tmp_path):
    model = keraslite.Sequential([keraslite.Input((2,)), keraslite.layers.Dense(3, name="d")])
    model.compile("sgd", "mse")
    x, y = np.ones((10, 2)), np.ones((10, 3))
    board = callbacks.TensorBoard(
        tmp_path, histogram_freq=2, write_images=True, write_steps_per_second=True, update_freq=4
    )
    options = {"batch_size": 2, "validation_data": (x, -y), "callbacks": [board], "verbose": 0}
    first = model.fit(x, y, epochs=2, **options).history
    second = model.fit(x, y, epochs=3, initial_epoch=2, **options).history
    train, validation = (
        EventAccumulator(str(tmp_path / run), {"histograms": 0}).Reload()
        for run in ("train", "validation")
    )
    for run, name in ((train, "loss"), (validation, "val_loss")):
        assert [event.step for event in run.Scalars("epoch_loss")] == [0, 1, 2]
        values = [event.value for event in run.Scalars("epoch_loss")]
        assert values == pytest.approx(first[name] + second[name])
    assert [event.step for event in train.Scalars("batch_loss")] == [4, 8, 4]
    assert [e.step for e in validation.Scalars("evaluation_loss_vs_iterations")] == [5, 10, 15]
    assert train.Scalars("epoch_learning_rate")[0].value == pytest.approx(0.01)
    assert train.Scalars("epoch_steps_per_second")[0].value > 0
    kernel = model.weights[0]
    histograms = train.Histograms(f"{kernel.path}/histogram")
    assert [event.step for event in histograms] == [0, 2]
    assert histograms[-1].histogram_value.sum == pytest.approx(kernel.numpy().sum())
    picture = train.Images(f"{kernel.path}/image")[0]
    assert (picture.height, picture.width) == (2, 3)
    graph = json.loads(train.Tensors("keras")[0].tensor_proto.string_val[0])
    assert graph["config"]["layers"][-1]["config"]["name"] == "d"


@pytest.mark.parametrize(
    "options", [{"profile_batch": 2}, {"embeddings_freq": 1}, {"update_freq": "step"}]
)
def test_tensorboard_refuses_by_name(options):
    with pytest.raises((ValueError, NotImplementedError), match=next(iter(options))):
        callbacks.TensorBoard(**options)
