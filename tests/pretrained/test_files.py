"""Saving pretrained models, and the errors for checkpoints that cannot be loaded."""

import copy
import json
import shutil
import sys
import tracemalloc

import numpy as np
import pytest

import keraslite
from keraslite import initializers, layers, pretrained
from tests.pretrained.samples import CHECKPOINTS, TEXTS, photos
from tests.pretrained.support import assert_close, copied, edit_json, edit_tensors, expected
from tests.support import run_python

FRESH_PROCESS = """
import json, sys
sys.modules["huggingface_hub"] = sys.modules["safetensors"] = None
import keraslite
model = keraslite.models.load_model(sys.argv[1])
print(json.dumps([model.class_names, model.predict(json.loads(sys.argv[2]), verbose=0).tolist()]))
"""


def test_one_file_loads_in_a_fresh_process_without_the_checkpoint_or_the_hub(tmp_path):
    folder = copied("roberta_classifier", tmp_path)
    model = pretrained.load(folder)
    shutil.rmtree(folder)
    model.save(tmp_path / "model.keras")
    assert [path.name for path in tmp_path.iterdir()] == ["model.keras"]
    printed = run_python("-c", FRESH_PROCESS, tmp_path / "model.keras", json.dumps(TEXTS)).stdout
    names, logits = json.loads(printed)
    assert names == ["cold", "mild", "hot"]
    assert_close(logits, expected("roberta_classifier")["top"])


@pytest.mark.parametrize("name", ["sentence", "bert_pretraining", "vit", "resnet_basic"])
def test_a_model_around_a_pretrained_one_is_saved_whole(name, tmp_path):
    inputs = photos(45, 62) if name in ("vit", "resnet_basic") else TEXTS
    base = pretrained.load(CHECKPOINTS / name)
    model = keraslite.Sequential([base, layers.Dense(2)])
    model.save(tmp_path / "model.keras")
    loaded = keraslite.models.load_model(tmp_path / "model.keras")
    assert loaded.layers[0].class_names == base.class_names
    np.testing.assert_array_equal(loaded(inputs), model(inputs))


def test_copies_and_clones_keep_the_tokenizer():
    model, wanted = pretrained.load(CHECKPOINTS / "bert_classifier"), expected("bert_classifier")
    clone = keraslite.models.clone_model(model)
    clone.set_weights(model.get_weights())
    twin = copy.deepcopy(model)
    assert_close(clone(TEXTS), wanted["top"])
    assert_close(twin(TEXTS), wanted["top"])
    assert twin.class_names == model.class_names


def test_the_numeric_part_is_saved_without_the_tokenizer(tmp_path, monkeypatch):
    pretrained.load(CHECKPOINTS / "roberta_classifier").numeric_part().save(tmp_path / "a.keras")
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    loaded, wanted = (
        keraslite.models.load_model(tmp_path / "a.keras"),
        expected("roberta_classifier"),
    )
    assert_close(loaded([wanted["input_ids"], wanted["attention_mask"]]), wanted["top"])


def test_a_large_weight_is_neither_initialized_nor_copied(tmp_path, monkeypatch):
    folder, rows = copied("bert_classifier", tmp_path), 1 << 19
    table = np.ones((rows, 8), "float32")
    edit_json(folder / "config.json", vocab_size=rows)
    edit_tensors(folder, {"bert.embeddings.word_embeddings.weight": table})
    shapes, draw = [], initializers.RandomUniform.__call__

    def recorded(self, shape, dtype=None):
        shapes.append(tuple(shape))
        return draw(self, shape, dtype)

    monkeypatch.setattr(initializers.RandomUniform, "__call__", recorded)
    tracemalloc.start()
    try:
        model = pretrained.load(folder)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert shapes
    assert table.shape not in shapes
    assert peak < 1.5 * table.nbytes
    np.testing.assert_array_equal(model.get_layer("word_embeddings").embeddings, table)


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "float64"])
@pytest.mark.parametrize("name", ["sentence", "vit"])
def test_the_dtype_policy_is_followed(name, policy):
    keraslite.config.set_dtype_policy(policy)
    outputs = pretrained.load(CHECKPOINTS / name)(photos(45, 62) if name == "vit" else TEXTS)
    assert outputs.dtype == policy.removeprefix("mixed_")
    np.testing.assert_allclose(outputs.numpy().astype(float), expected(name)["top"], atol=0.06)


QUERY = "bert.encoder.layer.1.attention.self.query.weight"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({QUERY: None}, "lacks the tensor 'encoder.layer.1.attention.self.query.weight'"),
        ({"classifier.bias": None}, "lacks the tensor 'classifier.bias'"),
        ({"bert.adapter.weight": np.ones(2)}, r"extra tensors.*\['bert.adapter.weight'\]"),
        (
            {QUERY: np.ones((8, 4))},
            rf"'{QUERY}' has shape \(8, 4\), but its config calls for \(8, 8\)",
        ),
        ({QUERY: np.ones((8, 8), "int8")}, "is I8.*not quantized"),
        ({QUERY.removeprefix("bert."): np.ones((8, 8))}, "query.weight' twice"),
    ],
)
def test_a_wrong_tensor_is_named(changes, message, tmp_path):
    folder = copied("bert_classifier", tmp_path)
    edit_tensors(folder, changes)
    with pytest.raises(ValueError, match=f"Cannot load .*bert_classifier.*{message}"):
        pretrained.load(folder)


@pytest.mark.parametrize(
    ("name", "file", "changes", "message"),
    [
        ("bert_classifier", "config.json", {"model_type": "gpt2"}, "is 'gpt2', which is not supp"),
        ("bert_classifier", "config.json", {"is_decoder": True}, "language generation"),
        ("bert_classifier", "config.json", {"position_embedding_type": "rotary"}, "'rotary'"),
        ("bert_classifier", "config.json", {"hidden_act": "prelu"}, "activation is 'prelu'"),
        ("bert_classifier", "config.json", {"num_hidden_layers": 1}, "extra tensors.*layer.1"),
        ("bert_classifier", "config.json", {"num_hidden_layers": 10**9}, "lacks.*layer.2"),
        ("bert_classifier", "config.json", {"hidden_size": "8"}, "`hidden_size` must be"),
        ("bert_classifier", "config.json", {"num_attention_heads": 3}, "among 3 heads"),
        ("bert_classifier", "tokenizer.json", {"model": {"type": "X"}}, "tokenizer is damaged"),
        ("bert_pretraining", "tokenizer_config.json", {"tokenizer_class": "Mine"}, "its Mine is"),
        ("bert_tagger", "model.safetensors.index.json", {"weight_map": {"a": "../b"}}, "outside"),
        ("bert_tagger", "model.safetensors.index.json", {"weight_map": ...}, "'weight_map'"),
        ("sentence", "2_Dense/config.json", {"activation_function": "os.system"}, "'system'"),
        ("timm_resnet", "config.json", {"architecture": "seresnet50"}, "timm's 'seresnet50'"),
        ("timm_resnet", "config.json", {"model_args": {"output_stride": 8}}, "'output_stride'"),
        ("vit", "preprocessor_config.json", {"size": 32}, r"processor makes \(32, 32\)"),
        ("vit", "preprocessor_config.json", {"image_processor_type": "CLIPImageProcessor"}, "CLIP"),
    ],
)
def test_a_config_that_cannot_be_followed_says_why(name, file, changes, message, tmp_path):
    folder = copied(name, tmp_path)
    edit_json(folder / file, **changes)
    with pytest.raises(ValueError, match=message):
        pretrained.load(folder)


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("bert_classifier", "model.safetensors"),
        ("bert_classifier", "config.json"),
        ("bert_classifier", "tokenizer.json"),
        ("bert_tagger", "model-00002-of-00004.safetensors"),
        ("sentence", "2_Dense/model.safetensors"),
        ("vit", "preprocessor_config.json"),
    ],
)
def test_a_damaged_or_absent_file_is_named(name, file, tmp_path):
    path = copied(name, tmp_path) / file
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ValueError, match=f"Its {file} is damaged"):
        pretrained.load(tmp_path / name)
    path.unlink()
    with pytest.raises(ValueError, match=f"It has no .*{file}"):
        pretrained.load(tmp_path / name)


def test_neither_a_pickle_nor_the_checkpoints_code_is_run(tmp_path):
    folder, mark = copied("bert_classifier", tmp_path), tmp_path / "mark"
    (folder / "modeling.py").write_text(f"open({str(mark)!r}, 'w')")
    edit_json(folder / "config.json", auto_map={"AutoModel": "modeling.Model"})
    pretrained.load(folder)
    (folder / "model.safetensors").unlink()
    (folder / "pytorch_model.bin").write_bytes(f"cos\nmkdir\n(V{mark}\ntR.".encode())
    with pytest.raises(ValueError, match="Only safetensors are read"):
        pretrained.load(folder)
    assert not mark.exists()


@pytest.mark.parametrize(
    ("library", "source"),
    [
        ("tokenizers", CHECKPOINTS / "sentence"),
        ("safetensors", CHECKPOINTS / "vit"),
        ("huggingface_hub", "some/model"),
    ],
)
def test_a_missing_library_names_the_extra(library, source, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(
        ImportError, match=rf"need {library}: pip install 'keraslite\[pretrained\]'"
    ):
        pretrained.load(source)


@pytest.mark.parametrize(
    ("source", "options", "error", "message"),
    [
        (CHECKPOINTS / "vit", {"pooling": "sum"}, ValueError, "`pooling` must be one of"),
        (CHECKPOINTS / "vit", {"pooling": "avg"}, ValueError, "needs include_top=False"),
        (CHECKPOINTS / "resnet_basic", {"pooling": "cls"}, ValueError, "no class token"),
        (CHECKPOINTS / "vit", {"revision": "main"}, ValueError, "is a folder"),
        (CHECKPOINTS / "vit" / "config.json", {}, NotADirectoryError, "Give the folder"),
        ("./absent", {}, FileNotFoundError, "neither a folder nor a name"),
    ],
)
def test_wrong_arguments(source, options, error, message):
    with pytest.raises(error, match=message):
        pretrained.load(source, **options)


def test_a_clone_keeps_the_names_of_the_classes():
    model = pretrained.load(CHECKPOINTS / "resnet")
    assert model.class_names
    assert keraslite.models.clone_model(model).class_names == model.class_names


def test_damaged_merges_are_named(tmp_path):
    folder = copied("roberta_classifier", tmp_path)
    (folder / "merges.txt").write_text("#version: 0.2\nt h\ne")
    with pytest.raises(ValueError, match=r"merges\.txt is damaged: 'e'"):
        pretrained.load(folder)


def test_a_vocabulary_that_was_cut_short_is_refused(tmp_path):
    folder = copied("distilbert_classifier", tmp_path)
    tokens = (folder / "vocab.txt").read_text("utf-8").split("\n")
    (folder / "vocab.txt").write_text("\n".join(tokens[: len(tokens) // 2]), "utf-8")
    with pytest.raises(ValueError, match=r"vocab\.txt is damaged: it ends within a line"):
        pretrained.load(folder)
