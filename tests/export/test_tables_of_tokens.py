"""Tabular preprocessing, and the numeric part of pretrained models."""

import numpy as np
import pytest

import keraslite
from keraslite import Input, Model, Sequential, layers
from keraslite.backend.contract.program import ExportError
from keraslite.utils import FeatureSpace
from tests.export.support import exported, spec
from tests.layer_table import floats
from tests.support import ROOT

WORDS = np.array([["né", "", "b"], ["b", "new", "b"]], object)
NUMBERS = np.array([[2**40, 0, -7], [-7, -8, 13]])


@pytest.mark.parametrize("mode", ["int", "one_hot", "multi_hot", "count", "tf_idf"])
def test_lookups(mode, tmp_path):
    options = {"output_mode": mode, "idf_weights": [0.5, 2] if mode == "tf_idf" else None}
    words, numbers = Input((None,), dtype="string"), Input((3,), dtype="int64")
    by_word = layers.StringLookup(vocabulary=["b", "né"], mask_token="", **options)
    by_number = layers.IntegerLookup(None, 3, 0, vocabulary=[2**40, -7], **options)
    model = Model([words, numbers], [by_word(words), by_number(numbers)])
    file = exported(model, tmp_path)
    file.assert_predicts_like(model, [WORDS, NUMBERS], [WORDS[1:, :2], NUMBERS[1:]])


def test_a_subclass_may_look_up_and_give_strings(tmp_path):
    class Next(Model):
        def __init__(self):
            super().__init__()
            self.number = layers.StringLookup(vocabulary=["né", "b"], num_oov_indices=0)
            self.name_of = layers.IntegerLookup(vocabulary=[70, 80], invert=True)

        def call(self, words):
            return self.name_of(self.number(words) + 1)

    file = exported(Next(), tmp_path, spec(None, 1, dtype="string"))
    assert file(WORDS[:, :1])[0].tolist() == [[70], [80]]
    with pytest.raises(Exception, match="out of data bounds"):
        file(WORDS[:, 1:2])


def test_a_feature_space_takes_raw_columns(tmp_path):
    columns = {"age": floats(6), "size": floats(6, seed=1), "kind": WORDS.ravel()}
    columns["zone"] = NUMBERS.ravel()
    kinds = ("float_normalized", "float_discretized", "string_categorical", "integer_categorical")
    space = FeatureSpace(dict(zip(columns, kinds, strict=True)), crosses=[("kind", "zone")])
    space.adapt(columns)
    file = exported(model := Sequential([space, layers.Dense(2)]), tmp_path)
    assert sorted(file.inputs) == sorted(columns)
    columns["kind"], columns["zone"] = (
        columns["kind"] + ["", "x"] * 3,
        columns["zone"] + [0, 0, 1] * 2,
    )
    file.assert_predicts_like(model, {name: x[:, None] for name, x in columns.items()})


@pytest.mark.parametrize("name", ["bert_classifier", "sentence", "vit", "timm_resnext_d"])
def test_the_numeric_part_of_a_pretrained_model(name, tmp_path):
    model = keraslite.pretrained.load(ROOT / "tests/pretrained/checkpoints" / name)
    file = exported(part := model.numeric_part(), tmp_path)
    if "pixel_values" in file.inputs:
        inputs = floats(2, *part.input_shape[1:])
    else:
        with pytest.raises(ExportError, match=r"(?s)computes in Python.*numeric_part"):
            exported(model, tmp_path)
        kept = (np.arange(9) < np.array([[9], [4]])).astype("int32")
        inputs = [kept * np.int32(range(9)), kept, kept][: len(file.inputs)]
    file.assert_predicts_like(part, inputs)
