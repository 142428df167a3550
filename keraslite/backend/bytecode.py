"""Following a value through Python's instructions, to see what code does with it."""

import dis
from collections.abc import Iterator
from types import CodeType

ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")


def instructions(code: CodeType) -> list[dis.Instruction]:
    """The instructions of `code`, without those that only widen the next one's argument."""
    return [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]


def while_on_stack(
    steps: list[dis.Instruction], position: int
) -> Iterator[tuple[dis.Instruction, int]]:
    """The steps after the one that makes a value, up to the one that uses it or to a jump.

    Each comes with the number of values that lie above that value on the stack before it runs.
    """
    above = 0
    for step in steps[position + 1 :]:
        if step.is_jump_target or step.opcode in dis.hasjrel:
            return
        yield step, above
        above += dis.stack_effect(step.opcode, step.arg)
        if above <= 0:
            return


def is_first_argument(steps: list[dis.Instruction], position: int) -> bool:
    """Whether the value that is made at `position` goes to a call, as its first argument."""
    if steps[position + 1].opname in ATTRIBUTE_LOADS:
        return False
    return any(
        step.opname in ("PRECALL", "CALL", "CALL_KW")
        # CALL_KW also has the names of the keywords on the stack.
        and above + 1 == step.argval + (step.opname == "CALL_KW")
        # In Python 3.11 a call's arguments leave the stack at the PRECALL before it.
        and (step.opname == "PRECALL" or "PRECALL" not in dis.opmap)
        for step, above in while_on_stack(steps, position)
    )
