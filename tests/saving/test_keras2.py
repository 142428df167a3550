"""Keras 2's files: some that Keras 2.15 wrote, and by hand the forms of earlier releases."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import keraslite
from keraslite import layers
from keraslite.backend import tree
from keraslite.models import load_model, model_from_json
from keraslite.saving import ModelFileError
from tests.layer_table import floats
from tests.saving.support import X, assert_same, edit_weights

MODELS = ["images", "recurrent", "seq2seq", "nested", "functions", "masks", "cudnn"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    unpacked = tmp_path_factory.mktemp("keras2")
    shutil.unpack_archive(Path(__file__).with_name("keras2_files.zip"), unpacked)
    return unpacked


def arrays_in(path):
    with np.load(path) as file:
        return list(file.values())


def assert_predicts(model, path):
    arrays, count = arrays_in(path), len(model.inputs)
    outputs = tree.flatten(model(arrays[:count] if count > 1 else arrays[0]))
    for actual, expected in zip(outputs, arrays[count:], strict=True):
        np.testing.assert_allclose(np.asarray(actual), expected, atol=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_each_kind_of_file_predicts_what_it_did(name, folder, tmp_path):
    by_order = model_from_json((folder / f"{name}.json").read_text())
    by_order.load_weights(folder / f"{name}.h5")
    by_order.save(tmp_path / "again.keras")
    for path in (folder / f"{name}.h5", folder / f"{name}.keras", tmp_path / "again.keras"):
        assert_predicts(load_model(path), folder / f"{name}.npz")


@pytest.mark.parametrize("name", ["adam.keras", "sgd.h5", "old_adam.h5", "old_adadelta.h5"])
def test_training_goes_on_as_it_would_have(name, folder):
    x, y, logs, kernel = arrays_in(folder / f"{name}.npz")
    model = load_model(folder / name)
    np.testing.assert_allclose(model.train_on_batch(x, y), logs, rtol=1e-5)
    np.testing.assert_allclose(model.get_weights()[0], kernel, atol=1e-6)


def test_merges_that_version_1_of_the_format_saved_again_keep_their_rules(folder):
    model = load_model(Path(__file__).with_name("keras2_masks_format_1.keras"))
    assert_predicts(model, folder / "masks.npz")


def test_a_keras_file_from_windows_opens(folder, tmp_path):
    def with_backslashes(file):
        for name in list(file["layers"]):
            file.move(f"layers/{name}", f"_layer_checkpoint_dependencies\\{name}")

    edit_weights(
        path := shutil.copy(folder / "images.keras", tmp_path / "a.keras"), with_backslashes
    )
    assert_predicts(load_model(path), folder / "images.npz")


def entry(kind, name="layer", inputs=None, **config):
    nodes = [] if inputs is None else [[[source, 0, 0, {}] for source in inputs]]
    return {
        "class_name": kind,
        "name": name,
        "config": {"name": name, **config},
        "inbound_nodes": nodes,
    }


def graph(*entries, output=None, shape=(None, 4)):
    source = entry("InputLayer", "x", batch_input_shape=shape, input_dtype="float32")
    ends = {"input_layers": [["x", 0, 0]], "output_layers": [[output or entries[-1]["name"], 0, 0]]}
    return {"class_name": "Model", "config": {"name": "m", "layers": [source, *entries], **ends}}


def write(path, config, weights=None, version="2.0.2", backend="tensorflow"):
    with h5py.File(path, "w") as file:
        file.attrs.update(keras_version=version, backend=backend)
        if config:
            file.attrs["model_config"] = json.dumps(config)
        root = file.create_group("model_weights") if config else file
        for index, (name, arrays) in enumerate((weights or {}).items()):
            # As when the list is too long for one attribute.
            root.attrs[f"layer_names{index}"] = [name.encode()]
            group = root.create_group(name)
            group.attrs["weight_names"] = [f"param_{i}".encode() for i in range(len(arrays))]
            group.update({f"param_{i}": array for i, array in enumerate(arrays)})
    return path


def test_merge_layers_and_wrapped_kernels(tmp_path):
    def kernel(op, name, inputs, constants, **attr):
        node = {"op": op, "attr": attr}
        return entry("TensorFlowOpLayer", name, inputs, node_def=node, constants=constants)

    config = graph(
        kernel("Sub", "a", ["x"], {"0": 1.0}),
        entry("Merge", "b", ["a", "x"], mode="mul"),
        entry("Merge", "c", ["b", "x"], mode="concat", concat_axis=-1),
        kernel("Mean", "d", ["c"], {"1": [1]}, keep_dims={"b": True}),
    )
    expected = np.hstack([(1 - X) * X, X]).mean(axis=1, keepdims=True)
    actual = load_model(write(tmp_path / "a.h5", config))(X)
    np.testing.assert_allclose(np.asarray(actual), expected, atol=1e-6, strict=True)


def test_an_embeddings_integer_dtype_was_that_of_its_input(tmp_path):
    old = entry("Embedding", input_dim=3, output_dim=2, batch_input_shape=[None, 1], dtype="int32")
    config, table = {"class_name": "Sequential", "config": [old]}, floats(3, 2)
    model = load_model(write(tmp_path / "a.h5", config, {"layer": [table]}))
    assert_same(model(np.array([[2]])), table[None, 2:])


def test_theanos_kernels_are_flipped(tmp_path):
    conv = entry("Convolution1D", inputs=["x"], filters=1, kernel_size=[3], use_bias=False)
    config, kernel = graph(conv, shape=(None, 4, 1)), floats(3, 1, 1)
    model = load_model(write(tmp_path / "a.h5", config, {"layer": [kernel]}, backend="theano"))
    expected = np.convolve(X[0], kernel.ravel(), "valid")
    np.testing.assert_allclose(np.ravel(model(X[:1, :, None])), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "config", "named"),
    [
        ("LSTM", {"units": 1, "time_major": True}, "time_major"),
        ("DepthwiseConv2D", {"kernel_size": 1, "groups": 2}, "groups"),
        ("BatchNormalization", {"renorm": True}, "renorm"),
        ("UpSampling2D", {"interpolation": "bilinear"}, "bilinear"),
        ("Merge", {"mode": "cos"}, "mode"),
        ("TFOpLambda", {"function": "image.resize"}, "image.resize"),
        ("Lambda", {"function": ["AAAA", None, None], "function_type": "lambda"}, "bytecode"),
        ("Highway", {}, "Highway"),
        ("Dense", {"units": 1, "W_regularizer": None}, "W_regularizer"),
    ],
)
def test_what_would_be_misread_is_refused_by_name(kind, config, named, tmp_path):
    with pytest.raises(ModelFileError, match=named):
        load_model(write(tmp_path / "a.h5", graph(entry(kind, inputs=["x"], **config))))


def test_keras_1_is_refused(tmp_path):
    with pytest.raises(ModelFileError, match="Keras 1"):
        load_model(write(tmp_path / "a.h5", graph(entry("Flatten", inputs=["x"])), version="1.2.2"))


def test_added_metrics_and_an_unknown_optimizer_are_left_out_with_a_warning(tmp_path):
    extra = entry("AddMetric", "extra", ["x"])
    config = graph(entry("Flatten", inputs=["x"]), extra, output="layer")
    setup = {"loss": "mse", "optimizer_config": {"class_name": "Ftrl", "config": {}}}
    path = write(tmp_path / "a.h5", config)
    edit_weights(path, lambda file: file.attrs.update(training_config=json.dumps(setup)))
    with pytest.warns(UserWarning, match="Ftrl"), pytest.warns(UserWarning, match="add_metric"):
        assert_same(load_model(path)(X), X)


def test_weight_files_load_by_order_or_by_name(tmp_path):
    saved = {"first": [floats(4, 2), floats(2)], "second": [floats(2, 2), floats(2, seed=1)]}
    path = write(tmp_path / "weights.h5", None, saved)

    def model_with(*names):
        return keraslite.Sequential(
            [keraslite.Input((4,)), *(layers.Dense(2, name=n) for n in names)]
        )

    (model := model_with("a", "b")).load_weights(path)
    assert_same(model.weights, saved)
    with pytest.raises(ModelFileError, match="none was loaded"):
        model.load_weights(path, by_name=True)
    with pytest.raises(ModelFileError, match=r"3 layers.*has 2"):
        (model := model_with("first", "new", "second")).load_weights(path)
    model.load_weights(path, by_name=True)
    assert_same(model.weights[:2] + model.weights[4:], saved)
