"""`help()` describes every argument of the public API."""

import pydoc

import pytest

import keraslite
from keraslite import docstrings
from tests import undocumented


def test_every_public_argument_is_described():
    assert undocumented.report() == []


def test_every_public_class_function_and_method_says_what_it_does():
    assert undocumented.without_docstring() == []


def test_an_argument_without_a_description_is_noticed():
    def scale(x, factor, **options):
        """A product.

        Args:
            x: A number.
        """

    assert undocumented.undescribed(scale) == ["factor", "**options"]


def test_the_nearest_description_of_a_shared_argument_is_used():
    def described(layer, name):
        return docstrings.section(layer.__doc__).entries[name]

    assert "attention weights" in described(keraslite.layers.MultiHeadAttention, "dropout")
    assert "all of time" in described(keraslite.layers.LSTM, "dropout")
    assert "learned bias" in described(keraslite.layers.LSTM, "use_bias")


@pytest.mark.parametrize(
    ("module", "name"),
    [("data", "Dataset"), ("callbacks", "EarlyStopping"), ("saving", "load_model")],
)
def test_the_help_of_a_module_lists_its_members(module, name):
    text = pydoc.render_doc(getattr(keraslite, module), renderer=pydoc.plaintext)
    assert f" {name}(" in text
