import jax
import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras.src.backend.common.masking import set_keras_mask

import keraslite
from keraslite import losses, ops
from tests.optimization import oracle
from tests.optimization.oracle import arguments, assert_close
from tests.support import examples

LOGITS = {"from_logits": [True, False], "label_smoothing": [0.2, 0.0]}
TABLE = {
    "MeanSquaredError": ("real", {}),
    "MeanAbsoluteError": ("real", {}),
    "MeanAbsolutePercentageError": ("positive", {}),
    "MeanSquaredLogarithmicError": ("real", {}),
    "LogCosh": ("real", {}),
    "Huber": ("real", {"delta": [0.4, 2.0]}),
    "Poisson": ("positive", {}),
    "CosineSimilarity": ("real", {"axis": [1, -1]}),
    "Hinge": ("binary", {}),
    "SquaredHinge": ("real", {}),
    "CategoricalHinge": ("one_hot", {}),
    "KLDivergence": ("one_hot", {}),
    "Dice": ("binary", {"axis": [-1, None]}),
    "Tversky": ("binary", {"alpha": [0.3], "beta": [0.8], "axis": [-1, None]}),
    "BinaryCrossentropy": ("binary", {**LOGITS, "axis": [1, -1]}),
    "BinaryFocalCrossentropy": (
        "binary",
        {**LOGITS, "apply_class_balancing": [True, False], "alpha": [0.6], "gamma": [0.5, 3.0]},
    ),
    "CategoricalCrossentropy": ("one_hot", {**LOGITS, "axis": [1, -1]}),
    "CategoricalFocalCrossentropy": (
        "one_hot",
        {**LOGITS, "alpha": [[0.1, 0.3, 0.6], 0.5], "gamma": [0.5, 3.0]},
    ),
    "SparseCategoricalCrossentropy": (
        "sparse",
        {**LOGITS, "ignore_class": [1, None], "axis": [1, -1]},
    ),
}
# Keras lacks these. Each has its options, and its terms from two blocks of units.
OURS = {
    "GaussianNegativeLogLikelihood": (
        {},
        lambda y, mean, s: -jax.scipy.stats.norm.logpdf(y, mean, jax.numpy.exp(s / 2)),
    ),
    "Quantile": (
        {"quantiles": (0.1, 0.7)},
        lambda y, low, high: ((y - low) * (0.1 - (y < low)) + (y - high) * (0.7 - (y < high))) / 2,
    ),
}
REDUCTIONS = ["sum_over_batch_size", "mean_with_sample_weight", "sum", "none", "mean"]


def masked(y_pred, mask):
    return ops.convert_to_tensor(y_pred).with_mask(None if mask is None else ops.array(mask))


def test_every_loss_has_a_row():
    assert oracle.public(losses, losses.LossFunctionWrapper) == {*TABLE, *OURS, "CTC"}


@pytest.mark.parametrize("name", TABLE)
@examples(3)
@given(st.data(), oracle.seeds, st.sampled_from([(5, 3, 3), (5, 3)]))
def test_values_and_gradients_equal_those_of_keras(name, data, rng, shape):
    kind, choices = TABLE[name]
    options = data.draw(arguments(**choices, reduction=REDUCTIONS))
    y_true, y_pred = oracle.targets_and_outputs(kind, rng, shape)
    weights = (
        rng.uniform(0.1, 2, shape[:-1]).astype("float32")
        if data.draw(st.sampled_from([True, False]))
        else None
    )
    mask = rng.random(shape[:-1]) < 0.7 if data.draw(st.sampled_from([True, False])) else None

    def reference(outputs):
        set_keras_mask(outputs, mask)
        value = getattr(keras.losses, name)(**options)(y_true, outputs, weights)
        return value.sum(), value

    def ours(outputs):
        return getattr(losses, name)(**options)(y_true, masked(outputs, mask), weights)

    slope, value = jax.jit(jax.grad(reference, has_aux=True))(y_pred)
    for _ in oracle.each_backend():
        assert_close(keraslite.jit(lambda y: (ours(y), ops.grad(ours)(y)))(y_pred), (value, slope))
    assert_close(ours(y_pred), value)


@pytest.mark.parametrize("name", TABLE)
def test_config_makes_the_round_trip_through_keras(name):
    options = {key: values[0] for key, values in TABLE[name][1].items()}
    loss = getattr(losses, name)(**options, reduction="sum", name="mine", dtype="float16")
    oracle.assert_round_trip(loss, losses, keras.losses)


@pytest.mark.parametrize("name", OURS)
def test_values_and_gradients_of_our_own_losses_equal_their_formulas(name, backend):
    (options, terms), rng = OURS[name], np.random.default_rng(0)
    y_true, y_pred = (rng.normal(size=(5, 3, units)).astype("float32") for units in (2, 4))
    weights, mask = rng.uniform(0.1, 2, (5, 3)).astype("float32"), rng.random((5, 3)) < 0.7
    loss = getattr(losses, name)(**options, reduction="sum")
    loss = losses.deserialize(losses.serialize(loss))

    def reference(outputs):
        return (terms(y_true, outputs[..., :2], outputs[..., 2:]).mean(-1) * weights * mask).sum()

    def ours(outputs):
        return loss(y_true, masked(outputs, mask), weights)

    expected = jax.jit(jax.value_and_grad(reference))(y_pred)
    assert_close(keraslite.jit(lambda y: (ours(y), ops.grad(ours)(y)))(y_pred), expected)


def test_ctc_equals_that_of_keras_and_skips_masked_frames():
    y_true = np.array([[1, 1, 2], [2, 0, 0]])
    y_pred = np.random.default_rng(0).normal(size=(2, 5, 3)).astype("float32")
    loss, expected = losses.CTC(), keras.losses.CTC()(y_true, y_pred, [1, 3])
    assert_close(loss(y_true, y_pred, [1, 3]), expected)
    gappy = np.insert(y_pred, [0, 2, 5], np.nan, axis=1)
    assert_close(loss(y_true, masked(gappy, ~np.isnan(gappy[..., 0])), [1, 3]), expected)
    oracle.assert_round_trip(loss, losses, keras.losses)


def test_a_wrapped_function_keeps_its_options():
    loss = losses.LossFunctionWrapper(losses.huber, delta=0.5)
    assert float(losses.deserialize(losses.serialize(loss))([0.0], [2.0])) == 0.875


@pytest.mark.parametrize("reduction", ["sum_over_batch_size", "mean_with_sample_weight"])
def test_the_mean_over_batches_does_not_depend_on_their_size(reduction):
    rng = np.random.default_rng(0)
    y_true, y_pred = oracle.targets_and_outputs("sparse", rng, (11, 4, 3))
    weights, mask = rng.random(11), rng.random((11, 4)) < 0.6
    mask[:2] = False
    loss = losses.SparseCategoricalCrossentropy(ignore_class=2, reduction=reduction)

    def mean(size):
        rows = [slice(start, start + size) for start in range(0, 11, size)]
        pairs = [
            loss.value_and_count(y_true[x], masked(y_pred[x], mask[x]), weights[x]) for x in rows
        ]
        values, counts = np.array(pairs).T
        return np.average(values, weights=counts)

    assert_close([mean(1), mean(2), mean(4)], [mean(11)] * 3)


@pytest.mark.parametrize(
    ("true_shape", "output_shape"), [((3,), (3,)), ((3,), (3, 1)), ((1, 3), (1, 3, 1))]
)
def test_each_weight_meets_its_own_sample(true_shape, output_shape):
    y_pred, weights = np.reshape([1.0, 2.0, 3.0], output_shape), np.reshape([3, 0, 0], true_shape)
    assert float(losses.MeanSquaredError()(np.zeros(true_shape), y_pred, weights)) == 1


def test_weights_for_samples_spread_over_steps():
    y_pred = np.array([[[1.0], [1.0]], [[2.0], [2.0]]])
    assert float(losses.MeanAbsoluteError()(0 * y_pred, y_pred, [0, 1])) == 1
    with pytest.raises(ValueError, match=r"`sample_weight` has shape \(3,\)"):
        losses.MeanAbsoluteError()(y_pred, y_pred, [0, 1, 1])


def test_masked_steps_may_hold_anything():
    y_pred = masked([[[0.5, 0.5], [np.nan, 1.0]]], [[True, False]])
    assert_close(losses.SparseCategoricalCrossentropy()([[1, -1]], y_pred), np.log(2))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_logits_survive_casts_and_reshapes(dtype):
    def binary(x):
        return losses.BinaryCrossentropy()(np.zeros((1, 1)), ops.sigmoid(ops.cast(x, dtype)))

    assert_close([binary([30.0]), ops.grad(binary)(ops.array([30.0]))], [30, np.ones(1)])
    y_pred = ops.softmax(ops.array([[30.0, 0.0]], dtype))
    assert_close(losses.SparseCategoricalCrossentropy(ignore_class=-1)([1], y_pred), 30)


def test_float64_outputs_keep_their_precision():
    value = losses.MeanAbsoluteError()(np.array([0.1]), ops.array([0.1 + 1e-12], "float64"))
    assert_close(value, 1e-12, rtol=1e-4, atol=0)


class Distance(losses.Loss):
    def call(self, y_true, y_pred):
        return ops.abs(y_true - y_pred)


class SqueezingDistance(losses.Loss):
    def call(self, y_true, y_pred):
        return ops.abs(y_true - y_pred[:, 0])


def distance(y_true, y_pred):
    return ops.mean(ops.abs(y_true - y_pred), axis=-1)


@pytest.mark.parametrize(
    "loss", [Distance(), SqueezingDistance(), losses.LossFunctionWrapper(distance), losses.mae]
)
def test_a_vector_is_aligned_with_a_column(loss):
    assert float(ops.sum(loss([1, 2, 3], [[1.0], [2.0], [3.0]]))) == 0


@pytest.mark.parametrize(
    "loss",
    [
        Distance(),
        losses.LossFunctionWrapper(distance),
        *(getattr(losses, name)() for name, (kind, _) in TABLE.items() if kind != "sparse"),
    ],
    ids=lambda loss: type(loss).__name__,
)
def test_targets_that_would_broadcast_are_refused(loss):
    with pytest.raises(ValueError, match=r"\(4, 3\).*\(4, 1\)"):
        loss(np.ones((4, 1)), np.ones((4, 3)))


@pytest.mark.parametrize(
    ("fn", "expected"),
    [
        (lambda y, p: losses.sparse_categorical_crossentropy(y, p), np.log(2)),
        (lambda y, p: ops.square(y - p[:, :1]) / p[:, 1:], 0.5),
    ],
)
def test_a_custom_loss_may_want_targets_of_another_shape(fn, expected):
    assert_close(losses.LossFunctionWrapper(fn)(np.ones((4, 1)), np.full((4, 2), 0.5)), expected)


def test_a_custom_loss_takes_nested_values():
    loss = losses.LossFunctionWrapper(lambda y, p: ops.abs(y["a"] - p[0] - p[1]))
    assert float(loss({"a": np.zeros(2)}, [np.ones(2), np.ones(2)])) == 2


@pytest.mark.parametrize(
    ("loss", "y_true", "units", "message"),
    [
        (losses.SparseCategoricalCrossentropy(), np.eye(3), 3, "use categorical_crossentropy"),
        (losses.CategoricalCrossentropy(), [0, 1, 2], 3, "use sparse_categorical_crossentropy"),
        (losses.SparseCategoricalCrossentropy(), [0, 3, 1], 3, "label 3 .* 0 to 2"),
        (losses.SparseCategoricalCrossentropy(ignore_class=9), [9, -1, 1], 3, "label -1 .* 0 to 2"),
        (losses.SparseCategoricalCrossentropy(), [0, 0.5, 1], 3, "0.5 is not a whole number"),
        (losses.BinaryCrossentropy(), [1, 2, 1], 1, "label 2 .* 0 to 1"),
        (losses.CategoricalCrossentropy(), [0, 1, 0], 1, "single unit.*binary_crossentropy"),
        (losses.SparseCategoricalCrossentropy(), [0, 1, 0], 1, "single unit.*binary_crossentropy"),
    ],
)
def test_wrong_labels_are_named(backend, loss, y_true, units, message):
    for run in (loss, keraslite.jit(lambda y, p: loss(y, p))):
        with pytest.raises(ValueError, match=message):
            run(np.array(y_true), np.full((3, units), 0.5, "float32"))


def test_noisy_binary_labels_pass():
    assert_close(losses.binary_crossentropy([[1.05]], [[0.5]]), np.log([2]))


def test_unsigned_labels_work_with_a_negative_ignore_class():
    loss = losses.SparseCategoricalCrossentropy(ignore_class=-1)
    assert_close(loss(np.array([1], "uint8"), [[0.5, 0.5]]), np.log(2))


def test_a_softmax_over_one_unit_is_refused():
    with pytest.raises(ValueError, match="softmax over one unit"):
        losses.BinaryCrossentropy()([0, 1], ops.softmax(np.ones((2, 1))))


def test_from_logits_on_probabilities_warns_and_uses_the_logits():
    loss, logits = losses.CategoricalCrossentropy(from_logits=True), np.array([[3.0, -1.0]])
    with pytest.warns(UserWarning, match="from_logits=True.*softmax"):
        assert_close(loss([[0, 1]], ops.softmax(logits)), loss([[0, 1]], logits))


def test_a_changed_option_takes_effect_in_compiled_code():
    loss = losses.Huber(1.0)
    compiled = keraslite.jit(lambda y: loss([0.0], y))
    assert float(compiled(np.full(1, 4.0))) == 3.5
    loss.delta = 2.0
    assert float(compiled(np.full(1, 4.0))) == 6


def test_a_loss_function_may_be_part_of_a_graph():
    a, b = keraslite.Input((2,)), keraslite.Input((2,))
    model = keraslite.Model([a, b], losses.mean_squared_error(a, b))
    assert model([np.zeros((1, 2)), np.array([[1.0, 3.0]])]).tolist() == [5]


@pytest.mark.parametrize("steps", [2, 3])
def test_a_subclass_that_drops_the_last_axis_itself_is_left_to_it(steps):
    class LastAxis(losses.Loss):
        def call(self, y_true, y_pred):
            return ops.abs(y_true - y_pred[..., 0])

    y = np.arange(2.0 * steps).reshape(2, steps)
    assert float(LastAxis()(y, y[..., None])) == float(Distance()(y, y[..., None])) == 0


def test_an_overridden_call_operator_is_used():
    class Doubled(losses.MeanAbsoluteError):
        def __call__(self, y_true, y_pred, sample_weight=None):
            return 2 * super().__call__(y_true, y_pred, sample_weight)

    assert [*map(float, Doubled().value_and_count([0, 0, 0], [1.0, 1.0, 1.0]))] == [2, 3]
