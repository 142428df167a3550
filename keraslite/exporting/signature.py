"""The names, shapes and dtypes of an exported model's inputs, and the names of its outputs."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from keraslite.backend import dtypes, tree
from keraslite.backend.contract import DType
from keraslite.backend.contract.program import ExportError
from keraslite.backend.tensor import HasValue
from keraslite.exporting.sizes import BATCH
from keraslite.layers import calls
from keraslite.layers.input_spec import InputSpec
from keraslite.symbolic import KerasTensor

if TYPE_CHECKING:
    from keraslite.models.model import Model

_HOW = "`input_signature=[InputSpec(shape=(None, ...), dtype=...)]`"


class Input(NamedTuple):
    """One input of the file. An unknown size is the name of its symbol."""

    name: str
    shape: tuple[int | str, ...]
    dtype: DType
    example: NDArray[Any] | None


class Signature(NamedTuple):
    """The inputs, and how `predict` takes them nested."""

    inputs: list[Input]
    # The inputs' descriptions, nested, with None for each optional one that is left out.
    template: Any

    def nested(self, values: Iterable[Any]) -> Any:
        supply = iter(values)
        return tree.map_structure(lambda x: None if x is None else next(supply), self.template)

    @property
    def symbols(self) -> list[str]:
        sizes = (size for x in self.inputs for size in x.shape if isinstance(size, str))
        return list(dict.fromkeys(sizes))


def signature_of(model: "Model", given: Any, fixed_batch: bool = False) -> Signature:
    """From an `input_signature`, or the model's own inputs, whose batch may stay `fixed_batch`."""
    declared = _declared(model)
    if given is None:
        nested = _as_first_called(model) if declared is None else declared
    else:
        # Keras's signature is a list of the call's arguments, and a model has one.
        nested = given[0] if isinstance(given, list | tuple) and len(given) == 1 else given
    leaves = tree.flatten(nested)
    if any(getattr(leaf, "shape", None) is None for leaf in leaves if leaf is not None):
        raise ExportError(
            f"Each item of `input_signature` needs a shape, as in {_HOW}; received {given!r:.200}."
        )
    defaults, names = _counterparts(declared, nested), []
    for leaf, default, key in zip(leaves, defaults, _keys(nested), strict=True):
        own = getattr(leaf, "name", None)
        is_chosen = given is not None and isinstance(own, str) and "keras_tensor" not in own
        names.append(own if is_chosen else key or getattr(default, "name", None))
    inputs, symbols = [], dict[object, str]()
    for name, leaf, default in zip(_distinct(names, "input"), leaves, defaults, strict=True):
        if leaf is None:
            continue
        example = np.asarray(leaf) if _is_example(leaf) else None
        shape: list[int | str] = []
        for axis, size in enumerate(leaf.shape):
            size = None if size == -1 else size  # As ONNX's own tools write an unknown size.
            is_free = example is not None or (given is None and not fixed_batch)
            if not axis and (size is None or is_free):
                size = BATCH
            elif size is None:
                axis_name = leaf.axis_names[axis] if isinstance(leaf, KerasTensor) else object()
                size = symbols.setdefault(axis_name, f"{name}_{axis}")
            shape.append(size if isinstance(size, str) else int(size))
        dtype = _dtype_of(leaf, example, default)
        if given is None and dtype.kind in "iu":
            dtype = _first_integers(model) or dtype
        inputs.append(Input(name, tuple(shape), dtype, example))
    return Signature(inputs, nested)


def _declared(model: "Model") -> Any:
    """The Inputs of the model's graph, if it has one. An Ensemble has its first member's."""
    if (member := getattr(model, "_keras_first_member", None)) is not None:
        return _declared(member)
    return None if model._keras_graph is None else model._keras_graph.input


def _is_example(leaf: object) -> bool:
    is_array = isinstance(leaf, HasValue) or hasattr(leaf, "__array__")
    return is_array and not isinstance(leaf, KerasTensor)


def _dtype_of(leaf: Any, example: NDArray[Any] | None, default: KerasTensor | None) -> DType:
    dtype = getattr(leaf, "dtype", None) if example is None else example.dtype
    if dtype is None or (example is not None and dtype == np.float64):
        dtype = None if default is None else default.dtype
    is_text = dtype.kind in "OSTU" if isinstance(dtype, np.dtype) else dtype in (str, "string")
    return np.dtype(object) if is_text else dtypes.as_dtype(dtype)


def _first_integers(model: "Model") -> DType | None:
    """The dtype of the integers that built a Sequential with no Input, which it has widened."""
    if getattr(model, "_keras_declared", True) is None:
        match model._keras_first_dtypes:
            case [np.dtype(kind="i" | "u") as dtype]:
                return dtype
    return None


def _counterparts(declared: Any, nested: Any) -> list[KerasTensor | None]:
    """For each leaf of `nested`, the model's own Input, if it has one."""
    own, count = tree.flatten(declared), len(tree.flatten(nested))
    if declared is None:
        return [None] * count
    if len(own) != count:
        raise ExportError(
            f"The model has {len(own)} input(s), {[x.name for x in own]}, but `input_signature` "
            f"describes {count}."
        )
    if isinstance(nested, dict) and not isinstance(declared, dict):
        return [next((x for x in own if x.name == key), None) for key in _keys(nested)]
    return own


def _as_first_called(model: "Model") -> Any:
    """The inputs of a model with no graph, as it was built."""
    config = model.get_build_config() or {}
    shapes = config.get("input_shape") or next(iter(config.get("shapes_dict", {}).values()), None)
    if not model.built or shapes is None:
        raise ExportError(
            f"The inputs of model {model.name!r} are not known. Call it on some data first, or "
            f"pass {_HOW}."
        )
    nested = calls.map_shapes(lambda shape: InputSpec(shape=shape), shapes)
    for spec, dtype in zip(tree.flatten(nested), model._keras_first_dtypes, strict=False):
        if spec is not None:
            spec.dtype = None if dtype == "float64" and model.dtype != "float64" else dtype
    return nested


def _keys(nested: Any, path: tuple[str, ...] = (), in_dict: bool = False) -> Iterator[str | None]:
    """For each leaf within a dict, the keys and positions that lead to it. None for the others."""
    if isinstance(nested, dict):
        for key in sorted(nested):
            yield from _keys(nested[key], (*path, str(key)), True)
    elif tree.is_nested(nested):
        for position, item in enumerate(nested):
            key = getattr(nested, "_fields", range(len(nested)))[position]
            yield from _keys(item, (*path, str(key)), in_dict or isinstance(key, str))
    else:
        yield "_".join(path) if in_dict else None


def _distinct(names: list[Any], noun: str, taken: Iterable[str] = ()) -> list[str]:
    """`names`, with `noun` for those that are missing, and a number after those that repeat."""
    used, result = set(taken), []
    for position, given in enumerate(names):
        name = stem = given or (noun if len(names) == 1 else f"{noun}_{position}")
        count = 0
        while name in used or (count and name in names):
            name = f"{stem}_{(count := count + 1)}"
        used.add(name)
        result.append(name)
    return result


def output_names(model: "Model", outputs: Any, signature: Signature) -> list[str]:
    """A name for each leaf of `outputs`: its key in a dict, or else the name of its layer."""
    keys = list(_keys(outputs))
    layers = getattr(model, "output_names", None) or []
    if len(layers) == len(keys):
        keys = [key or name for key, name in zip(keys, layers, strict=True)]
    return _distinct(keys, "output", (x.name for x in signature.inputs))
