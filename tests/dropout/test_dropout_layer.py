import numpy as np
import pytest

import keraslite
from keraslite import backend as K
from keraslite import layers, ops
from tests.layer_table import floats


def test_training_scales_or_zeroes_and_inference_is_the_identity(backend):
    x = np.full((40, 50), -0.6318, "float32")
    layer = layers.Dropout(p=0.2)
    assert sorted(np.unique(layer(x, training=True).numpy())) == pytest.approx([-0.78975, 0])
    np.testing.assert_array_equal(layer(x), x)
    assert (x == np.float32(-0.6318)).all()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("rate", [0.002, 0.999])
def test_dtype_is_kept_and_the_share_dropped_is_accurate(backend, dtype, rate):
    count = 1 << 19
    y = layers.Dropout(rate)(ops.ones(count, dtype), training=True)
    assert y.dtype.name == dtype
    assert abs((y.numpy() == 0).mean() - rate) < 5 * np.sqrt(rate * (1 - rate) / count)


def test_the_ends_of_the_range(backend):
    x = np.array([[1.0, np.inf]], "float32")
    assert layers.Dropout(1)(x, training=True).tolist() == [[0, 0]]
    assert layers.Dropout(0)(x, training=True).tolist() == x.tolist()
    assert [layers.Dropout(rate).uses_learning_phase for rate in (0, 0.1)] == [False, True]


@pytest.mark.parametrize("rate", [-0.1, 1.1, float("nan"), "0.5"])
def test_a_bad_rate_is_refused_and_changes_nothing(rate):
    with pytest.raises(ValueError, match="rate"):
        layers.Dropout(rate)
    layer = layers.Dropout(0.5)
    with pytest.raises(ValueError, match="rate"):
        layer.rate = rate
    assert layer.rate == 0.5


def test_the_rate_is_given_once():
    with pytest.raises(TypeError, match="once"):
        layers.Dropout(0.1, p=0.2)


def test_the_config_has_the_live_rate():
    layer = layers.Dropout(p=0.2, noise_shape=(None, 1), seed=4)
    layer.rate = 0.3
    twin = layers.Dropout.from_config(layer.get_config())
    assert (twin.rate, twin.noise_shape, twin.seed) == (0.3, (None, 1), 4)


def test_noise_shape_is_checked_at_build():
    with pytest.raises(ValueError, match=r"noise_shape \(None, 3\)"):
        layers.Dropout(0.5, noise_shape=(None, 3))(keraslite.Input((4,)))


def test_a_seed_fixes_the_sequence_of_masks(backend):
    x = ops.ones((8, 32))
    a, b = layers.Dropout(0.5, seed=1), layers.Dropout(0.5, seed=1)
    first, second = (a(x, training=True).tolist() for _ in range(2))
    assert first != second
    assert [b(x, training=True).tolist() for _ in range(2)] == [first, second]


def test_nested_layers_inherit_the_phase(backend):
    class Outer(layers.Layer):
        def __init__(self):
            super().__init__()
            self.inner = layers.Dropout(1)

        def call(self, inputs):
            return self.inner(inputs)

    outer, x = Outer(), ops.ones((1, 1))
    assert [float(outer(x)), float(outer(x, training=True))] == [1, 0]
    with K.learning_phase_scope(1):
        assert [float(outer(x)), float(outer(x, training=False))] == [0, 1]


def test_a_tensor_phase_advances_the_generator_only_in_training(backend):
    layer, twin, x = layers.Dropout(0.5, seed=1), layers.Dropout(0.5, seed=1), floats(4, 8)
    call = keraslite.jit(lambda training: layer(x, training=training))
    np.testing.assert_array_equal(call(np.array(False)), x)
    np.testing.assert_array_equal(call(np.array(True)), twin(x, training=True))
    assert call.compilations == 1


@pytest.mark.parametrize(
    "name", ["Dropout", "GaussianDropout", "AlphaDropout", "StochasticDepth", "DropBlock2D"]
)
def test_a_new_rate_takes_effect_and_only_zero_compiles_again(backend, name):
    x = floats(16, 8, 8, 2)
    layer = getattr(layers, name)(0.0, seed=1)
    call = keraslite.jit(lambda x: layer(x, training=True))
    np.testing.assert_array_equal(call(x), x)
    for rate in (0.3, 0.6):
        layer.rate = rate
        twin = getattr(layers, name)(rate)
        twin.seed_generator.state.assign(layer.seed_generator.state)
        with keraslite.config.set_backend("numpy"):
            expected = twin(x, training=True).numpy()
        np.testing.assert_allclose(call(x), expected, rtol=1e-5, atol=1e-5)
    assert call.compilations == 2
