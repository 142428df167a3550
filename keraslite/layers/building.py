"""The part of a layer that creates its weights, on the first call or from a config."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

from keraslite.backend import tree
from keraslite.backend.contract.sizes import open_scopes
from keraslite.backend.frames import current_frame, observer
from keraslite.backend.interruptions import isolated
from keraslite.backend.tensor import Tensor
from keraslite.backend.tracebacks import filtered
from keraslite.backend.trials import capped, current_trial, without_symbols
from keraslite.backend.watching import next_serial
from keraslite.hints import any_signature
from keraslite.layers import calls
from keraslite.layers.declared_outputs import fill_in_sizes
from keraslite.layers.input_spec import check_inputs
from keraslite.layers.weights import WeightOwner
from keraslite.serialization.registry import family_of
from keraslite.symbolic import KerasTensor, infer

Arguments: TypeAlias = tuple[tuple[Any, ...], dict[str, Any]]


def _tracked_build(build: Callable[..., None]) -> Callable[..., None]:
    """Make `build` create real weights even mid-trace, and leave none behind if it fails."""

    @filtered
    @isolated
    @functools.wraps(build)
    def run(self: "Buildable", *args: Any, **kwargs: Any) -> None:
        options = (args, kwargs), (args, kwargs)
        if open_scopes:
            options = _lasting(self, options[0])
        parent = calls.current_layer.get()
        was_built = self.built and self._keras_build_shapes is not None and parent is not self
        earlier = vars(self).copy() if was_built and self._keras_adopted else None
        if parent is not None and parent is not self:
            self._keras_parent_names = (*parent._keras_parent_names, parent.name)
            # A sublayer of a layer from one of Keras's files follows the same release's rules.
            if parent._keras_release:
                self._keras_release = parent._keras_release
        trial = current_trial.get()
        for variable in (calls.current_pass, current_trial, current_frame, observer):
            variable.set(None)
        calls.current_layer.set(self)

        def attempt(*args: Any, **kwargs: Any) -> None:
            before = dict(self._keras_adopted)
            try:
                build(self, *args, **kwargs)
            except BaseException:
                self._keras_adopted, self.built = before, False
                raise
            if earlier is not None and self._keras_adopted.keys() - before.keys():
                self.__dict__, self._keras_adopted = earlier, before
                raise ValueError(
                    f"Layer {self.name!r} is already built, and another `build` would replace "
                    "its weights. Call `build` only `if not layer.built`."
                )
            self._keras_build_shapes = calls.signature_of(run.__get__(self)).bind(args, kwargs)

        began = next_serial()
        _build_with_either(attempt, *options)
        self.built = True
        self._keras_finish_build()
        self._keras_pass_freezing_on(began)
        if trial is not None:
            trial.attributes.add(self._flatten_layers())

    return run


def _build_with_either(build: Callable[..., None], certain: Arguments, at_caps: Arguments) -> None:
    """Build for the sizes that are certain or, if the layer needs more, for long inputs.

    `x[:, :5]` has an unknown length, but weights that depend on it can only be meant for 5.
    """
    try:
        build(*certain[0], **certain[1])
    except (ValueError, TypeError):
        if at_caps == certain:
            raise
        build(*at_caps[0], **at_caps[1])


def _capped_shapes_of(value: Any) -> Any:
    return tree.map_structure(
        lambda x: x.capped_shape if isinstance(x, KerasTensor) else calls.shapes_of(x), value
    )


def _lasting(layer: "Buildable", shapes: Any) -> tuple[Any, Any]:
    """`shapes` as the layer may keep them, for all inputs and for long ones, with no examples."""
    if not open_scopes:
        return shapes, shapes
    trial = current_trial.get()
    if trial is None:
        return without_symbols(shapes), capped(shapes)
    if type(layer).build is not Buildable.build or layer._keras_builds_by_calling():
        return trial.shapes_for(layer, shapes)
    # A built-in layer with nothing to build needs no sizes, so no further trials are spent on it.
    kept = tree.map_structure(lambda _: None, shapes) if trial.looked else without_symbols(shapes)
    return kept, kept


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

    _keras_unwatched = WeightOwner._keras_unwatched | {"_keras_build_shapes", "_keras_call_shapes"}

    input_spec: Any = None
    call: Any
    _keras_run: Any
    compute_dtype: Any
    _keras_build_shapes: dict[str, Any] | None = None
    _keras_call_shapes: dict[str, Any] | None = None
    # The release of Keras whose rules the layer follows, if it came from one of its files.
    _keras_release: tuple[int, ...] | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "build" in vars(cls):
            cls.build = _tracked_build(cls.build)  # type: ignore[method-assign]

    @_tracked_build
    @any_signature
    def build(self, input_shape: Any) -> None:
        """Create the weights that depend on the input's shape."""

    def _keras_finish_build(self) -> None:
        """Runs after any `build`, also a subclass's own, to add what depends on its weights."""

    def _keras_prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Check the inputs, and build on the first call."""
        if self.built and self.input_spec is None and self._keras_call_shapes is not None:
            return
        given = calls.signature_of(self.call).bind(args, kwargs)
        first = args[0] if args else next(iter(given.values()), None)
        if self._keras_call_shapes is None:
            shapes = _tensor_shapes(given)
            # Only such a layer is ever built from these.
            self._keras_call_shapes = (
                _lasting(self, shapes)[0] if self._keras_builds_by_calling() else {}
            )
        if self.input_spec is not None:
            check_inputs(self.input_spec, first, self.name)
        if self.built:
            return
        wanted, optional = calls.signature_of(self.build)
        # A subclass's `call` may rename the arguments for which an inherited `build` needs shapes.
        for name, value in zip(wanted, args, strict=False):
            key = name.removesuffix("_shape")
            if name not in optional and key not in calls.signature_of(self.call).names:
                given.setdefault(key, value)

        def arguments(shapes_of: Callable[[Any], Any]) -> Arguments:
            if len(wanted) <= 1:
                return tuple(shapes_of(first) for _ in wanted), {}
            return (), {name: shapes_of(given.get(name.removesuffix("_shape"))) for name in wanted}

        _build_with_either(self.build, arguments(calls.shapes_of), arguments(_capped_shapes_of))

    @filtered
    @any_signature
    def compute_output_shape(self, input_shape: Any, *others: Any) -> Any:
        """The output's shape, found by running `call` on shapes alone.

        Override it if `call` needs its inputs' values, as when it uses NumPy or `float(x)`.

        Args:
            input_shape: The shape of the first argument of `call`, with None for unknown sizes.
            *others: The shapes of the arguments that follow it.
        """
        args = calls.map_shapes(
            lambda shape: KerasTensor(shape, self.compute_dtype), [input_shape, *others]
        )
        self._keras_prepare(tuple(args), {})
        return calls.shapes_of(infer(self._keras_run, tuple(args), {}, self._flatten_layers))

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Any:
        """The symbolic outputs of a call, which is not recorded in any graph.

        Override it in place of `compute_output_shape` to declare the outputs' dtypes too.

        Args:
            *args: The arguments of `call`, with a `KerasTensor` for each tensor.
            **kwargs: Its keyword arguments, likewise.
        """
        self._keras_prepare(args, kwargs)
        return self._keras_symbolic_outputs(args, kwargs)

    def _keras_symbolic_outputs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        outputs = infer(self._keras_run, args, kwargs, self._flatten_layers)
        fill_in_sizes(self, args, kwargs, outputs)
        return outputs

    def _keras_builds_by_calling(self) -> bool:
        """Whether this is a user's class with no `build`, whose sublayers only a call builds."""
        return family_of(type(self)) is None and family_of(type(self).build) is not None

    def get_build_config(self) -> dict[str, Any] | None:
        """The shapes that the layer was built for, as `build_from_config` takes them."""
        known = (
            (self._keras_builds_by_calling() and self._keras_call_shapes)
            or self._keras_build_shapes
            or {}
        )
        shapes = {name: shape for name, shape in known.items() if shape is not None}
        if len(shapes) > 1:
            return {"shapes_dict": shapes}
        return {"input_shape": next(iter(shapes.values()))} if shapes else None

    def build_from_config(self, config: dict[str, Any] | None) -> None:
        """Create the weights of this layer, and of those within it, for the recorded shapes.

        Args:
            config: What `get_build_config` gave.
        """
        if not config or self.built:
            return
        given = config.get("shapes_dict") or {"input_shape": config["input_shape"]}
        shapes = {name: s for name, s in calls.map_shapes(tuple, given).items() if s is not None}
        wanted = calls.signature_of(self.build).names
        if self._keras_builds_by_calling():
            Buildable.build(self, next(iter(shapes.values()), None))
        elif len(shapes) > 1 and len(wanted) > 1:
            self.build(**{name: shape for name, shape in shapes.items() if name in wanted})
        else:
            self.build(*[*shapes.values(), None][: min(len(wanted), 1)])
        if shapes and not all(layer.built for layer in self._flatten_layers()):
            try:
                self._keras_call_on_shapes(shapes, self._dtype_policy.compute_dtype)
            except TypeError:
                # The format records no dtypes, and this layer takes indices.
                self._keras_call_on_shapes(shapes, "int32")

    def _keras_call_on_shapes(self, shapes: dict[str, Any], dtype: str) -> None:
        symbols = calls.map_shapes(lambda shape: KerasTensor(shape, dtype), shapes)
        named = {name.removesuffix("_shape"): x for name, x in symbols.items()}
        first = calls.signature_of(self.call).names[0]
        args = (named.pop(first if first in named else next(iter(named))),)
        infer(self._keras_run, args, named, self._flatten_layers)
