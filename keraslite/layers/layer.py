"""The base of all layers and models.

Common arguments:
    *args: The arguments of `call`. The first is the input: a tensor, or a list or dict of them.
    **kwargs: Its keyword arguments, such as `training` and `mask`.
"""

import sys
from collections.abc import Sequence
from contextvars import copy_context
from typing import Any

from keraslite import regularizers
from keraslite.backend import foreign, stateless
from keraslite.backend.copies import copied
from keraslite.backend.interruptions import isolated
from keraslite.backend.naming import unique_name
from keraslite.backend.stateless import State
from keraslite.backend.tracebacks import filtered, hide_frames
from keraslite.backend.user_code import is_built_in
from keraslite.backend.watching import members
from keraslite.hints import Tensors, any_signature
from keraslite.layers import calls, nesting, running, settings, tf_graphs
from keraslite.layers.added_losses import LossOwner
from keraslite.layers.building import Buildable
from keraslite.metrics import Metric
from keraslite.mixed_precision import DTypePolicy, global_policy
from keraslite.serialization import releases
from keraslite.symbolic import Node, has_symbolic


class Layer(Buildable, LossOwner):
    """A function of tensors that may own weights.

    Subclasses create weights in `build(input_shape)`, which runs once before the first call, and
    compute in `call`. `call` may take `training` and `mask`, which are filled in for it.

    Args:
        activity_regularizer: A penalty on the output, which is divided by the batch size and added
            to the loss.
        trainable: Whether training changes the layer's weights.
        dtype: The dtype of the weights and of the computation, or a `DTypePolicy` or its name. By
            default, the global policy.
        autocast: Whether float inputs are cast to the dtype of the computation.
        name: The layer's name, unique within a model. By default, the class's name with a number.
        **kwargs: What every layer takes: `name`, `dtype`, `trainable`, `autocast` and
            `activity_regularizer`. In a Sequential model's first layer, `input_shape` or
            `input_dim` stands for an `Input`.

    >>> class Scale(Layer):
    ...     def build(self, input_shape):
    ...         self.factor = self.add_weight(input_shape[-1:], "ones")
    ...     def call(self, inputs):
    ...         return inputs * self.factor
    >>> Scale()(ops.ones((2, 3))).shape
    (2, 3)
    """

    _keras_config_extras: tuple[str, ...] = ("name", "trainable", "dtype")
    _keras_config_omits: tuple[str, ...] = ("autocast",)
    _keras_unwatched = Buildable._keras_unwatched | {"_inbound_nodes", "_keras_last_pass"}

    # Whether the input's mask also fits the output. Override `compute_mask` to change the mask.
    supports_masking = False
    # False for layers that take host data, such as strings or 64-bit integers, as it comes.
    _keras_converts_inputs = True
    # True for layers that compute in Python, and so must run before a compiled step.
    _keras_runs_on_host = False
    # True for layers that Monte Carlo prediction must leave in inference mode.
    _keras_inference_when_sampling = False
    # True for layers that take narrow integers as they are, since they cannot make them wrap.
    _keras_keeps_integers = False
    # Whether the class overrides `compute_mask`.
    _keras_computes_mask = False
    # The release of Keras whose rules the layer follows, if it came from one of its files.
    _keras_release: releases.Release | None = None
    # TensorFlow's AutoGraph leaves alone what has this. It would warn that it cannot rewrite it.
    autograph_info__ = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "call" in vars(cls) and not is_built_in(cls):
            cls._keras_keeps_integers = False
        cls._keras_computes_mask = cls.compute_mask is not Layer.compute_mask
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
        releases.stamp(self, kwargs.pop(releases.KEY, None))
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
        self._keras_declared_input_shape = shape if size is None else (size,)
        self._inbound_nodes: list[Node] = []

    def __setattr__(self, name: str, value: Any) -> None:
        was_set, old = name in vars(self), vars(self).get(name)
        super().__setattr__(name, settings.checked(self, name, value))
        if was_set and "built" in vars(self):
            settings.pass_on(self, name, old)

    @property
    def dtype_policy(self) -> DTypePolicy:
        """The dtypes of the weights and of the computation. It may be set by name."""
        return self._dtype_policy

    @dtype_policy.setter
    def dtype_policy(self, policy: Any) -> None:
        self._dtype_policy = DTypePolicy(policy)

    @property
    @copied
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

    @any_signature
    def compute_mask(self, inputs: Any, previous_mask: Any) -> Any:
        """The output's mask, given that of the first argument.

        Args:
            inputs: The first argument of the call.
            previous_mask: Its mask, or None.
        """
        return previous_mask if self.supports_masking else None

    def __call__(self, *args: Any, **kwargs: Any) -> Tensors:
        """Build the layer if it is new, and run `call`. On symbolic tensors, record the call."""
        if "_inbound_nodes" not in vars(self):
            raise RuntimeError(f"{type(self).__name__}.__init__ must call super().__init__().")
        if not args and (names := calls.signature_of(self.call).names) and names[0] in kwargs:
            args = (kwargs.pop(names[0]),)
        # This does what `tracebacks.filtered` does, without the cost of another call.
        try:
            if has_symbolic(args, kwargs):
                return _symbolic_call(self, args, kwargs)
            if "tensorflow" in sys.modules and tf_graphs.is_traced(args, kwargs):
                return tf_graphs.call(self, args, kwargs)
            if foreign.has_tracers(args, kwargs):
                return foreign.call(self._keras_run, args, kwargs)
            return self._keras_run(*args, **kwargs)
        except Exception as error:
            hide_frames(error)
            raise

    @filtered
    def stateless_call(
        self,
        trainable_variables: Sequence[Any],
        non_trainable_variables: Sequence[Any],
        *args: Any,
        return_losses: bool = False,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """A call as a pure function, which returns `(outputs, new non-trainable values)`.

        No Variable changes. On JAX, it works within `jax.jit`, `jax.grad` and `jax.vmap`.

        Args:
            trainable_variables: A value for each of the layer's `trainable_variables`.
            non_trainable_variables: A value for each of its `non_trainable_variables`, which
                include the states of its random generators.
            return_losses: Whether to return, third, the list that `losses` gives after the call.
        """
        if not self.built:
            raise ValueError(
                f"To call `stateless_call`, layer {self.name!r} must be built. Call it on some "
                "data, or build it, first."
            )

        def call(*args: Any, **kwargs: Any) -> Any:
            return self(*args, **kwargs), self.losses if return_losses else []

        states = [
            State("trainable_variables", self.trainable_variables, trainable_variables),
            State("non_trainable_variables", self.non_trainable_variables, non_trainable_variables),
        ]
        (outputs, losses), (_, others) = stateless.run(call, states, *args, **kwargs)
        return (outputs, others, losses) if return_losses else (outputs, others)

    def _keras_run(self, *args: Any, **kwargs: Any) -> Any:
        return copy_context().run(running.run, self, args, kwargs)

    def _keras_first_node(self) -> Node:
        if not self._inbound_nodes:
            raise AttributeError(f"Layer {self.name!r} has not been called on a symbolic input.")
        return self._inbound_nodes[0]

    @property
    def input(self) -> Any:
        """The symbolic input, or list of them, of the first symbolic call."""
        tensors = self._keras_first_node().input_tensors
        return tensors[0] if len(tensors) == 1 else tensors

    @property
    def output(self) -> Any:
        """The symbolic output, or list of them, of the first symbolic call."""
        tensors = self._keras_first_node().output_tensors
        return tensors[0] if len(tensors) == 1 else tensors

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        if "dtype" in config:
            config["dtype"] = self.dtype_policy.name
        if self.activity_regularizer is None:
            config.pop("activity_regularizer", None)
        elif "dtype" in config:
            config["activity_regularizer"] = regularizers.serialize(self.activity_regularizer)
        return config | releases.config_entry(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} name={self.name}, built={self.built}>"


@isolated
def _symbolic_call(layer: Layer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    layer._keras_prepare(args, kwargs)
    nesting.note_call(layer)
    return Node(layer, args, kwargs, layer._keras_symbolic_outputs(args, kwargs)).outputs
