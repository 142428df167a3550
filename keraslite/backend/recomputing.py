"""Trading time for memory: running a function again for its gradient."""

from collections.abc import Callable
from contextvars import copy_context
from typing import Any

from keraslite.backend import foreign, passes, printing
from keraslite.backend.checks import ALL_PASSED
from keraslite.backend.contract import Arrays
from keraslite.backend.frames import Frame, Mode, current_frame, mode
from keraslite.backend.interruptions import isolated
from keraslite.backend.packing import Layout, pack, unwrap, wrap
from keraslite.backend.selection import active
from keraslite.backend.tensor import Tensor
from keraslite.backend.variables import Variable, commit


class _Recomputed:
    """One call of a stateful function, as a pure one that the backend may run several times."""

    def __init__(self, fn: Callable[..., Any], arguments: Layout) -> None:
        self._fn, self._arguments, self._context = fn, arguments, copy_context()
        # What the first run read. Later ones must find the same, such as the same dropout keys.
        self._state: dict[Variable, Tensor] | None = None
        self.written: list[Variable] = []
        self.passes: list[passes.Pass] = []
        self.results: Layout

    def __call__(self, arrays: Arrays) -> Arrays:
        return self._context.copy().run(self._run, arrays)

    def run_in(self, frame: Frame, tensors: list[Tensor]) -> tuple[Any, list[passes.Pass]]:
        """The function's result, and the passes that hold the losses which it added."""
        with frame:
            # A loss can be added only in the frame where its pass began.
            inner = passes.current_pass.get() and passes.Pass()
            passes.current_pass.set(inner)
            args, kwargs = self._arguments.fill(tensors)
            result = self._fn(*args, **kwargs)
            return result, [inner] if inner else passes.passes_in(frame)

    def _run(self, arrays: Arrays) -> Arrays:
        frame = Frame(Mode.STAGED if foreign.is_tracing() else Mode.EAGER, dict(self._state or {}))
        frame.reads = {}
        printing.is_repeat.set(printing.is_repeat.get() or self._state is not None)
        result, ended = self.run_in(frame, wrap(arrays))
        losses = [list(each.losses.values()) for each in ended]
        # A repeat has no prints, which alone may have assigned the flag of the checks.
        written = list(frame.writes) if self._state is None else self.written
        with frame:
            tensors, layout = pack((result, [variable.read() for variable in written], losses))
        if self._state is None:
            self._state = {variable: variable.read() for variable in frame.reads}
            self.written, self.passes, self.results = written, ended, layout
        return unwrap(tensors)


@isolated
def recomputed(fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`fn(*args, **kwargs)`. Its gradient keeps the arguments, and finds the rest again."""
    if current_frame.get() is None or mode() is Mode.ABSTRACT:  # No gradient is being taken.
        return fn(*args, **kwargs)
    tensors, arguments = pack((args, kwargs))
    call = _Recomputed(fn, arguments)
    if mode() is Mode.EAGER:
        # The backend may trace `fn`, and layers cannot be built while it does.
        copy_context().run(call.run_in, Frame(Mode.ABSTRACT), [Tensor(x.spec) for x in tensors])
    outputs = wrap(active().checkpoint(call, unwrap(tensors)))
    result, values, losses = call.results.fill(outputs)
    writes = dict(zip(call.written, values, strict=True))
    if mode() is Mode.EAGER and not writes.pop(ALL_PASSED, True):
        return fn(*args, **kwargs)  # Run eagerly, the check raises its own error.
    commit(writes)
    for ended, added in zip(call.passes, losses, strict=True):
        if (outer := passes.current_pass.get()) is None:
            passes.repeat(ended, added)
        else:
            for layer, terms in zip(ended.losses, added, strict=True):
                outer.join(layer)
                if terms:
                    layer.add_loss(terms)
    return result
