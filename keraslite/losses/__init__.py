"""Losses: functions that give a value for each sample, and classes that weigh and reduce those.

Common arguments:
    y_true: The targets, shaped like `y_pred`.
    y_pred: The model's outputs, with the batch axis first.
    sample_weight: A factor for each sample, or for each step, or one for all.
    from_logits: Whether the outputs are raw scores, and not probabilities.
    label_smoothing: The share of each target, from 0 to 1, that is spread evenly over the classes.
    delta: The size of error at which the loss turns from quadratic to linear.
"""

from keraslite import serialization
from keraslite.losses.classification import (
    CategoricalHinge as CategoricalHinge,
    Dice as Dice,
    Hinge as Hinge,
    KLDivergence as KLDivergence,
    SquaredHinge as SquaredHinge,
    Tversky as Tversky,
    categorical_hinge as categorical_hinge,
    dice as dice,
    hinge as hinge,
    kl_divergence as kl_divergence,
    squared_hinge as squared_hinge,
    tversky as tversky,
)
from keraslite.losses.crossentropy import (
    BinaryCrossentropy as BinaryCrossentropy,
    BinaryFocalCrossentropy as BinaryFocalCrossentropy,
    CategoricalCrossentropy as CategoricalCrossentropy,
    CategoricalFocalCrossentropy as CategoricalFocalCrossentropy,
    SparseCategoricalCrossentropy as SparseCategoricalCrossentropy,
    binary_crossentropy as binary_crossentropy,
    binary_focal_crossentropy as binary_focal_crossentropy,
    categorical_crossentropy as categorical_crossentropy,
    categorical_focal_crossentropy as categorical_focal_crossentropy,
    sparse_categorical_crossentropy as sparse_categorical_crossentropy,
)
from keraslite.losses.distributions import (
    GaussianNegativeLogLikelihood as GaussianNegativeLogLikelihood,
    Quantile as Quantile,
    gaussian_negative_log_likelihood as gaussian_negative_log_likelihood,
    quantile as quantile,
)
from keraslite.losses.loss import Loss as Loss, LossFunctionWrapper as LossFunctionWrapper
from keraslite.losses.regression import (
    CosineSimilarity as CosineSimilarity,
    Huber as Huber,
    LogCosh as LogCosh,
    MeanAbsoluteError as MeanAbsoluteError,
    MeanAbsolutePercentageError as MeanAbsolutePercentageError,
    MeanSquaredError as MeanSquaredError,
    MeanSquaredLogarithmicError as MeanSquaredLogarithmicError,
    Poisson as Poisson,
    cosine_similarity as cosine_similarity,
    huber as huber,
    log_cosh as log_cosh,
    mean_absolute_error as mean_absolute_error,
    mean_absolute_percentage_error as mean_absolute_percentage_error,
    mean_squared_error as mean_squared_error,
    mean_squared_logarithmic_error as mean_squared_logarithmic_error,
    poisson as poisson,
)
from keraslite.losses.transcription import CTC as CTC, ctc as ctc

bce = BCE = binary_crossentropy
gaussian_nll = gaussian_negative_log_likelihood
kld = KLD = kl_divergence
mae = MAE = mean_absolute_error
mape = MAPE = mean_absolute_percentage_error
mse = MSE = mean_squared_error
msle = MSLE = mean_squared_logarithmic_error

get, serialize, deserialize = serialization.lookup_functions("losses")
