"""Targets reach losses and metrics with their values and their shape."""

import numpy as np
import pytest

import keraslite
from keraslite import layers, losses, metrics, ops

BYTES, OTHERS = np.array([[0], [200]], "uint8"), np.array([[100], [0]], "uint8")


def squared(y_true, y_pred):
    return ops.mean(ops.square(y_true - y_pred), -1)


class SquaredLoss(losses.Loss):
    def call(self, y_true, y_pred):
        return squared(y_true, y_pred)


class InheritedLoss(losses.MeanSquaredError):
    def call(self, y_true, y_pred):
        return squared(y_true * 2, y_pred * 2) / 4


class SquaredMetric(metrics.Mean):
    def update_state(self, y_true, y_pred, sample_weight=None):
        super().update_state(squared(y_true, y_pred))


class OtherNames(metrics.Mean):
    def update_state(self, labels, predictions, sample_weight=None):
        super().update_state(squared(labels, predictions))


SQUARED = {
    "function": lambda: lambda *pair: ops.mean(losses.mse(*pair)),
    "loss": losses.MeanSquaredError,
    "wrapped loss": lambda: losses.LossFunctionWrapper(squared),
    "loss subclass": SquaredLoss,
    "subclass of a built-in": InheritedLoss,
    "metric": metrics.MeanSquaredError,
    "wrapped metric": lambda: metrics.MeanMetricWrapper(squared),
    "metric subclass": SquaredMetric,
    "other argument names": OtherNames,
}


@pytest.mark.parametrize("make", SQUARED.values(), ids=SQUARED)
def test_integers_never_wrap_and_halves_round_no_target(make):
    for convert in (np.asarray, ops.array):
        assert float(make()(convert(BYTES), convert(OTHERS))) == 25_000
        assert float(make()(convert(BYTES), convert(OTHERS.astype("float32")))) == 25_000
        assert float(make()(convert(BYTES[:, 0]), convert(OTHERS))) == 25_000
        wide = np.array([[70_000]], "int32")
        assert float(make()(convert(wide), convert(wide * 0))) == np.float32(70_000**2)
    for dtype in ("int32", "float32"):
        assert float(make()(np.array([[2049]], dtype), ops.array([[2048]], "float16"))) == 1


def test_a_metric_takes_its_pair_by_name_or_nested():
    metric = SquaredMetric()
    metric.update_state(y_pred=OTHERS, y_true=BYTES)
    assert float(metric.result()) == 25_000
    nested = metrics.MeanMetricWrapper(lambda y, p: squared(y["a"], p["a"]))
    assert float(nested({"a": BYTES}, {"a": OTHERS})) == 25_000


def test_a_loss_in_half_precision_is_rounded_only_at_the_end():
    value = losses.MeanSquaredError(dtype="float16")(
        np.full((70_000, 1), 2049), [[2047.0]] * 70_000
    )
    assert (value.dtype, float(value)) == ("float16", 4)


def test_a_half_precision_probability_of_one_has_a_finite_crossentropy():
    certain = ops.array([1.0, 0.0], "float16")
    assert ops.binary_crossentropy([1, 0], certain).tolist() == pytest.approx([0, 0], abs=1e-6)


@pytest.mark.parametrize("shape", [(3,), (3, 1)])
def test_labels_reach_a_model_s_custom_functions_whole_and_as_shaped(shape, backend):
    seen = set()

    def label(y_true, y_pred):
        seen.add(y_true.shape[1:])
        ids = ops.reshape(ops.cast(y_true, "int32"), (-1, 1))
        return ops.take_along_axis(y_pred, ids % 4, 1)[:, 0]

    def picked(y_true, y_pred):
        return ops.take_along_axis(y_pred, ops.reshape(y_true % 4, (-1, 1)), 1)

    model = keraslite.Sequential([keraslite.Input((4,)), layers.Identity(dtype="mixed_bfloat16")])
    model.compile(loss=label, metrics=[label, picked])
    x, y = np.tile(np.arange(4.0), (3, 1)), np.full(shape, 1027)
    assert model.evaluate(x, y, verbose=0) == [3, 3, 3]
    assert seen == {shape[1:]}


def test_a_function_that_drops_the_outputs_last_axis_gets_a_vector_of_targets():
    def dropping(y_true, y_pred):
        return ops.abs(y_true - y_pred[:, 0])

    for wrapper in (losses.LossFunctionWrapper, metrics.MeanMetricWrapper):
        assert float(wrapper(dropping)(np.arange(3), np.arange(3.0)[:, None])) == 0


def test_a_metric_that_would_mix_samples_is_refused_also_for_equal_shapes():
    class Mixing(metrics.Mean):
        def update_state(self, y_true, y_pred, sample_weight=None):
            super().update_state(y_true - y_pred[:, 0])

    with pytest.raises(ValueError, match="mix each sample"):
        keraslite.jit(Mixing().update_state)(BYTES, OTHERS)


@pytest.mark.parametrize(
    "function",
    [
        losses.mean_squared_error,
        losses.binary_crossentropy,
        losses.binary_focal_crossentropy,
        losses.categorical_crossentropy,
        losses.categorical_focal_crossentropy,
        losses.sparse_categorical_crossentropy,
        losses.categorical_hinge,
        metrics.binary_accuracy,
        metrics.sparse_categorical_accuracy,
    ],
)
def test_a_function_takes_symbolic_tensors(function, tmp_path):
    y = np.array([2, 0], "uint8")
    y = y if "sparse" in function.__name__ else np.eye(3, dtype="uint8")[y]
    x = np.array([[30.0, 0, 1], [1, 2, 3]], "float32")
    labels, logits = keraslite.Input(y.shape[1:], dtype="uint8"), keraslite.Input((3,))
    keraslite.Model([labels, logits], function(labels, ops.softmax(logits))).save(
        tmp_path / "model.keras"
    )
    model = keraslite.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(model([y, x]), function(y, ops.softmax(x)), rtol=1e-6)


def test_symbolic_bytes_do_not_wrap():
    a, b = keraslite.Input((1,), dtype="uint8"), keraslite.Input((1,), dtype="uint8")
    assert keraslite.Model([a, b], losses.mae(a, b))([OTHERS, BYTES]).tolist() == [100, 200]
