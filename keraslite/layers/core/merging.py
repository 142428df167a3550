"""Layers that combine a list of tensors element by element.

Common arguments:
    inputs: A list of the tensors to combine.
    **kwargs: The layer's arguments, such as `name`.
"""

import functools
from typing import Any

from keraslite import ops
from keraslite.backend.tensor import Tensor
from keraslite.hints import Tensors
from keraslite.layers import calls, rules
from keraslite.layers.core.masks import aligned_mask, finite_where_masked
from keraslite.layers.layer import Layer


class Merge(Layer):
    """Takes a list of tensors. Subclasses implement `_keras_merge(inputs)`."""

    supports_masking = True
    # How many inputs the layer takes, if that is fixed.
    _keras_arity: int | None = None

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)

    def _keras_merge(self, inputs: list[Tensor]) -> Any:
        raise NotImplementedError

    def call(self, inputs: Any) -> Any:
        """Combine the tensors into one.

        Args:
            inputs: A list of the tensors to combine.
        """
        listed = isinstance(inputs, list | tuple) and all(isinstance(x, Tensor) for x in inputs)
        if not listed or not inputs or self._keras_arity not in (None, len(inputs)):
            count = self._keras_arity or "one or more"
            raise ValueError(
                f"{type(self).__name__} takes one list of {count} tensors, "
                f"as in layer([a, b]); received shapes {calls.shapes_of(inputs)}."
            )
        return self._keras_merge(list(inputs))


def _raised(x: Tensor, added: int) -> Tensor:
    return ops.expand_dims(x, range(1, added + 1)) if x.ndim else x


class Elementwise(Merge):
    """Broadcasts its inputs. One with fewer axes gains them after the batch axis.

    A step of the output is masked if it is masked in every input.
    """

    def _keras_combine(self, inputs: list[Any], masks: list[Any]) -> Any:
        """Each mask is None, or broadcasts against its input."""
        raise NotImplementedError

    def _keras_merge(self, inputs: list[Tensor]) -> Any:
        rank = max(x.ndim for x in inputs)
        masks = [
            None
            if x._keras_mask is None or rules.MERGES_USE_MASKED_VALUES.binds(self)
            else _raised(aligned_mask(x._keras_mask, x), rank - x.ndim)
            for x in inputs
        ]
        return self._keras_combine([_raised(x, rank - x.ndim) for x in inputs], masks)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        rank = max(x.ndim for x in inputs)
        pairs = zip(mask or (), inputs, strict=False)
        masks = [_raised(one, rank - x.ndim) for one, x in pairs if one is not None]
        strict = rules.MERGES_MASK_WHAT_ANY_INPUT_MASKS.binds(self)
        if len(masks) < (1 if strict else len(inputs)):
            return None
        longest = max(one.ndim for one in masks)
        padded = [ops.expand_dims(one, range(one.ndim, longest)) for one in masks]
        return functools.reduce(ops.logical_and if strict else ops.logical_or, padded)


class Add(Elementwise):
    """The sum of a list of tensors.

    >>> Add()([ops.ones((1, 2)), ops.ones((1, 2))]).tolist()
    [[2.0, 2.0]]
    """

    def _keras_combine(self, inputs: list[Any], masks: list[Any]) -> Any:
        return functools.reduce(ops.add, inputs)


class Subtract(Elementwise):
    """The first of two tensors less the second.

    >>> Subtract()([ops.zeros((1, 2)), ops.ones((1, 2))]).tolist()
    [[-1.0, -1.0]]
    """

    _keras_arity = 2

    def _keras_combine(self, inputs: list[Any], masks: list[Any]) -> Any:
        return ops.subtract(*inputs)


class Average(Elementwise):
    """The mean of a list of tensors.

    >>> Average()([ops.zeros((1, 2)), ops.ones((1, 2))]).tolist()
    [[0.5, 0.5]]
    """

    def _keras_combine(self, inputs: list[Any], masks: list[Any]) -> Any:
        return functools.reduce(ops.add, inputs) / len(inputs)


def _fold_unmasked(combine: Any, inputs: list[Any], masks: list[Any]) -> tuple[Any, Any]:
    """Combine only the unmasked inputs of each step. Also returns where there was one, or None."""
    inputs = list(map(finite_where_masked, inputs, masks))
    result, seen = inputs[0], masks[0]
    for x, mask in zip(inputs[1:], masks[1:], strict=True):
        both = combine(result, x)
        both = both if seen is None else ops.where(seen, both, x)
        result = both if mask is None else ops.where(mask, both, result)
        seen = None if seen is None or mask is None else seen | mask
    return result, seen


class Multiply(Elementwise):
    """The product of a list of tensors. Masked factors are left out, and if all are, it is 0.

    >>> Multiply()([ops.full((1, 2), 2.0), ops.full((1, 2), 3.0)]).tolist()
    [[6.0, 6.0]]
    """

    def _keras_combine(self, inputs: list[Any], masks: list[Any]) -> Any:
        product, seen = _fold_unmasked(ops.multiply, inputs, masks)
        return product if seen is None else ops.where(seen, product, 0)


class Maximum(Elementwise):
    """The largest of a list of tensors, leaving out masked steps.

    >>> Maximum()([ops.zeros((1, 2)), ops.ones((1, 2))]).tolist()
    [[1.0, 1.0]]
    """

    def _keras_combine(self, inputs: list[Any], masks: list[Any]) -> Any:
        return _fold_unmasked(ops.maximum, inputs, masks)[0]


class Minimum(Elementwise):
    """The smallest of a list of tensors, leaving out masked steps.

    >>> Minimum()([ops.zeros((1, 2)), ops.ones((1, 2))]).tolist()
    [[0.0, 0.0]]
    """

    def _keras_combine(self, inputs: list[Any], masks: list[Any]) -> Any:
        return _fold_unmasked(ops.minimum, inputs, masks)[0]


def add(inputs: Any, **kwargs: Any) -> Tensors:
    """`Add(**kwargs)(inputs)`."""
    return Add(**kwargs)(inputs)


def subtract(inputs: Any, **kwargs: Any) -> Tensors:
    """`Subtract(**kwargs)(inputs)`."""
    return Subtract(**kwargs)(inputs)


def average(inputs: Any, **kwargs: Any) -> Tensors:
    """`Average(**kwargs)(inputs)`."""
    return Average(**kwargs)(inputs)


def multiply(inputs: Any, **kwargs: Any) -> Tensors:
    """`Multiply(**kwargs)(inputs)`."""
    return Multiply(**kwargs)(inputs)


def maximum(inputs: Any, **kwargs: Any) -> Tensors:
    """`Maximum(**kwargs)(inputs)`."""
    return Maximum(**kwargs)(inputs)


def minimum(inputs: Any, **kwargs: Any) -> Tensors:
    """`Minimum(**kwargs)(inputs)`."""
    return Minimum(**kwargs)(inputs)
