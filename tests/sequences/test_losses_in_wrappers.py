"""Penalties and added losses count the same within a wrapper or a cell as anywhere else."""

import numpy as np
import pytest

import keraslite
from keraslite import layers, ops, regularizers
from tests.layer_table import floats

X = floats(4, 3, 2)


def penalty_in_training(layer, x=X):
    """What the compiled step adds to a loss of zero."""
    model = keraslite.Sequential([keraslite.Input(x.shape[1:]), layer])
    model.compile(keraslite.optimizers.SGD(0.1), lambda y, p: ops.sum(p) * 0)
    return model.train_on_batch(x, model.predict_on_batch(x))


def test_time_distributed_divides_by_samples_and_not_by_steps(backend):
    def doubling():
        twice = keraslite.initializers.Identity(2.0)
        return layers.Dense(2, kernel_initializer=twice, activity_regularizer=regularizers.L1(1.0))

    expected = pytest.approx(np.abs(2 * X).sum() / len(X), rel=1e-5)
    assert penalty_in_training(layers.TimeDistributed(doubling())) == expected
    twice = layers.TimeDistributed(layers.TimeDistributed(doubling()))
    assert penalty_in_training(twice, X[:, :, None].repeat(2, 2) / 2) == expected
    on_both = layers.TimeDistributed(doubling(), activity_regularizer=regularizers.L1(1.0))
    assert penalty_in_training(on_both) / 2 == expected


def test_bidirectional_adds_the_penalties_of_both_directions():
    inner = layers.GRU(2, activity_regularizer="l1", kernel_regularizer="l1", return_sequences=True)
    layer = layers.Bidirectional(inner)
    activity = np.abs(layer(X)).sum() / len(X)
    kernels = sum(np.abs(x.cell.kernel).sum() for x in (layer.forward_layer, layer.backward_layer))
    assert penalty_in_training(layer) == pytest.approx(0.01 * (activity + kernels), rel=1e-5)


class Scaling(layers.Layer):
    state_size = 2

    def build(self, input_shape):
        self.factor = self.add_weight((), "ones")

    def call(self, inputs, states):
        output = inputs * self.factor
        self.add_loss(ops.sum(output**2))
        return output, [output]


@pytest.mark.parametrize("unroll", [False, True])
def test_a_cells_losses_are_summed_over_time_and_trained_on(unroll, backend):
    layer, total = layers.RNN(cell := Scaling(), unroll=unroll), (X**2).sum()
    layer(X)
    assert float(sum(layer.losses)) == pytest.approx(total, rel=1e-5)
    assert penalty_in_training(layer) == pytest.approx(total, rel=1e-5)
    assert float(cell.factor) == pytest.approx(1 - 0.1 * 2 * total, rel=1e-5)


def test_a_built_in_cells_activity_is_penalized_at_each_step(backend):
    cell = layers.SimpleRNNCell(2, activity_regularizer=regularizers.L1(1.0))
    layer = layers.RNN(cell, return_sequences=True)
    # The cell returns each value twice: as its output and as its state.
    expected = 2 * np.abs(layer(X)).sum() / len(X)
    assert penalty_in_training(layer) == pytest.approx(expected, rel=1e-5)
