"""Hashing, the lookups and TextVectorization.

Values called "recorded" came from Keras 3.16 on TensorFlow 2.22.
"""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keraslite
from keraslite.layers import Hashing, IntegerLookup, StringLookup, TextVectorization
from keraslite.serialization import deserialize_keras_object, serialize_keras_object
from tests.support import examples

TEXTS = ["The cat, the HAT!", "a dog's\tlife", "", "the dog"]


def adapted(layer, data=TEXTS):
    layer.adapt(data)
    return layer


def reloaded(layer, folder):
    config, store = json.loads(json.dumps(serialize_keras_object(layer))), {}
    layer.save_own_variables(store)
    layer.save_assets(folder)
    twin = deserialize_keras_object(config)
    twin.load_own_variables(store)
    twin.load_assets(folder)
    return twin


@pytest.mark.parametrize(
    ("layer", "values", "recorded"),
    [
        (Hashing(1000), ["", "a", "héllo", "x" * 70], [263, 939, 151, 745]),
        (Hashing(1000, salt=[133, 137]), ["", b"a", "héllo", "x" * 70], [900, 354, 503, 785]),
        (Hashing(1000, salt=7, mask_value=0), np.array([0, -5, 2**40]), [0, 957, 998]),
        (
            StringLookup(vocabulary=["a"], num_oov_indices=5, mask_token=""),
            ["", "a", "b", "c", "d"],
            [0, 6, 3, 3, 1],
        ),
    ],
)
def test_buckets_are_those_recorded(layer, values, recorded):
    assert layer(values).tolist() == recorded


def test_tf_idf_is_that_recorded():
    layer = adapted(TextVectorization(output_mode="tf_idf"), ["b a a", "c a", "B!"])
    assert layer.get_vocabulary() == ["[UNK]", "a", "b", "c"]
    np.testing.assert_allclose(layer(["a a b z"]), [[0.76752836, 1.3862944, 0.6931472, 0]], 1e-6)


@pytest.mark.parametrize(
    "form",
    [
        list,
        tuple,
        np.array,
        pd.Series,
        lambda items: np.array(items, object),
        lambda items: np.array(items, np.dtypes.StringDType()),
        lambda items: np.array([item.encode() for item in items]),
        lambda items: pd.Series(items, dtype="category"),
    ],
)
def test_strings_come_in_any_container(form):
    layer = adapted(StringLookup(), form(["é", "b", "é", "世界"]))
    assert layer.get_vocabulary() == ["[UNK]", "é", "世界", "b"]
    assert layer(form(["b", "é", "?"])).tolist() == [3, 1, 0]


@pytest.mark.parametrize(
    "data",
    [
        iter(TEXTS),
        [TEXTS[:1], TEXTS[1:]],
        [(TEXTS[:2], [0, 1]), (TEXTS[2:], [0, 1])],
        ((np.array([text]), np.zeros(1)) for text in TEXTS),
        pd.DataFrame({"text": TEXTS}),
    ],
)
def test_adapting_to_a_stream_is_adapting_to_all_of_it(data):
    whole, streamed = (adapted(TextVectorization(output_mode="tf_idf"), x) for x in (TEXTS, data))
    assert streamed.get_vocabulary() == whole.get_vocabulary()
    assert streamed(TEXTS).tolist() == whole(TEXTS).tolist()


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("int", [[3, 0, 3], [1, 2, 0]]),
        ("multi_hot", [[0, 0, 1], [1, 1, 0]]),
        ("count", [[0, 0, 2], [1, 1, 0]]),
        ("one_hot", [[[0, 0, 1], [0, 0, 0], [0, 0, 1]], [[1, 0, 0], [0, 1, 0], [0, 0, 0]]]),
    ],
)
def test_output_modes_and_their_symbolic_shapes(mode, expected):
    layer = IntegerLookup(vocabulary=[2**62, -7], mask_token=0, output_mode=mode)
    result = layer(np.array([[-7, 0, -7], [2**62 + 1, 2**62, 0]]))
    symbol = layer(keraslite.Input((3,), batch_size=2, dtype="int64"))
    assert result.tolist() == expected
    assert (symbol.shape, symbol.dtype) == (result.shape, result.dtype)


def test_invert_and_unknown_integers():
    assert IntegerLookup(vocabulary=[10], num_oov_indices=3)([-1, 4, 10.0]).tolist() == [2, 1, 3]
    assert IntegerLookup(vocabulary=[2**40], invert=True)([1, 0]).tolist() == [2**40, -1]
    back = StringLookup(vocabulary=["a"], mask_token="", invert=True)
    assert back(np.array([[2, 0, 1, 9]])).tolist() == [["a", "", "[UNK]", "[UNK]"]]


@pytest.mark.parametrize(
    ("arguments", "text", "tokens"),
    [
        ({}, "ÉCOLE\u3000Привет, ΟΔΟΣ हिन्दी 😀", ["école", "привет", "οδος", "हिन्दी", "😀"]),
        ({"standardize": "lower"}, "A, b", ["a,", "b"]),
        ({"standardize": "strip_punctuation"}, "A, b", ["A", "b"]),
        ({"split": "character"}, "世 界!", ["世", " ", "界"]),
        ({"split": None}, "A b", ["a b"]),
        ({"ngrams": 2}, "a b c", ["a", "b", "c", "a b", "b c"]),
        ({"ngrams": (3, 9)}, "a b c d", ["a b c", "b c d"]),
        ({"standardize": np.strings.upper}, "a, b", ["A,", "B"]),
        ({"standardize": None, "split": lambda x: np.char.split(x, ";")}, "a b;c", ["a b", "c"]),
    ],
)
def test_tokens(arguments, text, tokens):
    layer = adapted(TextVectorization(**arguments), [text])
    assert [layer.get_vocabulary()[index] for index in layer([[text]]).tolist()[0]] == tokens


def test_texts_are_padded_and_cut():
    layer = adapted(TextVectorization(max_tokens=4))
    assert layer.get_vocabulary() == ["", "[UNK]", "the", "life"]
    assert layer(TEXTS).tolist() == [[2, 1, 2, 1], [1, 1, 3, 0], [0, 0, 0, 0], [2, 1, 0, 0]]
    assert (layer("the life").tolist(), layer([""]).tolist()) == ([2, 3], [[0]])
    layer.output_sequence_length = 2
    assert layer(TEXTS).tolist() == [[2, 1], [1, 1], [0, 0], [2, 1]]
    assert layer(np.array([], str)).shape == (0, 2)


@pytest.mark.parametrize("token", ["École", "a\u00a0b"])
def test_a_vocabulary_made_by_keras_keeps_its_ascii_rules(token):
    layer = TextVectorization(vocabulary=[token, "école", "a"])
    assert layer([f"{token} A"]).tolist() == [[2, 4]]


@examples(25)
@given(
    texts=st.lists(st.text() | st.text("ab \n\r\x85\ufeff"), max_size=4),
    split=st.sampled_from(["whitespace", "character", None]),
    mode=st.sampled_from(["int", "tf_idf"]),
    padded=st.booleans(),
)
def test_any_vocabulary_survives_saving(tmp_path_factory, texts, split, mode, padded):
    texts = [*texts, "word"]
    layer = TextVectorization(200, split=split, output_mode=mode, pad_to_max_tokens=padded)
    twin = reloaded(adapted(layer, texts), tmp_path_factory.mktemp("assets"))
    assert twin.get_vocabulary() == layer.get_vocabulary()
    assert twin(texts).tolist() == layer(texts).tolist()


def test_the_saved_file_has_keras_format_and_damage_is_noticed(tmp_path):
    layer = adapted(IntegerLookup(mask_token=0), [5, 2**40, 5])
    assert reloaded(layer, tmp_path)([2**40]).tolist() == [3]
    assert (tmp_path / "vocabulary.txt").read_bytes() == b"0\n-1\n5\n1099511627776"
    (tmp_path / "vocabulary.txt").write_text("0\n-1\n5")
    with pytest.raises(ValueError, match=r"3 lines.*4 tokens"):
        IntegerLookup.from_config(layer.get_config()).load_assets(tmp_path)
    with pytest.raises(ValueError, match=r"lacks the vocabulary\.txt"):
        IntegerLookup.from_config(layer.get_config()).load_assets(tmp_path / "none")


@pytest.mark.parametrize("tokens", [["\n", "a"], ["a", "\x85", " ", "\n"]])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_line_breaks_in_a_vocabulary_saved_by_keras(tmp_path, tokens, newline):
    (tmp_path / "vocabulary.txt").write_text(
        "\n".join(["", "[UNK]", *tokens]), "utf-8", None, newline
    )
    layer = TextVectorization(split="character", vocabulary_size=2 + len(tokens))
    layer.load_assets(tmp_path)
    assert layer.get_vocabulary()[2:] == tokens


def test_a_layer_saved_before_adapting_can_adapt_later(tmp_path):
    twin = reloaded(TextVectorization(), tmp_path)
    assert adapted(twin, ["a"])(["a"]).tolist() == [[2]]


@pytest.mark.parametrize("kind", [StringLookup, IntegerLookup, TextVectorization])
def test_a_vocabulary_file_is_read_for_a_user_but_never_for_a_config(kind, tmp_path):
    path = tmp_path / "tokens.txt"
    path.write_bytes(b"\xef\xbb\xbf7\r\n8\r\n\r\n")
    layer = kind(vocabulary=path)
    assert list(map(str, layer.get_vocabulary(include_special_tokens=False))) == ["7", "8"]
    assert reloaded(layer, tmp_path).get_vocabulary() == layer.get_vocabulary()
    for named in (str(path), {"class_name": "DTypePolicy", "config": {"name": str(path)}}):
        with pytest.raises(ValueError, match="never reads other files"):
            kind.from_config(layer.get_config() | {"vocabulary": named})


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: TextVectorization()(["a"]), "adapt"),
        (lambda: StringLookup(output_mode="one_hot")(["a"]), "adapt"),
        (lambda: StringLookup().adapt(["a", float("nan")]), r"at \[1\] is nan.*fillna"),
        (lambda: StringLookup(vocabulary=["a"])([["a"], ["a", "b"]]), "one length"),
        (lambda: StringLookup(vocabulary=["a"])(np.array([3])), "strings"),
        (lambda: StringLookup(vocabulary=["a"], num_oov_indices=0)(["a", "zz"]), "'zz'"),
        (lambda: StringLookup(vocabulary=["a", "b", "a"]), r"repeated tokens: \['a'\]"),
        (lambda: StringLookup(vocabulary=["a", ""], mask_token=""), "reserved"),
        (lambda: StringLookup(2, vocabulary=["a", "b"]), "max_tokens"),
        (lambda: StringLookup(vocabulary=["a"]).adapt(["b"]), "cannot adapt"),
        (lambda: StringLookup(vocabulary=["a"], output_mode="tf_idf"), "idf_weights"),
        (lambda: StringLookup(pad_to_max_tokens=True), "max_tokens"),
        (lambda: IntegerLookup(vocabulary=[1])([1.5]), "1.5"),
        (lambda: IntegerLookup(vocabulary=[1])(np.float32([2**25])), "lost digits"),
        (lambda: IntegerLookup(salt=1), "farmhash"),
        (lambda: Hashing(3)([None]), "fillna"),
        (lambda: Hashing(3, dtype="float32"), "dtype"),
        (lambda: TextVectorization().adapt(["", "!"]), "no tokens"),
        (lambda: TextVectorization().adapt([["a", "b"]]), "split=None"),
        (lambda: TextVectorization(split=lambda x: [["a"]]).adapt(TEXTS), "1 for 4"),
        (lambda: TextVectorization(output_mode="count", output_sequence_length=3), "needs"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


def test_a_lookup_inside_compiled_code_names_the_remedy():
    layer = IntegerLookup(vocabulary=[1])
    with pytest.raises(TypeError, match="run_eagerly"):
        keraslite.jit(lambda x: layer(x))(np.array([1]))
