"""The outputs that a layer declares, for where its `call` cannot run on shapes alone."""

import contextlib
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from keraslite.backend import tree
from keraslite.backend.contract.sizes import all_known
from keraslite.backend.interruptions import isolated
from keraslite.backend.tensor import Tensor, TracingError
from keraslite.backend.trials import current_trial, without_symbols
from keraslite.layers import calls
from keraslite.symbolic import KerasTensor, abstract_tensor, symbolic_leaves

if TYPE_CHECKING:
    from keraslite.layers.building import Buildable

# The layers whose declaration is being read. It may ask the base class, which runs `call`.
_declaring: ContextVar[tuple["Buildable", ...]] = ContextVar("declaring", default=())


def _overrides(layer: "Buildable", method: str) -> bool:
    module = str(getattr(getattr(layer, method), "__module__", ""))
    return not module.startswith(("keraslite.layers.building", "keraslite.models."))


@isolated
def _declared(layer: "Buildable", args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The symbolic outputs that the layer declares for symbolic arguments, or None."""
    if any(other is layer for other in _declaring.get()):
        return None
    _declaring.set((*_declaring.get(), layer))
    if _overrides(layer, "compute_output_spec"):
        # The phase and the mask are filled in for `call`, and the override need not take them.
        unwanted = {"training", "mask"} - {*calls.signature_of(layer.compute_output_spec).names}
        taken = {name: value for name, value in kwargs.items() if name not in unwanted}
        return layer.compute_output_spec(*args, **taken)
    if not _overrides(layer, "compute_output_shape"):
        return None
    given = calls.signature_of(layer.call).bind(args, kwargs)
    first = args[0] if args else next(iter(given.values()), None)
    wanted = calls.signature_of(layer.compute_output_shape).names
    others = {
        name: calls.shapes_of(given[name.removesuffix("_shape")])
        for name in wanted[1:]
        if name.removesuffix("_shape") in given
    }
    shapes = layer.compute_output_shape(calls.shapes_of(first), **others)
    dtype = next((x.dtype for x in symbolic_leaves((args, kwargs))), layer.compute_dtype)
    dtype = layer.compute_dtype if layer.weights or "float" in dtype else dtype
    return calls.map_shapes(lambda shape: KerasTensor(shape, dtype), shapes)


def instead_of_call(
    layer: "Buildable", args: tuple[Any, ...], kwargs: dict[str, Any], error: Exception
) -> Any:
    """Abstract outputs for a call that failed while a model is being built, or else None."""
    trial = current_trial.get()
    if trial is None:
        return None
    tensors = [leaf for leaf in tree.flatten((args, kwargs)) if isinstance(leaf, Tensor)]
    # With known sizes, any other error is one that real data would meet too.
    needs_data = isinstance(error, TracingError) or trial.looked
    if not tensors or not (needs_data or not all_known([x.shape[1:] for x in tensors])):
        return None

    def symbolic(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return leaf
        return KerasTensor(without_symbols(leaf.shape), leaf.dtype)

    def abstract(leaf: Any) -> Any:
        if not isinstance(leaf, KerasTensor):
            return leaf
        shape = [trial.unknown() if size is None else size for size in leaf.shape]
        if leaf.shape[:1] == (None,) and tensors[0].ndim:
            shape[0] = tensors[0].shape[0]
        return abstract_tensor(tuple(shape), leaf.dtype)

    declared = _declared(layer, *tree.map_structure(symbolic, (args, kwargs)))
    return tree.map_structure(abstract, declared)


def fill_in_sizes(
    layer: "Buildable", args: tuple[Any, ...], kwargs: dict[str, Any], outputs: Any
) -> None:
    """Where running `call` left an output's size unknown or in doubt, take the declared one."""
    tensors = symbolic_leaves(outputs)
    if not any(None in x.shape[1:] or x._rests_on_examples for x in tensors):
        return
    # `call` has run, so a declaration that cannot take unknown sizes is no reason to fail.
    with contextlib.suppress(Exception):
        stated = symbolic_leaves(_declared(layer, args, kwargs))
        if [x.ndim for x in stated] == [x.ndim for x in tensors]:
            for tensor, other in zip(tensors, stated, strict=True):
                tensor._keras_take_declared(other.shape)
