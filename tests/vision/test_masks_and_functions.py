import numpy as np
import pytest

import keraslite
from keraslite import Input, layers, ops, serialization
from tests.layer_table import floats

MASK = np.array([[True, True, False], [False, False, False]])


def masked(x, mask=MASK):
    return ops.array(x).with_mask(ops.array(mask))


def test_a_masked_mean_ignores_nan_and_is_zero_for_no_steps():
    x = np.where(MASK[..., None], floats(2, 3, 4), np.nan)
    pooled = layers.GlobalAveragePooling1D()(masked(x))
    np.testing.assert_allclose(pooled.numpy(), [x[0, :2].mean(0), np.zeros(4)], rtol=1e-6)
    assert pooled._keras_mask is None


def test_softmax_reads_a_carried_mask_as_one_of_steps():
    weights = layers.Softmax(axis=1)(masked(np.ones((2, 3, 3)))).numpy()
    np.testing.assert_array_equal(weights, np.broadcast_to(MASK[..., None] / 2, (2, 3, 3)))


def test_masks_merge_across_ranks():
    steps, rows = masked(floats(2, 3, 4)), masked(floats(2, 4), [False, True])
    product = layers.multiply([steps, rows])
    assert product._keras_mask.tolist() == [[True, True, False], [True, True, True]]
    np.testing.assert_array_equal(product[1].numpy(), np.tile(rows[1].numpy(), (3, 1)))


@pytest.mark.parametrize(("axis", "expected"), [(1, np.hstack([MASK, MASK])), (-1, MASK)])
def test_masks_of_frames_concatenate(axis, expected):
    frames = masked(floats(2, 3, 4, 4, 1))
    assert layers.concatenate([frames, frames], axis)._keras_mask.tolist() == expected.tolist()


@pytest.mark.parametrize(
    "make", [layers.GlobalAveragePooling1D, layers.BatchNormalization, layers.Softmax]
)
def test_a_mask_of_another_length_is_refused(make):
    with pytest.raises(ValueError, match="mask"):
        make()(floats(2, 5, 4), mask=MASK, training=True)


@pytest.mark.parametrize(
    "name", ["add", "subtract", "multiply", "average", "maximum", "minimum", "concatenate", "dot"]
)
def test_each_merging_function_is_its_layer(name):
    inputs = [floats(2, 3), floats(2, 3, seed=1)]
    made = getattr(layers, name.title())(*[-1] * (name == "dot"))
    assert getattr(layers, name)(inputs, name="merged").tolist() == made(inputs).tolist()


def test_activity_regularization_is_a_mean_over_the_batch():
    layer = layers.ActivityRegularization(l1=0.5, l2=2.0)
    layer([[1.0, -2.0], [0.0, 1.0]])
    assert [float(loss) for loss in layer.losses] == [(0.5 * 4 + 2.0 * 6) / 2]


def test_leaky_relu_takes_its_older_argument():
    assert layers.LeakyReLU(alpha=0.5).get_config()["negative_slope"] == 0.5


def test_lambda_uses_and_passes_masks():
    layer = layers.Lambda(lambda x, mask: ops.where(mask, x, 0), mask=lambda x, mask: ~mask)
    result = layer(masked(np.ones((2, 3))))
    assert (result.tolist(), result._keras_mask.tolist()) == (MASK.tolist(), (~MASK).tolist())


def test_lambda_warns_when_it_drops_a_mask():
    with pytest.warns(UserWarning, match="drops the mask"):
        assert layers.Lambda(ops.square)(masked(floats(2, 3)))._keras_mask is None


def test_output_shape_serves_a_function_that_needs_values():
    def head(x):
        return ops.array(x.numpy()[:, :2])

    assert layers.Lambda(head, (2,))(Input((5,))).shape == (None, 2)
    assert layers.Lambda(head, lambda shape: (shape[0], 2))(Input((5,))).shape == (None, 2)


def test_a_wrong_output_shape_is_reported():
    with pytest.warns(UserWarning, match="output_shape"):
        assert layers.Lambda(lambda x: x, (2,))(Input((5,))).shape == (None, 5)


def test_a_lambda_config_holds_a_name_and_no_code():
    @serialization.register_keras_serializable("tests")
    def halve(x):
        return x / 2

    config = layers.Lambda(halve).get_config()
    assert config["function"]["config"] == "tests>halve"
    assert layers.Lambda.from_config(config)([[4.0]]).tolist() == [[2.0]]


def test_a_keras_config_with_bytecode_is_refused():
    import keras

    with pytest.raises(ValueError, match="bytecode"):
        keraslite.layers.Lambda.from_config(keras.layers.Lambda(lambda x: x).get_config())
