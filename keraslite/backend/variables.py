"""Variables: the only mutable state."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keraslite import arguments
from keraslite.backend import dtypes
from keraslite.backend.contract import Array, Backend, DType, Shape, is_float
from keraslite.backend.frames import Frame, Mode, current_frame, outside_frames
from keraslite.backend.operators import OPERATIONS
from keraslite.backend.selection import active
from keraslite.backend.tensor import HasValue, Tensor, as_tensor
from keraslite.backend.watching import Watched

# Under mixed precision, the dtype in which the running layer reads its weights.
autocast_dtype: ContextVar[DType | None] = ContextVar("autocast", default=None)
# While a model loads, `(variable, initializer, shape, dtype)` gives a new Variable's first value.
stand_in: ContextVar[Callable[..., NDArray[Any]] | None] = ContextVar("stand_in", default=None)


class Variable(HasValue, Watched):
    """A tensor that can be assigned, and that compiled functions find by themselves.

    `initializer` is the first value, or a callable that makes it from `shape` and `dtype`.

    >>> v = Variable([1.0, 2.0])
    >>> v.assign_add([1.0, 1.0]).tolist()
    [2.0, 3.0]
    """

    _unwatched = frozenset({"_stored", "name", "path"})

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
                    initializer = initializer(shape, dtype=dtype)
            self._stored = Tensor(as_tensor(initializer, dtype).host())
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
        return self._stored.shape

    @property
    def dtype(self) -> str:
        return self._stored.dtype.name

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
            return Tensor(self._stored.spec)
        if override is not None:
            return override
        backend = active()
        return Tensor(self.placed(backend), backend)

    def placed(self, backend: Backend) -> Array:
        """The committed value on `backend`. It moves there, through the host, on first use."""
        stored = self._stored
        if stored.backend is not backend:
            stored = self._stored = Tensor(backend.from_host(stored.host()), backend)
        return stored.raw

    def borrowed(self, backend: Backend) -> Array:
        """`placed`, without moving a value that is about to be replaced anyway."""
        return self._stored.on(backend)

    def assign(self, value: Any) -> Tensor:
        """Replace the value with one of the same shape, and return it."""
        tensor = as_tensor(value, self._stored.dtype)
        if tensor.shape != self.shape:
            raise ValueError(
                f"Variable {self.path!r} has shape {self.shape}, so it cannot take a value of "
                f"shape {tensor.shape}."
            )
        commit({self: Tensor(tensor.raw, tensor.backend)})
        return tensor

    def assign_add(self, value: Any) -> Tensor:
        return self.assign(self.read() + value)

    def assign_sub(self, value: Any) -> Tensor:
        return self.assign(self.read() - value)

    def __repr__(self) -> str:
        return f"<Variable path={self.path}, shape={self.shape}, dtype={self.dtype}>"


def commit(writes: Mapping[Variable, Tensor]) -> None:
    """Store all of these values, in the current frame if there is one."""
    frame = current_frame.get()
    if frame is not None:
        for variable, value in writes.items():
            frame.write(variable, value)
        return
    try:
        _store(writes)
    except BaseException:
        # Ctrl-C between two stores would leave half a step behind, so finish first.
        _store(writes)
        raise


def _store(writes: Mapping[Variable, Tensor]) -> None:
    for variable, value in writes.items():
        vars(variable)["_stored"] = value


@contextlib.contextmanager
def transaction() -> Iterator[Frame]:
    """Assignments in the block take effect together at its end, or not at all on an error."""
    with Frame() as frame:
        yield frame
    commit(frame.writes)
