"""The base of all metrics.

Common arguments:
    *args: The arguments of `update_state`, usually `y_true` and `y_pred`.
    **kwargs: Its keyword arguments, such as `sample_weight`.
    metric_variables: A value for each of `variables`.
"""

import copy
import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np

from keraslite import initializers
from keraslite.backend import stateless, tree
from keraslite.backend.contract import Shape, is_float
from keraslite.backend.contract.sizes import identical
from keraslite.backend.copies import copied
from keraslite.backend.frames import Mode, mode
from keraslite.backend.interruptions import isolated
from keraslite.backend.naming import unique_name
from keraslite.backend.tensor import Tensor, as_tensor, is_array
from keraslite.backend.tracebacks import filtered
from keraslite.backend.user_code import built_in_arguments
from keraslite.backend.variables import Variable, commit, transaction
from keraslite.backend.watching import members
from keraslite.hints import Tensors
from keraslite.losses import targets
from keraslite.losses.custom import custom_pair
from keraslite.losses.loss import is_nested
from keraslite.losses.options import CheckedOptions
from keraslite.mixed_precision import DTypePolicy
from keraslite.serialization import registry

# A float32 count stops growing at 2 ** 24, so the built-in metrics add up in this dtype.
TOTALS = "float64"


def _atomic(method: Callable[..., Any]) -> Callable[..., Any]:
    """Make a method change all of the metric's state or, on an error, none."""

    @isolated
    @functools.wraps(method)
    def run(self: "Metric", *args: Any, **kwargs: Any) -> Any:
        self._require_init()
        self._keras_watch()
        with transaction():
            return method(self, *args, **kwargs)

    return run


def widened(data: Any) -> Any:
    """Targets or outputs in dtypes in which a user's arithmetic neither wraps nor rounds.

    Integers stay integers, so that labels still serve as indices.
    """

    def widen(x: Any) -> Any:
        if not isinstance(x, Tensor | np.ndarray) or x.dtype.kind == "b" or not is_array(x):
            return x
        if not is_float(x.dtype):
            return targets.recast(x, "int64")
        return x if x.dtype.itemsize >= 4 else targets.recast(x, "float32")

    return tree.map_structure(widen, data) if is_nested(data) else widen(data)


def _guarding(update: Callable[..., Any]) -> Callable[..., Any]:
    """Give a user's `update_state(y_true, y_pred, ...)` a pair that is widened and checked."""
    parameters = list(inspect.signature(update).parameters.values())[1:]
    names = [x.name for x in parameters if x.kind is x.POSITIONAL_OR_KEYWORD]
    if names[:2] != ["y_true", "y_pred"] and names[2:3] != ["sample_weight"]:
        return update

    @functools.wraps(update)
    def run(self: "Metric", *args: Any, **kwargs: Any) -> Any:
        if len(args) + len(kwargs.keys() & names[:2]) < 2:
            return update(self, *args, **kwargs)
        given = [*args[:2], *(kwargs.pop(name) for name in names[len(args) : 2])]
        (y_true, y_pred), args = map(widened, given), args[2:]
        if not (is_array(y_true) and is_array(y_pred)):
            return update(self, y_true, y_pred, *args, **kwargs)
        # An eager update may collect values in Python, so it gets no trial that it does not need.
        is_alike = identical(y_true.shape, y_pred.shape)
        if not is_alike or mode() is Mode.STAGED:
            pair = custom_pair(
                f"Metric {self.name!r}",
                lambda *pair: update(self._stand_in(), *pair),
                widened(as_tensor(y_true)),
                widened(as_tensor(y_pred)),
                args[0] if args else kwargs.get("sample_weight"),
            )
            y_true, y_pred = (y_true, y_pred) if is_alike else pair
        return update(self, y_true, y_pred, *args, **kwargs)

    return run


class Metric(CheckedOptions):
    """A statistic over batches, gathered eagerly or in compiled code.

    Subclasses keep Variables, and implement `update_state` and `result`, which may give a dict.

    Args:
        dtype: The dtype of the result. By default, floatx.
        name: The metric's name in logs.

    >>> class Seen(Metric):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.rows = self.add_weight(initializer="zeros")
    ...     def update_state(self, y_true, y_pred, sample_weight=None):
    ...         self.rows.assign_add(len(y_true))
    ...     def result(self):
    ...         return self.rows
    >>> float(Seen()([0, 1], [0.2, 0.9]))
    2.0
    """

    _keras_unwatched = CheckedOptions._keras_unwatched | {"_added"}
    # "up" if a higher result is better, "down" if a lower one is. Callbacks read it.
    _direction: str | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "update_state" in vars(cls) and registry.family_of(cls) is None:
            cls.update_state = _guarding(cls.update_state)  # type: ignore[method-assign]
        for name in vars(cls).keys() & {"update_state", "reset_state", "result"}:
            setattr(cls, name, _atomic(getattr(cls, name)))

    def __init__(self, dtype: Any = None, name: str | None = None) -> None:
        self.name = name or unique_name(type(self).__name__)
        self._dtype = DTypePolicy(float if dtype is None else dtype).compute_dtype
        self._added: list[Variable] = []

    def _require_init(self) -> None:
        if "_added" not in vars(self):
            raise RuntimeError(f"{type(self).__name__}.__init__ must call super().__init__().")

    def _stand_in(self) -> Self:
        """A copy to try an update on, in case it counts or collects in Python."""
        twin = copy.copy(self)
        containers = {k: x for k, x in vars(self).items() if isinstance(x, list | dict | set)}
        vars(twin).update({name: copy.copy(x) for name, x in containers.items()})
        return twin

    @property
    def dtype(self) -> str:
        """The dtype of the result."""
        return self._dtype

    def add_variable(
        self,
        shape: Any,
        initializer: Any,
        dtype: Any = None,
        aggregation: str = "sum",
        name: str | None = None,
    ) -> Variable:
        """Create a Variable of this metric, which `reset_state` sets to zero.

        Args:
            shape: The Variable's shape.
            initializer: What makes the first value. None makes zeros.
            dtype: By default, floatx.
            name: The last part of the Variable's `path`.
            aggregation: Changes nothing: every device sees one value.
        """
        self._require_init()
        initializer = initializers.get("zeros" if initializer is None else initializer)
        variable = Variable(initializer, shape, dtype, False, False, aggregation, name=name)
        variable.path = f"{self.name}/{variable.name}"
        self._added.append(variable)
        return variable

    def add_weight(
        self, shape: Any = (), initializer: Any = None, dtype: Any = None, name: str | None = None
    ) -> Variable:
        """`add_variable`, by default a scalar zero.

        Args:
            shape, initializer, dtype, name: As in `add_variable`.
        """
        return self.add_variable(shape, initializer, dtype, name=name)

    def _add_total(self, name: str, shape: Any = ()) -> Variable:
        return self.add_weight(shape, dtype=TOTALS, name=name)

    def _ensure_totals(self, names: Iterable[str], shape: Shape) -> None:
        """Create these attributes if they are new: their shape comes from the first batch."""
        for name in names:
            if not hasattr(self, name):
                setattr(self, name, self._add_total(name, shape))
            if (held := getattr(self, name).shape) != shape:
                raise ValueError(
                    f"Metric {self.name!r} is for outputs with {held[-1]} columns, but received "
                    f"{shape[-1]}. Use one metric for each output."
                )

    def _reported(self, value: Any) -> Tensor:
        return as_tensor(value, self.dtype)

    def _own_variables(self) -> list[Variable]:
        """The state. A Variable that was given as an option belongs to whoever gave it."""
        own = dict.fromkeys(self._added)
        if not (others := [x for x in members(self, Variable) if x not in own]):
            return list(own)
        names = {*built_in_arguments(type(self)), *getattr(self, "_option_names", ())}
        options = tree.flatten([self._keras_arguments, [vars(self).get(name) for name in names]])
        given = set(map(id, options))
        return list(own | dict.fromkeys(x for x in others if id(x) not in given))

    @property
    @copied
    def variables(self) -> list[Variable]:
        """The state of this metric, then that of the metrics among its attributes."""
        nested = [variable for metric in members(self, Metric) for variable in metric.variables]
        return list(dict.fromkeys([*self._own_variables(), *nested]))

    def update_state(self, *args: Any, **kwargs: Any) -> Any:
        """Take in one batch."""
        raise NotImplementedError(f"{type(self).__name__} must implement `update_state`.")

    def result(self) -> Any:
        """The statistic of all batches since the last reset."""
        raise NotImplementedError(f"{type(self).__name__} must implement `result`.")

    @_atomic
    def reset_state(self) -> None:
        """Forget all batches."""
        commit({x: Tensor(np.zeros(x.shape, x.dtype)) for x in self._own_variables()})
        for metric in members(self, Metric):
            metric.reset_state()

    @filtered
    def stateless_update_state(
        self, metric_variables: Sequence[Any], *args: Any, **kwargs: Any
    ) -> list[Any]:
        """`update_state` as a pure function, which returns the new values of `variables`."""
        before = self.variables
        state = stateless.State("metric_variables", before, metric_variables)
        (after,) = stateless.run(self.update_state, [state], *args, **kwargs)[1]
        if len(self.variables) != len(before):
            raise ValueError(
                f"Metric {self.name!r} creates its variables from the first batch, which it has "
                "just done. Take their values again, with `stateless_reset_state()`."
            )
        return after

    @filtered
    def stateless_result(self, metric_variables: Sequence[Any]) -> Any:
        """`result` as a pure function."""
        state = stateless.State("metric_variables", self.variables, metric_variables)
        return stateless.run(self.result, [state])[0]

    def stateless_reset_state(self) -> list[Any]:
        """The values that `reset_state` would give to `variables`, which stay as they are."""
        state = stateless.State("metric_variables", self.variables, self.variables)
        return stateless.run(self.reset_state, [state])[1][0]

    def __call__(self, *args: Any, **kwargs: Any) -> Tensors:
        """Take in one batch, and return the result so far."""
        self.update_state(*args, **kwargs)
        return self.result()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} name={self.name}>"


def results_of(metrics: Iterable[Metric]) -> dict[str, Any]:
    """The present value of each metric by name. A result that is a dict gives its own names."""
    results: dict[str, Any] = {}
    for metric in metrics:
        result = metric.result()
        results |= result if isinstance(result, dict) else {metric.name: result}
    return results
