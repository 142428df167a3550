"""`summary` and `plot_model`."""

import re
import shutil
from xml.etree import ElementTree

import keras
import numpy as np
import pytest

import keraslite
from keraslite import Input, Model, Sequential, layers
from keraslite.utils import plot_model

HOSTILE = '[red]<b>"&\\N\x1b[2J'
needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz's dot")


def branching(k):
    x = k.Input((3,), name="x")
    inner = k.Sequential([k.layers.Dense(400, "relu", name="deep")], name="inner")
    frozen = k.layers.Dense(400, name="wide", trainable=False)
    return k.Model(x, k.layers.Dense(1, name="head")(inner(x) + frozen(x)), name="m")


def stack(k):
    return k.Sequential([k.Input((3,)), k.layers.Dense(2, name="only")], name="m")


def summary(model, **options):
    parts = []
    model.summary(print_fn=parts.append, **{"line_length": 140, **options})
    return "".join(parts)


@pytest.mark.parametrize(
    ("build", "options"),
    [
        (stack, {}),
        (stack, {"positions": [0.3, 0.6, 1.0]}),
        (branching, {"show_trainable": True}),
        (branching, {"layer_range": ["wide", "hea."]}),
    ],
)
def test_the_summary_has_the_words_of_keras(build, options, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")

    def words(k):
        k.utils.clear_session(free_memory=False)
        return re.findall(r"[\w.,()\[\]#-]+", summary(build(k), **options))

    assert words(keraslite) == words(keras)


def test_the_summary_shows_nested_unbuilt_and_subclassed_layers(capsys):
    class Half(Model):
        def __init__(self):
            super().__init__()
            self.used, self.spare = layers.Dense(2), layers.Dense(2)

        def call(self, x):
            return self.used(x)

    assert "└ deep (Dense)" in summary(branching(keraslite), expand_nested=True)
    (model := Half())(np.ones((5, 3)))
    model.summary()
    printed = capsys.readouterr().out
    assert "(5, 2)" in printed and "0 (unbuilt)" in printed and "Total params: 8 " in printed
    (model := Half()).build((None, None, 3))
    assert "(None, None, 2)" in summary(model)


def test_names_stay_text_in_the_summary():
    text = summary(Sequential([Input((3,)), layers.Dense(2, name=HOSTILE)], name=HOSTILE))
    assert text.count('[red]<b>"&\\N\\x1b[2J') == 2 and "\x1b" not in text


@pytest.mark.parametrize(
    "options", [{"layer_range": ["x", "absent"]}, {"positions": [1.0]}, {"line_length": 9}]
)
def test_summary_arguments_that_cannot_apply_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        summary(branching(keraslite), **options)


def drawn(model, path, **options):
    """The texts, and the number of arrows, of the model's picture."""
    plot_model(model, path / "model.svg", **options)
    svg = ElementTree.parse(path / "model.svg")
    texts = [text.text for text in svg.iterfind(".//{*}text")]
    return texts, len(svg.findall(".//{*}g[@class='edge']"))


@needs_dot
def test_the_plot_has_a_box_for_each_layer_and_an_arrow_for_each_input(tmp_path):
    texts, arrows = drawn(branching(keraslite), tmp_path)
    assert (sorted(texts), arrows) == (["Add", "Dense", "Dense", "InputLayer", "Sequential"], 5)
    flags = "shapes", "dtype", "layer_names", "layer_activations", "trainable"
    options = {f"show_{flag}": True for flag in flags}
    texts, arrows = drawn(branching(keraslite), tmp_path, expand_nested=True, **options)
    assert {"inner", "deep", "relu", "(None, 400)", "float32", "False"} <= set(texts)
    assert arrows == 6
    plot_model(stack(keraslite), tmp_path / "model.PNG", rankdir="LR", dpi=30)
    assert (tmp_path / "model.PNG").read_bytes().startswith(b"\x89PNG")


@needs_dot
def test_names_stay_text_in_the_plot(tmp_path):
    inner = Sequential([layers.Dense(2, name=HOSTILE)], name=HOSTILE)
    model = Sequential([Input((3,)), inner])
    texts, _ = drawn(model, tmp_path, show_layer_names=True, expand_nested=True)
    assert texts.count('[red]<b>"&\\N\\x1b[2J') == 2


def test_a_plot_that_cannot_be_made_says_why(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="not been built"):
        plot_model(Sequential([layers.Dense(1)]), tmp_path / "model.png")
    with pytest.raises(ValueError, match="cannot write 'keras'"):
        plot_model(stack(keraslite), tmp_path / "model.keras")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ImportError, match="`dot` program"):
        plot_model(stack(keraslite), tmp_path / "model.png")
    assert not list(tmp_path.iterdir())
