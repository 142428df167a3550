"""Files that are damaged, too large, or that try to reach outside themselves."""

import contextlib
import io
import json
import os
import random
import sys
import tracemalloc
import zipfile

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keraslite
from keraslite.models import load_model, model_from_json
from keraslite.saving import ModelFileError
from tests.saving.support import (
    X,
    assert_same,
    edit_json,
    edit_weights,
    repack,
    small_model,
    trained_model,
)
from tests.support import examples

KERNEL = "layers/dense/vars/0"


@pytest.fixture
def path(tmp_path):
    small_model().save(tmp_path / "model.keras")
    return tmp_path / "model.keras"


@pytest.fixture(scope="module")
def saved():
    model, whole, weights = trained_model(), io.BytesIO(), io.BytesIO()
    model.save(whole)
    model.save_weights(weights)
    return model, {"model": whole.getvalue(), "weights": weights.getvalue()}


@st.composite
def harmed(draw, data):
    # Both ends hold the directories, so they get more than their share.
    size, rng = len(data), random.Random(draw(st.integers(0, 2**32)))
    at = rng.choice([rng.randrange(size), rng.randrange(200), size - 1 - rng.randrange(300)])
    count = rng.choice([1, 4, 64, 4096])
    old = data[at : at + count]
    return rng.choice(
        [
            data[:at],
            data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :],
            data[:at] + bytes(len(old)) + data[at + count :],
            data[:at] + np.random.default_rng(at).bytes(len(old)) + data[at + count :],
            data[:at] + data[at + count :],
            data[:at] + old + data[at:],
        ]
    )


@pytest.mark.parametrize("kind", ["model", "weights"])
@examples(150)
@given(data=st.data())
def test_harm_ends_in_a_clear_error_or_the_right_model(kind, saved, data):
    model, files = saved
    stream = io.BytesIO(data.draw(harmed(files[kind])))
    twin = small_model()
    twin.optimizer.build(twin.trainable_variables)
    before = twin.get_weights()
    try:
        twin = load_model(stream) if kind == "model" else twin.load_weights(stream) or twin
    except ModelFileError as error:
        assert "truncated" in str(error) or "damaged" in str(error)
        assert_same(twin.weights, before)
    else:
        assert_same(twin.weights, model.weights)
        assert_same(twin.optimizer.variables, model.optimizer.variables)


def places(config):
    children = config.items() if isinstance(config, dict) else enumerate(config)
    for key, child in children:
        yield config, key
        if isinstance(child, dict | list):
            yield from places(child)


@pytest.mark.filterwarnings("ignore:Model .* not compiled")
@examples(100)
@given(data=st.data())
def test_any_nonsense_in_a_config_is_a_file_error(saved, data):
    config = json.loads(saved[0].to_json())
    holder, key = data.draw(st.sampled_from(list(places(config))))
    holder[key] = data.draw(st.sampled_from([None, -1, 1e400, "x", [], [[2]], {}, 10**12]))
    with contextlib.suppress(ModelFileError):
        assert isinstance(model_from_json(json.dumps(config)), keraslite.Layer)


@pytest.mark.parametrize("name", ["model.keras", "a.weights.h5"])
def test_each_failure_has_its_own_message(name, tmp_path):
    model, path = small_model(units=100), tmp_path / name
    with pytest.raises(FileNotFoundError, match="not found"):
        model.load_weights(path)
    (model.save if name == "model.keras" else model.save_weights)(path)
    good = path.read_bytes()
    at = good.index(model.get_weights()[0].tobytes())
    for data, message in [
        (b"", "truncated: it is empty"),
        (good[:-100], "truncated"),
        (good[:at] + b"?" + good[at + 1 :], "damaged.*checksum"),
        (b"<!DOCTYPE html>", "not a model file"),
    ]:
        path.write_bytes(data)
        with pytest.raises(ModelFileError, match=f"{name}.*{message}"):
            model.load_weights(path)
    path.write_bytes(good)
    edit_weights(path, lambda file: file["keraslite"].attrs.modify("format_version", 99))
    with pytest.raises(ModelFileError, match="too new"):
        model.load_weights(path)
    with pytest.raises(OSError, match="unreadable"):
        model.load_weights(path / "inside.keras")


@pytest.mark.parametrize("change", [{"keras_version": "4.0.0"}, {"keraslite_format_version": 99}])
def test_too_new(change, path):
    edit_json(path, lambda metadata: metadata.update(change), "metadata.json")
    with pytest.raises(ModelFileError, match="too new"):
        load_model(path)


def test_what_is_not_a_whole_model(tmp_path):
    small_model().save_weights(tmp_path / "a.weights.h5")
    with pytest.raises(ModelFileError, match="load_weights"):
        load_model(tmp_path / "a.weights.h5")
    with pytest.raises(ModelFileError, match="SavedModel"):
        load_model(tmp_path)


def test_an_archive_that_was_zipped_again_opens(path):
    expected = load_model(path)(X)

    def with_bom(members):
        members["config.json"] = b"\xef\xbb\xbf" + members["config.json"]

    repack(path, with_bom, zipfile.ZIP_DEFLATED)
    assert_same(load_model(path)(X), expected)


def with_layer(path, class_name, config, **entry):
    entry = {"module": "keras.layers", "class_name": class_name, "config": config} | entry
    edit_json(path, lambda model: model["config"]["layers"].append(entry))


@pytest.mark.parametrize("module", ["planted", "keras.planted", "builtins", "keraslite.saving"])
@pytest.mark.parametrize("name", ["planted", "eval", "save_model", "plot_model"])
def test_nothing_that_a_file_names_is_imported_or_called(module, name, path, monkeypatch):
    (path.parent / "planted.py").write_text("def planted(x): return x")
    monkeypatch.syspath_prepend(path.parent)
    function = {"module": module, "class_name": "function", "config": name}
    with_layer(path, "Lambda", {"function": function})
    with pytest.raises(ModelFileError, match=name):
        load_model(path)
    assert "planted" not in sys.modules


def test_bytecode_is_refused_unless_the_user_supplies_the_function(path):
    expected = -np.asarray(load_model(path)(X))
    function = {"class_name": "__lambda__", "config": {"code": "AAAA"}}
    with_layer(path, "Lambda", {"name": "flip", "function": function})
    with pytest.raises(ModelFileError, match=r"'flip'.*bytecode"):
        load_model(path)
    assert_same(load_model(path, {"flip": lambda x: -x})(X), expected)


@pytest.mark.parametrize("layer", ["StringLookup", "integer_lookup", "TextVectorization"])
def test_a_vocabulary_path_is_refused(layer, path):
    (path.parent / "other.txt").write_text("1\n2\n")
    with_layer(path, layer, {"vocabulary": str(path.parent / "other.txt")})
    with pytest.raises(ModelFileError, match="may not read other files"):
        load_model(path)


@pytest.mark.parametrize("name", ["assets/../../out", "{}/out", "assets\\..\\..\\out", "C:out"])
def test_archive_paths_stay_inside(name, path):
    repack(path, lambda members: members.update({name.format(path.parent): b"x"}))
    with pytest.raises(ModelFileError, match="may not reach outside"):
        load_model(path)
    assert os.listdir(path.parent) == [path.name]


def virtual(file, other):
    layout = h5py.VirtualLayout((4, 3), "float32")
    layout[:] = h5py.VirtualSource(other, "kernel", (4, 3))
    file.create_virtual_dataset(KERNEL, layout)


def plugin(file, _):
    file.create_dataset(KERNEL, (4, 3), "f4", compression=32001, allow_unknown_filter=True)


@pytest.mark.parametrize(
    "plant",
    [
        lambda file, other: file.update({KERNEL: h5py.ExternalLink(other, "kernel")}),
        lambda file, other: file.update({"unused": h5py.ExternalLink(other, "/")}),
        lambda file, other: file.update({KERNEL: h5py.SoftLink("/layers/dense_1/vars/0")}),
        lambda file, other: file.create_dataset(KERNEL, (4, 3), "f4", external=[(other, 0, 48)]),
        virtual,
        plugin,
    ],
)
def test_hdf5_cannot_reach_other_files(plant, path):
    with h5py.File(other := str(path.with_name("other.h5")), "w") as file:
        file["kernel"] = np.ones((4, 3), "float32")
    edit_weights(path, lambda file: (file.pop(KERNEL), plant(file, other)))
    with pytest.raises(ModelFileError, match="may not reach outside"):
        load_model(path)


def test_a_cycle_of_groups_is_refused(path):
    edit_weights(path, lambda file: file.update({"layers/loop": file["layers"]}))
    with pytest.raises(ModelFileError, match="more than one link"):
        load_model(path)


def nested(depth):
    return lambda path: repack(
        path, lambda members: members.update({"config.json": '{"a":' * depth + "1" + "}" * depth})
    )


@pytest.mark.parametrize(
    "inflate",
    [
        lambda path: with_layer(path, "Dense", {"units": 10**8}),
        lambda path: with_layer(path, "Embedding", {"input_dim": 10**9, "output_dim": 10**9}),
        lambda path: edit_weights(path, lambda f: f.create_dataset("big", (10**9,), "f4")),
        lambda path: edit_weights(path, lambda f: f.create_group("a/" * 150 + "a")),
        lambda path: repack(path, lambda m: m.update(pad=bytes(80 << 20)), zipfile.ZIP_DEFLATED),
        nested(150),
        nested(100_000),
    ],
)
def test_limits_are_checked_before_memory_is_taken(inflate, path):
    inflate(path)
    tracemalloc.start()
    try:
        with pytest.raises(ModelFileError, match="over the limit"):
            load_model(path)
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


def test_a_graph_cannot_compute_while_it_loads():
    inputs = keraslite.Input((4,))
    config = json.loads(keraslite.Model(inputs, keraslite.ops.tile(inputs, 2)).to_json())
    config["config"]["layers"][1]["inbound_nodes"][0]["args"] = [[1.0]]
    with pytest.raises(ModelFileError, match="without any of the model's tensors"):
        model_from_json(json.dumps(config))
