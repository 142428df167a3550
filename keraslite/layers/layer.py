"""The base of all layers and models."""

import warnings
from typing import Any

from keraslite import regularizers
from keraslite.backend import dtypes, phase, tree
from keraslite.backend.contract import is_float
from keraslite.backend.naming import unique_name
from keraslite.backend.variables import autocast_dtype
from keraslite.backend.watching import members
from keraslite.layers import calls
from keraslite.layers.added_losses import LossOwner
from keraslite.layers.building import Buildable
from keraslite.metrics import Metric
from keraslite.mixed_precision import DTypePolicy, global_policy
from keraslite.symbolic import Node, has_symbolic


class Layer(Buildable, LossOwner):
    """A function of tensors that may own weights.

    Subclasses create weights in `build(input_shape)`, which runs once before the first call, and
    compute in `call`. `call` may take `training` and `mask`, which are filled in for it.

    >>> class Scale(Layer):
    ...     def build(self, input_shape):
    ...         self.factor = self.add_weight(input_shape[-1:], "ones")
    ...     def call(self, inputs):
    ...         return inputs * self.factor
    >>> Scale()(ops.ones((2, 3))).shape
    (2, 3)
    """

    _config_extras: tuple[str, ...] = ("name", "trainable", "dtype")
    _config_omits: tuple[str, ...] = ("autocast",)
    _unwatched = Buildable._unwatched | {"_inbound_nodes", "_last_pass"}

    # Whether the input's mask also fits the output. Override `compute_mask` to change the mask.
    supports_masking = False
    # False for layers that take host data, such as strings or 64-bit integers, as it comes.
    _converts_inputs = True
    # True for layers that compute in Python, and so must run before a compiled step.
    _runs_on_host = False
    # True for layers that Monte Carlo prediction must leave in inference mode.
    _inference_when_sampling = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "compute_mask" in vars(cls) and "supports_masking" not in vars(cls):
            cls.supports_masking = True

    def __init__(
        self,
        *,
        activity_regularizer: Any = None,
        trainable: bool = True,
        dtype: Any = None,
        autocast: bool = True,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(trainable)
        shape, size = kwargs.pop("input_shape", None), kwargs.pop("input_dim", None)
        if kwargs:
            raise ValueError(
                f"{type(self).__name__} has no argument named {', '.join(map(repr, kwargs))}."
            )
        if name is not None and (not isinstance(name, str) or "/" in name):
            raise ValueError(f"A layer's `name` must be a string without '/'; received {name!r}.")
        self.name = name or unique_name(type(self).__name__)
        self.built = False
        self.autocast = autocast
        self.dtype_policy = global_policy() if dtype is None else dtype
        self.activity_regularizer = regularizers.get(activity_regularizer)
        # What a Sequential model that starts with this layer takes.
        self._declared_input_shape = shape if size is None else (size,)
        self._inbound_nodes: list[Node] = []

    @property
    def dtype_policy(self) -> DTypePolicy:
        """The dtypes of the weights and of the computation. It may be set by name."""
        return self._dtype_policy

    @dtype_policy.setter
    def dtype_policy(self, policy: Any) -> None:
        self._dtype_policy = DTypePolicy(policy)

    @property
    def metrics(self) -> list[Any]:
        """The metrics that this layer, and those within it, hold as attributes."""
        return list({x: None for layer in self._flatten_layers() for x in members(layer, Metric)})

    @property
    def dtype(self) -> str:
        """The dtype of the weights."""
        return self.dtype_policy.variable_dtype

    variable_dtype = dtype

    @property
    def compute_dtype(self) -> str:
        """The dtype that float inputs are cast to."""
        return self.dtype_policy.compute_dtype

    def call(self, *args: Any, **kwargs: Any) -> Any:
        """Compute the output."""
        raise NotImplementedError(f"{type(self).__name__} must implement `call`.")

    def compute_mask(self, inputs: Any, previous_mask: Any) -> Any:
        """The output's mask, given that of the first argument."""
        return previous_mask if self.supports_masking else None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if "_inbound_nodes" not in vars(self):
            raise RuntimeError(f"{type(self).__name__}.__init__ must call super().__init__().")
        if not args and (names := calls.signature_of(self.call).names) and names[0] in kwargs:
            args = (kwargs.pop(names[0]),)
        if has_symbolic(args, kwargs):
            self._prepare(args, kwargs)
            return Node(self, args, kwargs, self._symbolic_outputs(args, kwargs)).outputs
        return self._run(*args, **kwargs)

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        if self._converts_inputs:
            args, kwargs = self._converted(args, kwargs)
        self._watch()
        try:
            self._prepare(args, kwargs)
            args, training = self._with_training(args, kwargs)
            args, mask = self._with_masks(args, kwargs)
            return self._compute(args, kwargs, training, mask)
        except Exception as error:
            calls.name_layer_in(error, self, (args, kwargs))
            raise

    def _converted(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        dtype = dtypes.as_dtype(self.compute_dtype) if self.autocast else None
        dtype = dtype if dtype is not None and is_float(dtype) else None
        call = (*map(calls.as_input, args[:1]), *args[1:]), kwargs
        args, kwargs = tree.map_structure(lambda leaf: calls.convert(leaf, dtype), call)
        return args, kwargs

    def _with_training(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        """The phase is the argument, else the enclosing call's, else the default of `call`."""
        signature = calls.signature_of(self.call)
        options = (
            signature.bind(args, kwargs).get("training"),
            phase.current_phase.get(),
            signature.defaults.get("training"),
        )
        training = next((option for option in options if option is not None), None)
        if self._inference_when_sampling and phase.sampling.get():
            training = False
        kwargs.pop("training", None)
        if "training" in signature.names and training is not None:
            args = signature.replace(args, kwargs, "training", training)
        return args, training

    def _with_masks(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        """Fill `mask` from the first argument, and `query_mask` and its like from their own."""
        signature = calls.signature_of(self.call)
        given = signature.bind(args, kwargs)
        first = args[0] if args else next(iter(given.values()), None)
        mask = calls.masks_of(first) if given.get("mask") is None else given["mask"]
        kwargs.pop("mask", None)
        for name in signature.names:
            if name == "mask" and (mask is not None or name not in signature.defaults):
                args = signature.replace(args, kwargs, name, mask)
            elif name.endswith("_mask") and given.get(name) is None:
                carried = calls.masks_of(given.get(name.removesuffix("_mask")))
                args = args if carried is None else signature.replace(args, kwargs, name, carried)
        return args, mask

    def _compute(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], training: Any, mask: Any
    ) -> Any:
        this_pass = self._join_pass()
        mixed = self.compute_dtype != self.variable_dtype
        pass_token, layer_token = calls.current_pass.set(this_pass), calls.current_layer.set(self)
        phase_token = phase.current_phase.set(training)
        dtype_token = autocast_dtype.set(dtypes.as_dtype(self.compute_dtype) if mixed else None)
        try:
            outputs = self._masked(self.call(*args, **kwargs), args[0] if args else None, mask)
            if self.activity_regularizer is not None:
                for output in tree.flatten(outputs):
                    self.add_loss(
                        self.activity_regularizer(output) / (len(output) if output.ndim else 1)
                    )
            return outputs
        finally:
            autocast_dtype.reset(dtype_token)
            phase.current_phase.reset(phase_token)
            calls.current_layer.reset(layer_token)
            calls.current_pass.reset(pass_token)

    def _masked(self, outputs: Any, inputs: Any, mask: Any) -> Any:
        own_rule = type(self).compute_mask is not Layer.compute_mask
        outputs = calls.attach_masks(
            outputs, self.compute_mask(inputs, mask), keep_own=not own_rule
        )
        lost = mask is not None and not self.supports_masking and calls.masks_of(outputs) is None
        if lost and not self._sublayers() and "mask" not in calls.signature_of(self.call).names:
            warnings.warn(
                f"Layer {self.name!r} ({type(self).__name__}) does not support masking, so the "
                "layers after it will not see the mask of its input.",
                stacklevel=2,
            )
        return outputs

    def _first_node(self) -> Node:
        if not self._inbound_nodes:
            raise AttributeError(f"Layer {self.name!r} has not been called on a symbolic input.")
        return self._inbound_nodes[0]

    @property
    def input(self) -> Any:
        """The symbolic input, or list of them, of the first symbolic call."""
        tensors = self._first_node().input_tensors
        return tensors[0] if len(tensors) == 1 else tensors

    @property
    def output(self) -> Any:
        """The symbolic output, or list of them, of the first symbolic call."""
        tensors = self._first_node().output_tensors
        return tensors[0] if len(tensors) == 1 else tensors

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        if "dtype" in config:
            config["dtype"] = self.dtype_policy.name
        if self.activity_regularizer is None:
            config.pop("activity_regularizer", None)
        elif "dtype" in config:
            config["activity_regularizer"] = regularizers.serialize(self.activity_regularizer)
        return config

    def __repr__(self) -> str:
        return f"<{type(self).__name__} name={self.name}, built={self.built}>"
