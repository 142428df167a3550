"""Variables: the only mutable state."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from keraslite import arguments
from keraslite.backend import dtypes, passes
from keraslite.backend.contract import Array, Backend, DType, Shape, is_float
from keraslite.backend.frames import Frame, Mode, current_frame, observer, outside_frames
from keraslite.backend.interruptions import in_signal_handler, isolated, settle
from keraslite.backend.operators import OPERATIONS
from keraslite.backend.selection import active
from keraslite.backend.tensor import HasValue, Tensor, as_tensor
from keraslite.backend.transcripts import current_transcript, transcribed
from keraslite.backend.watching import Watched

P = ParamSpec("P")
T = TypeVar("T")

# Under mixed precision, the dtype in which the running layer reads its weights.
autocast_dtype: ContextVar[DType | None] = ContextVar("autocast", default=None)
# True while an initializer makes the first value of a Variable.
initializing: ContextVar[bool] = ContextVar("initializing", default=False)
# While a model loads, `(variable, initializer, shape, dtype)` gives a new Variable's first value.
stand_in: ContextVar[Callable[..., NDArray[Any]] | None] = ContextVar("stand_in", default=None)

# A list of one Tensor. A commit gives a Variable a new cell, and moving the value to a backend
# changes only the cell that was read, so that a reader can never undo another thread's commit.
Cell: TypeAlias = list[Tensor]

_FEWEST_MOVED_ELEMENTS = 1 << 16


class Variable(HasValue, Watched):
    """A tensor that can be assigned, and that compiled functions find by themselves.

    Args:
        initializer: The first value; or an initializer, or its name, that makes it from `shape` and
            `dtype`.
        shape: The sizes, all known. Only an initializer needs them.
        dtype: By default, that of the given value, or floatx for an initializer.
        trainable: Whether it counts among the trainable weights of a layer that holds it.
        autocast: Whether, under mixed precision, a layer reads it in the dtype of its computation.
        aggregation, synchronization: These change nothing, since all devices see one value.
        name: What paths and error messages call it.
        layout: Not supported.

    >>> v = Variable([1.0, 2.0])
    >>> v.assign_add([1.0, 1.0]).tolist()
    [2.0, 3.0]
    """

    _keras_unwatched = frozenset({"_cell", "name", "path"})

    @isolated
    def __init__(
        self,
        initializer: Any,
        shape: Any = None,
        dtype: Any = None,
        trainable: bool = True,
        autocast: bool = True,
        aggregation: str = "none",
        synchronization: str = "auto",
        name: str | None = None,
        layout: None = None,
    ) -> None:
        arguments.refuse("Variable", layout=layout)
        if isinstance(initializer, str):
            initializer = OPERATIONS["get_initializer"](initializer)
        if shape is not None:
            shape = tuple(shape)
            if not all(isinstance(size, int | np.integer) and size >= 0 for size in shape):
                raise ValueError(f"A variable needs a fully known shape; received {shape}.")
        with outside_frames():
            if callable(initializer):
                if shape is None:
                    raise ValueError("A variable made by an initializer needs a `shape`.")
                dtype = dtypes.standardize_dtype(dtype)
                if hook := stand_in.get():
                    initializer = Tensor(hook(self, initializer, shape, dtype))
                else:
                    initializing.set(True)
                    initializer = initializer(shape, dtype=dtype)
            self._cell: Cell = [Tensor(as_tensor(initializer, dtype).host())]
        if shape is not None and shape != self.shape:
            raise ValueError(f"The initial value has shape {self.shape}, not the given {shape}.")
        self.name = self.path = name or "variable"
        self.trainable = trainable
        self.autocast = autocast
        # Every device sees one global value, so these two never change a result.
        self.aggregation, self.synchronization = aggregation, synchronization
        self.regularizer: Any = None
        self.constraint: Any = None

    @property
    def shape(self) -> Shape:
        return self._cell[0].shape

    @property
    def dtype(self) -> str:
        return self._cell[0].dtype.name

    @property
    def value(self) -> Tensor:
        """The current value."""
        tensor = self.read()
        wanted = autocast_dtype.get()
        if wanted is not None and self.autocast and is_float(tensor.dtype):
            return as_tensor(tensor, wanted)
        return tensor

    def read(self) -> Tensor:
        """The current value in the variable's own dtype, also under mixed precision."""
        frame = current_frame.get()
        override: Tensor | None = frame.lookup(self) if frame else None
        if frame and frame.mode is Mode.ABSTRACT:
            # With a value to look at, a branch would hide the state that its other side uses.
            given = [] if override is None else [override]
            return Tensor(transcribed(id(self), given, [self._cell[0].spec])[0])
        if override is not None:
            return override
        backend = active()
        return Tensor(self.placed(backend), backend)

    def placed(self, backend: Backend) -> Array:
        """The committed value on `backend`. It moves there, through the host, on first use.

        Args:
            backend: The backend that is about to compute with the value.
        """
        return _placed(self._cell, backend)

    def _visible(self) -> Tensor:
        """The value as Python code sees it. A signal handler sees no step that is under way."""
        return self._cell[0] if _interrupts_a_frame() else self.value

    def numpy(self) -> NDArray[Any]:
        """A copy of the values."""
        return self._visible().numpy()

    def item(self) -> Any:
        return self._visible().item()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return self._visible().__array__(dtype, copy)

    def assign(self, value: Any) -> Tensor:
        """Replace the value with one of the same shape, and return it.

        Args:
            value: A tensor, an array or a number, which is cast to the variable's dtype.
        """
        tensor = self._fitted(value)
        commit({self: Tensor(tensor.raw, tensor.backend)})
        return tensor

    def _fitted(self, value: Any) -> Tensor:
        held = self._cell[0].raw
        tensor = as_tensor(value, held.dtype)
        if tensor.raw.shape != held.shape:
            raise ValueError(
                f"Variable {self.path!r} has shape {self.shape}, so it cannot take a value of "
                f"shape {tensor.shape}."
            )
        return tensor

    def assign_add(self, value: Any) -> Tensor:
        """Add to the value, and return the sum.

        Args:
            value: The amount to add, which broadcasts to the variable's shape.
        """
        return self.assign(self.read() + value)

    def assign_sub(self, value: Any) -> Tensor:
        """Subtract from the value, and return what is left.

        Args:
            value: The amount to take away, which broadcasts to the variable's shape.
        """
        return self.assign(self.read() - value)

    def __repr__(self) -> str:
        return f"<Variable path={self.path}, shape={self.shape}, dtype={self.dtype}>"


def _placed(cell: Cell, backend: Backend) -> Array:
    tensor = cell[0]
    if tensor.backend is not backend:
        tensor = cell[0] = Tensor(backend.from_host(tensor.host()), backend)
    return tensor.raw


def _interrupts_a_frame() -> bool:
    return current_frame.get() is not None and in_signal_handler()


# `_cells` and `commit` each do their work in one call into C, which runs no Python code. Python
# handles signals and switches threads only between instructions, so neither is ever half done.
_cell_of = operator.attrgetter("_cell")
_tensor_in = operator.itemgetter(0)
_backend_of, _raw_of = operator.attrgetter("backend"), operator.attrgetter("raw")


def _cells(variables: Sequence[Variable]) -> list[Cell]:
    return list(map(_cell_of, variables))


def commit(writes: Mapping[Variable, Tensor]) -> None:
    """Store all of these values at one moment, in the current frame if there is one."""
    frame = current_frame.get()
    if frame is not None:
        if transcript := current_transcript.get():
            transcript.note_writes(writes)
        for variable, value in writes.items():
            frame.write(variable, value)
    elif writes:
        # The old values are kept until the end, because freeing an array may run Python code.
        replaced = _cells(list(writes))
        states, cells = list(map(vars, writes)), [[value] for value in writes.values()]
        list(map(operator.setitem, states, itertools.repeat("_cell"), cells))
        del replaced


def committed_arrays(
    variables: Sequence[Variable], backend: Backend, written: int = 0
) -> list[Array]:
    """The committed values on `backend`, all of one moment, as the inputs of compiled code.

    The first `written` Variables are about to be replaced, so small values are not moved for good.
    Large ones are, or the host would keep a third copy beside the old and the new value.
    """
    cells = _cells(variables)
    tensors = list(map(_tensor_in, cells))
    if all(map(operator.is_, map(_backend_of, tensors), itertools.repeat(backend))):
        return list(map(_raw_of, tensors))
    arrays = [
        cell[0].on(backend) if cell[0].size < _FEWEST_MOVED_ELEMENTS else _placed(cell, backend)
        for cell in cells[:written]
    ]
    return arrays + [_placed(cell, backend) for cell in cells[written:]]


def snapshot(variables: Iterable[Variable]) -> dict[Variable, Tensor]:
    """The values of these Variables, all of one moment, whatever other threads commit.

    Code within a step sees what the step has assigned so far. A signal handler does not.
    """
    listed = list(variables)
    values = {variable: cell[0] for variable, cell in zip(listed, _cells(listed), strict=True)}
    frame = current_frame.get()
    if frame is None or in_signal_handler():
        return values
    return {x: values[x] if _is_committed(x, frame) else x.read() for x in listed}


def _is_committed(variable: Variable, frame: Frame) -> bool:
    return frame.mode is Mode.EAGER and frame.lookup(variable) is None


def detached(fn: Callable[P, T]) -> Callable[P, T]:
    """`isolated`, and when a signal handler calls `fn`, outside the step that it interrupted."""

    @isolated
    @functools.wraps(fn)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        if in_signal_handler():
            for setting in (current_frame, observer, autocast_dtype, stand_in):
                setting.set(None)
            settle()
        return fn(*args, **kwargs)

    return run


@isolated
def assign_together(variables: Iterable[Variable], values: Iterable[Any]) -> None:
    """Give each Variable its value at one moment or, if one does not fit, change none."""
    if _interrupts_a_frame():
        current_frame.set(None)
    fitted = {x: x._fitted(value) for x, value in zip(variables, values, strict=True)}
    commit({variable: Tensor(x.raw, x.backend) for variable, x in fitted.items()})


class _Transaction(Frame):
    def __exit__(self, *error: object) -> None:
        super().__exit__()
        if error[0] is None:
            commit(self.writes)
            for each in passes.passes_in(self) if self.notes else ():
                passes.repeat(each, list(each.losses.values()))


def transaction() -> Frame:
    """Assignments in the `with` block take effect together at its end, or on an error never."""
    return _Transaction()
