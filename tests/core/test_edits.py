"""Whatever a model reads may be edited in place, and `predict` still agrees with a direct call."""

import dataclasses
import functools
import types
from collections import OrderedDict, deque

import numpy as np
import pytest

import keraslite as keras
from keraslite import layers, ops
from keraslite.backend.snapshots import Snapshot

X = np.ones((2, 1), "float32")


class Holder(keras.Model):
    def __init__(self, held, use):
        super().__init__()
        self.held, self.use = held, use

    def call(self, x):
        return self.use(self.held, x)


def predicted(model):
    result = model.predict(X, verbose=0)
    np.testing.assert_array_equal(result, model(X))
    return result[0, 0]


def chained(blocks, x):
    return functools.reduce(lambda x, block: block(x), blocks, x)


def cyclic():
    options = {"scale": 2.0}
    options["all"] = [options]
    return options


def double_then_add():
    return [layers.Rescaling(2.0), layers.Rescaling(1.0, 1.0)]


@dataclasses.dataclass
class Options:
    scale: float = 2.0


@dataclasses.dataclass(slots=True)
class SlottedOptions:
    scale: float = 2.0


def by_key(held, x):
    return x * held["scale"]


def by_attribute(held, x):
    return x * held.scale


def by_last(held, x):
    return x * held[-1]


def set_item(key, value):
    return lambda held: held.__setitem__(key, value)


def set_scale(held):
    held.scale = 5.0


# What is held, how `call` uses it, an edit, and the results before and after.
EDITS = {
    "append": (double_then_add, chained, lambda x: x.append(layers.Rescaling(7.0)), 3, 21),
    "first layer": (list, chained, lambda x: x.append(layers.Rescaling(7.0)), 1, 7),
    "replace": (double_then_add, chained, set_item(0, layers.Rescaling(4.0)), 3, 5),
    "reverse": (double_then_add, chained, list.reverse, 3, 4),
    "deque": (lambda: deque(double_then_add()), chained, deque.rotate, 3, 4),
    "ordered dict": (
        lambda: OrderedDict(enumerate(double_then_add())),
        lambda held, x: chained(held.values(), x),
        lambda held: held.move_to_end(0),
        3,
        4,
    ),
    "set": (lambda: {"a"}, lambda held, x: x * ("b" in held), lambda x: x.add("b"), 0, 1),
    "dict": (lambda: {"scale": 2.0}, by_key, set_item("scale", 5.0), 2, 5),
    "new key": (dict, lambda held, x: x * held.get("k", 2), set_item("k", 5), 2, 5),
    "cyclic": (cyclic, by_key, lambda held: held["all"][0].update(scale=5.0), 2, 5),
    "in a tuple": (
        lambda: ([2.0],), lambda held, x: x * held[0][0], lambda x: x[0].insert(0, 5.0), 2, 5
    ),
    "long list": (lambda: [2.0] * 1000, by_last, set_item(-1, 5.0), 2, 5),
    "long dict": (lambda: dict.fromkeys(range(-1, 999), 2.0), by_last, set_item(-1, 5.0), 2, 5),
    "array": (lambda: np.full(99, 2, "float32"), by_last, set_item(-1, 5.0), 2, 5),
    "large array": (lambda: np.full(1 << 19, 2, "float32"), by_last, lambda x: x.fill(5), 2, 5),
    "namespace": (lambda: types.SimpleNamespace(scale=2.0), by_attribute, set_scale, 2, 5),
    "dataclass": (Options, by_attribute, set_scale, 2, 5),
    "slots": (SlottedOptions, by_attribute, set_scale, 2, 5),
    "class": (lambda: type("Config", (), {"scale": 2.0}), by_attribute, set_scale, 2, 5),
    "dict's attribute": (type("Config", (dict,), {"scale": 2.0}), by_attribute, set_scale, 2, 5),
    "reflection": (Options, lambda held, x: x * sum(dataclasses.astuple(held)), set_scale, 2, 5),
}  # fmt: skip


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_in_place_takes_effect(backend, name):
    make, use, edit, before, after = EDITS[name]
    held = make()
    model = Holder(held, use)
    assert predicted(model) == before
    edit(held)
    assert predicted(model) == after
    assert model.held is held


def test_an_equal_variable_is_another_variable(backend):
    model = Holder([keras.Variable(2.0)], by_last)
    assert predicted(model) == 2
    model.held[0] = keras.Variable(2.0)
    model.held[0].assign(2.0)
    assert predicted(model) == 2
    model.held[0].assign(5.0)
    assert predicted(model) == 5


def test_class_attributes_and_deleted_ones_take_effect(backend):
    class Mixin:
        def call(self, x):
            return x * self.scale * self.factors[0]

    class Scaled(Mixin, keras.Model):
        scale, factors = 2.0, [1.0]

    model = Scaled()
    model.scale = 3.0
    assert predicted(model) == 3
    del model.scale
    assert predicted(model) == 2
    Scaled.scale = 5.0
    assert predicted(model) == 5
    Scaled.factors[0] = 2.0
    assert predicted(model) == 10


def test_a_lambda_follows_its_arguments_and_its_closure(backend):
    offset = 0.0
    layer = layers.Lambda(lambda x, scale: x * scale + offset, arguments={"scale": 2.0})
    model = keras.Sequential([keras.Input((1,)), layer])
    assert predicted(model) == 2
    layer.arguments["scale"] = 5.0
    assert predicted(model) == 5
    offset = 1.0
    assert predicted(model) == 6


def test_a_layer_that_is_appended_is_trained_and_found_by_layers(backend):
    class Stack(keras.Model):
        def __init__(self):
            super().__init__()
            self.blocks = [layers.Dense(1, use_bias=False, kernel_initializer="ones")]

        def call(self, x):
            return chained(self.layers, x)

    model = Stack()
    model.compile(keras.optimizers.SGD(0.25), "mse")
    model.fit(X, X, verbose=0)
    model.blocks.append(layers.Dense(1, use_bias=False, kernel_initializer="zeros"))
    model.fit(X, X, verbose=0)
    assert [weight.item() for weight in model.weights] == [1, 0.5]


def test_a_weight_that_is_added_later_and_held_by_no_attribute_is_penalized_and_trained(backend):
    model = keras.Sequential([keras.Input((1,)), layers.Dense(1, kernel_initializer="ones")])
    model.compile(keras.optimizers.SGD(0.25), "mse")
    assert model.evaluate(X, X, verbose=0) == 0
    weight = model.layers[0].add_weight(initializer="ones", regularizer=keras.regularizers.L2(1))
    assert model.evaluate(X, X, verbose=0) == 1
    model.fit(X, X, verbose=0)
    assert weight.item() == 0.5


class Keeping(layers.Layer):
    kept = None

    def __init__(self, reuses):
        super().__init__()
        self.reuses = reuses

    def call(self, x):
        if self.kept is None or not self.reuses:
            self.kept = ops.sin(ops.sum(x))
        return x + self.kept


def test_a_tensor_that_is_cached_by_a_first_compiled_call_is_explained(backend):
    with pytest.raises(TypeError, match="Make constants in `build`"):
        keras.Sequential([Keeping(reuses=True)]).predict(X, verbose=0)


@pytest.mark.parametrize("use", [np.asarray, ops.exp, lambda y: keras.jit(lambda x: x + y)(X)])
def test_a_tensor_that_a_compiled_call_left_behind_is_explained(backend, use):
    model = keras.Sequential([layer := Keeping(reuses=False)])
    model.predict(X, verbose=0)
    with pytest.raises(TypeError, match="call the model directly"):
        np.asarray(use(layer.kept))
    assert "<traced>" in repr(layer.kept)
    model(X)
    np.testing.assert_allclose(layer.kept, np.sin(2), rtol=1e-6)


def test_layers_in_sets_and_cycles_have_their_weights_in_the_order_of_creation():
    blocks = [layers.Dense(units, use_bias=False) for units in range(1, 9)]
    held = [set(blocks[:7]), deque(blocks[7:])]
    held.append(held)
    model = Holder(held, lambda _, x: chained(blocks, x))
    model(X)
    assert [weight.shape[1] for weight in model.weights] == list(range(1, 9))


def test_no_name_hides_a_layer():
    model = Holder(None, None)
    names = ["loss", "history", "_compute", "_masked", "_converted"]
    for name in names[:2]:
        vars(model)[name] = layers.Identity()
    for name in names[2:]:
        setattr(model, name, layers.Identity())
    assert len(model.layers) == len(names)


class Logging(layers.Layer):
    def __init__(self):
        super().__init__()
        self.seen, self.state = [], {"calls": 0, "scale": 2.0}

    def call(self, x):
        self.seen.append(x.shape)
        self.state["calls"] += 1
        return x * self.state["scale"]


def test_what_call_logs_compiles_nothing_but_the_options_beside_it_count(backend):
    layer = Logging()
    function = keras.jit(layer)
    for _ in range(3):
        assert function(X)[0, 0] == layer(X)[0, 0] == 2
        layer.seen.clear()
    assert function.compilations == 1
    layer.state["scale"] = 5.0
    assert (function(X)[0, 0], function.compilations) == (5, 2)


def test_a_note_that_each_phase_overwrites_compiles_each_phase_once(backend):
    notes = {}
    layer = layers.Lambda(lambda x, training: notes.update(training=training) or x)
    function = keras.jit(lambda x, training: layer(x, training=training))
    for training in [True, False] * 3:
        function(X, training)
    assert function.compilations == 2


def test_setting_an_option_back_finds_the_earlier_trace(backend):
    model = Holder({"scale": 2.0}, by_key)
    function = keras.jit(model)
    for scale in ["2", "5", "2", "5"]:
        model.held["scale"] = float(scale)
        assert function(X)[0, 0] == float(scale)
    assert function.compilations == 2


def test_only_what_a_step_reads_is_compared():
    class Encoder(layers.Layer):
        def __init__(self):
            super().__init__()
            self.words, self.log = [str(n) for n in range(1000)], []

        def encode(self, word):
            return self.words.index(word)

        def call(self, ids):
            return ops.one_hot(ids, len(self.words))

    layer = Encoder()
    snapshot = Snapshot.of(layer)
    layer.log.append(0.25)
    layer.words[0] = "zero"
    assert snapshot.is_current()
    layer.words.append("more")
    assert not snapshot.is_current()
    layer.log.clear()
    snapshot = Snapshot.of(layer)
    layer.log.append(layers.Dense(1))
    assert not snapshot.is_current()


def test_a_graph_keeps_its_own_copy_of_a_constant(backend):
    inputs, factor = keras.Input((1,)), np.float32([2])
    model = keras.Model(inputs, inputs * factor)
    assert predicted(model) == 2
    factor *= 5
    assert predicted(model) == 2
