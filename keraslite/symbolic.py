"""Symbolic tensors, and the graph of calls that the functional API records."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

from keraslite import arguments
from keraslite.backend import arithmetic, dtypes, foreign, tree
from keraslite.backend.contract import Shape, Spec
from keraslite.backend.contract.sizes import identical
from keraslite.backend.naming import unique_name
from keraslite.backend.operators import OPERATIONS, Operators
from keraslite.backend.recording import recorder, replaced
from keraslite.backend.tensor import HasValue, Tensor, as_tensor
from keraslite.backend.trials import Findings, Search, Trial, agreed, capped, without_symbols
from keraslite.backend.watching import Watched

P = ParamSpec("P")
R = TypeVar("R")

# The name that the unknown first axis of any new tensor has.
BATCH = "batch"


class History(NamedTuple):
    """The call that made a symbolic tensor, and the tensor's place among its outputs."""

    node: "Node"
    position: int


class KerasTensor(Operators):
    """A shape and dtype that stand for future data. `None` is a size not known yet.

    Args:
        shape: The sizes, batch axis included, with None for those that may vary.
        dtype: The dtype of the data to come.
        sparse, ragged: Must be False, since all tensors are dense.
        record_history: Must be True: calls on the tensor are always recorded.
        name: What error messages call it. By default it is numbered.
    """

    def __init__(
        self,
        shape: Any,
        dtype: Any = "float32",
        sparse: bool = False,
        ragged: bool = False,
        record_history: bool = True,
        name: str | None = None,
    ) -> None:
        arguments.refuse("KerasTensor", sparse=sparse, ragged=ragged)
        arguments.one_of("record_history", record_history, (True,))
        self._shape = tuple(shape)
        self.dtype = dtypes.standardize_dtype(dtype)
        self.name = name or unique_name("keras_tensor")
        self.history: History | None = None
        # The shape of the mask that the data will carry, if any.
        self.mask_shape: tuple[int | None, ...] | None = None
        # The shape for all long enough inputs. For `x[:, :5]`, it has the 5 that `shape` lacks.
        self.capped_shape = self._shape
        # Whether `shape` is only what several examples agreed on.
        self._rests_on_examples = False
        # Axes of unknown size that have the same name, in any tensors, have the same size.
        self.axis_names = tuple(object() if axis else BATCH for axis in range(len(self._shape)))

    @property
    def shape(self) -> tuple[Any, ...]:
        return self._shape

    def like(self) -> "KerasTensor":
        """A new tensor of this shape, dtype and mask, which no call has made yet."""
        other = KerasTensor(self.shape, self.dtype)
        other.mask_shape, other.axis_names = self.mask_shape, self.axis_names
        other.capped_shape = self.capped_shape
        return other

    def refine(self, shape: tuple[int | None, ...]) -> None:
        """Take from `shape` the sizes that are unknown here.

        Args:
            shape: Another shape of the same data, which may know more of its sizes.
        """
        pairs = zip(self._shape, shape, strict=False)
        self._shape = tuple(other if size is None else size for size, other in pairs)

    def _keras_take_declared(self, shape: tuple[int | None, ...]) -> None:
        """As `refine`. A size that only examples gave yields to a None, and becomes a cap."""
        if self._rests_on_examples:
            pairs = zip(self._shape[1:], shape[1:], strict=True)
            self._shape = (*self._shape[:1], *(None if b is None else a for a, b in pairs))
        self.refine((None, *shape[1:]))

    @property
    def _keras_mask(self) -> Any:
        return None if self.mask_shape is None else mask_of(self)

    def _refuse(self, *_: object, **__: object) -> Any:
        raise TypeError(
            f"{self!r} is symbolic and has no value. While building a model use layers and "
            "keraslite.ops on it, or wrap other code in a layer's `call`."
        )

    __array__ = __bool__ = __float__ = __int__ = _refuse

    def numpy(self) -> Any:
        """An error, since a symbolic tensor has no value."""
        return self._refuse()

    def __repr__(self) -> str:
        return f"<KerasTensor shape={self.shape}, dtype={self.dtype}, name={self.name}>"


class Node:
    """One call of a layer or an `Operation` on symbolic tensors."""

    _serials = itertools.count()

    def __init__(self, operation: Any, args: Any, kwargs: dict[str, Any], outputs: Any) -> None:
        self.operation, self.outputs = operation, outputs
        # Copied, so that the caller's later edits to a list or an array leave the graph alone.
        self.args, self.kwargs = tree.map_structure(
            lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, (args, kwargs)
        )
        self.serial = next(self._serials)
        self.input_tensors = symbolic_leaves((args, kwargs))
        self.output_tensors = symbolic_leaves(outputs)
        for position, tensor in enumerate(self.output_tensors):
            tensor.history = History(self, position)
        operation._inbound_nodes.append(self)


class Operation:
    """A function of `keraslite.ops`, as a named node of a graph."""

    def __init__(self, function: Callable[..., Any], name: str | None = None) -> None:
        self.function = function
        self.name = name or unique_name(function.__name__)
        self._inbound_nodes: list[Node] = []

    @property
    def class_name(self) -> str:
        return op_class_name(self.function.__name__)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not has_symbolic(args, kwargs):
            return self.function(*args, **kwargs)
        return Node(self, args, kwargs, self._keras_symbolic_outputs(args, kwargs)).outputs

    def _keras_symbolic_outputs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return infer(self.function, args, kwargs)


def op_class_name(function_name: str) -> str:
    """The name of Keras's class for an op: `GetItem` for `get_item`."""
    words = function_name.replace("batch_normalization", "batch_norm").split("_")
    return "".join(word.capitalize() for word in words)


def symbolic_leaves(structure: Any) -> list[KerasTensor]:
    return [leaf for leaf in tree.flatten(structure) if isinstance(leaf, KerasTensor)]


def has_symbolic(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    for value in (*args, *kwargs.values()) if kwargs else args:
        if type(value) is Tensor:
            continue
        if type(value) is KerasTensor:
            return True
        if isinstance(value, (list, tuple, dict)) and symbolic_leaves(value):
            return True
    return False


def operation(function: Callable[P, R]) -> Callable[P, R]:
    """Make a function of tensors record itself, as one node, when given symbolic tensors."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        if has_symbolic(args, kwargs):
            recorded: R = Operation(op)(*args, **kwargs)
            return recorded
        if recorder.get() is not None:
            return replaced(function, args, kwargs)
        if foreign.has_tracers(args, kwargs):
            bare: R = foreign.call(op, args, kwargs)
            return bare
        return function(*args, **kwargs)

    op: Callable[P, R] = call
    # A user's function, as from `custom_gradient`, must not replace the op of the same name.
    if function.__module__.startswith(("keraslite.ops.", __name__)):
        op = OPERATIONS[function.__name__] = arithmetic.guarded(call)
    return op


@operation
def mask_of(x: Any) -> Any:
    """The mask that `x` carries."""
    return x._keras_mask


def infer(
    function: Callable[..., Any],
    args: Any,
    kwargs: dict[str, Any],
    owners: Callable[[], Iterable[Watched]] = tuple,
) -> Any:
    """The symbolic outputs of a call, found by running it on shapes alone.

    `owners()` are the layers in which the call may store something.
    """
    tensors = symbolic_leaves((args, kwargs))
    known = [size for tensor in tensors for size in tensor.shape if size is not None]

    def outputs(by_position: bool) -> Any:
        run = functools.partial(_outline_call, function, (args, kwargs), by_position)
        return _generalized(Search(run, owners, known).findings())

    try:
        return outputs(by_position=False)
    except ValueError as error:
        if sum(None in tensor.shape[1:] for tensor in set(tensors)) < 2:
            raise
        failure = error
    # Code that reshapes one input by the sizes of another takes their axes to be the same.
    with contextlib.suppress(ValueError):
        return outputs(by_position=True)
    raise failure


def abstract_tensor(shape: Shape, dtype: str) -> Tensor:
    return Tensor(Spec(shape, dtypes.as_dtype(dtype)))


@dataclass
class _Outline:
    """What one trial found out about an output."""

    shape: tuple[int | None, ...]
    capped_shape: tuple[int | None, ...]
    dtype: str
    mask_shape: tuple[int | None, ...] | None
    # For each axis, the names of the inputs' axes that had the same size.
    equals: list[list[object]]


def _outline_call(function: Callable[..., Any], call: Any, by_position: bool, trial: Trial) -> Any:
    """Run the call. With `by_position`, unknown sizes on the same axis of any inputs are one."""
    symbols: dict[object, int] = {}
    has_several_inputs = len(set(symbolic_leaves(call))) > 1

    def symbol(name: object, cap: int | None) -> int:
        if name not in symbols:
            # Where axes are only presumed to be one, what fits one says nothing of the rest.
            is_presumed = by_position or (has_several_inputs and name == BATCH)
            symbols[name] = trial.unknown(is_presumed, cap)
        return symbols[name]

    def stand_in(leaf: Any) -> Any:
        if not isinstance(leaf, KerasTensor):
            return leaf
        names = (BATCH, *range(1, leaf.ndim)) if by_position else leaf.axis_names
        named = zip(leaf.shape, names, leaf.capped_shape, strict=False)
        shape = tuple(symbol(name, cap) if size is None else size for size, name, cap in named)
        mask = None
        if leaf.mask_shape is not None:
            pairs = zip(leaf.mask_shape, shape, strict=False)
            mask = abstract_tensor(tuple(b if a is None else a for a, b in pairs), "bool")
        return abstract_tensor(shape, leaf.dtype).with_mask(mask)

    def outline(leaf: Any) -> Any:
        if not isinstance(leaf, HasValue):
            return without_symbols(leaf)
        tensor = as_tensor(leaf)
        mask = tensor._keras_mask
        shape = without_symbols(tensor.shape)
        equals = [[name for name in symbols if identical(symbols[name], n)] for n in tensor.shape]
        if by_position:
            equals = [[name for name in names if name == BATCH] for names in equals]
        mask_shape = None if mask is None else without_symbols(mask.shape)
        return _Outline(shape, capped(tensor.shape), tensor.dtype.name, mask_shape, equals)

    args, kwargs = tree.map_structure(stand_in, call)
    return tree.map_structure(outline, function(*args, **kwargs))


def _generalized(findings: Findings[Any]) -> Any:
    """Symbolic tensors that fit the outputs of every trial."""
    rows, structures = zip(*map(tree.split, findings.results), strict=True)
    if len(set(map(len, rows))) > 1:
        raise ValueError(
            "The number of outputs depends on a size that is unknown (None). Give the Input that "
            "size, or stack the outputs into one tensor."
        )
    outputs = [_common(findings.unvaried, *x) for x in zip(*rows, strict=True)]
    long_rows = map(tree.flatten, findings.for_long_inputs)
    for output, *outlines in zip(outputs, *long_rows, strict=True):
        if isinstance(output, KerasTensor):
            caps = [x.capped_shape for x in outlines if isinstance(x, _Outline)]
            alike = [shape for shape in caps if len(shape) == output.ndim]
            output.capped_shape = agreed(*alike) if alike else output.shape
            output._rests_on_examples = findings.rest_on_examples
    return tree.join(structures[0], outputs)


def _common(unvaried: set[int], first: Any, *others: Any) -> Any:
    if not isinstance(first, _Outline):
        return agreed([first], *([other] for other in others))[0]
    # A size of 1 may be squeezed away, which says nothing about the other sizes.
    alike = [x for x in others if isinstance(x, _Outline) and len(x.shape) == len(first.shape)]
    shape = agreed(first.shape, *(x.shape for x in alike))
    # A size that equals an example which was never varied may be that example. The last axis is
    # spared, since features of that number are likelier, and the next layer needs to know them.
    shape = (*(None if size in unvaried else size for size in shape[:-1]), *shape[-1:])
    result = KerasTensor(shape, first.dtype)
    result.axis_names = tuple(
        next((name for name in names if all(name in x.equals[axis] for x in alike)), object())
        for axis, names in enumerate(first.equals)
    )
    if first.mask_shape is not None:
        masks = [x.mask_shape for x in alike if x.mask_shape is not None]
        result.mask_shape = agreed(first.mask_shape, *masks)
    return result
