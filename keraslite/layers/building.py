"""The part of a layer that creates its weights, on the first call or from a config."""

import functools
from collections.abc import Callable
from typing import Any

from keraslite.backend import tree
from keraslite.backend.frames import outside_frames
from keraslite.backend.tensor import Tensor
from keraslite.layers import calls
from keraslite.layers.input_spec import check_inputs
from keraslite.layers.weights import WeightOwner
from keraslite.serialization.registry import family_of
from keraslite.symbolic import KerasTensor, infer, symbolic_leaves


def _tracked_build(build: Callable[..., None]) -> Callable[..., None]:
    """Make `build` create real weights even mid-trace, and leave none behind if it fails."""

    @functools.wraps(build)
    def run(self: "Buildable", *args: Any, **kwargs: Any) -> None:
        before, parent = dict(self._adopted), calls.current_layer.get()
        if parent is not None and parent is not self:
            self._parent_names = (*parent._parent_names, parent.name)
        pass_token, layer_token = calls.current_pass.set(None), calls.current_layer.set(self)
        with outside_frames():
            try:
                build(self, *args, **kwargs)
            except BaseException:
                self._adopted, self.built = before, False
                raise
            finally:
                calls.current_layer.reset(layer_token)
                calls.current_pass.reset(pass_token)
            self._build_shapes = calls.signature_of(run.__get__(self)).bind(args, kwargs)
            self.built = True
            if self._frozen_from_the_start:
                self.trainable = False

    return run


def _tensor_shapes(arguments: dict[str, Any]) -> dict[str, Any]:
    """The shapes of the arguments that are tensors, or nested tensors, under Keras's keys."""
    return {
        f"{name}_shape": calls.shapes_of(value)
        for name, value in arguments.items()
        if (leaves := tree.flatten(value))
        and all(isinstance(x, Tensor | KerasTensor) for x in leaves)
    }


class Buildable(WeightOwner):
    """Runs `build` once, and remembers enough to build a copy without any data."""

    _unwatched = WeightOwner._unwatched | {"_build_shapes", "_call_shapes"}

    input_spec: Any = None
    call: Any
    _run: Any
    compute_dtype: Any
    _build_shapes: dict[str, Any] | None = None
    _call_shapes: dict[str, Any] | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "build" in vars(cls):
            cls.build = _tracked_build(cls.build)  # type: ignore[method-assign]

    @_tracked_build
    def build(self, input_shape: Any) -> None:
        """Create the weights that depend on the input's shape."""

    def _prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Check the inputs, and build on the first call."""
        if self.built and self.input_spec is None and self._call_shapes is not None:
            return
        given = calls.signature_of(self.call).bind(args, kwargs)
        first = args[0] if args else next(iter(given.values()), None)
        if self._call_shapes is None:
            self._call_shapes = _tensor_shapes(given)
        if self.input_spec is not None:
            check_inputs(self.input_spec, first, self.name)
        if self.built:
            return
        wanted = calls.signature_of(self.build).names
        if len(wanted) > 1:
            self.build(
                **{name: calls.shapes_of(given.get(name.removesuffix("_shape"))) for name in wanted}
            )
        else:
            self.build(*[calls.shapes_of(first) for _ in wanted])

    def compute_output_shape(self, input_shape: Any, *others: Any) -> Any:
        """The output's shape, found by running `call` on shapes alone."""
        args = calls.map_shapes(
            lambda shape: KerasTensor(shape, self.compute_dtype), [input_shape, *others]
        )
        self._prepare(tuple(args), {})
        return calls.shapes_of(infer(self._run, tuple(args), {}))

    def _symbolic_outputs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            return infer(self._run, args, kwargs)
        except (ValueError, TypeError):
            unknown = any(None in x.shape[1:] for x in symbolic_leaves((args, kwargs)))
            if not unknown or type(self).compute_output_shape is Buildable.compute_output_shape:
                raise
        # No stand-in size fits, as when reshaping unknown sizes to known ones.
        shapes = self.compute_output_shape(calls.shapes_of(args[0]))
        given = symbolic_leaves(args)[0].dtype
        dtype = self.compute_dtype if self.weights or "float" in given else given
        return calls.map_shapes(lambda shape: KerasTensor(shape, dtype), shapes)

    def _builds_by_calling(self) -> bool:
        """Whether this is a user's class with no `build`, whose sublayers only a call builds."""
        return family_of(type(self)) is None and family_of(type(self).build) is not None

    def get_build_config(self) -> dict[str, Any] | None:
        """The shapes that the layer was built for, as `build_from_config` takes them."""
        known = (self._builds_by_calling() and self._call_shapes) or self._build_shapes or {}
        shapes = {name: shape for name, shape in known.items() if shape is not None}
        if len(shapes) > 1:
            return {"shapes_dict": shapes}
        return {"input_shape": next(iter(shapes.values()))} if shapes else None

    def build_from_config(self, config: dict[str, Any] | None) -> None:
        """Create the weights of this layer, and of those within it, for the recorded shapes."""
        if not config or self.built:
            return
        given = config.get("shapes_dict") or {"input_shape": config["input_shape"]}
        shapes = {name: s for name, s in calls.map_shapes(tuple, given).items() if s is not None}
        wanted = calls.signature_of(self.build).names
        if self._builds_by_calling():
            Buildable.build(self, next(iter(shapes.values()), None))
        elif len(shapes) > 1 and len(wanted) > 1:
            self.build(**{name: shape for name, shape in shapes.items() if name in wanted})
        else:
            self.build(*[*shapes.values(), None][: min(len(wanted), 1)])
        if shapes and not all(layer.built for layer in self._flatten_layers()):
            try:
                self._call_on_shapes(shapes, self._dtype_policy.compute_dtype)
            except TypeError:
                # The format records no dtypes, and this layer takes indices.
                self._call_on_shapes(shapes, "int32")

    def _call_on_shapes(self, shapes: dict[str, Any], dtype: str) -> None:
        symbols = calls.map_shapes(lambda shape: KerasTensor(shape, dtype), shapes)
        named = {name.removesuffix("_shape"): x for name, x in symbols.items()}
        first = calls.signature_of(self.call).names[0]
        args = (named.pop(first if first in named else next(iter(named))),)
        infer(self._run, args, named)
