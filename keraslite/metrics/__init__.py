"""Metrics: statistics that are gathered over batches.

Common arguments:
    y_true: The targets, shaped like `y_pred` or, for a sparse metric, as class numbers.
    y_pred: The model's outputs, with the batch axis first.
    sample_weight: How much each sample, or each step, counts. 0 leaves it out.
    values: A number, or an array with the batch axis first.
    from_logits: Whether the outputs are raw scores, and not probabilities.
    label_smoothing: The share of each target, from 0 to 1, that is spread evenly over the classes.
    ignore_class: A label, such as -1 for padding, whose places do not count.
    axis: The axis of the classes.
    thresholds: The score, from 0 to 1, above which an output predicts a positive; 0.5 by default. A
        list gives a result for each.
    top_k: If given, only so many of the best scores of each row can predict a positive, and by
        default they all do.
    class_id: If given, only this column of the targets and outputs counts.
"""

from keraslite.losses import (
    BCE,
    KLD,
    MAE,
    MAPE,
    MSE,
    MSLE,
    bce,
    binary_crossentropy,
    binary_focal_crossentropy,
    categorical_crossentropy,
    categorical_focal_crossentropy,
    categorical_hinge,
    gaussian_negative_log_likelihood,
    gaussian_nll,
    hinge,
    huber,
    kl_divergence,
    kld,
    log_cosh,
    mae,
    mape,
    mean_absolute_error,
    mean_absolute_percentage_error,
    mean_squared_error,
    mean_squared_logarithmic_error,
    mse,
    msle,
    poisson,
    quantile,
    sparse_categorical_crossentropy,
    squared_hinge,
)
from keraslite.metrics.accuracy import (
    Accuracy,
    BinaryAccuracy,
    CategoricalAccuracy,
    SparseCategoricalAccuracy,
    SparseTopKCategoricalAccuracy,
    TopKCategoricalAccuracy,
    binary_accuracy,
    categorical_accuracy,
    sparse_categorical_accuracy,
    sparse_top_k_categorical_accuracy,
    top_k_categorical_accuracy,
)
from keraslite.metrics.auc import AUC
from keraslite.metrics.calibration import (
    BrierScore,
    ExpectedCalibrationError,
    IntervalCoverage,
    IntervalWidth,
)
from keraslite.metrics.confusion import (
    FalseNegatives,
    FalsePositives,
    Precision,
    Recall,
    TrueNegatives,
    TruePositives,
)
from keraslite.metrics.correlation import PearsonCorrelation, pearson_correlation
from keraslite.metrics.errors import (
    BinaryCrossentropy,
    CategoricalCrossentropy,
    CategoricalHinge,
    CosineSimilarity,
    Hinge,
    KLDivergence,
    LogCoshError,
    MeanAbsoluteError,
    MeanAbsolutePercentageError,
    MeanSquaredError,
    MeanSquaredLogarithmicError,
    Poisson,
    RootMeanSquaredError,
    SparseCategoricalCrossentropy,
    SquaredHinge,
)
from keraslite.metrics.iou import BinaryIoU, IoU, MeanIoU, OneHotIoU, OneHotMeanIoU
from keraslite.metrics.lookup import deserialize, get, serialize
from keraslite.metrics.means import Mean, MeanMetricWrapper, Sum
from keraslite.metrics.metric import Metric
from keraslite.metrics.operating_points import (
    PrecisionAtRecall,
    RecallAtPrecision,
    SensitivityAtSpecificity,
    SpecificityAtSensitivity,
)
from keraslite.metrics.scores import F1Score, FBetaScore, R2Score
