"""Sizes that are not known yet, and comparing sizes without needing their values.

In an abstract run, a shape may hold a `Size` in place of an integer. Arithmetic on it gives
another `Size`. Anything that needs its value, such as `range(n)` or `n == 1`, is a *look*: Python
gets an example, and the size's `Scope` records that the run holds only for that example.

Ops, shape rules and layers avoid looks with the functions here, which also take plain integers:

    len(x)                       x.shape[0]
    if a == b: take a shortcut   if identical(a, b):
    if a != b: raise             if not fits(a, b):
    if a not in (1, b): raise    if not stretches(a, b):
    if a > b: raise              if not at_most(a, b):
    min(a, b), max(a, b)         smaller(a, b), larger(a, b)
    operator.index(a)            as_size(a)
"""

import itertools
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, Self, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from keraslite.backend.contract import expressions as algebra
from keraslite.backend.contract.expressions import Expression

# A size, a shape, or several shapes, which may have the names of dtypes beside them.
Sizes: TypeAlias = "int | str | Sequence[Sizes] | None"

# The scopes that are open in any thread. While there is none, shapes compare as plain tuples.
open_scopes: list["Scope"] = []


class Scope:
    """The symbols of one abstract run, open inside `with`.

    Here each example is the size that the symbol really has, and so it settles every question
    that the expressions leave open. A subclass may assume the answer instead.
    """

    def __init__(self) -> None:
        self.examples: dict[str, int] = {}
        # What is known of the symbols so far, in terms of integers and other symbols.
        self.bindings: dict[str, Expression] = {}
        # Whether anything in the run may depend on the examples.
        self.looked = False
        # Whether a size was hashed, and so may stay behind as a key of some cache.
        self.has_keys = False

    def __enter__(self) -> Self:
        open_scopes.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        open_scopes.remove(self)
        self.close()

    def close(self) -> None:
        """Make each `Size` that outlives the run act as the integer that it stood for."""
        self.bindings = {name: algebra.constant(n) for name, n in self.examples.items()}

    def symbol(self, name: str, example: int) -> int:
        """A new unknown size, which is at least 1."""
        self.examples[name] = example
        return self.size(algebra.symbol(name))

    def size(self, expression: Expression) -> int:
        value = algebra.value_of(expression)
        return cast(int, Size(expression, self)) if value is None else value

    def at_examples(self, expression: Expression) -> int:
        values = {name: algebra.constant(n) for name, n in self.examples.items()}
        return cast(int, algebra.value_of(algebra.substitute(expression, values)))

    def look(self, expression: Expression) -> int:
        """The value of `expression` for the examples."""
        self.looked = True
        return self.at_examples(expression)

    def compare(self, difference: Expression) -> int:
        """A look by a comparison of two sizes that differ by this much."""
        return self.look(difference)

    def certain(self, size: "Size") -> int | None:
        """The value that `size` has whatever the examples are, if there is one."""
        return None

    def cap(self, size: "Size") -> int | None:
        """The value that `size` has for all long enough inputs, as `min(n, 5)` has, if any."""
        return None

    def show(self, size: "Size") -> str:
        return str(operator.index(size))

    def assume_equal(self, a: "Size", b: int, broadcasting: bool) -> bool:
        """Whether `a` may be taken to equal `b` or, if `broadcasting`, either of them to be 1."""
        return bool(a == b) or (broadcasting and 1 in (a, b))

    def assume_not_negative(self, size: "Size") -> bool:
        return bool(size >= 0)


def _arithmetic(
    exact: Callable[[Expression, Expression], Expression] | None, plain: Callable[[Any, Any], Any]
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """An operator and its reflection. What `exact` cannot express, such as `n / 2`, is a look."""

    def apply(self: "Size", other: Any, order: int) -> Any:
        if exact is not None and isinstance(other, int | np.integer):
            return self.scope.size(exact(*(self.expression, self.beside(other))[::order]))
        if isinstance(other, int | float | complex | np.generic | np.ndarray | Fraction):
            other = other if (size := _symbolic(other)) is None else operator.index(size)
            return plain(*(operator.index(self), other)[::order])
        return NotImplemented

    return lambda self, other: apply(self, other, 1), lambda self, other: apply(self, other, -1)


def _comparison(test: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    with_number, _ = _arithmetic(None, test)

    def compare(self: "Size", other: Any) -> Any:
        if not isinstance(other, int | np.integer):
            return with_number(self, other)
        difference = algebra.subtract(self.expression, self.beside(other))
        low, high = _bounds(difference)
        answers = {test(value, 0) for value in (low, high, min(max(0, low), high))}
        return answers.pop() if len(answers) == 1 else test(self.scope.compare(difference), 0)

    return compare


def _equality(test: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """A comparison in which a key left over from a finished run equals only itself.

    What a cache holds under such a key was made from stand-ins, and must never be found again.
    """
    compare = _comparison(test)

    def apply(self: "Size", other: Any) -> Any:
        for size in (self, other):
            if type(size) is Size and size.scope.has_keys and size.scope not in open_scopes:
                return test(id(self), id(other))
        return compare(self, other)

    return apply


def _bounds(difference: Expression) -> algebra.Bounds:
    """Limits whose signs the difference shares."""
    return algebra.bounds(algebra.without_common_symbols(difference))


def _by_value(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args: function(operator.index(self), *args)


class Size:
    """An integer that is not known yet: an expression in the symbols of a `Scope`.

    It does not inherit from `int`, whose value Python would read without telling. It only passes
    `isinstance(size, int)`, so that code takes the same path as it will with real sizes.
    """

    __slots__ = ("hashed", "original", "scope")

    def __init__(self, expression: Expression, scope: Scope) -> None:
        self.original, self.scope = expression, scope
        self.hashed: int | None = None

    @property
    def expression(self) -> Expression:
        """The size, given all that the scope has learnt so far."""
        return algebra.substitute(self.original, self.scope.bindings)

    def beside(self, other: "int | np.integer[Any] | Size") -> Expression:
        """`other` as an expression in the symbols of this size's scope."""
        if type(other) is Size and other.scope is self.scope:
            return other.expression
        return algebra.constant(operator.index(other))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return int

    def __index__(self) -> int:
        value = algebra.value_of(expression := self.expression)
        return self.scope.look(expression) if value is None else value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(int, name):
            raise AttributeError(f"'int' object has no attribute {name!r}")
        return getattr(operator.index(self), name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(operator.index(self), dtype)

    def __hash__(self) -> int:
        # It is kept, since a key must still have its hash when the run is over.
        if self.hashed is None:
            self.hashed, self.scope.has_keys = hash(operator.index(self)), True
        return self.hashed

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __repr__(self) -> str:
        return self.scope.show(self)

    def __format__(self, spec: str) -> str:
        return format(operator.index(self), spec) if spec else repr(self)

    def __reduce_ex__(self, protocol: object) -> tuple[type, tuple[int]]:
        return int, (operator.index(self),)

    def __neg__(self) -> int:
        return cast(int, self * -1)

    def __abs__(self) -> int:
        return larger(cast(int, self), -self)

    def __pos__(self, *_: object) -> Self:
        return self

    __copy__ = __deepcopy__ = __floor__ = __ceil__ = __trunc__ = __pos__
    __int__, __float__ = __index__, _by_value(float)
    __round__, __invert__ = _by_value(round), _by_value(operator.invert)

    __add__, __radd__ = _arithmetic(algebra.add, operator.add)
    __sub__, __rsub__ = _arithmetic(algebra.subtract, operator.sub)
    __mul__, __rmul__ = _arithmetic(algebra.multiply, operator.mul)
    __floordiv__, __rfloordiv__ = _arithmetic(algebra.floor_divide, operator.floordiv)
    __mod__, __rmod__ = _arithmetic(algebra.remainder, operator.mod)
    __divmod__, __rdivmod__ = _arithmetic(None, divmod)
    __truediv__, __rtruediv__ = _arithmetic(None, operator.truediv)
    __pow__, __rpow__ = _arithmetic(None, operator.pow)
    __lshift__, __rlshift__ = _arithmetic(None, operator.lshift)
    __rshift__, __rrshift__ = _arithmetic(None, operator.rshift)
    __and__, __rand__ = _arithmetic(None, operator.and_)
    __or__, __ror__ = _arithmetic(None, operator.or_)
    __xor__, __rxor__ = _arithmetic(None, operator.xor)
    __eq__, __ne__ = _equality(operator.eq), _equality(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)


def _symbolic(value: object) -> Size | None:
    return value if type(value) is Size else None


def _either_symbolic(a: object, b: object) -> bool:
    return type(a) is Size or type(b) is Size


def known(size: int) -> int | None:
    """The size as a plain integer, or None if it is unknown."""
    return size if (symbolic := _symbolic(size)) is None else algebra.value_of(symbolic.expression)


def all_known(*values: object) -> bool:
    """Whether there is no unknown size among the values, nor within their lists and tuples."""
    return not open_scopes or all(
        all_known(*value)
        if isinstance(value, list | tuple)
        else type(value) is not Size or algebra.value_of(value.expression) is not None
        for value in values
    )


def as_size(value: Any) -> int:
    """Any integer as a plain one. An unknown size stays as it is, also if a tensor holds it."""
    if type(value) is Size:
        return value.scope.size(value.expression)
    if type(value) is not int and (read := getattr(value, "_keras_as_size", None)):
        return cast(int, read())
    return operator.index(value)


def estimate(size: int) -> int:
    """The example, with no look recorded. It is only for choices that change no result."""
    symbolic = _symbolic(size)
    return size if symbolic is None else symbolic.scope.at_examples(symbolic.expression)


def _pairwise(test: Callable[[Any, Any], bool], a: Sizes, b: Sizes) -> bool:
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(_pairwise(test, *pair) for pair in zip(a, b, strict=True))
    if a is b or not (_either_symbolic(a, b) and isinstance(a, int) and isinstance(b, int)):
        return a is b or a == b
    return test(a, b)


def identical(a: Sizes, b: Sizes) -> bool:
    """Whether two sizes, or shapes, are equal whatever the symbols stand for."""
    return _pairwise(lambda a, b: known(a - b) == 0, a, b) if open_scopes else a == b


def fits(a: Sizes, b: Sizes) -> bool:
    """Whether two sizes, or shapes, can be equal. From here on, they are taken to be."""
    return _pairwise(_meet, a, b) if open_scopes else a == b


def _meet(a: Any, b: Any, broadcasting: bool = False) -> bool:
    if type(b) is Size and known(a) is not None:
        a, b = b, a
    if known(a - b) == 0:
        return True
    return cast(Size, a).scope.assume_equal(a, b, broadcasting)


def simpler(a: int, b: int) -> int:
    """Of two sizes that fit each other, the one that says more."""
    return min(as_size(a), as_size(b), key=_complexity)


def _complexity(size: int) -> int:
    symbolic = _symbolic(size)
    return 0 if symbolic is None else len(algebra.text(symbolic.expression))


def broadcast_size(a: int, b: int) -> int | None:
    """The size of an axis on which `a` and `b` broadcast together, or None if they cannot."""
    if not open_scopes:
        return a if b in (1, a) else b if a == 1 else None
    if identical(b, 1):
        return a
    if identical(a, 1) or (type(b) is int and identical(a, b)):
        return b
    if identical(a, b):
        return a
    return simpler(a, b) if _either_symbolic(a, b) and _meet(a, b, True) else None


def stretches(size: int, full: int) -> bool:
    """Whether an axis of this size can be broadcast to the size `full`."""
    if not open_scopes:
        return size in (1, full)
    if known(size) is None and known(full) != 1:
        return broadcast_size(size, full) is not None
    return identical(size, 1) or fits(size, full)


def at_most(*sizes: int) -> bool:
    """Whether each size can be at most the next. From here on, it is taken to be."""
    if not open_scopes:
        return list(sizes) == sorted(sizes)
    return all(_can_be_natural(b - a) for a, b in itertools.pairwise(sizes))


def none_negative(sizes: Sequence[int]) -> bool:
    """Whether all the sizes can be 0 or more. From here on, they are taken to be."""
    return all(map(_can_be_natural, sizes)) if open_scopes else min(sizes, default=0) >= 0


def _can_be_natural(size: int) -> bool:
    if (symbolic := _symbolic(size)) is None:
        return size >= 0
    low, high = _bounds(symbolic.expression)
    return low >= 0 or (high >= 0 and symbolic.scope.assume_not_negative(symbolic))


def larger(a: int, b: int) -> int:
    """The maximum of two sizes."""
    if (excess := _symbolic(a - b)) is None:
        return a if a >= b else b
    return b + excess.scope.size(algebra.maximum(excess.expression, algebra.ZERO))


def smaller(a: int, b: int) -> int:
    """The minimum of two sizes."""
    return a + b - larger(a, b)
