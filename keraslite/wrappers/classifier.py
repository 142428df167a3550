"""A model as a classifier: from labels to targets, and from outputs to probabilities."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, check_array, column_or_1d, compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets, is_multilabel

from keraslite import layers
from keraslite.backend.user_code import is_built_in
from keraslite.callbacks import History
from keraslite.models import Ensemble, Model
from keraslite.serialization import registry
from keraslite.uncertainty import readouts
from keraslite.uncertainty.passes import Feed, Pass
from keraslite.utils.feature_space.missing import gaps_in
from keraslite.wrappers.base import Wrapper, first_row, loss_name, loss_of, output_width

# Outputs that these losses train are estimates of the targets, and so of probabilities.
_ON_PROBABILITIES = ("crossentropy", "error", "huber", "divergence")


class SKLearnClassifier(ClassifierMixin, Wrapper):  # type: ignore[misc]
    """A model as a scikit-learn classifier, for labels of any type. `classes_` lists them.

    The model's function gets `y` one-hot, so `y.shape[1]` is the number of classes. The model may
    give probabilities or logits, may have a sparse loss, and for two classes may have one output.
    A `y` with several columns of 0 and 1 is multi-label, or one-hot if the model picks one class.
    `class_weight`, among the arguments of `fit`, is "balanced" or a dict by label.

    >>> def logistic(X, y):
    ...     model = keraslite.Sequential([keraslite.layers.Dense(y.shape[1], "softmax")])
    ...     model.compile(keraslite.optimizers.SGD(1.0), "categorical_crossentropy")
    ...     return model
    >>> classifier = SKLearnClassifier(logistic).fit([[-1.0], [1.0]], ["no", "yes"], epochs=20)
    >>> classifier.predict([[2.0]]).tolist()
    ['yes']
    """

    classes_: NDArray[Any]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        tags.classifier_tags.poor_score = True  # The score depends on the model that is given.
        return tags

    def predict(self, X: Any) -> NDArray[Any]:
        """The likeliest label of each sample. For a multi-label `y`, a 0 or 1 for each label."""
        scores = self.decision_function(X)
        if self._is_multi_label:
            return (scores > 0).astype(self._label_dtype)
        if self._label_dtype is not None:
            return np.asarray(scores.argmax(axis=1)[:, None] == self.classes_, self._label_dtype)
        chosen = (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)
        return np.asarray(self.classes_[chosen])

    def predict_proba(self, X: Any) -> NDArray[Any]:
        """The probabilities (N, classes), in the order of `classes_`."""
        logits = self._logits(X)
        if self._is_multi_label:
            return np.asarray(np.exp(-np.logaddexp(0, -logits)))
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))

    def decision_function(self, X: Any) -> NDArray[Any]:
        """Logits (N, classes). For two classes, the log-odds (N,) of the second."""
        logits = self._logits(X)
        is_binary = self._label_dtype is None and len(self.classes_) == 2
        return logits[:, 1] - logits[:, 0] if is_binary else logits

    @property
    def _is_multi_label(self) -> bool:
        """Whether `y` had columns of 0 and 1, and the model judges each of them on its own."""
        if self._label_dtype is None or "categorical" in loss_name(self.model_):
            return False
        return self._activation != "softmax"

    def _logits(self, X: Any) -> NDArray[Any]:
        """A column for each class, also where the model has one output for two classes."""
        outputs = self._outputs(X)
        outputs = outputs.reshape(len(outputs), -1).astype(np.result_type(outputs, np.float32))
        is_softmax = not self._is_multi_label and outputs.shape[1] > 1
        if not _gives_logits(self.model_, self._activation, is_softmax):
            tiny = np.finfo(outputs.dtype).tiny
            against = 0 if is_softmax else np.log(np.maximum(1 - outputs, tiny))
            outputs = np.log(np.maximum(outputs, tiny)) - against
        if outputs.shape[1] == 1:
            return np.hstack([np.zeros_like(outputs), outputs])
        return outputs

    def _encoded(self, y: Any, reset: bool) -> NDArray[Any]:
        if (given := np.asarray(y)).dtype == object and gaps_in(given).any():
            raise ValueError("`y` has missing labels. Leave out those samples.")
        y = check_array(y, ensure_2d=False, dtype=None, input_name="y", estimator=self)
        check_classification_targets(y)
        if reset:
            # For a multi-label `y` its dtype, which predictions get too; otherwise None.
            self._label_dtype = y.dtype if is_multilabel(y) else None
        if self._label_dtype is not None:
            self.classes_ = np.arange(y.shape[1]) if reset else self.classes_
            return np.asarray(y > 0, np.float32)
        labels, indices = np.unique(column_or_1d(y, warn=True), return_inverse=True)
        if reset:
            if len(labels) < 2:
                raise ValueError(f"`y` holds only one class, {labels.tolist()}. It needs two.")
            self.classes_ = labels
        known = {label: index for index, label in enumerate(self.classes_.tolist())}
        if unknown := [label for label in labels.tolist() if label not in known]:
            raise ValueError(
                f"The labels {unknown!s:.200} are not among the model's classes, "
                f"{list(known)!s:.200}."
            )
        one_hot = np.zeros((len(y), len(known)), np.float32)
        one_hot[np.arange(len(y)), np.array([known[x] for x in labels.tolist()])[indices]] = 1
        return one_hot

    def _for_loss(self, model: Model, X: Any, targets: NDArray[Any] | None) -> Any:
        assert targets is not None
        width, count = output_width(model, X), targets.shape[1]
        if self._label_dtype is None and (width, count) == (1, 2):
            return targets[:, 1:]
        if width != count:
            raise ValueError(
                f"The model has {width} outputs, but `y` has {count} classes. In the model's "
                "function, end it with Dense(y.shape[1])."
            )
        return targets.argmax(axis=1) if "sparse" in loss_name(model) else targets

    def _train(
        self, model: Model, X: Any, targets: NDArray[Any] | None, options: dict[str, Any]
    ) -> History:
        assert targets is not None
        if self._label_dtype is None and options.get("class_weight") is not None:
            labels = self.classes_[targets.argmax(axis=1)]
            weights = compute_sample_weight(options.pop("class_weight"), labels)
            options["sample_weight"] = weights * options.get("sample_weight", 1)
        history = super()._train(model, X, targets, options)
        self._activation = _last_activation(model, X)
        return history


def _last_activation(model: Model, X: Any) -> str | None:
    """The name of the activation that the outputs come from, if that can be told."""
    last: Any = model.members[0] if isinstance(model, Ensemble) else model
    while graph := getattr(last, "_keras_graph", None):
        last = graph.origin(graph.outputs[0]).node.operation
    if isinstance(last, layers.Softmax):
        return "softmax"
    activation = getattr(last, "activation", None)
    if is_built_in(type(last)) and registry.family_of(activation) is not None:
        return getattr(activation, "__name__", None)
    # The graph does not show what a user's code does, but a softmax or a sigmoid marks its result.
    found: list[Any] = []
    Pass(model._keras_engine, 1, 0).predict(
        Feed(first_row(X), None, 0, None),
        lambda batch: found.extend(batch.read(readouts.plain, [])[1]),
    )
    name: str | None = found[0].activation
    return name


def _gives_logits(model: Model, activation: str | None, is_softmax: bool) -> bool:
    """Whether the outputs are unbounded scores. The loss tells, or else the last activation."""
    if getattr(loss_of(model), "from_logits", False):
        return True
    if activation in ("softmax", "sigmoid"):
        return False
    if is_softmax and activation is not None:
        return True
    return not any(word in loss_name(model) for word in _ON_PROBABILITIES)
