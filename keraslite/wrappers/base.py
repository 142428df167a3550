"""What the three estimators share: parameters, reading `X`, and making and training the model."""

import contextlib
import inspect
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from keraslite import columns, losses
from keraslite.backend import seeds, tree
from keraslite.callbacks import History
from keraslite.models import Model
from keraslite.wrappers.fresh import untrained_copy

_NUMERIC: dict[str, Any] = {"accept_sparse": "csr", "allow_nd": True}
_DICTS = ("model_kwargs", "fit_kwargs")


class Wrapper(BaseEstimator):  # type: ignore[misc]
    """The base of the estimators. After `fit`, `model_` is the model and `history_` its History.

    Args:
        model: A function `(X, y, **model_kwargs)` that returns a compiled model, given the
            training rows and the encoded targets. Or a compiled model, of which each `fit` trains
            a copy with new weights, but for those of its adapted and frozen layers.
        warm_start: Whether `fit` goes on training the last model. If `model` is a model, the
            first `fit` then trains that one itself.
        model_kwargs: The function's other arguments. A search sets one as `model_kwargs__units`.
        fit_kwargs: Arguments of the model's `fit`. A search sets one as `fit_kwargs__epochs`.
        random_state: An integer or a RandomState that decides the new weights, the dropout masks
            and the shuffling. With None they follow `utils.set_random_seed`.

    Common arguments:
        X: The samples: an array, a sparse matrix, a list of texts, or a data frame. The function
            gets a frame as it is, so a FeatureSpace can take its strings and missing values.
        sample_weight: The weight of each sample in the loss.
        **kwargs: Arguments of the model's `fit`, which overrule `fit_kwargs`.
    """

    model_: Model
    history_: History

    def __init__(
        self,
        model: Model | Callable[..., Model],
        warm_start: bool = False,
        model_kwargs: Mapping[str, Any] | None = None,
        fit_kwargs: Mapping[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.model, self.warm_start = model, warm_start
        self.model_kwargs, self.fit_kwargs = model_kwargs, fit_kwargs
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.three_d_array = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    @property
    def epoch_(self) -> int:
        """The number of epochs that the last `fit` ran; for an ensemble, the most of any member."""
        return max(len(history.epoch) for history in tree.flatten(self.history_))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments.

        Args:
            deep: Whether to add the entries of the two dicts, as `model_kwargs__units`.
        """
        params: dict[str, Any] = super().get_params(deep)
        for group in _DICTS if deep else ():
            if isinstance(entries := params[group], Mapping):
                params |= {f"{group}__{key}": value for key, value in entries.items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Change the constructor's arguments, and return the estimator.

        Args:
            **params: Arguments by name, or single entries such as `fit_kwargs__epochs`.
        """
        entries = [name for name in params if "__" in name and name.partition("__")[0] in _DICTS]
        super().set_params(**{name: params[name] for name in params if name not in entries})
        for name in entries:
            group, _, key = name.partition("__")
            # A new dict, since the old one is the caller's, and may serve other estimators.
            setattr(self, group, {**(getattr(self, group) or {}), key: params[name]})
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **kwargs: Any) -> Self:
        """Make the model and train it, silently unless `verbose` is given. Returns the estimator.

        Args:
            y: The targets. Those in `validation_data` are given in the same form.
        """
        before = dict(vars(self))
        try:
            with _seeded(self.random_state):
                self._fit(X, y, sample_weight, {"verbose": 0, **(self.fit_kwargs or {}), **kwargs})
        except BaseException:
            # Otherwise the last model would be paired with the new classes and columns.
            self.__dict__ = before
            raise
        return self

    def _fit(self, X: Any, y: Any, sample_weight: Any, options: dict[str, Any]) -> None:
        resumes = bool(self.warm_start) and hasattr(self, "model_")
        X = self._validated(X, reset=not resumes)
        if y is None and self.__sklearn_tags__().target_tags.required:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        targets = self._encoded(y, reset=not resumes)
        if isinstance(sample_weight, numbers.Real):
            sample_weight = np.full(np.shape(X)[0], sample_weight)
        if sample_weight is not None:
            options["sample_weight"] = _checked_weights(sample_weight)
        check_consistent_length(X, targets, options.get("sample_weight"))
        model = self.model_ if resumes else self._new_model(X, targets)
        X = _for_model(model, X)
        if isinstance(held_out := options.get("validation_data"), tuple | list):
            x = _for_model(model, self._validated(held_out[0], reset=False))
            given = self._encoded(held_out[1] if len(held_out) > 1 else None, reset=False)
            options["validation_data"] = (x, self._for_loss(model, x, given), *held_out[2:])
        self.history_ = self._train(model, X, targets, options)
        self.model_ = model

    def _new_model(self, X: Any, targets: NDArray[Any] | None) -> Model:
        if isinstance(self.model, Model):
            if self.model_kwargs:
                raise ValueError(
                    f"`model_kwargs` is {self.model_kwargs!r:.80}, but `model` is a model already. "
                    "Give a function that makes it from those arguments."
                )
            return self.model if self.warm_start else self._copy_of(self.model)
        made: Any = self.model
        if callable(made):
            made = _called(made, X, targets, self.model_kwargs or {})
        if not isinstance(made, Model):
            raise TypeError(
                f"`model` must be a keraslite model, or a function that returns one; received "
                f"{made!r:.80}."
            )
        return made

    def _copy_of(self, model: Model) -> Model:
        return untrained_copy(model)

    def _train(
        self, model: Model, X: Any, targets: NDArray[Any] | None, options: dict[str, Any]
    ) -> History:
        if not model.compiled:
            raise RuntimeError(
                f"The model given to {type(self).__name__} needs to be compiled, with a loss and "
                "an optimizer."
            )
        history: History = model.fit(X, self._for_loss(model, X, targets), **options)
        return history

    def _encoded(self, y: Any, reset: bool) -> NDArray[Any] | None:
        """The targets (N, outputs) as the model's function gets them. `reset` learns their form."""
        targets = check_array(y, ensure_2d=False, allow_nd=True, input_name="y", estimator=self)
        if reset:
            self._is_flat = targets.ndim == 1
        return np.asarray(targets[:, None] if targets.ndim == 1 else targets)

    def _for_loss(self, model: Model, X: Any, targets: NDArray[Any] | None) -> Any:
        """Encoded targets in the form that the model's loss takes."""
        return targets

    def _validated(self, X: Any, reset: bool) -> Any:
        """`X` held to the training columns. A frame is left whole until the model is known."""
        if columns.is_frame(X):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        if is_text(X):
            texts = np.asarray(X, object)
            return validate_data(self, texts, reset=reset, skip_check_array=True)
        return validate_data(self, X, reset=reset, **_NUMERIC)

    def _outputs(self, X: Any) -> NDArray[Any]:
        check_is_fitted(self)
        X = _for_model(self.model_, self._validated(X, reset=False))
        outputs = self.model_.predict(X, verbose=0)
        if not isinstance(outputs, np.ndarray):
            raise ValueError(
                f"{type(self).__name__} needs a model with one output, and this one has several. "
                "Concatenate them, or use `model_.predict`."
            )
        return outputs


def output_width(model: Model, X: Any) -> int:
    """The number of values that the model gives for a sample."""
    shape: Any = model.outputs[0].shape if model._keras_graph else (None, None)
    if None in shape[1:]:
        shape = tree.flatten(model.predict(first_row(X), verbose=0))[0].shape
    return int(math.prod(shape[1:]))


def first_row(X: Any) -> Any:
    return X.head(1) if hasattr(X, "head") else X[:1]


def _called(function: Callable[..., Any], X: Any, y: Any, options: Mapping[str, Any]) -> Any:
    """Keras passes `X` and `y` by name. A function that has other names gets them by position."""
    try:
        inspect.signature(function).bind(X=X, y=y, **options)
    except TypeError:
        return function(X, y, **options)
    return function(X=X, y=y, **options)


def loss_of(model: Model) -> Any:
    """The loss of a model with one output: an object, or a name that only `compile` knows."""
    loss = next(iter(tree.flatten(model.loss)), None)
    with contextlib.suppress(ValueError):  # Such as "crossentropy".
        loss = losses.get(loss)
    return loss


def loss_name(model: Model) -> str:
    """The name of that loss's function or class, in lower case."""
    loss = loss_of(model)
    name = loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)
    return name.lower()


def _seeded(random_state: Any) -> contextlib.AbstractContextManager[None]:
    if random_state is None:
        return contextlib.nullcontext()
    if isinstance(random_state, numbers.Integral):
        return seeds.following(int(random_state))
    return seeds.following(int(check_random_state(random_state).randint(2**31 - 1)))


def is_text(X: Any) -> bool:
    """Whether the first value is a string. Arrays of numbers are not looked into."""
    if hasattr(X, "to_numpy") or getattr(getattr(X, "dtype", None), "kind", "f") in "OSUT":
        X = np.asarray(X).ravel()[:1].tolist()
    while isinstance(X, list | tuple) and X:
        X = X[0]
    return isinstance(X, str | bytes)


def _for_model(model: Model, X: Any) -> Any:
    """A frame as checked numbers, unless the model takes its columns apart or reads strings."""
    if not columns.is_frame(X):
        return X
    needs = model._keras_engine.refresh().needs
    if needs.readers or needs.reads_text or len(needs.inputs) > 1:
        return X
    try:
        return check_array(X, input_name="X", **_NUMERIC)
    except ValueError as error:
        raise ValueError(
            f"{error}\nFor a frame with strings or missing values, start the model with a "
            "keraslite.utils.FeatureSpace."
        ) from error


def _checked_weights(sample_weight: Any) -> NDArray[Any]:
    weights = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.ndim != 1:
        raise ValueError(
            f"`sample_weight` must have one number a sample; received {weights.shape}."
        )
    if not weights.any():
        raise ValueError("Every weight in `sample_weight` is zero, so there is nothing to learn.")
    return np.asarray(weights)
