"""Compiling stateful functions."""

import functools
import random
import threading
from collections.abc import Callable, Collection, Hashable, Mapping
from contextvars import copy_context
from typing import Any, TypeAlias

import numpy as np

from keraslite.backend import foreign, passes, printing, settings, tables, tree, watching
from keraslite.backend.checks import ALL_PASSED
from keraslite.backend.contract import Arrays, Backend
from keraslite.backend.contract.base import Function
from keraslite.backend.frames import Frame, Mode, current_frame
from keraslite.backend.interruptions import interruptible, isolated
from keraslite.backend.packing import Layout, Slot, pack, unwrap, wrap
from keraslite.backend.phase import current_phase, member_turn, sampling
from keraslite.backend.probes import PLAIN_TYPES
from keraslite.backend.selection import active
from keraslite.backend.snapshots import Snapshot
from keraslite.backend.tensor import Tensor, as_tensor, is_array
from keraslite.backend.tracebacks import filtered
from keraslite.backend.variables import Variable, autocast_dtype, commit, committed_arrays
from keraslite.backend.watching import Watched

# A function's result, and what it would assign.
Proposal: TypeAlias = tuple[Any, dict[Variable, Tensor]]

# What one function's traces may hold. That is thousands of batch shapes for most models.
MAX_KEPT_BYTES = 2 << 30
MAX_TRACES_A_SIGNATURE = 4
# Roughly what a trace holds beside the backend's program.
_TRACE_BYTES = 1 << 14


class CheckFailed(RuntimeError):
    """A check failed inside compiled code. No Variable was changed."""


class _Identity:
    """Carries an argument through packing untouched, and compares it by identity."""

    def __init__(self, item: Any) -> None:
        self.item = item

    def __hash__(self) -> int:
        return id(self.item)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.item is self.item


_WITHOUT_SETTINGS = PLAIN_TYPES | {Slot, _Identity}


def _prepare(leaf: Any) -> Any:
    if isinstance(leaf, float):
        return as_tensor(leaf)
    if type(leaf).__hash__ is None and not is_array(leaf):
        raise TypeError(
            f"A compiled function cannot take {leaf!r:.80}: its arguments are arrays of numbers, "
            "hashable values, and lists, tuples and dicts of those."
        )
    return _Identity(leaf) if isinstance(leaf, Variable) else leaf


def _pack_arguments(args: Any, kwargs: Any) -> tuple[list[Tensor], Layout]:
    return pack((args, kwargs), prepare=_prepare)


def _invoke(fn: Callable[..., Any], arguments: Layout, tensors: list[Tensor]) -> Any:
    args, kwargs = tree.map_structure(
        lambda leaf: leaf.item if isinstance(leaf, _Identity) else leaf, arguments.fill(tensors)
    )
    return fn(*args, **kwargs)


@isolated
def _run_without_effect(fn: Callable[..., Any], args: Any, kwargs: Any) -> None:
    tensors, layout = _pack_arguments(args, kwargs)
    with Frame():
        _invoke(fn, layout, tensors)


class _Trace:
    """One compilation of a function, with the state that it was found to touch."""

    def __init__(
        self,
        fn: Callable[..., Any],
        arguments: Layout,
        tensors: list[Tensor],
        compile_pure: Callable[[Function], Function],
        earlier: Snapshot | None,
        keeps_losses: bool,
    ) -> None:
        """`earlier` is another trace's snapshot, which this one shares if it can."""
        self._fn, self._arguments, self._keeps_losses = fn, arguments, keeps_losses
        self._specs = [tensor.spec for tensor in tensors]
        start = watching.next_serial()
        frame = self._run_abstractly()
        if any(x.trainable and x._keras_serial > start for x in frame.reads):
            # A layer was built on the way, perhaps after the function had listed the weights.
            frame = self._run_abstractly()
        self.snapshot = self._snapshot_of(frame.watched.values(), earlier)
        if self.snapshot.tables:
            frame = self._run_abstractly(self.snapshot.tables)
        # A branch on a constant may turn out not to write, and then the old value passes through.
        self._writes: list[Variable] = list(frame.writes)
        self._reads = self._writes + [x for x in frame.reads if x not in frame.writes]
        self._executable = compile_pure(lambda arrays: copy_context().run(self._pure, arrays))
        if printing.MARK in frame.reads and ALL_PASSED in frame.writes:
            self._executable = printing.on_success(self._executable, self._writes.index(ALL_PASSED))
        self._has_run = False
        self.kept_bytes = _TRACE_BYTES

    def _snapshot_of(self, used: Collection[Watched], earlier: Snapshot | None) -> Snapshot:
        # An argument such as `self` is in the key only by its identity, which an edit keeps.
        given = [x for x in self._arguments.leaves if type(x) not in _WITHOUT_SETTINGS]
        is_valid = earlier and not given and earlier.is_current() and earlier.covers(used)
        if not (earlier and is_valid and all(x.holds() for x in earlier.tables.values())):
            earlier = Snapshot.of(self._fn, *given, *used)
        if earlier.needs_lookups:
            watching.note_lookups(self._run_abstractly)
            if not earlier.is_current():
                return Snapshot.of(self._fn, *given, *used)
        return earlier

    @isolated
    def _run_abstractly(self, tracked: Mapping[int, tables.Table] | None = None) -> Frame:
        tables.tracked.set(tracked)
        with Frame(Mode.ABSTRACT) as frame:
            _invoke(self._fn, self._arguments, list(map(Tensor, self._specs)))
        return frame

    def _pure(self, arrays: Arrays) -> Arrays:
        tensors, count = wrap(arrays), len(self._reads)
        traced: list[passes.Pass] = []
        passes.traced_passes.set(traced)
        tables.tracked.set(self.snapshot.tables)
        with Frame(Mode.STAGED, dict(zip(self._reads, tensors[:count], strict=True))) as frame:
            outputs, self._result = pack(_invoke(self._fn, self._arguments, tensors[count:]))
        kept = passes.passes_in(frame) if self._keeps_losses else []
        self._replay = passes.Replay.of(traced, kept)
        losses, self._losses = pack([list(each.losses.values()) for each in kept], False)
        if frame.writes.keys() - set(self._writes) or frame.reads.keys() - set(self._reads):
            raise RuntimeError(
                "A compiled function used different variables when it was run again. "
                "Create layers and variables once, in __init__ or build, not on each call."
            )
        return unwrap([*(frame.values[variable] for variable in self._writes), *outputs, *losses])

    def run(self, backend: Backend, tensors: list[Tensor], from_zero: bool) -> Proposal | None:
        """None if the run read rows of a table that have been edited since the trace was made."""
        state = committed_arrays(self._reads, backend, len(self._writes)) if self._reads else []
        if from_zero:
            for position, variable in enumerate(self._writes):
                if variable is not ALL_PASSED:
                    state[position] = np.zeros(variable.shape, variable.dtype)
        outputs = wrap(self._executable(state + unwrap(tensors)))
        writes = dict(zip(self._writes, outputs, strict=False))
        for table in self.snapshot.tables.values():
            marks = writes.pop(table.marks, None)
            if self._has_run and not table.holds(marks):
                return None
        if not self._has_run:
            self._has_run = True
            self.kept_bytes += backend.kept_bytes(self._executable)
            # The backend has traced the function again, which shows what it does to its own lists.
            self.snapshot.ignore_writes_of(self._run_abstractly)
        if not writes.pop(ALL_PASSED, True):
            raise CheckFailed("A check failed in compiled code, though not when run eagerly.")
        rest = iter(outputs[len(self._writes) :])
        result = self._result.fill(rest)
        if passes.any_loss_added:
            self._replay.record(self._losses.fill(rest))
        return result, writes


class Compiled:
    """What `jit` returns. A backend may compile differently `for_inference`.

    Unless it `keeps_losses` for `layer.losses`, those that nothing else uses are never computed.
    """

    def __init__(
        self, fn: Callable[..., Any], for_inference: bool = False, keeps_losses: bool = True
    ) -> None:
        functools.update_wrapper(self, fn, updated=())
        self._fn, self._for_inference, self._keeps_losses = fn, for_inference, keeps_losses
        self._traces: dict[Hashable, list[_Trace]] = {}
        self._latest: Snapshot | None = None
        self._lock = threading.RLock()
        self.compilations = 0

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    @filtered
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if foreign.has_tracers(args, kwargs):
            return foreign.call(self._fn, args, kwargs)
        try:
            return self.attempt(*args, **kwargs)
        except CheckFailed as error:
            failure = error
        # Run eagerly, the check raises its own error.
        _run_without_effect(self._fn, args, kwargs)
        raise failure

    def attempt(self, *args: Any, **kwargs: Any) -> Any:
        """Call the function, but raise a bare `CheckFailed` instead of finding the cause."""
        if current_frame.get() is not None:
            return self._fn(*args, **kwargs)
        result, writes = self.propose(args, kwargs)
        commit(writes)
        return result

    def propose(self, args: Any, kwargs: Any, from_zero: bool = False) -> Proposal:
        """`attempt`, uncommitted. `from_zero` starts the Variables that it assigns at zero."""
        return self.propose_packed(*_pack_arguments(args, kwargs), from_zero)

    def propose_packed(
        self, tensors: list[Tensor], layout: Layout, from_zero: bool = False
    ) -> Proposal:
        """`propose`, for the `(args, kwargs)` that `pack` has taken apart."""
        backend = active()
        key = (
            backend,
            layout,
            tuple(map(type, layout.leaves)),  # 1 and True are equal, but are not the same argument.
            tuple([(tensor.raw.shape, tensor.raw.dtype) for tensor in tensors]),
            current_phase.get(),
            sampling.get(),
            member_turn.get(),
            autocast_dtype.get(),
            *settings.current().values(),
        )
        if (trace := self._current(key)) and (proposal := trace.run(backend, tensors, from_zero)):
            return proposal
        return self._first_run(key, layout, tensors, from_zero)

    @interruptible
    def _first_run(
        self, key: Hashable, layout: Layout, tensors: list[Tensor], from_zero: bool
    ) -> Proposal:
        while not (
            proposal := self._traced(key, layout, tensors).run(active(), tensors, from_zero)
        ):
            pass  # Another trace had fitted, until its table was found to be edited too.
        return proposal

    def clear(self) -> None:
        """Forget every trace."""
        self._traces, self._latest = {}, None

    def _current(self, key: Hashable) -> _Trace | None:
        for trace in self._traces.get(key, ()):
            if trace.snapshot.is_current():
                return trace
        return None

    def _traced(self, key: Hashable, layout: Layout, tensors: list[Tensor]) -> _Trace:
        with self._lock:
            if found := self._current(key):  # Another thread has just made it.
                return found
            backend = active()
            compile_pure = backend.compile_inference if self._for_inference else backend.compile
            trace = _Trace(
                self._fn, layout, tensors, compile_pure, self._latest, self._keeps_losses
            )
            # The function itself may have put back what an earlier trace needs.
            if found := self._current(key):
                return found
            self._make_room()
            self._traces[key] = [trace, *self._traces.get(key, ())][:MAX_TRACES_A_SIGNATURE]
            self._latest = trace.snapshot
            self.compilations += 1
            return trace

    def _make_room(self) -> None:
        """Forget signatures until the rest fit their budget.

        They are chosen at random. Epochs repeat their shapes in a cycle, so forgetting the least
        recent would always forget the one that is needed next.
        """
        sizes = {
            key: sum(trace.kept_bytes for trace in traces) for key, traces in self._traces.items()
        }
        excess = sum(sizes.values()) - MAX_KEPT_BYTES
        # A generator of its own, so that nobody's seeded sequence moves.
        chooser = random.Random(self.compilations)
        while excess > 0:
            key = chooser.choice(list(sizes))
            excess -= sizes.pop(key)
            self._traces.pop(key, None)


def jit(fn: Callable[..., Any]) -> Compiled:
    """Compile a function that may read and assign Variables, call layers and apply optimizers.

    Arrays and floats, which become floatx, are inputs. New shapes, new values of other arguments,
    and edits to the layers, lists and options that it reads each trace it again. Its assignments
    take effect together, and only if it succeeds.

    Args:
        fn: A function whose arguments and results are tensors, arrays or numbers, in any
            containers.

    >>> total = Variable(0.0)
    >>> add = jit(lambda x: total.assign_add(x))
    >>> float(add(2.0)), float(add(3.0))
    (2.0, 5.0)
    """
    return Compiled(fn)
