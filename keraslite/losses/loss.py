"""The base of all losses."""

import contextlib
from collections.abc import Callable
from typing import Any

from keraslite import ops
from keraslite.backend import dtypes, foreign, tree
from keraslite.backend.contract.sizes import identical, larger
from keraslite.backend.frames import adding_up_rows
from keraslite.backend.naming import unique_name
from keraslite.backend.tensor import Tensor, as_float, as_tensor, is_array
from keraslite.losses import targets
from keraslite.losses.custom import custom_pair
from keraslite.losses.options import DEFAULT_REDUCTION as DEFAULT_REDUCTION
from keraslite.losses.options import CheckedOptions
from keraslite.losses.weighting import weigh
from keraslite.mixed_precision import DTypePolicy
from keraslite.ops.padding import finite_padding, guard_gradient, mask_over
from keraslite.serialization import registry, serialize_keras_object


def is_nested(value: Any) -> bool:
    """Whether `value` is several arrays, not one that is written as lists."""
    return isinstance(value, dict) or (
        isinstance(value, list | tuple) and any(getattr(x, "ndim", 0) for x in tree.flatten(value))
    )


def _batch_size(outputs: Any) -> int:
    shape = ops.shape(tree.flatten(outputs)[0] if is_nested(outputs) else outputs)
    return shape[0] if shape else 1


class Loss(CheckedOptions):
    """Subclasses implement `call(y_true, y_pred)`, which gives a value for each sample or step.

    Calling the loss weighs those values and reduces them.

    Args:
        name: What configs and error messages call the loss.
        reduction: "sum_over_batch_size" or "mean" divides the weighted sum by the number of values
            that are not masked, and "mean_with_sample_weight" by the sum of their weights. "sum"
            does not divide, and "none" or None keeps every value.
        dtype: The dtype of the result. By default floatx, or that of the outputs if it is wider.

    >>> class Distance(Loss):
    ...     def call(self, y_true, y_pred):
    ...         return ops.abs(y_true - y_pred)
    >>> float(Distance()([1.0, 2.0], [[2.0], [5.0]]))
    2.0
    """

    def __init__(
        self, name: str | None = None, reduction: str | None = DEFAULT_REDUCTION, dtype: Any = None
    ) -> None:
        self.name = name or unique_name(type(self).__name__)
        self.reduction = reduction
        self._dtype = None if dtype is None else DTypePolicy(dtype).compute_dtype

    @property
    def dtype(self) -> str:
        """The dtype of the result. Unless one was given, outputs in float64 give float64.

        A 16-bit loss is computed in float32, and rounded at the end.
        """
        return dtypes.standardize_dtype(self._dtype)

    def call(self, y_true: Any, y_pred: Any) -> Any:
        """The loss of each sample or step, before it is weighed and reduced.

        Args:
            y_true: The targets, in the form that this loss takes.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement call(y_true, y_pred).")

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Tensor:
        """The loss of a batch, weighed and reduced.

        Args:
            y_true: The targets, in the form that this loss takes.
        """
        given = (y_true, y_pred, sample_weight)
        if foreign.has_tracers(given, {}):
            bare: Tensor = foreign.call(Loss.__call__, (self, *given), {})
            return bare
        return self._reduced(*given, contextlib.nullcontext)[0]

    def value_and_count(
        self, y_true: Any, y_pred: Any, sample_weight: Any = None
    ) -> tuple[Tensor, Tensor]:
        """The loss, and the weight that this batch has in a mean over batches."""
        if type(self).__call__ is Loss.__call__:
            return self._reduced(y_true, y_pred, sample_weight, adding_up_rows)
        value = as_float(self(y_true, y_pred, sample_weight))
        return value, as_tensor(_batch_size(y_pred), targets.wide_dtype(value.dtype))

    def _reduced(
        self, y_true: Any, y_pred: Any, sample_weight: Any, averaging: Callable[[], Any]
    ) -> tuple[Tensor, Tensor]:
        """The loss and its count. The mean, if there is one, is taken within `averaging()`."""
        if "reduction" not in vars(self):
            raise RuntimeError(f"{type(self).__name__}.__init__ must call super().__init__().")
        self._keras_watch()
        reported = self.dtype
        if isinstance(y_pred, Tensor):
            _refuse_constant_softmax(y_pred)
            reported = self._dtype or dtypes.result_type(reported, y_pred.dtype)
        dtype = targets.wide_dtype(reported)
        result = self.call(
            *_padding_guarded(self, *self._prepared(y_true, y_pred, sample_weight, dtype))
        )
        weighted = weigh(as_tensor(result, dtype), sample_weight, y_pred, result)
        values = weighted.products()
        if self.reduction in ("none", None):
            return as_tensor(values, reported), as_tensor(_batch_size(y_pred), dtype)
        if self.reduction == "sum" or not values.ndim:
            return as_tensor(ops.sum(values), reported), as_tensor(_batch_size(y_pred), dtype)
        if self.reduction != "mean_with_sample_weight":
            weighted = weighted._replace(weights=None)
        with averaging():
            count = weighted.total_weight()
            if weighted.mask is None and weighted.weights is None:
                mean = ops.divide(ops.sum(values), larger(values.size, 1))
            else:
                mean = ops.divide_no_nan(ops.sum(values), count)
            return as_tensor(mean, reported), count

    def _prepared(self, y_true: Any, y_pred: Any, sample_weight: Any, dtype: str) -> Any:
        if is_nested(y_true) or is_nested(y_pred):
            return tree.map_structure(lambda x: targets.recast(x, dtype), (y_true, y_pred))
        pair = as_tensor(y_true, dtype), targets.recast(y_pred, dtype)
        return custom_pair(f"Loss {self.name!r}", self.call, *pair, sample_weight)

    def outputs_for_metrics(self, y_true: Any, y_pred: Any) -> Any:
        """`y_pred`, masked where the targets are placeholders that no metric could score."""
        return y_pred

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        config.pop("dtype", None)
        return config if self._dtype is None else {**config, "dtype": self._dtype}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} name={self.name}>"


def _is_built_in(loss: Loss) -> bool:
    """Whether `call` is just one of keraslite's loss functions."""
    is_wrapper = isinstance(loss, LossFunctionWrapper) and loss._checks_itself
    return is_wrapper and type(loss).call is LossFunctionWrapper.call


def _padding_guarded(loss: Loss, y_true: Any, y_pred: Any) -> tuple[Any, Any]:
    """The pair, such that NaN at a masked step reaches neither the loss nor its gradient."""
    if not isinstance(y_pred, Tensor) or (mask := mask_over(y_pred, y_pred._keras_mask)) is None:
        return y_true, y_pred
    if not _is_built_in(loss):
        # It may look for NaN itself, or relate steps to each other, so its values stay as they are.
        return y_true, targets.mapped(lambda y: guard_gradient(y, mask, True), y_pred)
    assert isinstance(loss, LossFunctionWrapper)
    if getattr(loss, "axis", None if loss.fn.__name__ in ("dice", "tversky") else -1) == -1:
        # Each step has a value of its own, which the mask will drop.
        return y_true, targets.mapped(lambda y: guard_gradient(y, mask, False), y_pred)
    y_true = finite_padding(y_true, mask_over(y_true, y_pred._keras_mask))
    return y_true, targets.mapped(lambda y: finite_padding(y, mask), y_pred)


def _refuse_constant_softmax(y_pred: Tensor) -> None:
    is_softmax = y_pred.logits and y_pred.logits[:2] == ("softmax", y_pred.ndim - 1)
    if is_softmax and identical(y_pred.shape[-1], 1):
        raise ValueError(
            f"The outputs {y_pred.shape} are a softmax over one unit, which is always 1 and "
            "cannot learn. For two classes, use a sigmoid and binary_crossentropy."
        )


class FunctionHolder(CheckedOptions):
    """Calls `fn(y_true, y_pred, **options)`. The options are attributes, and may be changed."""

    def _hold(self, fn: Callable[..., Any], options: dict[str, Any]) -> None:
        if not callable(fn):
            raise TypeError(f"`fn` must be a function of y_true and y_pred; received {fn!r}.")
        self.fn, self._option_names = fn, tuple(options)
        for name, value in options.items():
            setattr(self, name, value)

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._option_names}

    def _keras_passes_on(self) -> list[Any]:
        return list(self._options().values())

    def _evaluate(self, y_true: Any, y_pred: Any) -> Any:
        return self.fn(y_true, y_pred, **self._options())

    @property
    def _checks_itself(self) -> bool:
        return registry.family_of(self.fn) is not None

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        if "fn" in config:
            config |= serialize_keras_object({"fn": self.fn, **self._options()})
        return config


class LossFunctionWrapper(Loss, FunctionHolder):
    """A loss from a function `fn(y_true, y_pred, **kwargs)`.

    Args:
        fn: A function of the targets and the outputs that gives a value for each sample or step.
        **kwargs: Further arguments for `fn`, which become attributes that may be changed.
    """

    def __init__(
        self,
        fn: Callable[..., Any],
        reduction: str | None = DEFAULT_REDUCTION,
        name: str | None = None,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(name, reduction, dtype)
        self._hold(fn, kwargs)

    def call(self, y_true: Any, y_pred: Any) -> Any:
        return self._evaluate(y_true, y_pred)

    def _prepared(self, y_true: Any, y_pred: Any, sample_weight: Any, dtype: str) -> Any:
        if not _is_built_in(self):
            return super()._prepared(y_true, y_pred, sample_weight, dtype)
        # Integer labels stay integers, which spares a cast and a check in every step.
        labels = as_tensor(y_true, None if is_array(y_true) else dtype)
        return targets.aligned(labels, targets.recast(y_pred, dtype), sample_weight)
