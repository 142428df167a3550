"""Symbolic tensors, and the graph of calls that the functional API records."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, ParamSpec, TypeVar

from keraslite import arguments
from keraslite.backend import dtypes, tree
from keraslite.backend.contract import Spec
from keraslite.backend.frames import Frame, Mode, outside_frames
from keraslite.backend.naming import unique_name
from keraslite.backend.operators import OPERATIONS, Operators
from keraslite.backend.tensor import HasValue, Tensor, as_tensor

P = ParamSpec("P")
R = TypeVar("R")

# Stand-ins for an unknown size: highly composite, so that reshapes and strides divide them, and
# far apart, so that a size that depends on them differs between the two.
PROBE_SIZES = (960, 2880)


class History(NamedTuple):
    """The call that made a symbolic tensor, and the tensor's place among its outputs."""

    node: "Node"
    position: int


class KerasTensor(Operators):
    """A shape and dtype that stand for future data. `None` is a size not known yet."""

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

    @property
    def shape(self) -> tuple[Any, ...]:
        return self._shape

    def like(self) -> "KerasTensor":
        """A new tensor of this shape, dtype and mask, which no call has made yet."""
        other = KerasTensor(self.shape, self.dtype)
        other.mask_shape = self.mask_shape
        return other

    @property
    def _keras_mask(self) -> Any:
        return None if self.mask_shape is None else mask_of(self)

    def _refuse(self, *_: object, **__: object) -> Any:
        raise TypeError(
            f"{self!r} is symbolic and has no value. While building a model use layers and "
            "keraslite.ops on it, or wrap other code in a layer's `call`."
        )

    __array__ = __bool__ = __float__ = __int__ = numpy = _refuse

    def __repr__(self) -> str:
        return f"<KerasTensor shape={self.shape}, dtype={self.dtype}, name={self.name}>"


class Node:
    """One call of a layer or an `Operation` on symbolic tensors."""

    _serials = itertools.count()

    def __init__(self, operation: Any, args: Any, kwargs: dict[str, Any], outputs: Any) -> None:
        self.operation, self.outputs = operation, outputs
        # Rebuilt, so that a list which the caller goes on changing does not change the graph.
        self.args, self.kwargs = tree.map_structure(lambda leaf: leaf, (args, kwargs))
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
        return Node(self, args, kwargs, self._symbolic_outputs(args, kwargs)).outputs

    def _symbolic_outputs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return infer(self.function, args, kwargs)


def op_class_name(function_name: str) -> str:
    """The name of Keras's class for an op: `GetItem` for `get_item`."""
    words = function_name.replace("batch_normalization", "batch_norm").split("_")
    return "".join(word.capitalize() for word in words)


def symbolic_leaves(structure: Any) -> list[KerasTensor]:
    return [leaf for leaf in tree.flatten(structure) if isinstance(leaf, KerasTensor)]


def has_symbolic(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    for value in (*args, *kwargs.values()) if kwargs else args:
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
            recorded: R = Operation(call)(*args, **kwargs)
            return recorded
        return function(*args, **kwargs)

    # A user's function, as from `custom_gradient`, must not replace the op of the same name.
    if function.__module__.startswith(("keraslite.ops.", __name__)):
        OPERATIONS[function.__name__] = call
    return call


@operation
def mask_of(x: Any) -> Any:
    """The mask that `x` carries."""
    return x._keras_mask


def infer(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """The symbolic outputs of a call, found by running it on shapes alone."""
    tensors = symbolic_leaves((args, kwargs))
    failure: Exception | None = None
    for shapes in _readings([tensor.shape for tensor in tensors]):
        sizes = PROBE_SIZES if any(None in shape for shape in shapes) else PROBE_SIZES[:1]
        known = dict(zip(map(id, tensors), shapes, strict=True))
        try:
            probes = [_probe(function, (args, kwargs), known, size) for size in sizes]
        except ValueError as error:
            failure = failure or error
        else:
            return tree.map_structure(_generalize, *probes)
    assert failure is not None
    if any(None in tensor.shape for tensor in tensors):
        failure.add_note(f"{PROBE_SIZES[0]} stands for a size that is unknown (None).")
    raise failure


def _readings(shapes: list[tuple[Any, ...]]) -> Iterator[list[tuple[Any, ...]]]:
    """The shapes as given; then with unknown sizes taken from other inputs that know them."""
    yield shapes
    known = {
        (len(shape), axis): size
        for shape in shapes
        for axis, size in enumerate(shape)
        if size not in (None, 1)
    }
    filled = [
        tuple(
            known.get((len(shape), axis)) if size is None else size
            for axis, size in enumerate(shape)
        )
        for shape in shapes
    ]
    if filled != shapes:
        yield filled


def _probe(function: Callable[..., Any], call: Any, shapes: dict[int, Any], size: int) -> Any:
    def abstract(shape: tuple[Any, ...], dtype: str) -> Tensor:
        sizes = tuple(size if known is None else known for known in shape)
        return Tensor(Spec(sizes, dtypes.as_dtype(dtype)))

    def stand_in(leaf: Any) -> Any:
        if not isinstance(leaf, KerasTensor):
            return leaf
        shape, mask = shapes[id(leaf)], leaf.mask_shape
        if mask is not None:
            mask = tuple(a if a is not None else b for a, b in zip(mask, shape, strict=False))
        return abstract(shape, leaf.dtype).with_mask(
            None if mask is None else abstract(mask, "bool")
        )

    with outside_frames(), Frame(Mode.ABSTRACT):
        args, kwargs = tree.map_structure(stand_in, call)
        return function(*args, **kwargs)


def _generalize(first: Any, *others: Any) -> Any:
    if not isinstance(first, HasValue):
        return first

    def common(*tensors: Any) -> tuple[int | None, ...]:
        columns = zip(*(tensor.shape for tensor in tensors), strict=True)
        return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in columns)

    tensors = [as_tensor(x) for x in (first, *others)]
    result = KerasTensor(common(*tensors), tensors[0].dtype)
    if tensors[0]._keras_mask is not None:
        result.mask_shape = common(*(tensor._keras_mask for tensor in tensors))
    return result
