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
from keraslite.symbolic import KerasTensor, infer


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


def _described(arguments: dict[str, Any]) -> dict[str, Any]:
    """The shapes and dtypes of the arguments that are tensors, or nested tensors."""
    return {
        name: {"shapes": calls.shapes_of(value), "dtypes": [str(x.dtype) for x in leaves]}
        for name, value in arguments.items()
        if (leaves := tree.flatten(value))
        and all(isinstance(x, Tensor | KerasTensor) for x in leaves)
    }


def _symbols(shapes: Any, dtypes: list[str]) -> Any:
    """Symbolic tensors of these nested shapes. The last dtype serves all that remain."""
    supply = iter(dtypes)
    return calls.map_shapes(lambda shape: KerasTensor(shape, next(supply, dtypes[-1])), shapes)


class Buildable(WeightOwner):
    """Runs `build` once, and remembers enough to build a copy without any data."""

    _unwatched = WeightOwner._unwatched | {"_build_shapes", "_first_call"}

    input_spec: Any = None
    call: Any
    _run: Any
    _build_shapes: dict[str, Any] | None = None
    _first_call: dict[str, Any] | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "build" in vars(cls):
            cls.build = _tracked_build(cls.build)  # type: ignore[method-assign]

    @_tracked_build
    def build(self, input_shape: Any) -> None:
        """Create the weights that depend on the input's shape."""

    def _prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Check the inputs, and build on the first call."""
        if self.built and self.input_spec is None and self._first_call is not None:
            return
        given = calls.signature_of(self.call).bind(args, kwargs)
        first = args[0] if args else next(iter(given.values()), None)
        if self._first_call is None:
            self._first_call = _described(given)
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

    def get_build_config(self) -> dict[str, Any] | None:
        """The shapes that the layer was built for, as `build_from_config` takes them."""
        shapes = {name: s for name, s in (self._build_shapes or {}).items() if s is not None}
        if not shapes:
            return None
        config = (
            {"shapes_dict": shapes}
            if len(shapes) > 1
            else {"input_shape": next(iter(shapes.values()))}
        )
        # Only a call builds what is within a user's layer. Keras ignores this key.
        if self._first_call and self._sublayers() and family_of(type(self)) is None:
            config["call_inputs"] = self._first_call
        return config

    def build_from_config(self, config: dict[str, Any] | None) -> None:
        """Create the weights of this layer, and of those within it, for the recorded shapes."""
        if not config or self.built:
            return
        shapes = calls.map_shapes(
            tuple, config.get("shapes_dict") or {"input_shape": config["input_shape"]}
        )
        wanted = calls.signature_of(self.build).names
        # A subclassed model's default `build` would only guess at the call that is made below.
        if family_of(type(self).build) != "models" or family_of(type(self)) is not None:
            if len(shapes) > 1 and len(wanted) > 1:
                self.build(**{name: shape for name, shape in shapes.items() if name in wanted})
            else:
                self.build(*list(shapes.values())[: min(len(wanted), 1)])
        if all(layer.built for layer in self._flatten_layers()):
            return
        if "call_inputs" in config:
            self._rehearse_call({name: _symbols(**x) for name, x in config["call_inputs"].items()})
            return
        names = calls.signature_of(self.call).names
        given = {name.removesuffix("_shape"): s for name, s in shapes.items() if s is not None}
        given = given if len(given) > 1 else dict(zip(names, given.values(), strict=False))
        try:
            self._rehearse_call(
                {name: _symbols(s, [self.dtype_policy.compute_dtype]) for name, s in given.items()}
            )
        except TypeError:
            # Keras records no dtypes, and this layer takes indices.
            self._rehearse_call({name: _symbols(s, ["int32"]) for name, s in given.items()})

    def _rehearse_call(self, arguments: dict[str, Any]) -> None:
        first = calls.signature_of(self.call).names[0]
        args = (arguments.pop(first),)
        self._prepare(args, arguments)
        infer(self._run, args, arguments)
