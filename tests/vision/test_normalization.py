"""What the table of layers cannot compare with Keras."""

import numpy as np
import pytest

import keraslite
from keraslite import layers, ops
from keraslite.backend import phase
from tests.layer_table import floats

NAMES = ["BatchNormalization", "LayerNormalization", "GroupNormalization", "RMSNormalization"]


def make(name, **options):
    groups = {"groups": 2} if name == "GroupNormalization" else {}
    return getattr(layers, name)(**groups, **options)


@pytest.mark.parametrize(("name", "masked"), [*((n, False) for n in NAMES), (NAMES[0], True)])
def test_second_derivatives_match_finite_differences(backend, name, masked):
    x, direction, target = (floats(3, 2, 4, seed=seed).astype("float64") for seed in range(3))
    layer = make(name, dtype="float64")
    layer.build(x.shape)
    gamma, turn = layer.weights[0], floats(4).astype("float64")
    start, point = 1 + turn**2, keraslite.Variable(x)
    options = {"mask": x[..., 0] > -0.5} if masked else {}

    def penalty():
        slope = ops.grad(lambda x: ops.sum(ops.tanh(layer(x, training=True, **options)) * target))
        return ops.sum(slope(point.value) ** 2)

    step = keraslite.jit(keraslite.value_and_grad(penalty, [point, gamma]))

    def at(distance):
        point.assign(x + distance * direction)
        gamma.assign(start + distance * turn)
        return step()

    by_input, by_gamma = at(0)[1]
    slope = float((by_input * direction).sum() + (by_gamma * turn).sum())
    assert slope == pytest.approx(float(at(1e-6)[0] - at(-1e-6)[0]) / 2e-6, rel=1e-6)


@pytest.mark.parametrize("name", NAMES[:3])
def test_a_large_mean_costs_no_digits(name):
    x = floats(8, 8).round(1) * 10
    np.testing.assert_allclose(
        make(name)(x + 1e4, training=True).numpy(), make(name)(x, training=True).numpy(), atol=1e-3
    )


@pytest.mark.parametrize("name", NAMES)
def test_statistics_are_float32_under_mixed_precision(backend, name):
    # Their squares overflow float16.
    x = (1000 * floats(6, 4)).astype("float16")
    mixed, plain = make(name, dtype="mixed_float16"), make(name)
    got, wanted = keraslite.jit(lambda x: [one(x, training=True) for one in (mixed, plain)])(x)
    np.testing.assert_array_equal(got.numpy(), wanted.numpy().astype("float16"), strict=True)
    for a, b in zip(mixed.get_weights(), plain.get_weights(), strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


def test_a_traced_training_flag_chooses_the_statistics_and_their_update(backend):
    x, layer = floats(6, 2) + 3, layers.BatchNormalization(momentum=0.5, epsilon=0)
    run = keraslite.jit(lambda x, training: layer(x, training=training))
    np.testing.assert_allclose(run(x, np.array(False)).numpy(), x, rtol=1e-6)
    assert layer.moving_mean.tolist() == [0, 0]
    np.testing.assert_allclose(run(x, np.array(True)).numpy().mean(0), 0, atol=1e-5)
    np.testing.assert_allclose(layer.moving_mean.numpy(), x.mean(0) / 2, rtol=1e-6)


def test_freezing_switches_a_compiled_layer_to_inference():
    x, layer = floats(6, 2) + 3, layers.BatchNormalization()
    run = keraslite.jit(lambda x: layer(x, training=True))
    run(x)
    layer.trainable = False
    before = layer.moving_mean.tolist()
    np.testing.assert_allclose(run(x).numpy(), layer(x, training=False).numpy(), rtol=1e-6)
    assert layer.moving_mean.tolist() == before


def test_monte_carlo_sampling_leaves_batch_normalization_in_inference():
    x, layer = floats(6, 2) + 3, layers.BatchNormalization(epsilon=0)
    token = phase.sampling.set(True)
    try:
        np.testing.assert_allclose(layer(x, training=True).numpy(), x)
    finally:
        phase.sampling.reset(token)
    assert layer.moving_mean.tolist() == [0, 0]


@pytest.mark.parametrize(("batch", "mask"), [(2, np.zeros((2, 3), bool)), (0, None)])
def test_a_batch_with_no_data_leaves_the_averages(batch, mask):
    layer = layers.BatchNormalization(momentum=0.5)
    assert np.isfinite(layer(floats(batch, 3, 2), training=True, mask=mask).numpy()).all()
    assert (layer.moving_mean.tolist(), layer.moving_variance.tolist()) == ([0, 0], [1, 1])


def test_a_mask_of_frames_covers_their_pixels():
    x, mask = floats(2, 3, 4, 2), np.array([[True, True, False], [True, False, False]])
    masked, dense = (layers.BatchNormalization(momentum=0) for _ in range(2))
    np.testing.assert_allclose(
        masked(x, training=True, mask=mask).numpy()[mask],
        dense(x[mask], training=True).numpy(),
        atol=1e-6,
    )
    np.testing.assert_allclose(masked.get_weights(), dense.get_weights(), atol=1e-6)


def test_the_last_axis_stays_the_last_at_another_rank():
    x, layer = floats(2, 3, 4), layers.LayerNormalization()
    np.testing.assert_allclose(layer(x).numpy()[:, 0], layer(x[:, 0]).numpy(), atol=1e-6)


def test_rms_scale_follows_an_inner_axis():
    x, layer = floats(2, 3, 3), layers.RMSNormalization(axis=1, epsilon=0)
    layer.build(x.shape)
    layer.scale.assign([1.0, 2.0, 3.0])
    expected = x / np.sqrt((x**2).mean(1, keepdims=True)) * [[1], [2], [3]]
    np.testing.assert_allclose(layer(x).numpy(), expected, rtol=1e-5)


def test_rms_scaling_of_older_models_divides_by_the_deviation():
    x = floats(2, 5)
    layer = layers.LayerNormalization.from_config({"rms_scaling": True, "epsilon": 0})
    np.testing.assert_allclose(layer(x).numpy(), x / x.std(1, keepdims=True), rtol=1e-5)
    assert [weight.name for weight in layer.weights] == ["gamma"]
    assert layer.get_config()["rms_scaling"]


def test_renormalization_is_refused_by_name():
    with pytest.raises(NotImplementedError, match="renorm"):
        layers.BatchNormalization(renorm=True)
