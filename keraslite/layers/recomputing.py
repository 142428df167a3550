"""Saving memory in training by computing activations twice."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, overload

from keraslite.backend.recomputing import recomputed
from keraslite.layers.core.wrapper import Wrapper
from keraslite.layers.layer import Layer
from keraslite.symbolic import has_symbolic

P = ParamSpec("P")
T = TypeVar("T")


class Remat(Wrapper):
    """What `keraslite.remat` makes of a layer. It takes the arguments that the layer takes.

    >>> Remat(keraslite.layers.Dense(4))(ops.ones((2, 3))).shape
    (2, 4)
    """

    def _keras_prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not self.built:
            self.layer._keras_prepare(args, kwargs)
            self.built = True

    def _keras_run(self, *args: Any, **kwargs: Any) -> Any:
        # The wrapped layer does its own casting and masking.
        self._keras_watch()
        outputs = recomputed(self.layer, args, kwargs)
        self.built = True
        return outputs


@overload
def remat(f: Layer) -> Remat: ...


@overload
def remat(f: Callable[P, T]) -> Callable[P, T]: ...


def remat(f: Layer | Callable[P, T]) -> Remat | Callable[P, T]:
    """Make training keep only the arguments of `f`, and run it again to find its gradient.

    Wrapping each block of a deep model holds one block's activations at a time, for the price of
    a second forward pass. Results, dropout masks, added losses and statistics stay the same.

    Args:
        f: A function of tensors, which may call layers; or a layer, which gives a layer of
            the same name.

    >>> float(ops.grad(remat(ops.square))(3.0))
    6.0
    """
    if isinstance(f, Layer):
        return Remat(f, name=f.name)

    @functools.wraps(f)
    def function(*args: P.args, **kwargs: P.kwargs) -> T:
        if has_symbolic(args, kwargs):
            raise TypeError(
                "A function from `remat` cannot take symbolic tensors. Call it within a layer's "
                "`call`, or make the block a Model and pass that to `remat`."
            )
        result: T = recomputed(f, args, kwargs)
        return result

    return function
