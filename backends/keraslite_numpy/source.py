"""The text of a generated function, and the objects that its names stand for."""

import contextlib
import functools
import itertools
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from keraslite_numpy.workspace import Memory

# Makes an object that depends on the memory in which the function runs, such as a buffer.
Maker: TypeAlias = Callable[[Memory], object]


# Measured: a line's code, and its share of the kernels and views.
_BYTES_A_LINE = 500


@dataclass(frozen=True)
class Template:
    """A compiled function that has no memory yet."""

    code: types.CodeType
    shared: dict[str, object]
    makers: dict[str, Maker]
    kept_bytes: int

    def __call__(self, memory: Memory) -> Callable[..., Any]:
        names = self.shared | {name: make(memory) for name, make in self.makers.items()}
        # Python specializes a code object to one dictionary of globals, so each gets a copy.
        return types.FunctionType(self.code.replace(), names)


class Source:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._depth = 1
        self._shared: dict[str, object] = {"copy": functools.partial(np.array, order="C")}
        # An unrolled loop uses the same kernels and buffers at every step. Each is named once.
        self._shared_names: dict[int, str] = {}
        self._maker_names: dict[Maker, str] = {}
        self._numbers = itertools.count()

    @property
    def is_outermost(self) -> bool:
        return self._depth == 1

    def new_name(self) -> str:
        return f"v{next(self._numbers)}"

    def bind(self, value: object) -> str:
        """A name by which the function can refer to `value`, in all threads."""
        name = self._shared_names.setdefault(id(value), self.new_name())
        self._shared[name] = value
        return name

    def bind_later(self, make: Maker) -> str:
        """A name for what `make` gives, once the function has its memory."""
        return self._maker_names.setdefault(make, self.new_name())

    def write(self, line: str) -> None:
        self._lines.append(" " * self._depth + line)

    @contextlib.contextmanager
    def indented(self, header: str) -> Iterator[None]:
        self.write(header)
        self._depth += 1
        self.write("pass")
        yield
        self._depth -= 1

    def template(self, params: Sequence[str]) -> Template:
        text = "\n".join([f"def run({', '.join(params)}):", " pass", *self._lines])
        defined: dict[str, Any] = {}
        exec(compile(text, "<keraslite>", "exec"), defined)
        makers = {name: make for make, name in self._maker_names.items()}
        # A broadcast constant has a stride of 0, and takes hardly any memory.
        constants = (x for x in self._shared.values() if isinstance(x, np.ndarray))
        size = len(self._lines) * _BYTES_A_LINE + sum(x.nbytes for x in constants if all(x.strides))
        return Template(defined["run"].__code__, self._shared, makers, size)
