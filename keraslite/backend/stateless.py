"""Running stateful code as a pure function of its Variables' values."""

from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

from keraslite.backend import foreign
from keraslite.backend.checks import ALL_PASSED
from keraslite.backend.contract import Array
from keraslite.backend.contract.extras import Nested
from keraslite.backend.frames import Frame, Mode, current_frame
from keraslite.backend.gradients import values_of
from keraslite.backend.interruptions import isolated
from keraslite.backend.passes import current_pass
from keraslite.backend.selection import active
from keraslite.backend.tensor import HasValue, Tensor, as_tensor
from keraslite.backend.variables import Variable, commit


class State(NamedTuple):
    """One list of values that a `stateless_*` method was given."""

    argument: str
    variables: Sequence[Variable]
    values: Sequence[Array]

    def tensors(self) -> dict[Variable, Tensor]:
        if len(self.values) != len(self.variables):
            raise ValueError(
                f"`{self.argument}` must have one value for each of {len(self.variables)} "
                f"variables; received {len(self.values)}."
            )
        found = {}
        for variable, value in zip(self.variables, foreign.wrapped(list(self.values)), strict=True):
            given = value.read() if isinstance(value, Variable) else value
            found[variable] = tensor = as_tensor(given, variable.dtype)
            if tensor.shape != variable.shape:
                raise ValueError(
                    f"In `{self.argument}`, the value for {variable.path!r} must have shape "
                    f"{variable.shape}; received {tensor.shape}."
                )
        return found

    def require_whole_generators(self, drawn: Container[Variable]) -> None:
        for variable, value in zip(self.variables, self.values, strict=True):
            is_cut = variable.dtype == "uint64" and getattr(value, "dtype", None) == "uint32"
            if is_cut and variable in drawn:
                raise ValueError(
                    f"In `{self.argument}`, the value for {variable.path!r} has lost half of its "
                    "64 bits, as NumPy's arrays do on entering `jax.jit`. Assign the whole value "
                    "to its variable, and pass `variable.value`."
                )


@isolated
def run(
    fn: Callable[..., Nested], states: Sequence[State], /, *args: Any, **kwargs: Any
) -> tuple[Nested, list[list[Array]]]:
    """What `fn` returns when the Variables have these values, and their values afterwards.

    No Variable changes.
    """
    given = [list(state.values) for state in states]
    is_outermost = current_frame.get() is None
    is_foreign = is_outermost and (
        foreign.has_tracers((given, *args), kwargs) or foreign.is_tracing()
    )
    current_pass.set(None)
    with Frame(Mode.STAGED if is_foreign else Mode.EAGER) as frame:
        for state in states:
            frame.values.update(state.tensors())
        args, kwargs = foreign.wrapped((args, kwargs))
        result = values_of(fn(*args, **kwargs))
        for state in states:
            state.require_whole_generators(frame.writes)
        after = [[variable.read() for variable in state.variables] for state in states]
        if is_outermost:
            after = [list(map(_placed, values)) for values in after]
        if is_foreign:
            passed = frame.writes.get(ALL_PASSED)
            pairs = (zip(*both, strict=True) for both in zip(given, after, strict=True))
            new = [[_like(old, now, passed) for old, now in pair] for pair in pairs]
            return foreign.bare(result, passed), new
    if ALL_PASSED in frame.writes:
        commit({ALL_PASSED: frame.writes[ALL_PASSED]})
    return result, after


def _placed(value: Tensor) -> Tensor:
    """JAX would cut 64-bit state that is still on the host, such as a total that was just reset."""
    return Tensor(active().from_host(value.raw), active()) if value.is_constant else value


def _like(given: Array, value: Tensor, passed: Tensor | None) -> Array:
    """State goes out as it came in, so that a loop or a compiled step can take it again."""
    array = foreign.bare(value, passed)
    return Tensor(array, active()) if isinstance(given, HasValue) else array
