"""JAX code as a layer."""

import inspect
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from keraslite import arguments
from keraslite.backend.contract import Arrays, Spec, is_float
from keraslite.backend.contract.extras import Nested
from keraslite.backend.frames import Mode, mode
from keraslite.backend.packing import pack, unwrap, wrap
from keraslite.backend.seeds import SeedGenerator
from keraslite.backend.selection import active
from keraslite.backend.tensor import Tensor, as_tensor, is_array
from keraslite.backend.variables import Variable
from keraslite.layers import calls
from keraslite.layers.layer import Layer


class JaxLayer(Layer):
    """Calls a function that is written in JAX, and trains its parameters. It needs that backend.

    Each function takes, in any order, those of the names below that it needs. A saved model holds
    the functions' names, so register them with `saving.register_keras_serializable()`. If
    `params` or `state` are given, the file opens only with `load_weights`.

    Args:
        call_fn: A function of `inputs`, and perhaps of `params`, `state`, `training` and `rng`,
            which is a key in training and otherwise None. It returns the outputs or, if it takes
            `state`, the pair of the outputs and the new state.
        init_fn: A function of `inputs`, and perhaps of `rng` and `training`, that returns the
            first `params` or, if `call_fn` takes `state`, the pair `(params, state)`.
        params: In place of `init_fn`, a pytree of arrays that become trainable weights.
        state: In place of `init_fn`, a pytree of arrays that become non-trainable weights.
        seed: The seed of the keys that the functions receive.
        native_serialization_platforms: Not supported: it is for export to TensorFlow.
    """

    _keras_config_omits = ("params", "state", "seed")

    def __init__(
        self,
        call_fn: Callable[..., Nested],
        init_fn: Callable[..., Nested] | None = None,
        params: Nested = None,
        state: Nested = None,
        seed: int | None = None,
        native_serialization_platforms: None = None,
        **kwargs: Any,
    ) -> None:
        active().jax_code()
        arguments.refuse("JaxLayer", native_serialization_platforms=native_serialization_platforms)
        super().__init__(**kwargs)
        self.call_fn, self.init_fn, self.seed = call_fn, init_fn, seed
        self.native_serialization_platforms = None
        taken = _argument_names("call_fn", call_fn, "params", "state")
        if init_fn is not None:
            _argument_names("init_fn", init_fn)
        elif params is None and state is None and {"params", "state"} & {*taken}:
            raise ValueError(
                "`call_fn` takes `params` or `state`, so JaxLayer needs `init_fn`, or their values."
                " A config holds no values: to open a file of such a model, build the model in code"
                " and call `load_weights` on the file."
            )
        self.seed_generator = SeedGenerator(seed) if "rng" in taken else None
        self.params, self.state = _as_weights(self, params, True), _as_weights(self, state, False)
        self.built = params is not None or state is not None

    def build(self, input_shape: Any) -> None:
        taken = calls.signature_of(self.call_fn).names
        if self.init_fn is None or self.weights or not {"params", "state"} & {*taken}:
            return
        code, init_fn = active().jax_code(), self.init_fn
        ones, layout = pack(
            calls.map_shapes(
                lambda shape: np.ones([1 if n is None else n for n in shape], self.variable_dtype),
                input_shape,
            )
        )
        key = code.key(*unwrap([SeedGenerator(self.seed).next()]))
        (made,) = code.run(
            lambda xs: [_invoke(init_fn, inputs=layout.fill(xs), rng=key, training=True)],
            unwrap(ones),
        )
        params, state = _pair(made, "init_fn") if "state" in taken else (made, None)
        self.params, self.state = _as_weights(self, params, True), _as_weights(self, state, False)

    def call(self, inputs: Any, training: bool = False) -> Any:
        code, generator = active().jax_code(), self.seed_generator
        word = generator.next() if generator and training else None
        tensors, fill = _flattened({"inputs": inputs, "params": self.params, "state": self.state})
        takes_state, fillers = "state" in calls.signature_of(self.call_fn).names, []

        def on_arrays(arrays: Arrays) -> Arrays:
            key = None if word is None else code.key(arrays.pop())
            result = _invoke(self.call_fn, **fill(arrays), rng=key, training=training)
            outputs, fill_result = _flattened(_pair(result, "call_fn") if takes_state else result)
            fillers.append(fill_result)
            return outputs

        operands = [*map(as_tensor, tensors), *([] if word is None else [word])]
        if mode() is Mode.ABSTRACT:
            # JAX needs real sizes. Asking for them also tells that rows may mix in there.
            given = [Spec(tuple(map(operator.index, x.shape)), x.dtype) for x in operands]
            outputs = list(map(Tensor, code.specs(on_arrays, given)))
        else:
            outputs = wrap(code.run(on_arrays, unwrap(operands)))
        result = fillers[-1](outputs)
        if not takes_state:
            return result
        code.map(_assign, self.state, result[1])
        return result[0]


def _argument_names(role: str, function: Callable[..., Nested], *more: str) -> list[str]:
    allowed, names = ["inputs", "rng", "training", *more], [*inspect.signature(function).parameters]
    if "inputs" not in names or not set(names) <= set(allowed):
        raise ValueError(
            f"`{role}` must take `inputs`, and may take {allowed[1:]}; its arguments are {names}."
        )
    return names


def _invoke(function: Callable[..., Nested], **offered: Nested) -> Nested:
    return function(**{name: offered[name] for name in calls.signature_of(function).names})


def _pair(result: Nested, role: str) -> tuple[Nested, Nested]:
    if not (isinstance(result, tuple | list) and len(result) == 2):
        raise TypeError(
            f"`call_fn` takes `state`, so `{role}` must return a pair whose second item is the "
            f"state; it returned {result!r:.80}."
        )
    return result[0], result[1]


def _holds_numbers(leaf: object) -> bool:
    return is_array(leaf) or active().is_traced(leaf)


def _flattened(pytree: Nested) -> tuple[Arrays, Callable[[Arrays], Nested]]:
    """The arrays within `pytree`, and a function that puts others in their places."""
    code, found = active().jax_code(), []
    code.map(lambda leaf: found.append(leaf) if _holds_numbers(leaf) else None, pytree)

    def fill(arrays: Arrays) -> Nested:
        supply = iter(arrays)
        return code.map(lambda leaf: next(supply) if _holds_numbers(leaf) else leaf, pytree)

    return found, fill


def _as_weights(layer: JaxLayer, values: Nested, trainable: bool) -> Nested:
    def weight(value: object) -> object:
        if isinstance(value, Variable):
            layer._keras_adopt(value)
        if isinstance(value, Variable) or not (is_array(value) or isinstance(value, int | float)):
            return value
        array = np.asarray(value)
        is_real = is_float(array.dtype)
        dtype = layer.variable_dtype if is_real else as_tensor(value).dtype
        return layer.add_weight(
            array.shape, lambda shape, dtype: array, dtype, trainable and is_real
        )

    return active().jax_code().map(weight, values)


def _assign(variable: object, value: Nested) -> None:
    if isinstance(variable, Variable):
        variable.assign(value)
