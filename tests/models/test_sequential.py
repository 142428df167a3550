"""Sequential and subclassed models."""

import numpy as np
import pytest

import keraslite
from keraslite import Input, Model, Sequential, layers, ops

ROWS = np.arange(6, dtype="float32").reshape(2, 3)


@pytest.mark.parametrize(
    "first",
    [
        lambda: [Input((3,)), layers.Dense(4)],
        lambda: [layers.InputLayer((3,)), layers.Dense(4)],
        lambda: [layers.Dense(4, input_shape=(3,))],
        lambda: [layers.Dense(4, input_dim=3)],
        lambda: [Sequential([Input((3,)), layers.Dense(4)])],
    ],
)
def test_a_known_input_builds_each_layer_as_it_is_added(first):
    model = Sequential(first())
    model.add(layers.Dense(2))
    assert (model.input_shape, model.output_shape) == ((None, 3), (None, 2))
    assert (len(model.layers), model.count_params()) == (2, 26)
    features = Model(model.inputs, [layer.output for layer in model.layers[1:]])
    np.testing.assert_array_equal(features(ROWS), model(ROWS))


def test_a_float64_first_layer_gets_a_float64_input():
    dense = layers.Dense(1, kernel_initializer="ones", input_dim=1, dtype="float64")
    assert Sequential([dense])([[0.1]]).item() == 0.1


def test_without_an_input_the_first_call_or_build_does():
    called, built = (Sequential([layers.Dense(4), layers.Dense(2)]) for _ in range(2))
    assert not called.built and not called.weights and not hasattr(called, "inputs")
    with pytest.raises(AttributeError, match="starts with an Input"):
        _ = called.output_shape
    called(ROWS.tolist())
    built.build((None, 3))
    assert called.count_params() == built.count_params() == 26
    assert (called.output_shape, built.output_shape) == ((2, 2), (None, 2))
    built.add(layers.Dense(1))
    assert built.output_shape == (None, 1)


def test_the_first_data_binds_neither_dtype_nor_length():
    model = Sequential([layers.Activation("linear")])
    assert model(np.array([[2**24 + 1]])).item() == 2**24 + 1
    for same in (model, Sequential.from_config(model.get_config())):
        assert same.built
        assert same(np.array([[0.5, 1.5]])).tolist() == [[0.5, 1.5]]
        assert same(np.array([[2**24 + 1]])).item() == 2**24 + 1


def test_a_size_other_than_the_declared_one_does_not_pass_in_silence():
    with pytest.raises(ValueError, match=r"expects shape \(None, 4\), but received \(2, 3\)"):
        Sequential([Input((4,)), layers.Dense(1)])(ROWS)
    with pytest.warns(UserWarning, match="declare it as None"):
        assert Sequential([Input((4,)), layers.Activation("relu")])(ROWS).shape == (2, 3)


def test_add_and_pop_reach_compiled_code(backend):
    model = Sequential([Input((3,)), layers.Dense(4)])
    run = keraslite.jit(model)
    before = run(ROWS)
    model.add(top := layers.Dense(2))
    assert run(ROWS).shape == (2, 2)
    assert model.pop() is top
    np.testing.assert_array_equal(run(ROWS), before)
    assert (model.output_shape, len(model.weights)) == ((None, 4), 2)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (lambda: layers.Dense(1, name="first"), "named 'first'"),
        (lambda: layers.Dense, "holds layers"),
        (lambda: Input((3,)), "one Input"),
        (lambda: Sequential([Input((9,)), layers.Dense(1)]), "expects shape"),
    ],
)
def test_a_failed_add_changes_nothing(layer, message):
    model = Sequential([Input((3,)), layers.Dense(4, name="first")])
    with pytest.raises(ValueError, match=message):
        model.add(layer())
    assert (len(model.layers), len(model.weights), model(ROWS).shape) == (1, 2, (2, 4))


def test_a_failed_first_call_builds_nothing():
    model = Sequential([layers.Dense(2), layers.Conv1D(2, 3)])
    with pytest.raises(ValueError, match="conv1d"):
        model(ROWS)
    assert not model.built and not model.weights
    assert model(np.ones((1, 5, 7))).shape == (1, 3, 2)
    assert model.layers[0].output.shape == (1, 5, 2)


def test_an_empty_model_says_so():
    with pytest.raises(ValueError, match="no layers"):
        Sequential()(ROWS)
    with pytest.raises(ValueError, match="no layer to pop"):
        Sequential().pop()


def test_a_stack_may_take_several_inputs_or_branch_on_values():
    class Join(layers.Layer):
        def call(self, inputs):
            total = inputs["a"] + inputs["b"] if isinstance(inputs, dict) else inputs
            return total if ops.sum(total) > 0 else -total

    for inputs in ({"a": ROWS, "b": ROWS}, ROWS):
        model = Sequential([Join(), layers.Dense(2)])
        assert model(inputs).shape == (2, 2) and model.count_params() == 8


def test_a_long_stack_is_made_one_layer_at_a_time():
    model = Sequential([Input((3,))])
    for _ in range(1500):
        model.add(layers.Activation("relu"))
    assert model.output_shape == (None, 3)
    np.testing.assert_array_equal(model(ROWS), ROWS)


class Network(Model):
    def __init__(self, units=4, **kwargs):
        super().__init__(**kwargs)
        self.input_shape = "the user's own"
        self.body = Sequential([layers.Dense(units, activity_regularizer="l2")])
        self.heads = [layers.Dense(1), layers.Dense(2)]

    def call(self, inputs):
        hidden = self.body(inputs)
        return [head(hidden) for head in self.heads]


@pytest.mark.parametrize("build", [lambda m: m(ROWS), lambda m: m.build((None, 3))])
def test_a_subclassed_model_builds_its_layers(build):
    model = Network()
    build(model)
    assert model.layers == [model.body, *model.heads]
    assert model.count_params() == 16 + 5 + 10
    assert model.get_build_config()["input_shape"][1:] == (3,)
    model(ROWS)
    assert len(model.losses) == 1


@pytest.mark.parametrize(
    "fail", [lambda m: m(ROWS), lambda m: m.predict(ROWS), lambda m: m.build((None, 3))]
)
def test_a_subclassed_model_is_left_unbuilt_by_a_failed_first_use(fail):
    model = Network()
    model.heads.append(layers.Conv1D(2, 3))
    with pytest.raises(ValueError, match="conv1d"):
        fail(model)
    assert not model.built and not model.weights
    assert model.predict(np.ones((1, 5, 7)))[-1].shape == (1, 3, 2)


def test_a_subclass_may_call_the_build_that_it_overrides():
    class Late(Model):
        def build(self, input_shape):
            super().build(input_shape)
            self.dense = layers.Dense(input_shape[-1])

        def call(self, inputs):
            return self.dense(inputs)

    model = Late()
    assert model(ROWS).shape == (2, 3) and len(model.weights) == 2


def test_a_subclass_is_told_what_it_lacks_or_may_not_set():
    with pytest.raises(NotImplementedError, match="`call`"):
        Model()(ROWS)
    with pytest.raises(AttributeError, match="another name"):
        Network().layers = []


def test_a_subclass_of_sequential_is_rebuilt_by_its_constructor():
    class Tower(Sequential):
        def __init__(self, depth):
            super().__init__([layers.Dense(2) for _ in range(depth)])

    assert len(Tower.from_config(Tower(3).get_config()).layers) == 3
