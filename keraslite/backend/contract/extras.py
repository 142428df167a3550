"""The optional part of the contract: recomputing, printing, and working with a user's JAX code."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeAlias

from numpy.typing import NDArray

from keraslite.backend.contract.shapes import Spec

Array: TypeAlias = Any
Arrays: TypeAlias = list[Array]
# Tensors or arrays, in any containers.
Nested: TypeAlias = Any


class ArrayHolder(NamedTuple):
    """A class of the frontend that holds one array, such as `Tensor`."""

    cls: type
    # Both take the backend as their second argument.
    unwrap: Callable[[Any, Any], Array]
    wrap: Callable[[Array, Any], object]


# The frontend fills this before any backend loads. A backend whose library has transforms of its
# own teaches those to look inside these classes.
ARRAY_HOLDERS: list[ArrayHolder] = []
# Such a backend adds here the class of the arrays that those transforms are tracing.
TRACERS: list[type] = []


class JaxCode(Protocol):
    """Runs functions that are written in JAX. Their arguments and results are JAX's pytrees."""

    def map(self, fn: Callable[..., Any], tree: Nested, /, *others: Nested) -> Nested:
        """`fn` of each leaf, in JAX's order. Tensors and Variables count as leaves."""

    def key(self, word: Array, /) -> Array:
        """JAX's random key for a uint64 scalar."""

    def run(self, fn: Callable[[Arrays], Arrays], xs: Arrays, /) -> Arrays:
        """`fn(xs)`, with JAX's default of 32 bits unless some of `xs` are float64."""

    def specs(self, fn: Callable[[Arrays], Arrays], xs: list[Spec], /) -> list[Spec]:
        """The shapes and dtypes of what `run` would return."""


class Extras:
    """A backend that overrides none of this still trains every model of built-in layers."""

    def checkpoint(self, fn: Callable[[Arrays], Arrays], xs: Arrays, /) -> Arrays:
        """`fn(xs)`. A gradient may run `fn` again, in place of keeping its intermediate values.

        Args:
            fn: A pure function from a list of arrays to a list of arrays.
            xs: The arrays to call it with.
        """
        return fn(xs)

    def show(
        self, flag: Array, xs: Arrays, write: Callable[[list[NDArray[Any]]], None], /
    ) -> Array:
        """`flag`, a boolean scalar, after a call of `write` with the values of `xs`.

        Only called within `compile`. The call may be left out if nothing uses the result.

        Args:
            flag: Comes from the previous print and goes to the next, which keeps them in order.
            xs: The arrays to print.
            write: Takes their values as NumPy arrays, each time that the compiled code runs.
        """
        raise NotImplementedError(
            f"{type(self).__name__} cannot print from compiled code. Use run_eagerly=True."
        )

    def jax_code(self) -> JaxCode:
        """What runs a user's JAX functions on this backend's arrays."""
        raise ValueError(
            f"JaxLayer runs JAX code, which {type(self).__name__} cannot do. Set "
            'KERASLITE_BACKEND=jax, or call keraslite.config.set_backend("jax") first.'
        )
