"""Building models whose sizes are unknown."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import keraslite as keras
from keraslite import layers, ops
from keraslite.backend.tensor import TracingError
from tests.layer_table import floats


class Calls(layers.Layer):
    """Calls `function(x, *sublayers)`."""

    def __init__(self, function, *sublayers):
        super().__init__()
        self.function, self.sublayers = function, list(sublayers)

    def call(self, x):
        return self.function(x, *self.sublayers)


def model_of(layer, shape=(None, 4), dtype=None):
    inputs = keras.Input(shape, dtype=dtype)
    return keras.Model(inputs, layer(inputs))


def ones(*shape):
    return np.ones(shape, "float32")


def split_and_join(x):
    batch, steps, _ = x.shape
    return ops.reshape(ops.reshape(x, (batch, -1, 12)), (batch, steps, -1))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x[:, :5], (None, None, 4)),
        (lambda x: x[:, -2:], (None, None, 4)),
        (lambda x: x[:, x.shape[1] - 5 :], (None, None, 4)),
        (lambda x: x[:, -1], (None, 4)),
        (lambda x: x[:, x.shape[1] - 1], (None, 4)),
        (lambda x: x + ones(3, 4), (None, 3, 4)),
        (lambda x: [x + ones(3, 4), x][1], (None, None, 4)),
        (lambda x: [ones(5, 3) @ x, x][1], (None, 3, 4)),
        (lambda x: ops.reshape(x, (2, 12)), (2, 12)),
        (lambda x: ops.reshape(x[:, 1:], (x.shape[0], x.shape[1] - 1, -1)), (None, None, 4)),
        (split_and_join, (None, None, 4)),
        (lambda x: ops.unstack(x, 3, axis=1)[0], (None, 4)),
        (lambda x: ops.split(x, 3, axis=1)[0], (None, None, 4)),
        (lambda x: ops.pad(x, [(0, 0), (0, 8 - x.shape[1]), (0, 0)]), (None, 8, 4)),
        (lambda x: x / x.shape[1] + ops.cast(x.shape[0], "float32"), (None, None, 4)),
        (lambda x: x * ops.convert_to_tensor(x.shape)[1], (None, None, 4)),
        (lambda x: x + ops.array(ones(8, 4))[: x.shape[1]], (None, None, 4)),
        # The rest need the sizes' values.
        (lambda x: x / np.asarray(ops.convert_to_tensor(x.shape))[1], (None, None, 4)),
        (lambda x: x + ones(8, 4)[: x.shape[1]], (None, None, 4)),
        (lambda x: ops.reshape(x[:, 0], (len(x), -1)), (None, 4)),
        (lambda x: x[:, : min(x.shape[1], 5)], (None, None, 4)),
        (lambda x: ops.zeros((len(x), max(x.shape[1], 4000))), (None, None)),
        (lambda x: ops.zeros((len(x), int(x.shape[1]) // 100 + 1)), (None, None)),
        (lambda x: ops.zeros((2, len(x) - min(len(x), int(x.shape[1])))), (2, None)),
        (lambda x: x + np.arange(x.shape[1])[:, None], (None, None, 4)),
        (lambda x: x * np.asarray(ops.arange(x.shape[1]))[:, None], (None, None, 4)),
        (lambda x: x * x.shape[1] ** -0.5 * isinstance(x.shape[1], int), (None, None, 4)),
        (lambda x: sum(x[:, step] for step in range(min(x.shape[1], 20))), (None, 4)),
        (lambda x: x * int(x.shape[1]) + ones(3, 4), (None, 3, 4)),
    ],
)
def test_output_shapes_claim_what_is_certain(function, expected):
    model = model_of(Calls(function))
    assert model.output_shape == expected
    x = floats(2, 3, 4)
    assert_allclose(model(x), function(ops.array(x)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + x[:, 1:],
        lambda x: ops.reshape(x, (3, 3)),
        lambda x: ops.concatenate([x, x], 1) + ones(3, 4),
        lambda x: ones(5, 3) @ x + ones(5, 2) @ x,
        lambda x: x[:, :2][:, 2],
    ],
)
def test_sizes_that_can_never_fit_are_refused_while_building(function):
    with pytest.raises(ValueError, match=r"None|3"):
        model_of(Calls(function))


@pytest.mark.parametrize("count", [ops.arange, np.arange, lambda n: ops.arange(int(n))])
def test_a_position_table_builds_and_still_checks_real_lengths(count, backend):
    table = layers.Embedding(6, 4)
    model = model_of(Calls(lambda x, table: x + table(count(x.shape[1])), table))
    assert model.output_shape == (None, None, 4)
    x = floats(2, 5, 4)
    assert_allclose(model.predict(x, verbose=0), x + table.get_weights()[0][:5], rtol=1e-6)
    with pytest.raises(IndexError, match="0 to 5"):
        model.predict(floats(2, 7, 4), verbose=0)


class Told(layers.Layer):
    def build(self, input_shape):
        self.told = [*getattr(self, "told", ()), input_shape]

    def call(self, x):
        return x


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x, inner: inner(x), (None, None, 12)),
        (lambda x, inner: inner(x * len(x) * int(x.shape[1])), (None, None, 12)),
        (lambda x, inner: inner(ops.reshape(x, (len(x), -1, 12))), (None, None, 12)),
        (lambda x, inner: inner(ops.ones((3 * len(x) + 1, 7, 12))), (None, 7, 12)),
        (lambda x, inner: inner(layers.Flatten()(ops.ones((min(len(x), 2), 3)))), (None, 3)),
        (lambda x, inner: inner(x) if inner.built else inner.build(x.shape) or x, (None, None, 12)),
    ],
)
def test_a_sublayer_is_built_once_and_never_told_an_example(function, expected):
    inner = Told()
    model_of(Calls(function, inner), (None, 12))
    assert inner.told == [expected]
    assert inner.get_build_config() == {"input_shape": expected}


def test_a_weight_never_takes_an_example_for_its_size():
    flat = Calls(
        lambda x, dense: dense(ops.reshape(x, (len(x), 4 * int(x.shape[1])))), layers.Dense(1)
    )
    with pytest.raises(ValueError, match="known number of features"):
        model_of(flat)


def first_five(x):
    return x[:, :5]


@pytest.mark.parametrize(
    "apply",
    [
        lambda x, flatten, dense: dense(flatten(first_five(x))),
        lambda x, *tail: keras.Sequential([Calls(first_five), *tail])(x),
        lambda x, *tail: keras.Sequential(tail)(first_five(x)),
        lambda x, *tail: Calls(lambda x, f, d: d(f(first_five(x))), *tail)(x),
        lambda x, *tail: Calls(lambda x, f, d: d(f(first_five(x * len(x)) / len(x))), *tail)(x),
    ],
)
def test_weights_that_need_the_length_of_a_slice_are_built_for_all_of_it(apply):
    inputs, dense = keras.Input((None, 4)), layers.Dense(2)
    model, x = keras.Model(inputs, apply(inputs, layers.Flatten(), dense)), floats(2, 7, 4)
    assert_allclose(model(x), x[:, :5].reshape(2, 20) @ dense.get_weights()[0], atol=1e-5)
    with pytest.raises(ValueError, match="size 20"):
        model(x[:, :3])


def test_a_layer_that_can_do_without_the_length_of_a_slice_is_not_told_it():
    model_of(Calls(lambda x, inner: inner(first_five(x)), inner := Told()))
    assert inner.told == [(None, None, 4)]
    by_batch = Calls(lambda x, dense: dense(x[:, : len(x), 0]), layers.Dense(1))
    with pytest.raises(ValueError, match="known number of features"):
        model_of(by_batch)


class Remembers(layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.steps, self.shapes, self.ramp = None, [], None

    def call(self, x):
        self.steps = self.steps or x.shape[1]
        self.shapes.append(x.shape)
        if self.ramp is None:
            self.ramp = np.arange(x.shape[1])[:, None]
        return x / self.steps + self.ramp


def test_what_a_layer_stores_while_a_model_is_built_does_not_last():
    model = model_of(Calls(lambda x, inner: inner(x), layer := Remembers()), (None, 1))
    assert (layer.steps, layer.shapes, layer.ramp) == (None, [], None)
    assert json.dumps(layer.get_build_config()) == '{"input_shape": [null, null, 1]}'
    assert_allclose(model(ones(1, 2, 1)), [[[0.5], [1.5]]])


def test_a_size_that_escapes_has_no_value():
    escaped = []
    model_of(Calls(lambda x: escaped.append(x.shape[1]) or x))
    with pytest.raises(TypeError, match="unknown"):
        range(escaped[0])


def test_one_input_may_be_reshaped_by_the_sizes_of_another():
    def like_first(pair, dense):
        return dense(ops.reshape(pair[1], (*pair[0].shape[:2], -1)))

    a, b = keras.Input((None, 4)), keras.Input((None, 2, 3))
    assert Calls(like_first, layers.Dense(5))([a, b]).shape == (None, None, 5)
    same_length = [a, layers.Dense(6)(a)]
    assert Calls(like_first, layers.Identity())(same_length).shape == (None, None, 6)


def test_an_example_that_could_not_be_varied_is_not_claimed():
    def tied(pair):
        a, b = pair
        if a.shape[1] != b.shape[1] or int(a.shape[1]) not in (5, 1000):
            raise ValueError("The lengths must both be 5, or both be 1000.")
        return ops.ones((2, int(a.shape[1]), 4))

    assert Calls(tied)([keras.Input((None, 4)), keras.Input((None, 4))]).shape == (2, None, 4)


def test_16_bit_floats_that_cannot_name_every_class_are_refused():
    assert float(ops.one_hot(np.float16(2048), 2049)[2048]) == 1
    with pytest.raises(ValueError, match="rounds whole numbers above 2048"):
        ops.one_hot(np.float16(3), 2050)


def test_a_number_of_outputs_that_varies_is_refused():
    with pytest.raises(ValueError, match="number of outputs"):
        ops.unstack(keras.Input((None, 4)), axis=1)


class Doubles(layers.Layer):
    def call(self, x):
        return ops.array(np.tile(x.numpy(), 2))


class DeclaresShape(Doubles):
    def compute_output_shape(self, shape):
        return (*shape[:-1], 2 * shape[-1])


class DeclaresSpec(Doubles):
    def compute_output_spec(self, x):
        return keras.KerasTensor((*x.shape[:-1], 2 * x.shape[-1]), x.dtype)


def stated_lambda():
    return layers.Lambda(lambda x: ops.array(np.tile(x.numpy(), 2)), output_shape=(None, 8))


@pytest.mark.parametrize("make", [DeclaresShape, DeclaresSpec, stated_lambda])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda layer: layer,
        lambda layer: keras.Sequential([layer]),
        lambda layer: model_of(layer),
        lambda layer: Calls(lambda x, inner: inner(x) * len(x) / len(x), layer),
    ],
)
def test_declared_outputs_serve_where_call_needs_values(make, wrap):
    model = keras.Sequential(
        [keras.Input((None, 4)), wrap(make()), layers.Dense(1, use_bias=False)]
    )
    assert model.output_shape == (None, None, 1)
    model.compile("sgd", "mse", run_eagerly=True)
    x = floats(2, 3, 4)
    expected = np.tile(x, 2) @ model.get_weights()[0]
    assert_allclose(model.predict(x, verbose=0), expected, atol=1e-5)


def test_without_a_declaration_the_error_stays():
    with pytest.raises(TracingError, match="no value"):
        model_of(Doubles())


def test_a_declaration_supplies_a_size_that_call_leaves_open():
    class FirstFive(layers.Layer):
        def call(self, x):
            return x[:, :5]

        def compute_output_shape(self, shape):
            return (shape[0], 5, shape[2])

    assert model_of(FirstFive()).output_shape == (None, 5, 4)
    assert layers.Dense(3).compute_output_spec(keras.KerasTensor((None, 2))).shape == (None, 3)


def test_a_declared_none_overrules_the_examples():
    class Chunks(layers.Layer):
        def call(self, x):
            starts = range(0, x.shape[1], 2048)
            return ops.stack([ops.mean(x[:, i : i + 2048], 1) for i in starts], 1)

        def compute_output_shape(self, shape):
            return shape[0], None, shape[2]

    inputs = keras.Input((None, 4))
    chunks = Chunks()(inputs)
    assert chunks.shape == (None, None, 4)
    model = keras.Model(inputs, layers.Conv1D(2, 3)(chunks))
    assert model.predict(np.ones((2, 7000, 4)), verbose=0).shape == (2, 2, 2)


@pytest.mark.parametrize("accepts", [lambda n: n >= 8000, lambda n: n % 49 == 0])
def test_a_check_that_no_usual_example_passes(accepts):
    class Checked(layers.Layer):
        def call(self, x):
            assert accepts(x.shape[1])
            return x * 2

    inputs = keras.Input((None, 1))
    model = keras.Model(inputs, Checked()(inputs))
    assert model.output_shape == (None, None, 1)
    assert model.predict(np.ones((1, 9800, 1)), verbose=0).sum() == 19600
