"""Python's operators and NumPy's methods, routed to `keraslite.ops` by name."""

from collections.abc import Callable, Iterator
from typing import Any

from keraslite.hints import Tensors

# Filled by `keraslite.ops`, which is built on this package and so cannot be imported by it.
OPERATIONS: dict[str, Callable[..., Any]] = {}


def _method(name: str) -> Callable[..., Tensors]:
    return lambda self, *args, **kwargs: OPERATIONS[name](self, *args, **kwargs)


def _both_ways(name: str) -> tuple[Callable[..., Tensors], Callable[..., Tensors]]:
    return _method(name), lambda self, other: OPERATIONS[name](other, self)


def _on_flags(name: str) -> Callable[..., Tensors]:
    """A logical operator. NumPy's are bitwise, which is the same only for 0 and 1."""
    return lambda *operands: OPERATIONS[name](*map(OPERATIONS["as_flags"], operands))


def _equality(name: str) -> Callable[..., Any]:
    def compare(self: Any, other: Any) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else equal(self, other)

    equal = _method(name)
    return compare


def _numpy_reduction(name: str) -> Callable[..., Tensors]:
    """A method that `np.sum(x)` and its kin can call, which pass `dtype` and `out`."""

    def reduce(
        self: Any, axis: Any = None, dtype: Any = None, out: None = None, **kwargs: Any
    ) -> Any:
        """NumPy's reduction of this name.

        Args:
            axis: The axis or axes to reduce. None means all of them.
            dtype: If given, the values are cast to it first.
            out: Must be None, since tensors are immutable.
            **kwargs: `keepdims`, which keeps the reduced axes with size 1.
        """
        if out is not None:
            raise TypeError(f"Tensors are immutable, so {name} takes no `out`.")
        x, ddof = self if dtype is None else self.astype(dtype), kwargs.pop("ddof", 0)
        if ddof:
            raise TypeError(f"A tensor's {name} takes no `ddof`. Call .numpy() first.")
        return OPERATIONS[name](x, axis, **kwargs)

    return reduce


class Operators:
    """What tensors, variables and symbolic tensors share."""

    __slots__ = ()
    # Makes `array * tensor` call the tensor's reflected operator.
    __array_priority__ = 100

    @property
    def shape(self) -> tuple[Any, ...]:
        raise NotImplementedError

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self) -> Tensors:
        return OPERATIONS["transpose"](self)

    def __len__(self) -> int:
        if not self.shape or self.shape[0] is None:
            raise TypeError(f"A tensor of shape {self.shape} has no length.")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def reshape(self, *shape: Any) -> Tensors:
        """The same elements in another shape.

        Args:
            *shape: The new sizes, one by one or as a tuple. One may be -1, for whatever is left.
        """
        return OPERATIONS["reshape"](self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Tensors:
        """The same elements with the axes in another order.

        Args:
            *axes: The axes in their new order, one by one or as a tuple. By default, reversed.
        """
        return OPERATIONS["transpose"](self, axes[0] if len(axes) == 1 else axes or None)

    def astype(self, dtype: Any) -> Tensors:
        """The values in another dtype.

        Args:
            dtype: The new dtype, or its name.
        """
        return OPERATIONS["cast"](self, dtype)

    def squeeze(self, axis: Any = None) -> Tensors:
        """The same elements without axes of size 1.

        Args:
            axis: The axis or axes to remove. None means all that have size 1.
        """
        return OPERATIONS["squeeze"](self, axis)

    def ravel(self) -> Tensors:
        """The same elements along one axis."""
        return OPERATIONS["ravel"](self)

    def copy(self) -> Tensors:
        """A tensor of the present values."""
        return OPERATIONS["copy"](self)

    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("subtract")
    __mul__, __rmul__ = _both_ways("multiply")
    __truediv__, __rtruediv__ = _both_ways("divide")
    __floordiv__, __rfloordiv__ = _both_ways("floor_divide")
    __mod__, __rmod__ = _both_ways("mod")
    __pow__, __rpow__ = _both_ways("power")
    __matmul__, __rmatmul__ = _both_ways("matmul")
    __and__ = __rand__ = _on_flags("logical_and")
    __or__ = __ror__ = _on_flags("logical_or")
    __xor__ = __rxor__ = _on_flags("logical_xor")
    __invert__ = _on_flags("logical_not")
    __lt__, __le__ = _method("less"), _method("less_equal")
    __gt__, __ge__ = _method("greater"), _method("greater_equal")
    __eq__, __ne__ = _equality("equal"), _equality("not_equal")
    __hash__ = object.__hash__
    __neg__, __pos__, __abs__ = _method("negative"), _method("copy"), _method("absolute")
    __getitem__ = _method("get_item")

    flatten = ravel
    sum, prod, mean = _numpy_reduction("sum"), _numpy_reduction("prod"), _numpy_reduction("mean")
    max, min = _numpy_reduction("max"), _numpy_reduction("min")
    std, var = _numpy_reduction("std"), _numpy_reduction("var")
    all, any = _numpy_reduction("all"), _numpy_reduction("any")
    argmax, argmin = _numpy_reduction("argmax"), _numpy_reduction("argmin")
