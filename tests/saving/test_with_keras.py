"""Files go from keraslite to Keras 3 and back."""

import copy
import inspect
import io
import json
import warnings

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keraslite
from keraslite import optimizers
from keraslite.backend import tree
from keraslite.serialization.writing import entries
from tests.layer_table import floats, rows
from tests.saving.support import X, Y, assert_same, small_model
from tests.support import examples

ROWS = rows()
# The files of the loss-scaling wrapper are among those of test_corpus.py.
WRAPPERS_AND_BASES = {"Optimizer", "LossScaleOptimizer"}
OPTIMIZERS = {
    "Adadelta": {"rho": 0.8, "epsilon": 1e-3, "clipvalue": 0.1},
    "Adafactor": {"beta_2_decay": -0.6, "clip_threshold": 0.8, "relative_step": False},
    "Adagrad": {"initial_accumulator_value": 0.3, "clipnorm": 0.2},
    "Adam": {"beta_1": 0.7, "beta_2": 0.9, "amsgrad": True, "use_ema": True, "ema_momentum": 0.5},
    "Adamax": {"beta_1": 0.7, "beta_2": 0.9, "global_clipnorm": 0.3},
    "AdamW": {"weight_decay": 0.1, "epsilon": 1e-3, "gradient_accumulation_steps": 2},
    "Lamb": {"beta_1": 0.7, "epsilon": 1e-3},
    "Lion": {"beta_1": 0.7, "beta_2": 0.8},
    "Muon": {"momentum": 0.8, "ns_steps": 3},
    "Nadam": {"beta_1": 0.7, "epsilon": 1e-3},
    "RMSprop": {"rho": 0.7, "momentum": 0.5, "centered": True},
    "SGD": {"momentum": 0.5, "nesterov": True, "weight_decay": 0.1},
}


@pytest.fixture(autouse=True, scope="module")
def _keras_starts_at_zero():
    """JAX would compile each random initializer for each shape, only to be overwritten."""
    base = keras.src.backend.common.variables.Variable
    original = base._initialize_with_initializer

    def initialize(variable, initializer):
        random = isinstance(
            initializer, keras.src.initializers.random_initializers.RandomInitializer
        )
        original(variable, (lambda shape, dtype: np.zeros(shape, dtype)) if random else initializer)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(base, "_initialize_with_initializer", initialize)
        yield


def moved(model, library):
    save = (
        keraslite.saving.save_model if library is keras else keras.src.saving.saving_lib.save_model
    )
    save(model, stream := io.BytesIO())
    stream.seek(0)
    # Keras only warns when it drops an optimizer's state.
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Skipping")
        return library.models.load_model(stream)


def arguments_of(library, obj):
    """Its config without names, which depend on how many layers were made before."""
    config = json.loads(json.dumps(library.saving.serialize_keras_object(obj)))
    for entry in entries(config):
        entry.pop("shared_object_id", None)
        entry.pop("build_config", None)
        if isinstance(entry["config"], dict) and "Policy" not in entry["class_name"]:
            entry["config"].pop("name", None)
    return config


def model_around(library, case):
    arrays, symbols = [], []

    def symbol(leaf):
        if not isinstance(leaf, np.ndarray):
            return leaf
        arrays.append(leaf)
        symbols.append(library.Input(leaf.shape[1:], dtype=leaf.dtype.name))
        return symbols[-1]

    layer = case.make(library)
    inputs, call = tree.map_structure(symbol, (case.inputs, case.call))
    outputs = tree.flatten(layer(inputs, **call))
    return library.Model(symbols, outputs), layer.name, arrays


@pytest.mark.parametrize("name", ROWS)
@examples(2)
@given(data=st.data())
def test_layer_makes_the_round_trip(name, data):
    case = data.draw(ROWS[name])
    ours, name, inputs = model_around(keraslite, case)
    ours.set_weights([0.5 + abs(floats(*w.shape, seed=i)) for i, w in enumerate(ours.weights)])
    theirs = moved(ours, keras)
    native, native_name, _ = model_around(keras, case)
    assert arguments_of(keras, theirs.get_layer(name)) == arguments_of(
        keras, native.get_layer(native_name)
    )
    assert_same(theirs.get_weights(), ours.get_weights())
    back = moved(theirs, keraslite)
    assert_same(back.get_weights(), ours.get_weights())
    for model in (ours, back):
        # The layers' generators are not part of Keras's files.
        for index, state in enumerate(model.variables[len(model.weights) :]):
            state.assign(np.uint64(index))
    assert_same(back(inputs), ours(inputs))


def test_every_optimizer_is_listed():
    classes = [x for x in vars(optimizers).values() if inspect.isclass(x)]
    assert {cls.__name__ for cls in classes} - WRAPPERS_AND_BASES == OPTIMIZERS.keys()


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizer_makes_the_round_trip(name):
    rate = optimizers.schedules.ExponentialDecay(0.05, 2, 0.5) if name in ("Adam", "SGD") else 0.05
    ours = small_model(optimizer=getattr(optimizers, name)(rate, **OPTIMIZERS[name]))
    for _ in range(3):
        ours.train_on_batch(X, Y)
    theirs = moved(ours, keras)
    assert theirs.optimizer.get_config().items() >= OPTIMIZERS[name].items()
    assert_same(theirs.optimizer.variables, ours.optimizer.variables)
    back = moved(theirs, keraslite)
    assert back.optimizer.get_config().items() >= OPTIMIZERS[name].items()
    for model in (ours, theirs, back):
        model.train_on_batch(X, Y)
    for mine, other, returned in zip(ours.weights, theirs.weights, back.weights, strict=True):
        np.testing.assert_allclose(np.asarray(other), np.asarray(mine), rtol=1e-4, atol=1e-5)
        np.testing.assert_allclose(np.asarray(returned), np.asarray(mine), rtol=1e-6, atol=1e-7)


def composite(library):
    """A user's classes, with sublayers in attributes and containers, and a layer used twice."""

    class Block(library.Layer):
        def __init__(self, units, **kwargs):
            super().__init__(**kwargs)
            self.units = units
            self.second = library.layers.Dense(units)
            self._first = library.layers.Dense(units)
            self.more = [[library.layers.Dense(units)], {"z": library.layers.BatchNormalization()}]

        def build(self, input_shape):
            self.shift = self.add_weight((self.units,), "zeros", trainable=False)
            self.scale = self.add_weight((self.units,), "ones")
            for layer in (self._first, self.second, self.more[0][0], self.more[1]["z"]):
                layer.build(input_shape)

        def call(self, x):
            return self.more[1]["z"](self.more[0][0](self.second(self._first(x)))) * self.scale

    class Net(library.Model):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            shared, inputs = library.layers.Dense(4), library.Input((4,))
            self.tower = library.Model(inputs, shared(shared(inputs) * 2)[:, ::-1])
            self.block, self.tail = Block(4), library.layers.Dense(2)

        def call(self, x):
            return self.tail(self.block(self.tower(x)))

    return Net(), {"Net": Net}


@pytest.mark.parametrize("suffix", [".keras", ".weights.h5"])
def test_subclassed_models_go_both_ways(suffix, tmp_path):
    def move(model, library):
        path = tmp_path / f"net{suffix}"
        twin, classes = composite(library)
        if suffix == ".keras":
            model.save(path)
            return library.models.load_model(path, custom_objects=classes)
        model.save_weights(path)
        twin(X)
        twin.load_weights(path)
        return twin

    ours = composite(keraslite)[0]
    ours(X)
    ours.set_weights([abs(floats(*w.shape, seed=i)) for i, w in enumerate(ours.weights)])
    theirs = move(ours, keras)
    np.testing.assert_allclose(theirs(X), np.asarray(ours(X)), rtol=1e-4)
    assert_same(move(theirs, keraslite)(X), ours(X))


def test_losses_metrics_and_json_open_in_keras():
    ours = small_model()
    ours.compile(
        "sgd",
        keraslite.losses.Huber(delta=0.3),
        metrics=[keraslite.metrics.RootMeanSquaredError(), keraslite.metrics.mean_absolute_error],
    )
    ours.train_on_batch(X, Y)
    theirs = moved(ours, keras)
    expected = pytest.approx(ours.test_on_batch(X, Y, return_dict=True), rel=1e-5)
    assert theirs.test_on_batch(X, Y, return_dict=True) == expected
    assert moved(theirs, keraslite).test_on_batch(X, Y, return_dict=True) == expected
    again = keraslite.models.model_from_json(keras.models.model_from_json(ours.to_json()).to_json())
    assert [w.shape for w in again.weights] == [w.shape for w in ours.weights]


def test_keras_3_h5_files_open_with_ops_and_nested_models(tmp_path):
    inputs = keras.Input((4,))
    theirs = keras.Model(inputs, small_model(keras, None)(keras.ops.tanh(inputs) + inputs))
    theirs.set_weights([abs(floats(*w.shape, seed=i)) for i, w in enumerate(theirs.weights)])
    theirs.save(tmp_path / "model.h5")
    ours = keraslite.models.load_model(tmp_path / "model.h5")
    np.testing.assert_allclose(np.asarray(ours(X)), theirs(X), rtol=1e-5, atol=1e-5)


def test_keras_unzipped_folders_open(tmp_path):
    theirs = small_model(keras, None)
    theirs.set_weights([floats(*w.shape) for w in theirs.weights])
    theirs.save(tmp_path / "folder", zipped=False)
    assert_same(keraslite.models.load_model(tmp_path / "folder").weights, theirs.weights)


@pytest.mark.parametrize("is_set", [False, True])
def test_what_keras_trains_within_a_frozen_wrapper_is_trained(is_set):
    shared = keras.layers.Dense(2)
    wrapper = keras.layers.TimeDistributed(shared, trainable=False)
    theirs = keras.Sequential([keras.Input((3, 2)), shared, wrapper, keras.layers.Dense(1)])
    if is_set:
        wrapper.trainable = False
    ours = moved(theirs, keraslite)
    assert len(theirs.trainable_weights) == (2 if is_set else 4)
    for model in (ours, copy.deepcopy(ours), keraslite.models.clone_model(ours)):
        assert len(model.trainable_weights) == len(theirs.trainable_weights)
    around = keraslite.layers.TimeDistributed(ours, trainable=False)
    around(keraslite.Input((5, 3, 2)))
    assert not any(weight.trainable for weight in ours.weights)
