import jax
import keras
import numpy as np
import pytest

import keraslite
from keraslite import optimizers
from tests.optimization import oracle
from tests.optimization.oracle import assert_close

X = np.random.default_rng(0).normal(size=(8, 3)).astype("float32")


def wrapper(library):
    inner = library.optimizers.Adam(0.1, clipnorm=2.0)
    return library.mixed_precision.LossScaleOptimizer(inner, 8.0, dynamic_growth_steps=2)


def test_steps_and_state_equal_those_of_keras():
    steps = [[np.float32([8, -4]) * factor] for factor in (1, np.inf, 2, 3, 1, np.nan, 1)]
    theirs = wrapper(keras)
    theirs.build([keras.Variable(np.ones(2, "float32"))])
    expected = [np.ones(2, "float32")], [x.numpy() for x in theirs.variables]
    step = jax.jit(theirs.stateless_apply)
    for gradients in steps:
        expected = step(expected[1], gradients, expected[0])
    for _ in oracle.each_backend():
        ours, variables = wrapper(keraslite), [keraslite.Variable(np.ones(2, "float32"))]
        step = keraslite.jit(ours.apply)
        for gradients in steps:
            step(gradients, variables)
        assert_close((variables, ours.variables), expected)
        assert float(ours.scale_loss(1.0)) == float(ours.dynamic_scale) == 4
        assert int(ours.iterations) == 5


def test_config_and_settings():
    ours = wrapper(keraslite)
    oracle.assert_round_trip(ours, optimizers, keras.optimizers)
    ours.learning_rate, ours.clipnorm = 0.5, 3.0
    assert (float(ours.inner_optimizer.learning_rate), ours.inner_optimizer.clipnorm) == (0.5, 3)
    with pytest.raises(ValueError, match=r"\['clipnorm'\].*inner_optimizer"):
        optimizers.LossScaleOptimizer(optimizers.SGD(), clipnorm=1.0)


@pytest.mark.parametrize(
    ("writer", "reader"), [(keraslite, keras), (keras, keraslite), (keraslite, keraslite)]
)
def test_the_state_of_the_newer_optimizers_goes_through_files(writer, reader, tmp_path):
    for optimizer in (wrapper(writer), writer.optimizers.Adafactor(), writer.optimizers.Muon()):
        model = writer.Sequential([writer.Input((3,)), writer.layers.Dense(2)])
        model.compile(optimizer, "mse")
        optimizer.build(model.trainable_variables)
        for count, variable in enumerate(optimizer.variables):
            variable.assign(np.full(variable.shape, count + 1, variable.dtype))
        model.save(tmp_path / "m.keras")
        loaded = reader.saving.load_model(tmp_path / "m.keras").optimizer
        assert type(loaded).__name__ == type(optimizer).__name__
        assert_close(*([x.numpy() for x in each.variables] for each in (loaded, optimizer)))


def test_fit_scales_the_loss_once():
    def trained(optimizer, policy):
        dense = keraslite.layers.Dense(1, kernel_initializer="ones", dtype=policy)
        model = keraslite.Sequential([keraslite.Input((3,)), dense])
        model.compile(optimizer, "mse")
        model.fit(X, X[:, :1], batch_size=4, shuffle=False, verbose=0)
        return model.get_weights()

    scaled = optimizers.LossScaleOptimizer(optimizers.SGD(0.1), initial_scale=64)
    expected = trained(optimizers.SGD(0.1), "float32")
    assert_close(trained(scaled, "mixed_float16"), expected, rtol=1e-2, atol=1e-3)
