"""The part of a layer that owns things: its weights, its sublayers, and whether they train.

Common arguments:
    shape: The weight's shape. None or () makes a scalar.
    initializer: What makes the first value: an initializer, its name, or a function of `shape` and
        `dtype`.
    dtype: By default, the layer's `variable_dtype`.
    trainable: Whether gradients update the weight. If not, `call` may assign it.
    autocast: Whether, under mixed precision, the weight is read in the dtype of the computation.
    regularizer: A penalty on the weight, which is added to the loss.
    constraint: A function that is applied to the weight after each update.
    aggregation: Changes nothing: every device sees one value.
    overwrite_with_gradient, layout: Not supported.
    name: The last part of the weight's `path`.
    store: A mapping from keys, "0", "1" and so on by default, to NumPy arrays.
"""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from keraslite import arguments, constraints, initializers, regularizers
from keraslite.backend import dtypes
from keraslite.backend.contract import is_float
from keraslite.backend.copies import copied
from keraslite.backend.passes import current_pass
from keraslite.backend.seeds import SeedGenerator
from keraslite.backend.variables import Variable, assign_together, snapshot
from keraslite.backend.watching import members, next_serial
from keraslite.mixed_precision import DTypePolicy
from keraslite.serialization import Configurable


class WeightOwner(Configurable):
    """Finds Variables and sublayers among its attributes, also inside lists, dicts and sets."""

    _keras_unwatched = Configurable._keras_unwatched | {
        "_keras_adopted",
        "_keras_frozen_at",
        "_keras_parent_names",
        "_keras_thawed_at",
        "built",
    }

    name: str
    built: bool
    _dtype_policy: DTypePolicy
    _keras_parent_names: tuple[str, ...] = ()
    # The weight in whose place LoRA's factors train. It stays frozen when the layer is thawed.
    _keras_frozen_by_lora: Variable | None = None
    # When it was last thawed. An earlier freezing of a layer around it does not undo that.
    _keras_thawed_at = -1

    def __init__(self, trainable: bool) -> None:
        # Each own Variable, and whether it trains when the layer does.
        self._keras_adopted: dict[Variable, bool] = {}
        self._trainable = bool(trainable)
        # When it was frozen, if that was before its `build`, which may bring more sublayers.
        self._keras_frozen_at = None if trainable else next_serial()

    @property
    def path(self) -> str:
        """The name, after those of the layers within whose `build` or `call` this one was built."""
        return "/".join([*self._keras_parent_names, self.name])

    def add_weight(
        self,
        shape: Any = None,
        initializer: Any = None,
        dtype: Any = None,
        trainable: bool = True,
        autocast: bool = True,
        regularizer: Any = None,
        constraint: Any = None,
        aggregation: str = "none",
        overwrite_with_gradient: bool = False,
        layout: Any = None,
        name: str | None = None,
    ) -> Variable:
        """Create a weight. Floats start as `glorot_uniform` by default, and others as zeros."""
        arguments.refuse(
            "add_weight", overwrite_with_gradient=overwrite_with_gradient, layout=layout
        )
        if isinstance(shape, str):
            raise ValueError(
                f"The first argument of add_weight is the shape. Write name={shape!r}."
            )
        if self.built and current_pass.get() is not None:
            raise ValueError(
                f"Layer {self.name!r} calls add_weight within `call`, which would make a new "
                "weight each time. Create weights in `build` or `__init__`."
            )
        dtype = dtype or self._dtype_policy.variable_dtype
        if initializer is None:
            initializer = "glorot_uniform" if is_float(dtypes.as_dtype(dtype)) else "zeros"
        shape = () if shape is None else shape
        variable = Variable(
            initializers.get(initializer), shape, dtype, trainable, autocast, aggregation, name=name
        )
        variable.regularizer = regularizers.get(regularizer)
        variable.constraint = constraints.get(constraint)
        self._keras_adopt(variable)
        if self.built:  # Compiled steps must find the weight, even if no attribute is set to it.
            self._keras_record_edit("_keras_adopted", variable)
        return variable

    def add_variable(
        self,
        shape: Any,
        initializer: Any,
        dtype: Any = None,
        trainable: bool = True,
        autocast: bool = True,
        regularizer: Any = None,
        constraint: Any = None,
        layout: Any = None,
        name: str | None = None,
    ) -> Variable:
        """Another name for `add_weight`."""
        options = (trainable, autocast, regularizer, constraint)
        return self.add_weight(shape, initializer, dtype, *options, layout=layout, name=name)

    def _keras_add_configured_weight(
        self, name: str, shape: Any, role: str | None = None, **options: Any
    ) -> Variable:
        """`add_weight` with the layer's `<role>_initializer`, `_regularizer` and `_constraint`."""
        for kind in ("initializer", "regularizer", "constraint"):
            options.setdefault(kind, getattr(self, f"{role or name}_{kind}", None))
        weight = self.add_weight(shape, name=name, **options)
        vars(weight)["_keras_role"] = role or name
        return weight

    def _keras_adopt(self, variable: Variable) -> None:
        self._keras_adopted[variable] = variable.trainable
        if variable.path == variable.name:
            variable.path = f"{self.path}/{variable.name}"
        if not self._trainable:
            variable.trainable = False

    def _keras_own_weights(self) -> list[Variable]:
        """In Keras's order: those made trainable, then the others."""
        for variable in members(self, Variable):
            if variable not in self._keras_adopted:
                self._keras_adopt(variable)
        return sorted(self._keras_adopted, key=lambda variable: not self._keras_adopted[variable])

    def _keras_sublayers(self) -> list[Any]:
        return list(dict.fromkeys(members(self, WeightOwner)))

    def _flatten_layers(self, include_self: bool = True) -> list[Self]:
        """This layer and all within it, each once, parents first."""
        found: dict[Any, None] = {}
        pending = [self]
        while pending:
            layer = pending.pop()
            if layer not in found:
                found[layer] = None
                pending.extend(reversed(layer._keras_sublayers()))
        return list(found)[0 if include_self else 1 :]

    @property
    @copied
    def weights(self) -> list[Variable]:
        """The weights of this layer, then those of its sublayers."""
        self._keras_watch()
        return list(
            {w: None for layer in self._flatten_layers() for w in layer._keras_own_weights()}
        )

    @property
    @copied
    def trainable_weights(self) -> list[Variable]:
        """The weights that training changes by their gradients."""
        return [weight for weight in self.weights if weight.trainable and self._trainable]

    @property
    @copied
    def non_trainable_weights(self) -> list[Variable]:
        """The other weights: frozen ones, and statistics."""
        return [weight for weight in self.weights if not (weight.trainable and self._trainable)]

    @property
    @copied
    def variables(self) -> list[Variable]:
        """The weights, and the states of the layers' random generators."""
        layers = self._flatten_layers()
        states = {seed.state: None for layer in layers for seed in members(layer, SeedGenerator)}
        return [*self.weights, *states]

    @property
    @copied
    def trainable_variables(self) -> list[Variable]:
        return self.trainable_weights

    @property
    @copied
    def non_trainable_variables(self) -> list[Variable]:
        trained = set(self.trainable_weights)
        return [variable for variable in self.variables if variable not in trained]

    @property
    def trainable(self) -> bool:
        """Setting it freezes or thaws every layer within, from the next step on."""
        return self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        now = next_serial()
        for layer in self._flatten_layers():
            layer._keras_set_trainable(bool(value), now)

    def _keras_set_trainable(self, value: bool, when: int) -> None:
        """Freeze or thaw this layer alone."""
        for weight in self._keras_own_weights():
            trains = self._keras_adopted[weight] and weight is not self._keras_frozen_by_lora
            weight.trainable = value and trains
        self._trainable, self._keras_thawed_at = value, when if value else -1
        self._keras_frozen_at = None if value or self.built else when
        # Unlike other attributes, this counts even if a step sets it, as that of a GAN may.
        if "_keras_edits" in vars(self):
            self._keras_record_edit("_trainable", value)

    def _keras_pass_freezing_on(self, began: int) -> None:
        """Freeze the sublayers if this layer was frozen unbuilt, unless thawed before `began`."""
        if (when := self._keras_frozen_at) is None:
            return
        within = self._flatten_layers()
        chosen = [layer for layer in within if when < layer._keras_thawed_at < began]
        thawed = {layer for top in chosen for layer in top._flatten_layers()}
        for layer in within:
            if layer._trainable and layer not in thawed:
                layer._keras_set_trainable(False, when)
        self._keras_frozen_at = None if self.built else when

    def get_weights(self) -> list[NDArray[Any]]:
        """NumPy copies of `weights`."""
        return [np.array(value.host()) for value in snapshot(self.weights).values()]

    def set_weights(self, weights: Sequence[Any]) -> None:
        """Assign all of `weights` or, if one does not fit, none.

        Args:
            weights: An array for each of `weights`, in the order of `get_weights`.
        """
        own = self.weights
        if len(own) != len(weights):
            raise ValueError(
                f"Layer {self.name!r} has {len(own)} weights, but received {len(weights)}."
            )
        assign_together(own, map(np.asarray, weights))

    def save_own_variables(self, store: Any) -> None:
        """Put this layer's own weights into a file's dict-like `store`. Override to add more."""
        for position, weight in enumerate(self._keras_own_weights()):
            store[str(position)] = weight.numpy()

    def load_own_variables(self, store: Any) -> None:
        """The inverse of `save_own_variables`."""
        own = self._keras_own_weights()
        if len(store) != len(own):
            raise ValueError(
                f"Layer {self.name!r} has {len(own)} weights, but the file has {len(store)}."
            )
        for position, weight in enumerate(own):
            weight.assign(store[str(position)])

    def count_params(self) -> int:
        """The number of scalars in `weights`."""
        if not self.built:
            raise ValueError(
                f"Layer {self.name!r} has no weights yet. Call it, or build it, first."
            )
        return sum(weight.size for weight in self.weights)
