"""What callbacks see, and what the progress bar and History show."""

import io
import sys

import keras
import numpy as np
import pytest
from matplotlib import pyplot

import keraslite
from keraslite import callbacks, console
from keraslite.callbacks import CallbackList, progress
from keraslite.callbacks.callback import UNLIMITED

X = np.linspace(-1, 1, 20, dtype="float32").reshape(10, 2)


def events(k):
    seen = []

    def recorder(hook):
        def record(self, *args, logs=None):
            *numbers, logs = args if logs is None else (*args, logs)
            seen.append((hook, numbers, {name: np.sum(x) for name, x in (logs or {}).items()}))

        return record

    hooks = {name: recorder(name) for name in dir(callbacks.Callback) if name.startswith("on_")}
    spy = type("Spy", (k.callbacks.Callback,), hooks)()
    model = k.Sequential([k.Input((2,)), k.layers.Dense(2, kernel_initializer="ones")])
    model.compile("sgd", "mse", metrics=["mae"])
    options = {"batch_size": 5, "verbose": 0}
    halve = k.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)
    history = model.fit(
        X, X, epochs=2, shuffle=False, validation_data=(X, -X), callbacks=[halve, spy], **options
    )
    assert spy.model is model and model.history is history and history.epoch == [0, 1]
    seen.append(("params", [], dict(spy.params)))
    seen.append(("history", [], {name: sum(x) for name, x in history.history.items()}))
    model.evaluate(X, X, callbacks=[spy], **options)
    model.predict(X, callbacks=[spy], **options)
    return seen


def test_callbacks_see_what_they_see_in_keras():
    for ours, theirs in zip(events(keraslite), events(keras), strict=True):
        assert ours[:2] == theirs[:2]
        assert list(ours[2]) == list(theirs[2]), ours[0]
        assert ours[2] == pytest.approx(theirs[2], rel=1e-5, abs=1e-6), ours[0]


def test_only_batch_hooks_limit_the_steps_between_hooks():
    class Legacy(callbacks.TerminateOnNaN):
        def on_batch_begin(self, batch, logs=None):
            pass

    def limits(*listed):
        every = CallbackList(listed, add_history=True, add_progbar=True)
        return [every.steps_until_needed(mode, 0) for mode in ("train", "test", "predict")]

    quiet = [callbacks.TerminateOnNaN(), callbacks.LambdaCallback(on_epoch_end=print)]
    assert limits(*quiet) == [UNLIMITED] * 3
    assert limits(Legacy()) == [1, UNLIMITED, UNLIMITED]
    assert limits(callbacks.LambdaCallback(on_test_batch_end=print)) == [UNLIMITED, 1, UNLIMITED]


def test_what_is_not_a_callback_or_a_hook_is_refused():
    with pytest.raises(TypeError, match="instances of"):
        CallbackList([callbacks.EarlyStopping])
    with pytest.raises(ValueError, match="on_epoch_ends"):
        callbacks.LambdaCallback(on_epoch_ends=print)


def run_epochs(*listed, logs, verbose=1, steps=4):
    every = CallbackList(listed, add_progbar=True, verbose=verbose, epochs=len(logs), steps=steps)
    every.on_train_begin()
    for epoch, values in enumerate(logs):
        every.on_epoch_begin(epoch)
        for batch in (1, 3):
            every.on_train_batch_end(batch, values)
        every.on_epoch_end(epoch, values)


@pytest.mark.parametrize(("verbose", "steps"), [(1, 4), (2, 4), ("auto", None)])
def test_progress_is_plain_lines_when_not_on_a_terminal(capsys, verbose, steps):
    logs = {"loss": 0.25, "f1": np.array([0.0, 2e-4]), "a\x1b[2J\n": "\r"}
    run_epochs(logs=[logs, logs], verbose=verbose, steps=steps)
    lines = capsys.readouterr().out.split("\n")
    assert lines[::2] == ["Epoch 1/2", "Epoch 2/2", ""]
    assert lines[1].startswith("4/4 - ")
    assert lines[1].endswith(r"s/step - a\x1b[2J\n: \r - f1: 1.0000e-04 - loss: 0.2500")


@pytest.mark.parametrize(("encoding", "mark"), [("utf-8", "━"), ("ascii", "=")])
def test_on_a_terminal_the_bar_is_redrawn_within_its_width(monkeypatch, encoding, mark):
    class Terminal(io.TextIOWrapper):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stdout", terminal := Terminal(io.BytesIO(), encoding))
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_DRAWS", 0)
    monkeypatch.setenv("COLUMNS", "40")
    run_epochs(logs=[{"précision": 0.5}])
    _, half, _, last = terminal.buffer.getvalue().decode().split("\r")
    assert "2/4" in half and f"[32m{mark * 10}\x1b" in half and "0.5000" not in half
    assert f"[32m{mark * 20}\x1b" in last and "cision: 0.5000" in last and last.endswith("\n")


def test_a_message_does_not_join_the_line_of_the_bar(capsys):
    console.write("\r2/4")
    console.say("first")
    console.say("second")
    assert capsys.readouterr().out == "\r2/4\nfirst\nsecond\n"


def test_history_plots_each_metric_at_its_own_epochs(tmp_path, capsys):
    history = callbacks.History()
    odd = "_$\\bad$"
    logs = [{"loss": 3.0, odd: 1.0, "note": "a"}, {"loss": 2.0, "val_loss": 2.5, odd: 1.0}]
    run_epochs(history, logs=logs, verbose=0)
    assert not capsys.readouterr().out
    loss, other = history.plot(tmp_path / "history.png").axes
    assert (loss.get_title(), other.get_title()) == ("loss", odd)
    assert [line.get_xydata().tolist() for line in loss.lines] == [[[1, 3], [2, 2]], [[2, 2.5]]]
    assert (tmp_path / "history.png").read_bytes().startswith(b"\x89PNG")
    figure = history.plot(metrics=["val_loss"])
    assert figure is pyplot.gcf() and len(figure.axes) == 1
    pyplot.close(figure)
    with pytest.raises(ValueError, match="no \\['accuracy'\\]"):
        history.plot(metrics=["accuracy"])
    with pytest.raises(ValueError, match="nothing to plot"):
        callbacks.History().plot()
