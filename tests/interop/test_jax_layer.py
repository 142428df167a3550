"""JaxLayer, and the other layers and arguments that have no row in the table of layers."""

import jax
import jax.numpy as jnp
import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import keraslite
from keraslite import layers

X = np.random.default_rng(0).normal(size=(8, 3)).astype("float32")


def first_values(rng, inputs):
    return {"w": jax.random.normal(rng, (inputs.shape[-1], 2)), "b": jnp.zeros(2)}, {"calls": 0}


def counting(params, state, inputs, training):
    outputs = jnp.tanh(inputs @ params["w"] + params["b"]) + jnp.zeros(2)
    return outputs, {"calls": state["calls"] + training}


@pytest.fixture
def on_jax():
    with keraslite.config.set_backend("jax"):
        yield


def test_numpy_cannot_run_jax_code():
    with pytest.raises(ValueError, match=r"JaxLayer.*KERASLITE_BACKEND=jax"):
        layers.JaxLayer(lambda inputs: inputs)


def test_jax_code_trains_and_is_saved_as_in_keras(on_jax, tmp_path):
    def model_of(library, *values):
        stack = [library.layers.Dense(3), library.layers.JaxLayer(counting, first_values, *values)]
        model = library.Sequential([library.Input((3,)), *stack])
        model.compile(library.optimizers.SGD(0.5), "mse")
        return model

    # Keras needs TensorFlow to call `init_fn` itself.
    ours, theirs = model_of(keraslite), model_of(keras, *first_values(jax.random.key(0), X))
    assert ours.output_shape == (None, 2)
    theirs.set_weights(ours.get_weights())
    for model in (ours, theirs):
        model.fit(X, X[:, :2], batch_size=4, shuffle=False, verbose=0)
    for mine, other in zip(ours.get_weights(), theirs.get_weights(), strict=True):
        assert_allclose(mine, other, rtol=1e-5, atol=1e-6, strict=True)
    assert int(ours.layers[1].state["calls"]) == 2
    named = {"counting": counting, "first_values": first_values}
    for writer, model in ((keraslite, ours), (keras, theirs)):
        with writer.saving.custom_object_scope(named):
            model.save(tmp_path / "m.keras")
        loaded = keraslite.saving.load_model(tmp_path / "m.keras", named, compile=False)
        assert_allclose(loaded(X), ours(X), rtol=1e-5, atol=1e-6)


def test_jax_code_gets_fresh_keys_and_whole_batches(on_jax):
    noisy = layers.JaxLayer(lambda rng, inputs: inputs if rng is None else jax.random.uniform(rng))
    assert float(noisy(X, training=True)) != float(noisy(X, training=True))
    assert_allclose(noisy(X), X)
    centred = layers.JaxLayer(lambda inputs, params: inputs - inputs.mean(0) * params, params=1.0)
    model = keraslite.Sequential([keraslite.Input((3,)), centred, layers.Dense(1)])
    expected = np.concatenate([model(X[:4]), model(X[4:])])
    assert_allclose(model.predict(X, batch_size=4, verbose=0), expected, atol=1e-6)
    with pytest.raises(ValueError, match=r"must take `inputs`.*\['x'\]"):
        layers.JaxLayer(lambda x: x)


def test_a_wrapper_is_built_and_serialized_as_in_keras():
    def residual(library):
        class Residual(library.layers.Wrapper):
            def call(self, inputs):
                return inputs + self.layer(inputs)

        return Residual

    ours = residual(keraslite)(layers.Dense(3, kernel_initializer="ones"))
    theirs = keras.layers.deserialize(layers.serialize(ours), {"Residual": residual(keras)})
    back = layers.deserialize(keras.layers.serialize(theirs), {"Residual": type(ours)})
    back.build((None, 3))
    assert len(back.weights) == 2
    for layer in (theirs, back):
        assert_allclose(layer(X), X + X.sum(1, keepdims=True), atol=1e-6)
    with pytest.raises(ValueError, match="must describe a layer"):
        layers.deserialize(keraslite.optimizers.serialize(keraslite.optimizers.SGD()))


@pytest.mark.parametrize(("writer", "reader"), [(keraslite, keras), (keras, keraslite)])
def test_files_with_the_newer_layers_go_both_ways(writer, reader, tmp_path):
    made, inputs = writer.layers, writer.Input((2, 4, 3))
    hidden = made.ConvLSTM1D(2, 2)(inputs)
    hidden = made.GroupQueryAttention(2, 4, 2, use_gate=True)(hidden, hidden)
    model = writer.Model(inputs, made.SpectralNormalization(made.Dense(2))(hidden))
    model.save(tmp_path / "m.keras", save_format="keras")
    loaded = reader.saving.load_model(tmp_path / "m.keras")
    for mine, other in zip(loaded.get_weights(), model.get_weights(), strict=True):
        assert_allclose(mine, other, rtol=0)


def test_spectral_normalization_holds_a_kernel_to_unit_norm_through_fit():
    dense = layers.Dense(3, kernel_initializer=keraslite.initializers.RandomNormal(stddev=5))
    model = keraslite.Sequential([keraslite.Input((3,)), layers.SpectralNormalization(dense, 5)])
    model.compile(keraslite.optimizers.SGD(1e-4), "mse")
    model.fit(X, X, batch_size=1, verbose=0)
    assert np.linalg.norm(dense.kernel.numpy(), 2) == pytest.approx(1, abs=1e-2)


def test_conv_lstm_skips_masked_steps():
    x = np.random.default_rng(0).normal(size=(2, 3, 4, 4, 1)).astype("float32")
    layer = layers.ConvLSTM2D(2, 2)
    masked = layer(x, mask=np.array([[True, False, True], [True, True, False]]))
    assert_allclose(masked, layer(np.stack([x[0, ::2], x[1, :2]])), rtol=1e-5)


def test_conv_lstm_drops_only_in_training_and_carries_its_state():
    x = np.ones((2, 2, 4, 3), "float32")
    layer = layers.ConvLSTM1D(2, 2, dropout=0.5, recurrent_dropout=0.5, stateful=True)
    whole = layer(x).numpy()
    layer.reset_state()
    assert_allclose([layer(x[:, :1]), layer(x[:, 1:])][1], whole, rtol=1e-5)
    layer.reset_state()
    assert not np.allclose(layer(x, training=True), whole)


class Shifted(layers.Layer):
    def build(self, a_shape):
        self.shift = self.add_variable((), "zeros", name="shift")

    def call(self, a, b=None):
        return self.shift + (a if b is None else a + b)


def test_an_optional_input_may_be_none_or_left_out(backend, tmp_path):
    a, b = keraslite.Input((3,), name="a"), keraslite.Input((3,), name="b", optional=True)
    keraslite.Model([a, b], Shifted()(a, b)).save(tmp_path / "m.keras")
    model = keraslite.saving.load_model(tmp_path / "m.keras", {"Shifted": Shifted})
    for given, factor in (([X, X], 2), ([X, None], 1), ({"a": X}, 1), ({"a": X, "b": None}, 1)):
        assert_allclose(model(given), factor * X)
        assert_allclose(model.predict(given, batch_size=3, verbose=0), factor * X)
    outer = keraslite.Input((3,))
    assert_allclose(keraslite.Model(outer, model([outer, None]))(X), X)
    model.compile(keraslite.optimizers.SGD(0.5), "mse")
    model.fit([X, None], X + 1, validation_split=0.25, verbose=0)
    assert float(model.weights[0]) == pytest.approx(1)
    with pytest.raises(ValueError, match="'a' received None"):
        model([None, X])
