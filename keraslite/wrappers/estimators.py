"""The estimators whose results are the model's outputs themselves."""

import copy
import math
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import RegressorMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from keraslite.callbacks import History
from keraslite.models import Model
from keraslite.uncertainty.heads import regression_head
from keraslite.wrappers.base import Wrapper, is_text, loss_name, loss_of, output_width

# Words in the names of the losses that need a target for each output.
_ELEMENTWISE = ("error", "huber", "cosh", "binary")


class SKLearnRegressor(RegressorMixin, Wrapper):  # type: ignore[misc]
    """A model as a scikit-learn regressor. Its function gets `y` shaped (N, targets).

    >>> def line(X, y):
    ...     model = keraslite.Sequential([keraslite.layers.Dense(y.shape[1])])
    ...     model.compile(keraslite.optimizers.SGD(0.3), "mse")
    ...     return model
    >>> regressor = SKLearnRegressor(line).fit([[-1.0], [1.0]], [1.0, 5.0], epochs=30)
    >>> regressor.predict([[2.0]]).round(2).tolist()
    [7.0]
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.regressor_tags.poor_score = True  # The score depends on the model that is given.
        return tags

    def predict(self, X: Any) -> NDArray[Any]:
        """The predictions, shaped like the `y` that `fit` was given.

        With a Gaussian loss they are the means, and with a quantile loss the medians.
        """
        outputs = self._outputs(X)
        outputs = regression_head(loss_of(self.model_)).center(outputs)
        if not self._is_flat:
            return outputs.astype(np.float64)  # scikit-learn asks that of several outputs.
        if outputs.size != len(outputs):
            raise ValueError(
                f"`y` had one value a sample, but the model gives the shape {outputs.shape}. "
                "End the model with Dense(1), or use `model_.predict`."
            )
        return outputs.reshape(-1)


class SKLearnTransformer(TransformerMixin, Wrapper):  # type: ignore[misc]
    """A model as a scikit-learn transformer, whose features are the model's outputs.

    A model that is not compiled, such as a pretrained encoder, keeps its weights and is not
    trained. A compiled one learns to give `y`. It learns to reproduce `X` if there is no `y`, or
    if its outputs fit `X` and not `y`.
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **kwargs: Any) -> Self:
        """Make the model, and train it if it is compiled. Returns the estimator.

        Args:
            y: Numbers for the model to learn, or None. A model that is not compiled ignores them.
        """
        return super().fit(X, y, sample_weight, **kwargs)

    def transform(self, X: Any) -> NDArray[Any]:
        """The model's outputs."""
        return self._outputs(X)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[Any]:
        """A name for each output column: "sklearntransformer0" and so on.

        Args:
            input_features: The names of the input's columns, which are not used.
        """
        check_is_fitted(self)
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{index}" for index in range(self._width)], object)

    def _copy_of(self, model: Model) -> Model:
        return super()._copy_of(model) if model.compiled else copy.deepcopy(model)

    def _encoded(self, y: Any, reset: bool) -> NDArray[Any] | None:
        if y is None:
            return None
        # In a pipeline these are the last step's labels, which a fixed model has no use for.
        return np.asarray(y) if is_text(y) else super()._encoded(y, reset)

    def _for_loss(self, model: Model, X: Any, targets: NDArray[Any] | None) -> Any:
        if model.loss is None:
            return targets
        if targets is None:
            return X
        # A pipeline gives an autoencoder the last step's labels, which it has no outputs for.
        is_like_x = output_width(model, X) == math.prod(np.shape(X)[1:]) != np.size(targets[0])
        return X if is_like_x and any(x in loss_name(model) for x in _ELEMENTWISE) else targets

    def _train(
        self, model: Model, X: Any, targets: NDArray[Any] | None, options: dict[str, Any]
    ) -> History:
        history = super()._train(model, X, targets, options) if model.compiled else History()
        self._width = output_width(model, X)
        return history
