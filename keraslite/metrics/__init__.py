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
    BCE as BCE,
    KLD as KLD,
    MAE as MAE,
    MAPE as MAPE,
    MSE as MSE,
    MSLE as MSLE,
    bce as bce,
    binary_crossentropy as binary_crossentropy,
    binary_focal_crossentropy as binary_focal_crossentropy,
    categorical_crossentropy as categorical_crossentropy,
    categorical_focal_crossentropy as categorical_focal_crossentropy,
    categorical_hinge as categorical_hinge,
    gaussian_negative_log_likelihood as gaussian_negative_log_likelihood,
    gaussian_nll as gaussian_nll,
    hinge as hinge,
    huber as huber,
    kl_divergence as kl_divergence,
    kld as kld,
    log_cosh as log_cosh,
    mae as mae,
    mape as mape,
    mean_absolute_error as mean_absolute_error,
    mean_absolute_percentage_error as mean_absolute_percentage_error,
    mean_squared_error as mean_squared_error,
    mean_squared_logarithmic_error as mean_squared_logarithmic_error,
    mse as mse,
    msle as msle,
    poisson as poisson,
    quantile as quantile,
    sparse_categorical_crossentropy as sparse_categorical_crossentropy,
    squared_hinge as squared_hinge,
)
from keraslite.metrics.accuracy import (
    Accuracy as Accuracy,
    BinaryAccuracy as BinaryAccuracy,
    CategoricalAccuracy as CategoricalAccuracy,
    SparseCategoricalAccuracy as SparseCategoricalAccuracy,
    SparseTopKCategoricalAccuracy as SparseTopKCategoricalAccuracy,
    TopKCategoricalAccuracy as TopKCategoricalAccuracy,
    binary_accuracy as binary_accuracy,
    categorical_accuracy as categorical_accuracy,
    sparse_categorical_accuracy as sparse_categorical_accuracy,
    sparse_top_k_categorical_accuracy as sparse_top_k_categorical_accuracy,
    top_k_categorical_accuracy as top_k_categorical_accuracy,
)
from keraslite.metrics.auc import AUC as AUC
from keraslite.metrics.calibration import (
    BrierScore as BrierScore,
    ExpectedCalibrationError as ExpectedCalibrationError,
    IntervalCoverage as IntervalCoverage,
    IntervalWidth as IntervalWidth,
)
from keraslite.metrics.confusion import (
    FalseNegatives as FalseNegatives,
    FalsePositives as FalsePositives,
    Precision as Precision,
    Recall as Recall,
    TrueNegatives as TrueNegatives,
    TruePositives as TruePositives,
)
from keraslite.metrics.correlation import (
    PearsonCorrelation as PearsonCorrelation,
    pearson_correlation as pearson_correlation,
)
from keraslite.metrics.errors import (
    BinaryCrossentropy as BinaryCrossentropy,
    CategoricalCrossentropy as CategoricalCrossentropy,
    CategoricalHinge as CategoricalHinge,
    CosineSimilarity as CosineSimilarity,
    Hinge as Hinge,
    KLDivergence as KLDivergence,
    LogCoshError as LogCoshError,
    MeanAbsoluteError as MeanAbsoluteError,
    MeanAbsolutePercentageError as MeanAbsolutePercentageError,
    MeanSquaredError as MeanSquaredError,
    MeanSquaredLogarithmicError as MeanSquaredLogarithmicError,
    Poisson as Poisson,
    RootMeanSquaredError as RootMeanSquaredError,
    SparseCategoricalCrossentropy as SparseCategoricalCrossentropy,
    SquaredHinge as SquaredHinge,
)
from keraslite.metrics.iou import (
    BinaryIoU as BinaryIoU,
    IoU as IoU,
    MeanIoU as MeanIoU,
    OneHotIoU as OneHotIoU,
    OneHotMeanIoU as OneHotMeanIoU,
)
from keraslite.metrics.lookup import deserialize as deserialize, get as get, serialize as serialize
from keraslite.metrics.means import Mean as Mean, MeanMetricWrapper as MeanMetricWrapper, Sum as Sum
from keraslite.metrics.metric import Metric as Metric
from keraslite.metrics.operating_points import (
    PrecisionAtRecall as PrecisionAtRecall,
    RecallAtPrecision as RecallAtPrecision,
    SensitivityAtSpecificity as SensitivityAtSpecificity,
    SpecificityAtSensitivity as SpecificityAtSensitivity,
)
from keraslite.metrics.scores import (
    F1Score as F1Score,
    FBetaScore as FBetaScore,
    R2Score as R2Score,
)
