"""What is changed within a subclassed model after its constructor is saved, or saving refuses."""

import collections
import copy
import dataclasses
import enum
import io
import json
import logging
from types import SimpleNamespace  # noqa: F401 (an edit names it)

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import keraslite as keras
from keraslite import layers, ops

X = np.random.default_rng(0).normal(size=(4, 3)).astype("float32")


class Sign(enum.IntEnum):
    PLUS = 1
    MINUS = -1


@dataclasses.dataclass
class Options:
    shift: float = 0.0
    sign: Sign = Sign.PLUS


class Block(layers.Layer):
    """Makes its sublayers in `build`."""

    factor = 2.0

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.extra = []

    def build(self, input_shape):
        self.gain, self.dense = 1.0, layers.Dense(3)
        self.extra.append(layers.Rescaling(self.factor))

    def call(self, x):
        for layer in self.extra:
            x = layer(x)
        return self.dense(x) * self.gain


class Net(keras.Model):
    power = 1

    def __init__(self, activation=None, **kwargs):
        super().__init__(**kwargs)
        self.activation, self.dense = activation, layers.Dense(3, activation)
        self.drop, self.block = layers.Dropout(0.0, seed=1), Block()
        self.stack = [layers.Dense(3), layers.Rescaling(2.0, 1.0)]
        self.body = keras.Sequential([layers.Dense(3), layers.Activation("tanh")])
        self.rnn, self.head = layers.SimpleRNN(3), layers.Dense(2)
        self.head.activation = lambda x: x + 1  # The constructor repeats this one by itself.
        self.scales, self.mask, self.options = {0: (1.0,)}, np.ones(3, "float32"), Options()
        self.finish, self.seen, self.log = ops.negative, [], []

    def call(self, x):
        self.seen.append(x)
        x = self.block(self.drop(self.dense(x * self.mask), training=True))
        for layer in self.stack:
            x = layer(x)
        x = self.head(self.rnn(self.body(x)[:, None]) ** self.power)
        return self.finish(x) * self.scales[0][0] + self.options.shift * self.options.sign.value


CLASSES = {"Net": Net, "Block": Block}
EDITS = [
    "m.dense.activation = 'relu'",
    "m.drop.rate = 0.5",
    "m.dense.dtype_policy = 'mixed_float16'",
    "m.stack[1].scale = 5.0",
    "m.body.layers[1].activation = 'sigmoid'",
    "m.rnn.cell.activation = 'relu'",
    "m.block.dense.activation = 'tanh'",
    "m.block.gain = 3.0",
    "m.block.dense = layers.Dense(3, 'relu')",
    "m.block.extra.append(layers.ReLU())",
    "m.head = layers.Dense(5)",
    "m.stack.append(layers.Dense(3, 'relu'))",
    "m.stack.append(m.dense)",
    "m.stack.reverse()",
    "m.body.pop()",
    "m.body.add(layers.Dense(3))",
    "m.power = 2",
    "m.power, m.gain = keras.Variable(2.0), keras.Variable(3.0)",
    "m.scales[0] = (3.0,)",
    "m.mask[0] = 0",
    "m.options.shift = 1.0",
    "m.options.shift, m.options.sign = 1.0, Sign.MINUS",
    "m.options = Options(1.0, Sign.MINUS)",
    "m.options = SimpleNamespace(shift=1.0, sign=Sign.MINUS)",
    "m.finish = keras.activations.sigmoid",
    "m.stack.append(keras.Sequential([m.dense, layers.Dense(3)]))",
    "m.stack.append(keras.Sequential([m.block.dense, layers.Dense(3)]))",
]


def built():
    keras.utils.set_random_seed(0)
    model = Net()
    model(X)
    return model


def reloaded(model):
    model.save(file := io.BytesIO())
    return keras.models.load_model(file, CLASSES)


@pytest.mark.parametrize("edit", EDITS)
def test_a_loaded_model_predicts_as_the_edited_one(edit):
    model = built()
    before = model(X)
    exec(edit, globals(), {"m": model})
    assert not np.array_equal(model(X), before)
    loaded = reloaded(reloaded(model))
    assert_array_equal(loaded(X), model(X))


def test_copies_clones_and_outer_graphs_keep_the_edits():
    model = Net()
    model.head.units, model.dense.activation, model.block.factor = 4, "relu", 3.0
    outer = keras.Sequential([keras.Input((3,)), model])
    model.block.dense.activation = "tanh"
    for original in (model, outer):
        clone = keras.models.clone_model(original)
        clone.set_weights(original.get_weights())
        for twin in (clone, copy.deepcopy(original), reloaded(original)):
            assert_array_equal(twin(X), original(X))


def test_an_argument_that_a_sublayer_was_made_from_does_not_remake_it():
    model = built()
    model.activation = "relu"
    assert_array_equal(reloaded(model)(X), model(X))


def test_what_prediction_does_not_read_is_neither_saved_nor_refused():
    model = built()
    model.log.append(object())
    model.note = lambda: model.note
    model.block.factor = 3.0  # Its `build` has run.
    model.compile("sgd", "mse")
    model.fit(X, X[:, :2], verbose=0)
    assert "keraslite_edits" not in model.to_json()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ("m.stack.append(lambda x: x)", "names of functions"),
        ("m.options = Options(layers.Dense(1))", "`options` was changed"),
        ("m.dense.extra = keras.Variable(2.0)", "`dense.extra` was changed"),
    ],
)
def test_an_edit_that_a_file_cannot_hold_is_refused(edit, message, tmp_path):
    model = built()
    exec(edit, globals(), {"m": model})
    with pytest.raises(ValueError, match=message):
        model.save(tmp_path / "model.keras")
    assert [x.name for x in tmp_path.iterdir()] == ["model.keras.weights.h5"]


def test_a_checkpoint_that_is_refused_keeps_the_trained_weights(tmp_path):
    def plain():
        return keras.Sequential([keras.Input((3,)), layers.Dense(1)])

    model, fresh = plain(), plain()
    model.compile("sgd", "mse")
    spoil = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: setattr(model.layers[0], "activation", lambda x: x)
    )
    callbacks = [spoil, keras.callbacks.ModelCheckpoint(tmp_path / "model.keras")]
    with pytest.raises(ValueError, match="weights are saved in"):
        model.fit(X, X[:, :1], callbacks=callbacks, verbose=0)
    fresh.load_weights(tmp_path / "model.keras.weights.h5")
    assert_array_equal(fresh(X), model(X))


def test_a_lambda_that_is_set_later_is_saved_as_a_gap_that_raises():
    model = built()
    model.finish = lambda x: 3 * x
    with pytest.warns(UserWarning, match="has no name"):
        model.save(file := io.BytesIO())
        loaded = keras.models.load_model(file, CLASSES)
    with pytest.raises(ValueError, match=f"{model.name}.finish"):
        loaded(X)
    loaded.finish = model.finish
    given = keras.models.load_model(file, CLASSES | {f"{model.name}.finish": model.finish})
    for twin in (loaded, given):
        assert_array_equal(twin(X), model(X))


def test_a_named_tuple_of_a_new_class_needs_that_class():
    model, pair = built(), collections.namedtuple("Pair", "shift sign")
    model.options = pair(2.0, Sign.MINUS)
    model.save(file := io.BytesIO())
    with pytest.raises(ValueError, match="holds a Pair"):
        keras.models.load_model(file, CLASSES)
    loaded = keras.models.load_model(file, CLASSES | {"Pair": pair})
    assert type(loaded.options) is pair and loaded.options.sign is Sign.MINUS
    assert_array_equal(loaded(X), model(X))


def other():
    return keras.Sequential([keras.Input((3,)), layers.Dense(1)])


@pytest.mark.parametrize(
    "edit",
    [
        "m.teacher = other(); m.layers[1].parent = m",
        "m.teacher = other(); m.teacher.parent = m",
        "m._teachers = []; m._teachers += [other(), other()]",
        "m.view = keras.Sequential([keras.Input((3,)), m.layers[1], layers.Dense(4)])",
        "m.epoch = keras.Variable(2.0)",
    ],
)
def test_what_is_attached_to_a_functional_model_is_loaded_and_cloned(edit):
    inputs = keras.Input((3,))
    model = keras.Model(inputs, layers.Dense(2)(inputs))
    exec(edit, globals(), {"m": model})
    for mine, theirs in zip(reloaded(model).get_weights(), model.get_weights(), strict=True):
        assert_array_equal(mine, theirs)
    clone = keras.models.clone_model(model)
    assert [w.shape for w in clone.weights] == [w.shape for w in model.weights]
    assert set(clone.weights).isdisjoint(model.weights)


@pytest.mark.parametrize(
    "edit",
    [
        "m.alias = m.dense",
        "m.a_view = keras.Sequential([m.dense, layers.Lambda(lambda x: x)])",
        "m.spare = None",
        "del m.spare",
        "m.dense.around = keras.Sequential([keras.Input((3,)), m, layers.Dense(1)])",
    ],
)
def test_a_file_has_just_the_weights_that_its_config_has_places_for(edit):
    class Spared(keras.Model):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.dense, self.spare = layers.Dense(2), other()

        def call(self, x):
            return self.dense(x)

    model = Spared()
    expected = model(X)
    exec(edit, globals(), {"m": model})
    model.save(file := io.BytesIO())
    assert_array_equal(keras.models.load_model(file, {"Spared": Spared})(X), expected)


WORDS = np.array([["a"], ["b\nc"], ["d"], ["a"]])
ENCODERS = {
    "one_hot": (lambda: layers.StringLookup(output_mode="one_hot"), WORDS),
    "multi_hot": (lambda: layers.IntegerLookup(output_mode="multi_hot"), np.array([[5], [9]])),
    "tf_idf": (lambda: layers.TextVectorization(output_mode="tf_idf"), WORDS),
    "bins": (lambda: layers.Discretization(num_bins=3, output_mode="multi_hot"), X),
    "table": (lambda: keras.utils.FeatureSpace({"w": "string_categorical"}), {"w": WORDS}),
}


class Encoded(keras.Model):
    def __init__(self, kind, **kwargs):
        super().__init__(**kwargs)
        self.encoder, self.dense = ENCODERS[kind][0](), layers.Dense(2)

    def call(self, x):
        return self.dense(self.encoder(x))


@pytest.mark.parametrize("kind", ENCODERS)
def test_what_a_sublayer_adapted_to_and_its_lora_are_loaded_and_cloned(kind):
    model, x = Encoded(kind), ENCODERS[kind][1]
    model.encoder.adapt(x)
    model(x)
    model.dense.enable_lora(1, b_initializer="ones")
    model.save(file := io.BytesIO())
    clone = keras.models.clone_model(model)
    clone.set_weights(model.get_weights())
    assert [w.trainable for w in clone.weights] == [w.trainable for w in model.weights]
    for twin in (clone, keras.models.load_model(file, {"Encoded": Encoded})):
        assert_array_equal(twin(x), model(x))


def test_a_cloned_stack_keeps_its_vocabulary():
    model = keras.Sequential([ENCODERS["tf_idf"][0]()])
    model.layers[0].adapt(WORDS)
    assert_array_equal(keras.models.clone_model(model)(WORDS), model(WORDS))


@pytest.mark.parametrize(
    ("path", "name"), [([], "__class__"), (["gone"], "units"), (["finish", "__globals__"], "x")]
)
def test_an_edit_in_a_config_reaches_only_the_models_own_parts(path, name):
    config = json.loads(built().to_json())
    config["keraslite_edits"] = [{"path": path, "name": name, "value": 1}]
    with pytest.raises(ValueError, match=name):
        keras.models.model_from_json(json.dumps(config), CLASSES)


def test_weights_that_are_tied_later_stay_tied_or_are_refused():
    model = built()
    model.stack[0].kernel = model.dense.kernel
    loaded = reloaded(model)
    assert loaded.stack[0].kernel is loaded.dense.kernel
    assert_array_equal(loaded(X), model(X))
    stack = keras.Sequential([keras.Input((3,)), layers.Dense(3), layers.Dense(3)])
    stack.layers[1].kernel = stack.layers[0].kernel
    with pytest.raises(ValueError, match="`kernel` was changed"):
        reloaded(stack)


class Caching(keras.Model):
    """Keeps counts, caches and its last scores, and is finished by a `setup` method."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.masks, self.table, self.scores, self.logger = {}, None, None, logging.getLogger("a")
        self.state, self.offsets = {"gain": 1.0, "seen": []}, []
        self.calls = collections.defaultdict(collections.Counter)
        self.shift, self.twice = collections.deque([0.0], maxlen=1), lambda x: 2 * x

    def setup(self):
        self.dense, self.finish = layers.Dense(2), lambda x: x + 1
        return self

    @classmethod
    def from_config(cls, config):
        return cls(**config).setup()

    def call(self, x):
        self.logger.debug("called")
        self.calls["all"][sum(self.calls["all"].values())] += 1
        self.shift.append(1.0)
        if 100 not in self.masks:
            self.masks[100] = np.tri(100, dtype="float32")
        if self.table is None:
            self.table = np.ones((100, 100), "float32")
        self.scores = self.dense(x @ self.masks[100][:3, :3] + self.table[0, 0])
        self.state["seen"].append(x)
        outputs = self.twice(self.finish(self.scores)) * self.state["gain"]
        return outputs + sum(self.shift) + sum(self.offsets)


@pytest.mark.parametrize(
    "edit",
    [
        "m.masks, m.table, m.scores = {}, None, None",
        "m.scores = 0",
        "m.state['gain'] = 3.0",
        "m.offsets.append(ops.ones(2))",
        "m.logger = logging.getLogger('b')",
        "old = m.twice; m.twice = ops.abs; m.twice = old",
        "m.teacher = keras.Sequential([keras.Input((3,)), layers.Dense(1)])",
        "m.view = keras.Sequential([m.dense])",
    ],
)
def test_caches_logs_and_changes_that_were_undone_do_not_stop_a_save(edit):
    model = Caching().setup()
    model(X)
    exec(edit, globals(), {"m": model})
    expected = model.predict(X, verbose=0)
    assert len(model.to_json()) < 10_000
    model.save(file := io.BytesIO())
    loaded = keras.models.load_model(file, {"Caching": Caching})
    assert_array_equal(loaded.predict(X, verbose=0), expected)
    assert len(loaded.weights) == len(model.weights)


def test_a_variable_attached_to_a_built_in_model_is_loaded():
    model = keras.Sequential([keras.Input((3,)), layers.Dense(1)])
    model.epoch = keras.Variable(7, trainable=False)
    loaded = reloaded(model)
    assert (int(loaded.epoch), loaded.epoch.dtype, loaded.epoch.trainable) == (7, "int32", False)


def test_a_subclassed_model_that_looks_up_its_own_tokens_is_loaded():
    class Classifier(keras.Model):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.tokens, self.embed = layers.TextVectorization(), layers.Embedding(8, 2)

        def call(self, texts):
            return ops.sum(self.embed(self.tokens(texts)), 1)

    model, texts = Classifier(), np.array(["a b", "c d a"])
    model.tokens.adapt(texts)
    expected = model(texts)
    model.save(file := io.BytesIO())
    assert_array_equal(keras.models.load_model(file, {"Classifier": Classifier})(texts), expected)


def test_a_config_too_large_to_load_is_not_written(monkeypatch, tmp_path):
    monkeypatch.setattr("keraslite.saving.guards.MAX_CONFIG_BYTES", 100)
    with pytest.raises(ValueError, match="could not be loaded"):
        built().save(tmp_path / "model.keras")
    assert not (tmp_path / "model.keras").exists()
