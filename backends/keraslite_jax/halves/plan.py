"""Which half of each value is computed, and when the halves swap what they have."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import jax.numpy as jnp

from keraslite_jax.halves import BATCH, cuts
from keraslite_jax.halves.cuts import Cut, Division, Partial, Share
from keraslite_jax.halves.program import Operation, Program, Value, loop_operands, needed_for

# What has no rows yet, such as a dropout mask, is computed again by halves, this far back.
_MOST_REPEATED = 40
_LIGHT = cuts.ELEMENTWISE | {"broadcast_in_dim", "iota", "reshape", "squeeze", "transpose"}
_SUM = Partial(jnp.add)

Piece: TypeAlias = tuple[Value, Share]


class Step(NamedTuple):
    """With no operation, a change of shares: whole values are cut, or others made whole."""

    operation: Operation | None
    inputs: list[Piece]
    outputs: list[Piece]
    bodies: Sequence["Plan"] = ()

    @property
    def is_swap(self) -> bool:
        return self.operation is None and self.outputs[0][1] is None


class Plan(NamedTuple):
    inputs: list[Piece]
    steps: list[Step]
    outputs: list[Piece]


def planned(program: Program) -> Plan:
    """From whole inputs to whole outputs."""
    return _Planner(program, [None] * len(program.inputs)).finish([None] * len(program.outputs))


class _Planner:
    """Puts off whatever needs a swap for as long as it can, so that one swap serves many."""

    def __init__(self, program: Program, shares: Sequence[Share]) -> None:
        self._program, self._steps = program, list[Step]()
        self._inputs = list(zip(program.inputs, shares, strict=True))
        # How each value was first computed, and every form in which it is at hand.
        self._shares, self._pieces = dict(self._inputs), set(self._inputs)
        self._wanted: dict[Value, None] = {}
        waiting = program.operations
        while waiting := [operation for operation in waiting if not self._attempt(operation)]:
            later = [x for user in waiting if user.name != "add_any" for x in user.inputs]
            later += program.outputs
            self._provide([(x, None) for x in later if isinstance(self._shares.get(x), Partial)])
            self._swap()

    def output_cuts(self) -> list[Share]:
        return list(map(self._cut_of, self._program.outputs))

    def finish(self, shares: Sequence[Share]) -> Plan:
        outputs = list(zip(self._program.outputs, shares, strict=True))
        while not self._provide(outputs):
            self._swap()
        return Plan(self._inputs, needed_for(outputs, self._steps), outputs)

    def _cut_of(self, x: Value) -> Cut | None:
        share = self._shares.get(x)
        return share if isinstance(share, Cut) else None

    def _add(self, step: Step) -> None:
        self._steps.append(step)
        self._pieces.update(step.outputs)
        for x, share in step.outputs:
            self._shares.setdefault(x, share)

    def _swap(self) -> None:
        wanted, self._wanted = self._wanted, {}
        self._add(Step(None, [(x, self._shares[x]) for x in wanted], [(x, None) for x in wanted]))

    def _has(self, x: Value, share: Share) -> bool:
        return (x, share) in self._pieces or (share is None and x.constant is not None)

    def _provide(self, pieces: Sequence[Piece], depth: int = 0) -> bool:
        """Whether these are now at hand. If not, the next swap brings what is missing."""
        missing = [x for x, share in pieces if not (self._has(x, share) or self._has(x, None))]
        self._wanted |= dict.fromkeys(missing)
        for x, share in () if missing else pieces:
            if not self._has(x, share) and not self._repeat(x, share, depth):
                self._add(Step(None, [(x, None)], [(x, share)]))
        return not missing

    def _repeat(self, x: Value, cut: Share, depth: int) -> bool:
        source = x.source
        if source is None or source.name not in _LIGHT or self._shares[x] or depth > _MOST_REPEATED:
            return False
        assert isinstance(cut, Cut)
        division = cuts.given_result(source, cut)
        return division is not None and self._run(source, division, depth + 1)

    def _run(self, operation: Operation, division: Division, depth: int = 0) -> bool:
        inputs = list(zip(operation.inputs, division.operands, strict=True))
        if is_ready := self._provide(inputs, depth):
            self._add(Step(operation, inputs, [(x, division.result) for x in operation.outputs]))
        return is_ready

    def _attempt(self, operation: Operation) -> bool:
        if not all(x in self._shares or x.constant is not None for x in operation.inputs):
            return False
        if operation.bodies:
            return self._loop(operation)
        return self._run(operation, self._division(operation))

    def _division(self, operation: Operation) -> Division:
        inputs, first = operation.inputs, operation.outputs[0]
        is_batch = operation.name == "name" and operation.params["name"] == BATCH
        if is_batch and first.bytes and first.shape and first.shape[0] % 2 == 0:
            return Division([Cut(0)], Cut(0))
        if operation.name == "add_any" and all(self._shares.get(x) == _SUM for x in inputs):
            return Division([_SUM, _SUM], _SUM)
        for position, x in sorted(enumerate(inputs), key=lambda pair: -pair[1].bytes):
            if (cut := self._cut_of(x)) and (found := cuts.given_operand(operation, position, cut)):
                return found
        return Division([None] * len(inputs), None)

    def _loop(self, loop: Operation) -> bool:
        constant, carried, scanned = loop_operands(loop)
        shares: list[Share] = list(map(self._cut_of, loop.inputs))
        for position in scanned:
            shares[position] = _shifted(_shifted(shares[position], -1), 1)
        if not self._provide(list(zip(loop.inputs, shares, strict=True))):
            return False
        while True:  # A carry that the body cuts is cut from the start.
            rows = [_shifted(shares[position], -1) for position in scanned]
            body = _Planner(loop.bodies[0], [*shares[constant.start : carried.stop], *rows])
            results, before = body.output_cuts(), shares[carried.start : carried.stop]
            carry = [old or new for old, new in zip(before, results, strict=False)]
            if carry == before:
                break
            shares[carried.start : carried.stop] = carry
        stacked = results[len(carry) :]
        plans = [body.finish([*carry, *stacked])]
        for condition in loop.bodies[1:]:
            plans.append(_Planner(condition, [*shares[: constant.start], *carry]).finish([None]))
        inputs = list(zip(loop.inputs, shares, strict=True))
        outputs = zip(loop.outputs, [*carry, *(_shifted(x, 1) for x in stacked)], strict=True)
        self._provide(inputs)
        self._add(Step(loop, inputs, list(outputs), plans))
        return True


def _shifted(share: Share, by: int) -> Cut | None:
    """The same cut once a first axis is added or removed."""
    if isinstance(share, Cut) and share.axis + by >= 0:
        return Cut(share.axis + by, share.runs)
    return None
