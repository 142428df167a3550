"""The one Tensor type that users see, on every backend, eager or traced."""

import contextlib
import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keraslite.backend import dtypes, recipes, tree
from keraslite.backend.contract import (
    ESCAPED,
    PRIMITIVES,
    Array,
    Backend,
    DType,
    Shape,
    Spec,
    is_float,
)
from keraslite.backend.contract.extras import TRACERS
from keraslite.backend.contract.sizes import Size, all_known, as_size, open_scopes
from keraslite.backend.frames import Mode, mode, observer
from keraslite.backend.operators import OPERATIONS, Operators
from keraslite.backend.recipes import Recipe
from keraslite.backend.recording import replaceable
from keraslite.backend.selection import active
from keraslite.backend.transcripts import transcribed


class TracingError(TypeError):
    """Python asked for the value of a tensor that has none yet."""


class Deferred(Spec):
    """A constant that depends on unknown sizes. Computing it is a look at those."""

    compute: Callable[[], NDArray[Any]]


class HasValue(Operators):
    """Conversions to Python and NumPy, for tensors and variables."""

    __slots__ = ()

    @property
    def value(self) -> "Tensor":
        raise NotImplementedError

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def numpy(self) -> NDArray[Any]:
        """A copy of the values."""
        return np.array(self.value.host())

    def item(self) -> Any:
        """The only element, as a Python number."""
        return self.value.host().item()

    def tolist(self) -> Any:
        """The values as nested lists of Python numbers."""
        return self.value.host().tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        tensor = self.value
        host = tensor.host()
        if tensor.is_known and tensor.backend is not None and tensor.backend.is_traced(tensor.raw):
            raise TracingError(
                "NumPy cannot compute with a tensor that is being differentiated: its gradient "
                "would be lost. Use keraslite.ops, or call .numpy() to only look at the values."
            )
        return np.array(host, dtype=dtype)

    def __bool__(self) -> bool:
        return bool(self.value.host())

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        return self.value.host().__index__()

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self.item(), ndigits)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)


class Tensor(HasValue):
    """An immutable array. Make one with `ops.convert_to_tensor`; read it with `np.asarray`.

    It also carries the mask that a layer gave it and, after softmax or sigmoid, its logits.

    Args:
        raw: The backend's own array, or a NumPy array that nobody will change.
        backend: The backend that holds `raw`. None means that it is on the host.
    """

    __slots__ = ("_keras_mask", "backend", "logits", "origin", "raw")

    def __init__(self, raw: Array, backend: Backend | None = None) -> None:
        """Wrap a backend's array or, with no backend, a NumPy array that nobody will change."""
        self.raw = raw
        self.backend = backend
        self._keras_mask: Any = None
        # The name of the activation that made this tensor, its axis, and its input.
        self.logits: tuple[str, int | None, Tensor] | None = None
        # While compiling, the primitive that made this tensor, its operands and its settings.
        self.origin: tuple[str, tuple[Tensor, ...], dict[str, Any]] | None = None

    @property
    def value(self) -> "Tensor":
        return self

    @property
    def shape(self) -> Shape:
        shape: Shape = self.raw.shape
        return shape

    @property
    def dtype(self) -> DType:
        dtype: DType = self.raw.dtype
        return dtype

    @property
    def spec(self) -> Spec:
        return Spec(self.raw.shape, self.raw.dtype)

    @property
    def is_known(self) -> bool:
        """Whether Python can read the values now."""
        if self.backend is None:
            return self.is_constant
        return mode() is Mode.EAGER or not self.backend.is_traced(self.raw)

    @property
    def is_constant(self) -> bool:
        """Whether the values are on the host, the same in every run of a compiled function."""
        return self.backend is None and not isinstance(self.raw, Spec)

    def with_mask(self, mask: Any) -> "Tensor":
        """A fresh wrapper of the same values, so that no other holder sees the mask change.

        Args:
            mask: Booleans that are true for the real steps, or None for no mask.
        """
        fresh = Tensor(self.raw, self.backend)
        fresh._keras_mask, fresh.logits, fresh.origin = mask, self.logits, self.origin
        return fresh

    def host(self) -> NDArray[Any]:
        """The values, possibly sharing memory: never write to them."""
        if not self.is_known:
            if (recipe := _recipe_of(self)) is not None:
                return recipe.values
            raise TracingError(
                f"A traced tensor of shape {self.shape} has no value, so Python's `if`, float() "
                "and NumPy cannot use it. Branch with ops.cond or ops.where and compute with "
                "keraslite.ops, or debug with compile(run_eagerly=True)."
            )
        array: NDArray[Any] = self.raw if self.backend is None else self.backend.to_host(self.raw)
        return array

    def _keras_as_size(self) -> int:
        """`operator.index(self)`, but with no look at the unknown sizes that it was made from."""
        is_integer = not self.shape and self.dtype.kind == "i"
        recipe = _recipe_of(self) if is_integer and not self.is_known else None
        return operator.index(self) if recipe is None else as_size(recipe.sizes[0])

    def on(self, backend: Backend) -> Array:
        """An array that `backend` accepts.

        Args:
            backend: The backend that is about to compute with the values.
        """
        if self.backend is backend:
            return self.raw
        if type(self.raw) is Spec and _recipe_of(self) is None:  # An abstract run has left it.
            raise TracingError(ESCAPED)
        return self.host()

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor, (self.numpy(),)

    def __str__(self) -> str:
        return str(self.host()) if self.is_known else repr(self)

    def __repr__(self) -> str:
        values = "<traced>"
        with contextlib.suppress(TypeError):  # It may have been kept from a trace that has ended.
            values = np.array2string(self.host(), prefix="Tensor(") if self.is_known else values
        return f"Tensor({values}, shape={self.shape}, dtype={self.dtype})"


def primitive(name: str, /, *operands: Tensor, **params: Any) -> Tensor:
    """Check a call against the contract, then run it on the active backend."""
    spec = PRIMITIVES[name](*[x.raw for x in operands], **params)
    if (current := mode()) is Mode.ABSTRACT:
        (spec,) = transcribed(name, operands, [spec], **params)
        if observe := observer.get():
            observe(name, operands, params, spec)
        _note_recipe(spec, name, operands, params)
        return Tensor(spec)
    backend = active()
    result = Tensor(getattr(backend, name)(*[x.on(backend) for x in operands], **params), backend)
    if current is Mode.STAGED:
        result.origin = name, operands, params
        _note_recipe(result.raw, name, operands, params)
    return result


def _recipe_of(tensor: Tensor) -> Recipe | None:
    """How to find the values, unless they depend on data or on a Variable."""
    if tensor.is_known:
        return Recipe(tensor.spec, tensor.host)
    recipe = recipes.noted_for(tensor.raw)
    if recipe is None and type(tensor.raw) is Deferred:
        return Recipe(tensor.spec, tensor.raw.compute)
    return recipe


def _note_recipe(
    array: Array, name: str, operands: tuple[Tensor, ...], params: dict[str, Any]
) -> None:
    found = list(itertools.takewhile(bool, map(_recipe_of, operands)))
    if len(found) == len(operands) and name in recipes.FORMULAS:
        formula = functools.partial(recipes.FORMULAS[name], **params)
        spec = Spec(array.shape, array.dtype)
        recipes.note(array, Recipe(spec, formula, list(filter(None, found)), name))


@replaceable
def tabulate(function: Callable[..., Any], sizes: Shape, shape: Shape, dtype: Any) -> Tensor:
    """The constant `function(*sizes)`, which broadcasts to `shape`. Abstract for unknown sizes."""
    if all_known(sizes):
        return as_tensor(function(*map(operator.index, sizes)), dtype)
    table = Deferred(shape, dtypes.as_dtype(dtype))
    table.compute = lambda: dtypes.to_array(function(*map(operator.index, sizes)), table.dtype)
    if observe := observer.get():
        observe("tabulate", (), {"function": function, "sizes": sizes}, table)
    return Tensor(table)


def is_array(value: object) -> bool:
    """Whether `value` is a tensor, a variable or any library's array of numbers."""
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biu" or is_float(value.dtype)
    return isinstance(value, HasValue) or hasattr(value, "__dlpack__")


def as_tensor(value: Any, dtype: Any = None) -> Tensor:
    """`value` as a Tensor. Host data is copied, so changing it later changes no tensor."""
    if type(value) is Tensor and (dtype is None or dtype is value.raw.dtype):
        return value
    if isinstance(value, HasValue):
        tensor = value.value
        if dtype is None or tensor.dtype == (wanted := dtypes.as_dtype(dtype)):
            return tensor
        if tensor.is_constant and not tensor.shape:
            with np.errstate(all="ignore"):  # A constant needs no trip to the backend.
                return Tensor(tensor.raw.astype(wanted))
        return primitive("cast", tensor, dtype=wanted)
    if type(value) is Size:
        return _of_sizes(int, (as_size(value),), (), dtype)
    if isinstance(value, list | tuple) and _holds_tensors(value):
        return _stacked(value, dtype)
    if TRACERS and isinstance(value, TRACERS[0]):  # From a user's own `jax.jit` or `jax.grad`.
        return as_tensor(Tensor(value, active()), dtype)
    return Tensor(dtypes.to_array(value, None if dtype is None else dtypes.as_dtype(dtype)))


def _stacked(values: Any, dtype: Any) -> Tensor:
    leaves, structure = tree.split(values)
    if not all(isinstance(leaf, int) for leaf in leaves):
        return as_tensor(OPERATIONS["stack"](values), dtype)
    # A shape with unknown sizes is a constant, as it is with known ones.
    shape = np.shape(tree.join(structure, [0] * len(leaves)))
    return _of_sizes(lambda *sizes: tree.join(structure, sizes), tuple(leaves), shape, dtype)


def _of_sizes(nest: Callable[..., Any], sizes: Shape, shape: Shape, dtype: Any) -> Tensor:
    """The tensor that holds `sizes`, from which shape arithmetic can get them back."""
    tensor = tabulate(nest, sizes, shape, int if dtype is None else dtype)
    if not tensor.is_known:
        recipes.note(tensor.raw, recipes.of_sizes(tensor.spec, sizes))
    return tensor


def _holds_tensors(values: Any) -> bool:
    kinds = set(map(type, values))
    if any(issubclass(kind, list | tuple) for kind in kinds):
        kinds = set(map(type, tree.flatten(values)))
    if open_scopes and Size in kinds and not all_known(values):
        return True
    return any(issubclass(kind, HasValue) for kind in kinds)


def as_float(value: Any) -> Tensor:
    """`value` as a Tensor, in floatx unless it already holds floats."""
    holds_integers = isinstance(value, int) or (
        isinstance(value, np.ndarray) and value.dtype.kind in "biu"
    )
    tensor = as_tensor(value, float if holds_integers else None)
    return tensor if is_float(tensor.dtype) else as_tensor(tensor, dtypes.as_dtype(None))


def promote(*values: Any, at_least: int = 0) -> list[Tensor]:
    """The values as Tensors of one dtype, of at least this `dtypes.category`.

    Python numbers, lists and 64-bit NumPy data adopt the dtype of the tensors beside them, so
    `x * np.sqrt(2)` keeps the precision of `x`.
    """
    items = [_as_tensor_if_any(value) for value in values]
    firm = {item.raw.dtype for item in items if type(item) is Tensor}
    plain = _PLAIN_OPERANDS.issuperset(map(type, items))
    if not (plain and len(firm) == 1 and is_float(dtype := firm.pop())):
        dtype = _common_dtype(items)
        if dtypes.category(dtype) < at_least:
            dtype = dtypes.as_dtype(int if at_least == 1 else None)
    return [as_tensor(item, dtype) for item in items]


_PLAIN_OPERANDS = frozenset({Tensor, float, int, Size})


def _as_tensor_if_any(value: Any) -> Any:
    if isinstance(value, HasValue):
        return value.value
    return as_tensor(value) if isinstance(value, list | tuple) and _holds_tensors(value) else value


def _common_dtype(items: list[Any]) -> DType:
    firm = [item.dtype for item in items if type(item) is Tensor]
    loose: list[DType] = []
    integers: list[DType] = []
    only_host_data = not firm
    for item in items:
        if type(item) is Size:
            loose.append(dtypes.as_dtype(int))
        elif type(item) is not Tensor:
            array = dtypes.numbers_in(item)
            dtype = dtypes.default_dtype(item, array)
            asked_for = only_host_data and array.ndim and dtype == np.float64
            (firm if array.itemsize < 8 or asked_for else loose).append(dtype)
            if dtype.kind in "iu" and not isinstance(item, int):
                integers.append(dtype)
    dtype = functools.reduce(dtypes.promote, firm or loose)
    if dtype.kind in "iu" and dtype.itemsize < 4:
        # As in NumPy, only a Python integer adopts a narrow dtype, in which results may wrap.
        dtype = functools.reduce(dtypes.promote, integers, dtype)
    higher = [other for other in loose if dtypes.category(other) > dtypes.category(dtype)]
    return functools.reduce(dtypes.promote, higher, dtype)


def filled(spec: Spec, fill: float = 0) -> Tensor:
    return primitive("broadcast_to", Tensor(np.array(fill, spec.dtype)), shape=spec.shape)
