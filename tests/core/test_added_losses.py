"""`losses` holds what the latest call added, wherever that call was made."""

import numpy as np
import pytest

import keraslite as keras
from keraslite import layers, ops, regularizers

pytestmark = pytest.mark.usefixtures("backend")

X = np.full((2, 1), 3, "float32")


def penalized():
    return layers.Dense(
        1, kernel_initializer="ones", use_bias=False, activity_regularizer=regularizers.L2(1.0)
    )


def test_losses_are_the_same_within_value_and_grad_and_after_it():
    model = keras.Sequential([keras.Input((1,)), keras.Sequential([penalized()])])
    model(X * 100)

    def step(x):
        def objective():
            model(x)
            return sum(model.losses)

        value, (gradient,) = keras.value_and_grad(objective, model.weights)()
        return value, gradient[0, 0], sum(model.losses)

    for function in (step, keras.jit(step)):
        assert list(map(float, function(X))) == [9, 18, 9]


def test_a_part_that_is_called_later_replaces_its_losses_unless_another_model_calls_it():
    part = penalized()
    model, other = keras.Sequential([part]), keras.Sequential([part])
    model(X)
    other(X * 2)
    assert list(map(float, model.losses + other.losses)) == [9, 36]
    part(X * 3)
    assert list(map(float, model.losses)) == [81]


@pytest.mark.parametrize("regularizer", ["l2", ops.mean])
def test_an_empty_batch_has_no_activity_penalty(regularizer):
    layer = layers.Dense(1, activity_regularizer=regularizer)
    layer(X[:0])
    assert list(map(float, layer.losses)) == [0]


def test_an_activity_penalty_does_not_overflow_in_16_bits():
    layer = layers.ActivityRegularization(l2=1.0, dtype="mixed_float16")
    layer(np.full((2, 100), 100, "float32"))
    assert float(layer.losses[0]) == 1e6
