"""All output survives a console that lacks UTF-8, and having no console at all."""

import io
import sys

import numpy as np
import pytest

import keraslite as keras
from keraslite import __main__ as command
from keraslite import layers


class Terminal(io.TextIOWrapper):
    def isatty(self):
        return True


def print_everything():
    inner = keras.Sequential([layers.Dense(1, name="слой")], name="réseau")
    model = keras.Sequential([keras.Input((2,)), inner], name="模型")
    model.summary(expand_nested=True)
    model.summary(print_fn=print)
    model.compile("sgd", "mse", metrics=[keras.metrics.MeanAbsoluteError(name="ошибка")])
    x, schedule = np.ones((4, 2)), keras.callbacks.LearningRateScheduler(lambda _: 0.1, verbose=1)
    model.fit(x, x[:, :1], epochs=2, callbacks=[schedule])
    model.evaluate(x, x[:, :1], verbose=2)
    model.predict(x, verbose=1)


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
@pytest.mark.parametrize("kind", [io.TextIOWrapper, Terminal])
def test_characters_that_the_console_lacks_are_spelled_out(monkeypatch, encoding, kind):
    stream = kind(io.BytesIO(), encoding, write_through=True)
    monkeypatch.setattr(sys, "stdout", stream)
    print_everything()
    shown = stream.buffer.getvalue().decode(encoding)
    assert shown.count(r'Model: "\u6a21\u578b"') == 2
    assert ("réseau" if encoding == "cp1252" else r"r\xe9seau") in shown
    assert shown.count(ascii("ошибка")[1:-1]) >= 3
    assert r"\u25" not in shown  # Lines are drawn in ASCII, rather than spelled out.


def test_the_report_spells_out_a_path(monkeypatch):
    stream = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    monkeypatch.setattr(sys, "stdout", stream)
    monkeypatch.setattr(sys, "argv", ["keraslite"])
    monkeypatch.setattr(command, "report", lambda: "chosen by: /home/Zoë/keras.json")
    command.main()
    assert rb"/home/Zo\xeb/keras.json" in stream.buffer.getvalue()


def test_without_a_console(monkeypatch, capfd):
    for name in ("stdout", "stderr", "__stdout__", "__stderr__"):
        monkeypatch.setattr(sys, name, None)
    monkeypatch.setattr(sys, "argv", ["keraslite"])
    print_everything()
    command.main()
    assert capfd.readouterr() == ("", "")
