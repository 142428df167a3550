"""Configs of graphs, held to Keras's in both directions."""

import importlib
import inspect
import json
import sys

import keras
import numpy as np
import pytest

import keraslite
from keraslite import Input, Model, Sequential, layers, ops
from keraslite.backend import tree
from keraslite.backend.operators import OPERATIONS
from keraslite.ops import lazy
from keraslite.saving import op_configs
from keraslite.serialization import deserialize_keras_object, serialize_keras_object


def shared_layers(k):
    a, b = k.Input((3,), name="a"), k.Input((3,), name="b")
    shared, other = k.layers.Dense(3, name="shared"), k.layers.Dense(3, name="other")
    shared(k.Input((3,)))  # A call outside the model, which its numbering must skip.
    left = shared(other(shared(a)))
    return k.Model([a, b], [other(b) + left, k.layers.Dense(1, name="head")(shared(b))], name="m")


def nested(k):
    x = k.Input((3,), name="x")
    hidden = k.layers.Dense(3, name="hidden")(x)
    inner = k.Model(x, [hidden, k.layers.Dense(2, name="side")(hidden)], name="inner")
    stack = k.Sequential([k.Input((3,), name="s"), k.layers.Dense(3, name="d")], name="stack")
    y = k.Input((3,), name="y")
    first, side = inner(stack(y))
    second, last = inner(first)
    return k.Model(y, (stack(second), side, last), name="m")


def dicts(k):
    inputs = {"z": k.Input((3,), name="z"), "a": k.Input((2,), name="a")}
    wide = k.layers.Dense(3, name="wide")(inputs["a"])
    dropped = k.layers.Dropout(0.0, name="drop")(inputs["z"], training=True)
    deep = k.layers.Dense(3, name="deep")(dropped)
    return k.Model(inputs, {"sum": wide + deep, "deep": deep}, name="m")


def operations(k):
    x, o = k.Input((4, 3), name="x"), k.ops
    h = k.layers.Dense(4, name="dense")(x)
    sliced = h[:, ::2, None, ...][:, 0] * np.arange(4, dtype="float32") + o.ones((4,))
    first, second = o.split(2 / (1 + o.exp(-h)), 2, axis=1)
    joined = o.concatenate([first, o.where(second > 0.5, second, 0.0), sliced], axis=1)
    flat = o.reshape(o.pad(joined, ((0, 0), (1, 0), (0, 0)), constant_values=2.0), (-1, 24, 1))
    return k.Model(x, o.cast(o.mean(o.clip(flat, 0, 1.5), axis=(1, 2)), "float32"), name="m")


def sequential(k):
    inner = k.Sequential([k.layers.Dense(2, name="b", trainable=False)], name="inner")
    return k.Sequential([k.Input((3,), name="x"), k.layers.Dense(4, name="a"), inner], name="m")


def list_of_one(k):
    x, unused = k.Input((3,), name="x"), k.layers.Dense(2, name="d")
    return k.Model([x], [unused(x)], name="m")


BUILDERS = [shared_layers, nested, dicts, operations, sequential, list_of_one]


def as_json(config):
    return json.loads(json.dumps(config))


def assert_same_function(ours, theirs):
    assert [layer.name for layer in ours.layers] == [layer.name for layer in theirs.layers]
    ours.set_weights(theirs.get_weights())
    rng = np.random.default_rng(0)
    declared = ours.input if ours._keras_is_functional else ours.inputs[0]
    x = tree.map_structure(lambda t: rng.normal(size=(2, *t.shape[1:])).astype("f"), declared)
    got, expected = ours(x), theirs(x)
    assert tree.is_nested(got) == tree.is_nested(expected)
    for a, b in zip(tree.flatten(got), keras.tree.flatten(expected), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("build", BUILDERS)
def test_keras_configs_open_here(build):
    theirs = build(keras)
    assert_same_function(deserialize_keras_object(json.loads(theirs.to_json())), theirs)


@pytest.mark.parametrize("build", BUILDERS)
def test_our_configs_open_in_keras(build):
    ours = build(keraslite)
    theirs = keras.models.model_from_json(json.dumps(serialize_keras_object(ours)))
    assert_same_function(ours, theirs)


@pytest.mark.parametrize("build", [shared_layers, nested, dicts, list_of_one])
def test_connections_are_written_as_keras_writes_them(build):
    def connections(k):
        k.utils.clear_session(free_memory=False)
        config = as_json(build(k).get_config())
        keys = ("module", "class_name", "name", "inbound_nodes")
        return config | {"layers": [{key: x[key] for key in keys} for x in config["layers"]]}

    assert connections(keraslite) == connections(keras)


@pytest.mark.parametrize("build", BUILDERS)
def test_a_config_survives_its_own_round_trip(build):
    config = as_json(build(keraslite).get_config())
    kind, given = Sequential if build is sequential else Model, as_json(config)
    assert as_json(kind.from_config(given).get_config()) == config
    assert given == config


def test_the_ops_that_keras_writes_for_masks_and_activations_open_and_save_again():
    x = keras.Input((4, 3), name="x")
    masked = keras.layers.Masking(0.5, name="masking")(keras.ops.maximum(x, 0.5))
    mask = keras.ops.convert_to_tensor(masked._keras_mask)
    states = keras.layers.SimpleRNN(2, name="rnn")(x, mask=mask)
    theirs = keras.Model(x, keras.activations.relu(states, 0.1, 0.3))
    ours = deserialize_keras_object(json.loads(theirs.to_json()))
    assert {"NotEqual", "Any"} <= {entry["class_name"] for entry in ours.get_config()["layers"]}
    assert_same_function(ours, theirs)
    assert_same_function(ours, keras.models.model_from_json(ours.to_json()))


# Keras takes these through **kwargs.
EXTRA_KEYWORDS = ("kwargs", "axes_lengths", "num_tokens")
# These take functions, or are not operations in Keras.
UNSAVED = {"cond", "scan", "size", "mask_of", "get_initializer", "as_flags"} | {
    "fori_loop",
    "map",
    "switch",
    "vectorized_map",
    "while_loop",
}
lazy.load_all()


@pytest.mark.parametrize("name", sorted(OPERATIONS.keys() - UNSAVED))
def test_each_op_is_split_as_in_keras(name):
    function = OPERATIONS[name]
    module, class_name = op_configs._locate(function)
    theirs = getattr(importlib.import_module(module), class_name)
    operands = op_configs._operands(function)
    settings = set(inspect.signature(function).parameters) - {*operands, *EXTRA_KEYWORDS}
    assert (
        operands
        == [p for p in inspect.signature(theirs.call).parameters if p not in EXTRA_KEYWORDS][1:]
    )
    assert settings <= set(inspect.signature(theirs.__init__).parameters)


def test_calls_that_keras_cannot_write_still_make_the_round_trip():
    x = Input((3,))
    y = ops.clip(x[:, [2, 0, 1]], x, 9.0)[[1, 0]] + ops.cast(x, np.float32)[:2]
    model = Model(x, y)
    data = np.arange(6, dtype="float32").reshape(2, 3)
    np.testing.assert_array_equal(Model.from_config(as_json(model.get_config()))(data), model(data))


def test_a_custom_gradient_is_saved_by_name_and_replaces_no_op():
    @ops.custom_gradient
    def add(x):
        return x * 3, lambda upstream: upstream

    x = Input((2,))
    config = as_json(Model(x, add(x) + 1).get_config())
    with pytest.raises(ValueError, match="add"):
        Model.from_config(config)
    assert Model.from_config(config, {"add": add})(np.ones((1, 2))).tolist() == [[4, 4]]


def test_an_op_gives_way_to_a_layer_of_its_name():
    x = Input((2,))
    model = Model(x, layers.Dense(2, name="add")(x + 1))
    assert Model.from_config(model.get_config()).layers[-1].name == "add"


def test_freezing_survives_layer_by_layer():
    x = Input((2,))
    model = Model(x, layers.Dense(2)(layers.Dense(2, trainable=False)(x)))
    assert len(Model.from_config(model.get_config()).trainable_weights) == 2
    model.trainable = False
    assert not Model.from_config(model.get_config()).trainable


def test_a_layer_shared_between_nested_models_stays_shared():
    dense, x = layers.Dense(2), Input((2,))
    model = Model(x, Sequential([dense])(Sequential([dense])(x)))
    assert len(Model.from_config(as_json(model.get_config())).weights) == 2


def test_a_subclass_that_is_given_a_graph_gets_it_back():
    class Custom(Model):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)

    x = Input((2,))
    again = Custom.from_config(Custom(inputs=x, outputs=layers.Dense(3)(x)).get_config())
    assert type(again) is Custom and again.output_shape == (None, 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c["layers"][1].update(class_name="Fft"), "Keras's op 'Fft'"),
        (lambda c: c["layers"][2].update(module="this", class_name="s"), "not part of keraslite"),
        (lambda c: c.update(output_layers=["dense", 3, 0]), "does not exist"),
        (lambda c: c["layers"][1].update(name="dense"), "same name"),
        (lambda c: history(c).__setitem__(0, "dense"), "cycle"),
        (lambda c: history(c).__setitem__(0, "absent"), "do not exist"),
    ],
)
def test_a_broken_config_is_refused_and_imports_nothing(change, message):
    x = Input((2,))
    config = as_json(Model(x, layers.Dense(2)(ops.exp(x))).get_config())
    change(config)
    with pytest.raises(ValueError, match=message):
        Model.from_config(config)
    assert "this" not in sys.modules


def history(config):
    return config["layers"][1]["inbound_nodes"][0]["args"][0]["config"]["keras_history"]
