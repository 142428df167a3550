"""Arithmetic on 32- and 64-bit integer data gives the right value, or an error."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import keraslite as keras
from keraslite import layers, ops

pytestmark = pytest.mark.usefixtures("backend")

X = np.array([[100], [100_000]])


def centred(x):
    return (x - 128) * x


class Centred(keras.Model):
    def call(self, x):
        return centred(x)


def functional(dtype, function=centred):
    inputs = keras.Input((1,), dtype=dtype)
    return keras.Model(inputs, function(inputs))


def beside_a_lookup(dtype):
    word, x = keras.Input((1,), dtype="string"), keras.Input((1,), dtype=dtype)
    return keras.Model([word, x], layers.StringLookup(vocabulary=["a"])(word) * centred(x))


def both_ways(model, x):
    return np.asarray(model(x)), model.predict(x, verbose=0)


MODELS = {
    "ops": functional,
    "after reshaping": lambda dtype: functional(dtype, lambda x: centred(layers.Flatten()(x))),
    "merging": lambda dtype: functional(dtype, lambda x: layers.multiply([x - 128, x])),
    "nested": lambda dtype: functional(dtype, functional(dtype)),
    "sequential": lambda dtype: keras.Sequential(
        [keras.Input((1,), dtype=dtype), layers.Lambda(centred)]
    ),
}


@pytest.mark.parametrize("dtype", ["int32", "uint64"])
@pytest.mark.parametrize("kind", MODELS)
def test_a_declared_input_does_not_wrap(kind, dtype):
    for result in both_ways(MODELS[kind](dtype), X.astype(dtype)):
        assert_array_equal(result, centred(X))


def test_an_input_beside_a_host_layer_does_not_wrap():
    for result in both_ways(beside_a_lookup("uint32"), [np.array([["a"], ["a"]]), X]):
        assert_array_equal(result, centred(X))


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint64"])
def test_a_bare_layer_does_not_wrap(dtype):
    for x in (X.astype(dtype), ops.convert_to_tensor(X, dtype)):
        assert_array_equal(layers.Lambda(centred)(x), centred(X))


def test_targets_in_a_custom_step_do_not_wrap():
    class Logging(Centred):
        def train_step(self, data):
            return {"mean": ops.mean(centred(data[1]))}

    model = Logging()
    model.compile()
    logs = model.fit(X, X.astype("int32"), verbose=0).history
    assert_allclose(logs["mean"], [centred(X).mean()], rtol=1e-6)


@pytest.mark.parametrize("dtype", ["int64", "uint32", "uint64"])
def test_predict_takes_what_a_call_takes(dtype):
    x = np.array([[3], [2**31 + 5]])
    for result in both_ways(Centred(), x.astype(dtype)):
        assert_array_equal(result, centred(x))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x**4,
        lambda x: x**9,
        lambda x: ops.sum(ops.tile(x * 2**30 * 2**15, (1, 9)), 1),
        lambda x: ops.cumprod(ops.tile(x, (1, 4)), 1),
    ],
)
def test_a_result_beyond_int64_is_an_error(function):
    model = functional("int32", function)
    for result in both_ways(model, X[:1]):
        assert_array_equal(result, np.asarray(function(ops.convert_to_tensor(X[:1], "int64"))))
    for run in (model, lambda x: model.predict(x, verbose=0)):
        with pytest.raises(OverflowError, match="does not fit int64"):
            run(X)


def test_data_beyond_int64_and_a_narrow_carry_are_errors():
    with pytest.raises(ValueError, match=str(2**63)):
        functional("uint64")(np.array([[2**63]], "uint64"))
    total = layers.Lambda(lambda x: ops.fori_loop(0, 2, lambda i, s: s + centred(x)[i, 0], 0))
    with pytest.raises(OverflowError, match="carry is int32"):
        total(X)


@pytest.mark.parametrize("dtype", ["int32", "uint32", "uint64"])
def test_a_dtype_that_the_program_asks_for_wraps_as_in_numpy(dtype):
    model = functional("int32", lambda x: centred(ops.cast(x, dtype)))
    for result in both_ways(model, X):
        assert_array_equal(result, centred(X.astype(dtype)), strict=True)


def test_ops_outside_a_model_wrap_as_in_numpy():
    assert_array_equal(ops.convert_to_tensor(X, "int64") ** 4, X**4)


def test_ids_that_only_pass_through_keep_their_dtype():
    model = functional("int32", lambda x: layers.Lambda(lambda x: x)(layers.Flatten()(x)))
    for result in both_ways(model, X):
        assert_array_equal(result, X.astype("int32"), strict=True)
