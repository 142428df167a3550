"""Branches and loops over stateful code.

Eagerly they are Python's own. In a compiled function an abstract run finds the Variables that
the code assigns, and those are threaded through the backend's pure transform.
"""

from collections.abc import Callable
from typing import Any

from keraslite.backend import checks, tree
from keraslite.backend.contract import Arrays, Spec
from keraslite.backend.contract.sizes import fits, identical
from keraslite.backend.frames import Frame, Mode, mode, observer
from keraslite.backend.interruptions import isolated
from keraslite.backend.operators import OPERATIONS
from keraslite.backend.packing import Layout, numbers_to_tensors, pack, unwrap, wrap
from keraslite.backend.selection import active
from keraslite.backend.tensor import Tensor, as_tensor, filled, promote
from keraslite.backend.transcripts import transcribed
from keraslite.backend.variables import Variable, commit

Step = Callable[[Any, Any], tuple[Any, Any]]


def switch(condition: Any, then: Any, else_: Any) -> Any:
    """`then` if `condition` holds, otherwise `else_`. Only the chosen callable takes effect.

    A condition with axes chooses along the leading axes of both values, so both are computed.

    Args:
        condition: A Python boolean or a boolean tensor.
        then: The result where it holds, or a function of no arguments that gives it.
        else_: The result where it does not, likewise.

    >>> switch(1 > 2, "yes", lambda: "no")
    'no'
    """
    return branch(_conditional, condition, then, else_)


def _conditional(condition: Any, then: Callable[[], Arrays], else_: Callable[[], Arrays]) -> Arrays:
    if isinstance(condition, bool):
        return then() if condition else else_()
    return active().cond(condition, then, else_)


def _evaluate(option: Any) -> Any:
    return option() if callable(option) else option


def branch(choose: Callable[..., Arrays], condition: Any, then: Any, else_: Any) -> Any:
    """Evaluate one of two options through `choose(condition, then, else_)`."""
    if not isinstance(condition, int | float):
        condition = as_tensor(condition, "bool")
        if not identical(condition.size, 1):
            return _select(condition, _evaluate(then), _evaluate(else_))
        if not condition.is_known:
            return _staged_branch(choose, condition.reshape(()), then, else_)
    return choose(bool(condition), lambda: [_evaluate(then)], lambda: [_evaluate(else_)])[0]


def _select(condition: Tensor, then: Any, else_: Any) -> Any:
    then, else_ = promote(then, else_)
    extra_axes = max(then.ndim, else_.ndim) - condition.ndim
    return OPERATIONS["where"](condition.reshape(condition.shape + (1,) * extra_axes), then, else_)


@isolated
def _staged_branch(choose: Callable[..., Arrays], condition: Tensor, then: Any, else_: Any) -> Any:
    written: dict[Variable, Tensor] = {}
    results = []
    for option in (then, else_):
        with Frame(Mode.ABSTRACT) as frame:
            results.append(tree.split(_evaluate(option)))
        written |= frame.writes
    specs, layout = _common_result(*results)

    def run(option: Any) -> Arrays:
        with Frame():
            leaves = [leaf for leaf in tree.flatten(_evaluate(option)) if leaf is not None]
            tensors = [as_tensor(x, spec.dtype) for x, spec in zip(leaves, specs, strict=True)]
            return unwrap([*tensors, *(variable.read() for variable in written)])

    if mode() is Mode.ABSTRACT:
        outputs = [*map(Tensor, transcribed("cond", [condition], specs))]
        outputs += [Tensor(variable.read().spec) for variable in written]
    else:
        outputs = wrap(choose(*unwrap([condition]), lambda: run(then), lambda: run(else_)))
    commit(dict(zip(written, outputs[len(specs) :], strict=True)))
    return layout.fill(outputs)


def _common_result(*results: tuple[list[Any], tree.Structure]) -> tuple[list[Spec], Layout]:
    """The shapes and promoted dtypes of what both branches return."""
    (first, structure), (second, _) = results
    nestings = [tree.join(nesting, ["*"] * len(leaves)) for leaves, nesting in results]
    if nestings[0] != nestings[1]:
        raise ValueError(
            "With a traced condition, both branches must return the same nesting; "
            f"one gives {nestings[0]} and the other {nestings[1]}."
        )
    with Frame(Mode.ABSTRACT):
        shapes = [
            [None if leaf is None else as_tensor(leaf).shape for leaf in leaves]
            for leaves in (first, second)
        ]
        if not fits(*shapes):
            raise ValueError(
                "With a traced condition, both branches must return the same shapes; "
                f"one gives {shapes[0]} and the other {shapes[1]}."
            )
        pairs = [None if a is None else promote(a, b) for a, b in zip(first, second, strict=True)]
    transcribed("branches", [x for pair in pairs if pair for x in pair])
    merged = [pair and pair[0] for pair in pairs]
    tensors, layout = pack(tree.join(structure, merged), attachments=False)
    return [tensor.spec for tensor in tensors], layout


def scan(step: Step, carry: Any, xs: Any, reverse: bool = False) -> tuple[Any, Any]:
    """Fold `step(carry, row) -> (carry, output)` over the first axis of `xs`, and stack outputs."""
    return _Loop(step, carry, xs).scan(reverse)


def loop(step: Step, carry: Any, xs: Any, start: Any, stop: Any) -> tuple[Any, Any]:
    """`scan` over rows `start` to `stop` only, which may be traced. It has no gradient.

    The other rows of the stacked outputs are zero.
    """
    return _Loop(step, carry, xs).between(as_tensor(start, "int32"), as_tensor(stop, "int32"))


def _as_carried(new: Tensor, old: Tensor) -> Tensor:
    """A model's integer data are int64 and indices are int32, so a loop may mix the two."""
    if {new.dtype.name, old.dtype.name} != {"int32", "int64"}:
        return new
    carried = as_tensor(new, old.dtype)
    if old.dtype.name == "int32":
        message = "A loop's carry is int32, which cannot hold its next value. Start it as int64."
        checks.require(carried == new, lambda: OverflowError(message))
    return carried


class _Loop:
    def __init__(self, step: Step, carry: Any, xs: Any) -> None:
        self.step = step
        self.carry, self.carry_layout = pack(numbers_to_tensors(carry), attachments=False)
        self.xs, self.row_layout = pack(xs, attachments=False)
        lengths = [x.shape[:1] for x in self.xs]
        if not (lengths and all(length and fits(length, lengths[0]) for length in lengths)):
            shapes = [x.shape for x in self.xs]
            raise ValueError(f"A loop needs tensors of one length to run over; received {shapes}.")
        self.length = self.xs[0].shape[0]
        if observe := observer.get():
            observe("scan", self.xs, {}, None)

    def scan(self, reverse: bool) -> tuple[Any, Any]:
        transcribed("scan", (), reverse=reverse)
        if mode() is Mode.EAGER or identical(self.length, 0):
            rows = range(self.length)
            return self._run_eagerly(rows[::-1] if reverse else rows)
        return self._stage(lambda *operands: active().scan(*operands, reverse=reverse))

    def between(self, start: Tensor, stop: Tensor) -> tuple[Any, Any]:
        transcribed("loop", [start, stop])
        if mode() is Mode.EAGER:
            return self._run_eagerly(range(int(start), int(stop)))
        return self._stage(lambda *operands: active().loop(*operands, *unwrap([start, stop])))

    def _advance(self, carry: list[Tensor], row: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        result, output = self.step(self.carry_layout.fill(carry), self.row_layout.fill(row))
        advanced, _ = pack(numbers_to_tensors(result), attachments=False)
        if len(advanced) == len(carry):
            advanced = list(map(_as_carried, advanced, carry))
        before, after = ([(x.shape, x.dtype.name) for x in side] for side in (carry, advanced))
        if not fits(before, after):
            raise ValueError(
                f"A loop must keep its carry's shapes and dtypes: {before} became {after}."
            )
        outputs, self.output_layout = pack(output, attachments=False)
        return advanced, outputs

    @isolated
    def _probe(self) -> tuple[list[Variable], list[Spec]]:
        """The Variables that a step assigns, and the shapes of its outputs."""
        with Frame(Mode.ABSTRACT) as frame:
            carry = transcribed("carry", self.carry, [x.spec for x in self.carry])
            row = transcribed("row", self.xs, [Spec(x.shape[1:], x.dtype) for x in self.xs])
            advanced, outputs = self._advance([*map(Tensor, carry)], [*map(Tensor, row)])
        transcribed("advanced", [*advanced, *outputs])
        return list(frame.writes), [output.spec for output in outputs]

    def _stacked(self, spec: Spec) -> Spec:
        return Spec((self.length, *spec.shape), spec.dtype)

    def _run_eagerly(self, rows: range) -> tuple[Any, Any]:
        carry, outputs = self.carry, {}
        for row in rows:
            carry, outputs[row] = self._advance(carry, [x[row] for x in self.xs])
        if outputs:
            blank = [filled(output.spec) for output in outputs[rows[0]]]
            table = [outputs.get(row, blank) for row in range(self.length)]
            stacked = [OPERATIONS["stack"](column) for column in zip(*table, strict=True)]
        else:
            stacked = [filled(self._stacked(spec)) for spec in self._probe()[1]]
        return self.carry_layout.fill(carry), self.output_layout.fill(stacked)

    def _stage(self, transform: Callable[..., tuple[Arrays, Arrays]]) -> tuple[Any, Any]:
        written, specs = self._probe()
        count = len(written)

        def body(state: Arrays, row: Arrays) -> tuple[Arrays, Arrays]:
            tensors = wrap(state)
            with Frame(values=dict(zip(written, tensors[:count], strict=True))):
                carry, outputs = self._advance(tensors[count:], wrap(row))
                return unwrap([*(variable.read() for variable in written), *carry]), unwrap(outputs)

        state = [*(variable.read() for variable in written), *self.carry]
        if mode() is Mode.ABSTRACT:
            state = [*map(Tensor, transcribed("state", (), [x.spec for x in state]))]
            stacked = [*map(Tensor, transcribed("stacked", (), map(self._stacked, specs)))]
        else:
            state, stacked = map(wrap, transform(body, unwrap(state), unwrap(self.xs)))
        commit(dict(zip(written, state[:count], strict=True)))
        return self.carry_layout.fill(state[count:]), self.output_layout.fill(stacked)
