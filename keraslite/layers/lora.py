"""Low-rank adaptation (LoRA): training two small factors in place of a layer's large weight."""

from collections.abc import Callable
from typing import Any, NamedTuple

from keraslite import arguments, initializers, ops
from keraslite.backend import dtypes
from keraslite.backend.tensor import Tensor
from keraslite.backend.variables import Variable, assign_together
from keraslite.layers.layer import Layer

_A_INITIALIZER = "he_uniform"


class Adapter(NamedTuple):
    """A frozen weight, and the two factors whose scaled product is added to it."""

    base: Variable
    a: Variable
    b: Variable


class AdaptedWeight:
    """Declares, in a class's body, the weight that LoRA adapts: `kernel = AdaptedWeight()`.

    Until LoRA is enabled the layer's own attribute, a Variable, hides this one. After that, reading
    it gives the frozen weight plus the update, as a tensor.
    """

    def __set_name__(self, owner: "type[LoRALayer]", name: str) -> None:
        owner._keras_adapted_name = name

    def __get__(self, layer: "LoRALayer | None", owner: type) -> Any:
        if layer is None:
            return self
        if not layer.lora_enabled:
            raise AttributeError(
                f"Layer {layer.name!r} has no `{layer._keras_adapted_name}` yet. Call it, or "
                "build it, first."
            )
        return ops.cast(_merged(layer), layer.compute_dtype)


class LoRALayer(Layer):
    """A layer whose output is linear in one large weight, which `enable_lora` can adapt.

    A subclass declares that weight as an `AdaptedWeight`, and applies it with `linear`.
    """

    _keras_adapted_name: str

    def __init__(
        self, *, lora_rank: int | None = None, lora_alpha: float | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.lora_rank = arguments.integer("lora_rank", lora_rank) if lora_rank else None
        self.lora_alpha = lora_alpha

    @property
    def lora_enabled(self) -> bool:
        """Whether the layer has LoRA's factors."""
        return self._keras_frozen_by_lora is not None

    def enable_lora(
        self,
        rank: int,
        lora_alpha: float | None = None,
        a_initializer: Any = _A_INITIALIZER,
        b_initializer: Any = "zeros",
    ) -> None:
        """Freeze the kernel `W`, and compute with `W + lora_alpha / rank * A @ B` from now on.

        `A` and `B` are the new weights `lora_kernel_a` and `lora_kernel_b` (in an Embedding,
        `lora_embeddings_a` and `_b`). They and the bias train whenever the layer is trainable;
        `W` never does. Hu et al., "LoRA: Low-Rank Adaptation of Large Language Models", 2021.

        Args:
            rank: The size of the last axis of `A`, whose other axes are those of `W`, and of the
                first axis of `B`.
            lora_alpha: Scales the update. By default it is `rank`, which makes the scale 1.
            a_initializer: The first value of `A`.
            b_initializer: The first value of `B`. With zeros, the outputs start unchanged.
        """
        if not self.built:
            raise ValueError(
                f"Cannot enable LoRA on layer {self.name!r}, which is not built. Call it or build "
                "it first, or give its constructor a `lora_rank`."
            )
        if self.lora_enabled:
            raise ValueError(f"LoRA is already enabled on layer {self.name!r}.")
        name, rank = self._keras_adapted_name, arguments.integer("rank", rank)
        _check_alpha(lora_alpha)
        _refuse_constraint(self, getattr(self, f"{name}_constraint"))
        base = vars(self).get(name)
        if not isinstance(base, Variable):
            raise ValueError(f"LoRA needs the `{name}` of layer {self.name!r} to be a Variable.")
        # Small updates would be rounded away in 16 bits.
        dtype = dtypes.promote(dtypes.as_dtype(base.dtype), dtypes.FLOAT32).name
        shapes = {"a": (*base.shape[:-1], rank), "b": (rank, base.shape[-1])}
        firsts = {"a": initializers.get(a_initializer), "b": initializers.get(b_initializer)}
        for letter, shape in shapes.items():
            factor = self._keras_add_configured_weight(
                f"lora_{name}_{letter}", shape, name, initializer=firsts[letter], dtype=dtype
            )
            setattr(self, factor.name, factor)
        delattr(self, name)
        vars(self)["lora_rank"], self.lora_alpha = rank, lora_alpha
        self._keras_frozen_by_lora, base.trainable = base, False

    def _keras_finish_build(self) -> None:
        if self.lora_rank and not self.lora_enabled:
            self.enable_lora(self.lora_rank, self.lora_alpha)

    def __setattr__(self, name: str, value: Any) -> None:
        rank = vars(self).get("lora_rank")
        if name == "lora_alpha":
            value = rank if value is None else _check_alpha(value)
        elif name == "lora_rank" and vars(self).get("built") and value != rank:
            raise AttributeError(
                f"Layer {self.name!r} is built, so its `lora_rank` cannot be set. To start LoRA, "
                "call `enable_lora`, once."
            )
        elif rank and name == f"{self._keras_adapted_name}_constraint":
            _refuse_constraint(self, value)
        elif name == self._keras_adapted_name and self.lora_enabled:
            if self.built:
                raise AttributeError(
                    f"LoRA is enabled on {self.name!r}, so `{name}` cannot be set."
                )
            self._keras_frozen_by_lora = None  # A `build` that failed is being run again.
        super().__setattr__(name, value)

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        # A user's constructor may not take these, and its config already has what it was given.
        cls = type(self)
        lists_arguments = cls.get_config is not LoRALayer.get_config
        if self.lora_rank and (lists_arguments or cls.__init__.__module__.startswith("keraslite.")):
            config |= {"lora_rank": self.lora_rank, "lora_alpha": self.lora_alpha}
        return config

    def save_own_variables(self, store: Any) -> None:
        """As in Keras, the file has one weight with the update merged in, and no factors."""
        for position, weight in enumerate(_stored_weights(self)):
            value = _merged(self) if weight is self._keras_frozen_by_lora else weight
            store[str(position)] = value.numpy()

    def load_own_variables(self, store: Any) -> None:
        """The merged weight becomes the frozen one, and the update starts again from zero."""
        weights = _stored_weights(self)
        if len(store) != len(weights):
            raise ValueError(
                f"Layer {self.name!r} has {len(weights)} weights, but the file has {len(store)}."
            )
        assign_together(weights, [store[str(position)] for position in range(len(weights))])
        if self.lora_enabled:
            _, a, b = adapter_of(self)
            b.assign(ops.zeros(b.shape))
            if not a.read().host().any():  # Two factors of zeros would never get a gradient.
                a.assign(initializers.get(_A_INITIALIZER)(a.shape, dtype=a.dtype))


def adapter_of(layer: LoRALayer) -> Adapter:
    """The Variables of a layer on which LoRA is enabled."""
    base, name = layer._keras_frozen_by_lora, layer._keras_adapted_name
    assert base is not None
    return Adapter(base, getattr(layer, f"lora_{name}_a"), getattr(layer, f"lora_{name}_b"))


def linear(
    layer: LoRALayer,
    inputs: Any,
    apply: Callable[[Any, Any], Tensor],
    apply_factors: Callable[[Any, Tensor, Tensor], Tensor] | None = None,
) -> Tensor:
    """`apply(inputs, weight)` for the layer's adapted weight, with LoRA's update if it has one.

    The inputs go through one factor and then the other. Their product, which is as large as the
    weight, is never made, and so neither is its gradient. `apply_factors(inputs, a, b)` does that
    where `apply(inputs, a) @ b` is not it.
    """
    if layer._keras_frozen_by_lora is None:
        return apply(inputs, getattr(layer, layer._keras_adapted_name))
    base, *factors = adapter_of(layer)
    a, b = (ops.cast(factor.read(), layer.compute_dtype) for factor in factors)
    b *= _scale(layer)
    update = apply_factors(inputs, a, b) if apply_factors else ops.matmul(apply(inputs, a), b)
    return ops.add(apply(inputs, base), update)


def _scale(layer: LoRALayer) -> float:
    assert layer.lora_alpha is not None and layer.lora_rank is not None
    return layer.lora_alpha / layer.lora_rank


def _merged(layer: LoRALayer) -> Tensor:
    base, a, b = (variable.read() for variable in adapter_of(layer))
    return ops.cast(base + _scale(layer) * ops.matmul(a, b), base.dtype)


def _stored_weights(layer: LoRALayer) -> list[Variable]:
    factors = set(adapter_of(layer)[1:]) if layer.lora_enabled else set()
    return [weight for weight in layer._keras_own_weights() if weight not in factors]


def _check_alpha(alpha: float | None) -> float | None:
    if alpha is None or type(alpha) is int:
        return alpha
    return arguments.number("lora_alpha", alpha)


def _refuse_constraint(layer: LoRALayer, constraint: object) -> None:
    if constraint is not None:
        raise ValueError(
            f"Layer {layer.name!r} cannot have both LoRA and a "
            f"`{layer._keras_adapted_name}_constraint`, which could not bound LoRA's update."
        )
