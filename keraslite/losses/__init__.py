"""Losses: functions that give a value for each sample, and classes that weigh and reduce those.

Common arguments:
    y_true: The targets, shaped like `y_pred`.
    y_pred: The model's outputs, with the batch axis first.
    sample_weight: A factor for each sample, or for each step, or one for all.
    from_logits: Whether the outputs are raw scores, and not probabilities.
    label_smoothing: The share of each target, from 0 to 1, that is spread evenly over the classes.
    delta: The size of error at which the loss turns from quadratic to linear.
"""

from keraslite.losses.classification import (
    CategoricalHinge,
    Dice,
    Hinge,
    KLDivergence,
    SquaredHinge,
    Tversky,
    categorical_hinge,
    dice,
    hinge,
    kl_divergence,
    squared_hinge,
    tversky,
)
from keraslite.losses.crossentropy import (
    BinaryCrossentropy,
    BinaryFocalCrossentropy,
    CategoricalCrossentropy,
    CategoricalFocalCrossentropy,
    SparseCategoricalCrossentropy,
    binary_crossentropy,
    binary_focal_crossentropy,
    categorical_crossentropy,
    categorical_focal_crossentropy,
    sparse_categorical_crossentropy,
)
from keraslite.losses.distributions import (
    GaussianNegativeLogLikelihood,
    Quantile,
    gaussian_negative_log_likelihood,
    quantile,
)
from keraslite.losses.loss import Loss, LossFunctionWrapper
from keraslite.losses.regression import (
    CosineSimilarity,
    Huber,
    LogCosh,
    MeanAbsoluteError,
    MeanAbsolutePercentageError,
    MeanSquaredError,
    MeanSquaredLogarithmicError,
    Poisson,
    cosine_similarity,
    huber,
    log_cosh,
    mean_absolute_error,
    mean_absolute_percentage_error,
    mean_squared_error,
    mean_squared_logarithmic_error,
    poisson,
)
from keraslite.losses.transcription import CTC, ctc
from keraslite.serialization import lookup_functions

bce = BCE = binary_crossentropy
gaussian_nll = gaussian_negative_log_likelihood
kld = KLD = kl_divergence
mae = MAE = mean_absolute_error
mape = MAPE = mean_absolute_percentage_error
mse = MSE = mean_squared_error
msle = MSLE = mean_squared_logarithmic_error

get, serialize, deserialize = lookup_functions("losses")
