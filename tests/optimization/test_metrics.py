import jax
import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keraslite
from keraslite import losses, metrics, ops
from tests.optimization import oracle
from tests.optimization.oracle import arguments, assert_close
from tests.support import examples

LOGITS = {"from_logits": [True, False], "label_smoothing": [0.2, 0.0]}
THRESHOLDS = {"thresholds": [[0.3, 0.6], 0.4, None]}
RANKS = {**THRESHOLDS, "top_k": [2, None], "class_id": [1, None]}
F_SCORE = {"average": ["weighted", "micro", "macro", None], "threshold": [0.3, None]}
IOU = {"num_classes": [4], "ignore_class": [1, None], "dtype": ["float32"]}
TABLE = {
    "Accuracy": ("ids", {}),
    "BinaryAccuracy": ("binary", {"threshold": [0.3]}),
    "CategoricalAccuracy": ("one_hot", {}),
    "SparseCategoricalAccuracy": ("sparse", {}),
    "TopKCategoricalAccuracy": ("one_hot", {"k": [2, 1]}),
    "SparseTopKCategoricalAccuracy": ("sparse", {"k": [2, 1]}),
    "MeanSquaredError": ("real", {}),
    "RootMeanSquaredError": ("real", {}),
    "MeanAbsoluteError": ("real", {}),
    "MeanAbsolutePercentageError": ("positive", {}),
    "MeanSquaredLogarithmicError": ("positive", {}),
    "LogCoshError": ("real", {}),
    "Poisson": ("positive", {}),
    "KLDivergence": ("one_hot", {}),
    "Hinge": ("binary", {}),
    "SquaredHinge": ("binary", {}),
    "CategoricalHinge": ("one_hot", {}),
    "CosineSimilarity": ("real", {"axis": [1]}),
    "BinaryCrossentropy": ("binary", LOGITS),
    "CategoricalCrossentropy": ("one_hot", LOGITS),
    "SparseCategoricalCrossentropy": ("sparse", {"from_logits": [True], "ignore_class": [1]}),
    "TruePositives": ("binary", THRESHOLDS),
    "FalsePositives": ("binary", THRESHOLDS),
    "TrueNegatives": ("binary", THRESHOLDS),
    "FalseNegatives": ("binary", THRESHOLDS),
    "Precision": ("binary", RANKS),
    "Recall": ("one_hot", RANKS),
    "AUC": (
        "binary",
        {
            "num_thresholds": [7, 200],
            "curve": ["PR", "ROC", "PRGAIN"],
            "summation_method": ["interpolation", "minoring", "majoring"],
            "thresholds": [None, [0.7, 0.2, 0.55]],
            "multi_label": [True, False],
            "label_weights": [[1.0, 0.5, 2.0], None],
            "from_logits": [True, False],
        },
    ),
    "F1Score": ("one_hot", F_SCORE),
    "FBetaScore": ("binary", {**F_SCORE, "beta": [2.0]}),
    "R2Score": (
        "real",
        {
            "class_aggregation": ["variance_weighted_average", "uniform_average", None],
            "num_regressors": [2, 0],
        },
    ),
    "IoU": ("sparse", {**IOU, "target_class_ids": [[0, 2, 3]], "sparse_y_pred": [False]}),
    "MeanIoU": ("ids", IOU),
    "OneHotIoU": ("one_hot", {**IOU, "target_class_ids": [[0, 2]]}),
    "OneHotMeanIoU": ("one_hot", IOU),
    "PearsonCorrelation": ("real", {}),
    "PrecisionAtRecall": ("binary", {"recall": [0.6], "num_thresholds": [9]}),
    "RecallAtPrecision": ("one_hot", {"precision": [0.35], "class_id": [1]}),
    "SensitivityAtSpecificity": ("binary", {"specificity": [0.3], "num_thresholds": [1]}),
    "SpecificityAtSensitivity": ("binary", {"sensitivity": [0.5]}),
    "BinaryIoU": ("binary", {"target_class_ids": [[1]], "threshold": [0.4], "dtype": ["float32"]}),
}
# Keras lacks these. tests/uncertainty/test_scores.py compares their values with SciPy's.
OURS = {
    "BrierScore": ("one_hot", {"multi_label": [True]}),
    "ExpectedCalibrationError": ("sparse", {"num_bins": [4]}),
    "IntervalCoverage": ("one_real", {}),
    "IntervalWidth": ("one_real", {}),
}
ROWS = TABLE | OURS
# The others have too few arguments for a second example to tell much.
VARIED = ["Precision", "Recall", "AUC", "F1Score", "FBetaScore", "R2Score"]


def first_options(name):
    return {key: values[0] for key, values in ROWS[name][1].items()}


def test_every_metric_has_a_row():
    assert oracle.public(metrics, metrics.Metric) == {*ROWS, "Mean", "Sum", "MeanMetricWrapper"}


def compare_with_keras(name, options, rng, weighted):
    batches = [
        (
            *oracle.targets_and_outputs(TABLE[name][0], rng, (12, 3)),
            rng.uniform(0.1, 2, 12).astype("float32") if weighted else None,
        )
        for _ in range(2)
    ]
    theirs = getattr(keras.metrics, name)(**options)
    for y_true, y_pred, weights in batches:
        if name == "BinaryIoU" and weighted:  # Keras needs a weight for each element.
            weights = np.repeat(weights, 3)
        theirs.update_state(y_true, y_pred, weights)
    for backend in oracle.each_backend():
        metric = getattr(metrics, name)(**options)
        step = keraslite.jit(lambda *batch: metric(*batch))  # noqa: B023
        step(*batches[1])
        metric.reset_state()
        step(*batches[0])
        assert_close((metric if backend == "numpy" else step)(*batches[1]), theirs.result())


@pytest.mark.parametrize("name", TABLE)
def test_result_equals_that_of_keras(name):
    compare_with_keras(name, first_options(name), np.random.default_rng(0), weighted=True)


@pytest.mark.parametrize("name", VARIED)
@examples(4)
@given(st.data(), oracle.seeds, st.booleans())
def test_result_equals_that_of_keras_for_any_arguments(name, data, rng, weighted):
    compare_with_keras(name, data.draw(arguments(**TABLE[name][1])), rng, weighted)


@pytest.mark.parametrize("name", TABLE)
def test_config_makes_the_round_trip_through_keras(name):
    metric = getattr(metrics, name)(**first_options(name), name="mine")
    oracle.assert_round_trip(metric, metrics, keras.metrics)


@pytest.mark.parametrize("name", ROWS)
def test_masked_batches_give_the_result_of_the_kept_steps(name):
    options = {key: x for key, x in first_options(name).items() if key != "axis"}
    rng = np.random.default_rng(1)
    y_true, y_pred = oracle.targets_and_outputs(ROWS[name][0], rng, (7, 5, 3))
    mask, weights = rng.random((7, 5)) < 0.7, rng.uniform(0.1, 2, 7)
    whole, batched = (getattr(metrics, name)(**options) for _ in range(2))
    whole.update_state(y_true[mask], y_pred[mask], np.repeat(weights, mask.sum(1)))
    for rows in (slice(0, 3), slice(3, 6), slice(6, 7)):
        outputs = ops.array(y_pred[rows]).with_mask(ops.array(mask[rows]))
        batched.update_state(y_true[rows], outputs, weights[rows])
    assert_close(batched.result(), whole.result())


@pytest.mark.parametrize("name", ROWS)
def test_result_before_any_batch_is_zero(name):
    options = {key: x for key, x in first_options(name).items() if key != "num_regressors"}
    assert not np.any(np.asarray(getattr(metrics, name)(**options).result()))


@pytest.mark.parametrize("name", ["Mean", "Sum"])
@pytest.mark.parametrize("weights", [None, 0.5, [1.0, 3.0], [[1.0], [3.0]], [[1, 0, 2], [0, 0, 1]]])
def test_plain_values_are_weighed_as_in_keras(name, weights):
    values = np.arange(6, dtype="float32").reshape(2, 3)
    expected = getattr(keras.metrics, name)()(values, weights)
    assert_close(getattr(metrics, name)()(values, weights), expected)


def test_sorted_ids():
    hits = metrics.sparse_top_k_categorical_accuracy([7, 9], [[1, 7, 9], [1, 7, 9]], 2, True)
    assert hits.tolist() == [1, 0]


def test_counts_keep_growing_past_the_reach_of_float32(backend):
    mean, positives = metrics.Mean(), metrics.TruePositives(dtype="float64")

    @keraslite.jit
    def step(weight):
        mean.update_state(1.0, weight)
        positives.update_state([1], [0.9], weight)

    for weight in (2.0**25, 1.0, 1.0, 1.0):
        step(weight)
    assert float(mean.count) == float(mean.total) == float(positives.result()) == 2**25 + 3


def test_r2_is_accurate_far_from_zero():
    y_true = np.array([1e5, 1e5 + 1, 1e5 + 2, 1e5 + 3], "float32")
    assert_close(metrics.R2Score()(y_true, y_true[:, None] + 0.5), 0.8)


def test_one_value_a_batch_counts_by_the_size_of_the_batch():
    metric = metrics.MeanMetricWrapper(lambda y_true, y_pred: ops.mean(ops.abs(y_true - y_pred)))
    metric.update_state([1, 2, 3], [[1.0], [2.0], [3.0]])
    assert float(metric([0], [[8.0]])) == 2


class Errors(metrics.Metric):
    def __init__(self, name="errors", **kwargs):
        super().__init__(name=name, **kwargs)
        self.total = self.add_weight(name="total", initializer="zeros")
        self.inner = {"accuracy": metrics.BinaryAccuracy()}

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.total.assign_add(ops.sum(ops.abs(y_true - y_pred)))
        self.inner["accuracy"].update_state(y_true, y_pred, sample_weight)

    def result(self):
        return {"total": self.total, "accuracy": self.inner["accuracy"].result()}


def test_a_subclass_nests_aligns_compiles_and_resets(backend):
    metric = metrics.deserialize(metrics.serialize(Errors()), {"Errors": Errors})
    step = keraslite.jit(lambda *batch: metric(*batch))
    result = step(np.array([0, 1]), np.array([[0.25], [0.25]], "float32"))
    assert jax.tree.map(float, result) == {"total": 1.0, "accuracy": 0.5}
    assert len(metric.variables) == 3
    metric.reset_state()
    assert not any(variable.numpy() for variable in metric.variables)


def test_a_failed_update_changes_nothing():
    metric = Errors()
    with pytest.raises(ValueError, match="sample_weight"):
        metric.update_state(np.zeros((2, 1)), np.ones((2, 1)), np.ones(3))
    assert float(metric.total) == 0


def test_labels_that_the_loss_ignores_are_left_out():
    y_true, y_pred = np.array([-1, 1]), ops.array([[0.9, 0.1], [0.1, 0.9]])
    outputs = losses.SparseCategoricalCrossentropy(ignore_class=-1).outputs_for_metrics(
        y_true, y_pred
    )
    assert float(metrics.SparseCategoricalAccuracy()(y_true, outputs)) == 1


SCORES = np.full((3, 3), 0.3, "float32")


@pytest.mark.parametrize(
    ("metric", "y_true", "y_pred", "message"),
    [
        (metrics.SparseCategoricalAccuracy(), np.eye(3), SCORES, "use categorical_accuracy"),
        (metrics.CategoricalAccuracy(), [0, 1, 2], SCORES, "use sparse_categorical_accuracy"),
        (metrics.TopKCategoricalAccuracy(), [0, 1, 2], SCORES, "use sparse_top_k_categorical"),
        (metrics.SparseTopKCategoricalAccuracy(), [0, 1, 7], SCORES, "label 7 .* 0 to 2"),
        (metrics.SparseCategoricalAccuracy(), [0, -1, 2], SCORES, "label -1 .* 0 to 2"),
        (metrics.CategoricalAccuracy(), [0, 1, 1], SCORES[:, :1], "binary_accuracy"),
        (metrics.Precision(), [[0], [1], [1]], SCORES, "never broadcast"),
        (Errors(), [[0], [1], [1]], SCORES, r"\(3, 3\).*\(3, 1\)"),
        (metrics.Recall(), [-1, 1, 1], SCORES[0], "label -1 .* 0 to 1"),
        (metrics.Recall(class_id=3), np.eye(3), SCORES, "class_id=3"),
        (metrics.AUC(), [0, 1, 1], 10 * SCORES[0], "from_logits=True"),
        (metrics.AUC(multi_label=True, num_labels=2), np.eye(3), SCORES, "2 columns"),
        (metrics.F1Score(), [0, 1, 1], SCORES[:, :1], "threshold=0.5"),
        (metrics.MeanIoU(3), [0, 1, 2], SCORES, "sparse_y_pred=False"),
        (metrics.MeanIoU(2), [0, 1, 1], SCORES[0], "predicted class 0.3"),
        (metrics.MeanIoU(2), [0, 255, 1], np.zeros(3), "label 255 .* 0 to 1"),
    ],
)
def test_mistakes_are_named(metric, y_true, y_pred, message):
    for update in (metric.update_state, keraslite.jit(metric.update_state)):
        with pytest.raises(ValueError, match=message):
            update(np.array(y_true), y_pred)


def test_trials_leave_no_trace_in_a_metric_that_collects():
    class Collector(metrics.Metric):
        def __init__(self):
            super().__init__()
            self.errors = []

        def update_state(self, y_true, y_pred, sample_weight=None):
            self.errors.append(y_pred - y_true)

    metric = Collector()
    metric.update_state(np.arange(2), np.ones((2, 1)))
    assert [x.tolist() for x in metric.errors] == [[[1], [0]]]


def test_half_precision_outputs_do_not_round_the_targets():
    assert_close(metrics.MeanAbsoluteError()([[2049.0]], ops.array([[2048.0]], "float16")), 1)


def test_a_constant_row_has_no_correlation_and_a_finite_gradient():
    y = np.array([[1, 2, 6], [5, 5, 5], [1, 2, 6]], "float32")
    outputs = np.array([[0.1, 0.1, 0.1], [1, 2, 3], [3, 5, 13]], "float32")
    for _ in oracle.each_backend():
        assert_close(metrics.pearson_correlation(y, outputs), np.array([0.0, 0, 1]))
        weight = keraslite.Variable(outputs)
        total = lambda: ops.sum(metrics.pearson_correlation(y, weight))  # noqa: B023, E731
        _, (gradient,) = keraslite.value_and_grad(total, [weight])()
        assert_close(gradient[:2], np.array([[-2, -1, 3], [0, 0, 0]]) / 14**0.5)
        assert np.isnan(metrics.pearson_correlation(y, outputs * np.nan)).all()
    with pytest.raises(ValueError, match="axis=0"):
        metrics.pearson_correlation(y[:, :1], outputs[:, :1])
