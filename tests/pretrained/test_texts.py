"""Text encoders against transformers and sentence-transformers, and as parts of other models."""

import json
import shutil

import numpy as np
import pytest

import keraslite
from keraslite import layers, pretrained
from tests.pretrained.samples import CHECKPOINTS, PAIRS, TEXTS
from tests.pretrained.support import assert_close, copied, edit_json, expected

CLASSIFIERS = ["bert_classifier", "distilbert_classifier", "roberta_classifier"]
BARE = ["bert_pretraining", "xlm_roberta"]


def load(name, **options):
    return pretrained.load(CHECKPOINTS / name, **options)


@pytest.mark.parametrize("name", ["roberta_classifier", "sentence"])
def test_logits_and_embeddings_from_raw_strings(backend, name):
    assert_close(load(name).predict(TEXTS, verbose=0), expected(name)["top"])


@pytest.mark.parametrize("name", [*CLASSIFIERS, *BARE, "bert_tagger"])
def test_tokens_and_hidden_states(name):
    model, wanted = load(name, include_top=name in BARE), expected(name)
    real = wanted["attention_mask"] == 1
    tokens, states = model.get_layer("tokenizer")(TEXTS), model(TEXTS)
    np.testing.assert_array_equal(tokens["input_ids"], wanted["input_ids"])
    np.testing.assert_array_equal(states._keras_mask, real)
    assert_close(states.numpy()[real], wanted["states"][real])
    assert model.class_names is None


def test_a_token_classifier_from_sharded_files():
    assert len(list((CHECKPOINTS / "bert_tagger").glob("*.safetensors"))) > 1
    model, wanted = load("bert_tagger"), expected("bert_tagger")
    real = wanted["attention_mask"] == 1
    assert_close(model(TEXTS).numpy()[real], wanted["top"][real])
    assert model.class_names == ["cold", "mild", "hot"]


@pytest.mark.parametrize("pooling", ["avg", "cls", "max"])
def test_pooling_ignores_padding(pooling):
    wanted = expected("xlm_roberta")
    pool = {"avg": lambda x: x.mean(0), "cls": lambda x: x[0], "max": lambda x: x.max(0)}[pooling]
    vectors = [
        pool(x[m == 1]) for x, m in zip(wanted["states"], wanted["attention_mask"], strict=True)
    ]
    model = load("xlm_roberta", include_top=False, pooling=pooling)
    assert_close(model.predict(TEXTS, batch_size=2, verbose=0), vectors)


def test_hidden_states_of_batches_with_different_lengths_are_joined():
    wanted = expected("xlm_roberta")
    real = wanted["attention_mask"] == 1
    states = load("xlm_roberta").predict(TEXTS, batch_size=2, verbose=0)
    assert_close(states[real], wanted["states"][real])
    assert not states.any(-1).all()  # The shorter batches are filled up with zeros.
    samples = load("bert_tagger").predict_samples(TEXTS, samples=3, batch_size=2, verbose=0)
    assert samples.shape == (3, 6, 40, 3)


def test_texts_are_padded_to_a_few_lengths():
    tokenizer = load("bert_classifier").get_layer("tokenizer")
    widths = [tokenizer([". " * count])["input_ids"].shape[1] for count in range(60)]
    assert widths == [16] * 15 + [32] * 16 + [40] * 29


def test_the_longest_length_can_be_lowered():
    model = load("bert_classifier")
    before = model.predict([". " * 8], verbose=0)
    model.get_layer("tokenizer").max_length = 10
    assert_close(model.predict([". " * 30], verbose=0), before)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_the_numeric_part_takes_tokens_and_pairs(name):
    model, wanted = load(name), expected(name)
    numeric = model.numeric_part()
    assert_close(model(TEXTS), wanted["top"])
    tokens = {key: x for key, x in wanted.items() if key not in ("states", "top", "pairs")}
    assert_close(numeric.predict(tokens, verbose=0), wanted["top"])
    assert_close(numeric([tokens[x.name] for x in numeric.inputs]), wanted["top"])
    assert set(numeric.weights) == set(model.weights)
    pairs = keraslite.Input((2,), dtype="string")
    paired = keraslite.Model(pairs, numeric(model.get_layer("tokenizer")(pairs)))
    assert_close(paired.predict(PAIRS, verbose=0), wanted["pairs"])


@pytest.mark.parametrize(
    ("name", "hidden", "in_head"),
    [("bert_classifier", 5, 1), ("distilbert_classifier", 3, 1), ("roberta_classifier", 5, 2)],
)
def test_the_dropout_is_the_checkpoints(name, hidden, in_head):
    model = load(name)
    rates = [x.rate for x in model.layers if isinstance(x, layers.Dropout)]
    assert rates == [0.15] * hidden + [0.35] * in_head
    assert [model.get_layer(f"block{i}_attention").dropout for i in range(2)] == [0.25] * 2


def test_class_names_are_in_the_order_of_their_numbers(tmp_path):
    assert load("distilbert_classifier").class_names == ["LABEL_0", "LABEL_1"]
    folder = copied("bert_classifier", tmp_path)
    edit_json(folder / "config.json", id2label={"2": "c", "0": "a", "1": "b"}, architectures=...)
    assert pretrained.load(folder).class_names == ["a", "b", "c"]


def test_a_sentence_model_in_the_first_layout(tmp_path):
    folder = copied("sentence", tmp_path)
    modules = json.loads((folder / "modules.json").read_text())
    encoder = folder / "0_Transformer"
    encoder.mkdir()
    for name in ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"):
        shutil.move(folder / name, encoder)
    edit_json(encoder / "tokenizer_config.json", model_max_length=512)
    (encoder / "sentence_bert_config.json").write_text('{"max_seq_length": 20}')
    modules[0] |= {"path": "0_Transformer", "type": "sentence_transformers.models.Transformer"}
    (folder / "modules.json").write_text(json.dumps(modules))
    modes = "lasttoken mean_tokens max_tokens cls_token weightedmean_tokens mean_sqrt_len_tokens"
    flags = {f"pooling_mode_{mode}": True for mode in modes.split()}
    edit_json(folder / "1_Pooling" / "config.json", pooling_mode=..., **flags)
    edit_json(folder / "config_sentence_transformers.json", truncate_dim=3)
    assert_close(pretrained.load(folder)(TEXTS), expected("sentence")["top"][:, :3])


def test_a_sentence_model_may_lower_the_case_for_a_cased_tokenizer(tmp_path):
    folder = copied("sentence", tmp_path)
    edit_json(folder / "tokenizer_config.json", do_lower_case=False)
    assert np.ptp(pretrained.load(folder)(["The CAT", "the cat"]).numpy(), axis=0).max() > 1e-3
    edit_json(folder / "sentence_bert_config.json", do_lower_case=True)
    assert_close(*pretrained.load(folder)(["The CAT", "the cat"]).numpy())


def test_added_tokens_beside_a_vocabulary_file(tmp_path):
    folder = copied("distilbert_classifier", tmp_path)
    lines = (folder / "vocab.txt").read_text("utf-8").splitlines()
    (folder / "vocab.txt").write_text("\n".join(lines[:-1]), "utf-8")
    (folder / "added_tokens.json").write_text(json.dumps({"keraslite": len(lines) - 1}))
    tokens = pretrained.load(folder).get_layer("tokenizer")(["KerasLite"])
    assert tokens["input_ids"].tolist()[0][1] == len(lines) - 1


def test_a_new_head_fits_on_strings_and_gives_uncertainty(backend):
    base = load("distilbert_classifier", include_top=False, pooling="avg")
    before = base.get_layer("word_embeddings").get_weights()[0]
    model = keraslite.Sequential([base, layers.Dropout(0.1), layers.Dense(2)])
    loss = keraslite.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keraslite.optimizers.Adam(0.02), loss, metrics=["accuracy"])
    texts, labels = ["the cat", "a cat sat", "the hills", "snow on hills"] * 8, [0, 0, 1, 1] * 8
    model.fit(texts, labels, epochs=60, verbose=0)
    assert model.predict(texts, verbose=0).argmax(1).tolist() == labels
    assert not np.allclose(base.get_layer("word_embeddings").get_weights()[0], before)
    result = model.predict_uncertainty(texts, samples=8, verbose=0)
    assert result.mean.shape == (32, 2)
    assert result.std.min() > 0


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["fine", None], r"input at \[1\] is None"),
        ([["a", "b", "c"]], "expects shape"),
        ([1, 2], "strings"),
    ],
)
def test_what_is_no_list_of_texts_is_refused(texts, message):
    with pytest.raises((ValueError, TypeError), match=message):
        load("bert_classifier")(texts)
