"""What a compiled step makes of a model's samples. A readout's arrays have the rows first."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from keraslite import ops
from keraslite.backend import control_flow, tree
from keraslite.backend.frames import Frame, Mode
from keraslite.backend.tensor import Tensor, as_float, as_tensor, filled
from keraslite.ops.reductions import widened
from keraslite.training.data.blocks import map_arrays
from keraslite.uncertainty.heads import Head, Output
from keraslite.uncertainty.sampling import Predictor


class Summary(NamedTuple):
    mean: Any
    std: Any
    entropy: Any
    mutual_information: Any


class Uncertainty(Summary):
    """What the samples of each row say together. Each field is nested like the model's outputs.

    Attributes:
        mean, std: The mean and the standard deviation of the samples.
        entropy: That of the mean prediction, in nats: all doubt, whatever its cause. It is None
            for an output that holds no probabilities.
        mutual_information: The part of the entropy that comes from the samples disagreeing, and
            that more data would remove.
        total_std: For a calibrated regression, the standard deviation of the target, noise
            included, and otherwise None. It is not among the four items of the tuple.
    """

    total_std: Any = None

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, total_std={self.total_std!r})"


def plain(
    predictor: Predictor, salts: Tensor, heads: Sequence[Head | None]
) -> tuple[Any, list[Output | None]]:
    """The nesting of `predict`'s outputs, and each of them. With no `heads`, none has logits."""

    def described(y: Any, logits: Any) -> Output:
        activation, axis, _ = y.logits or (None, None, None)
        return Output(y, y._keras_mask, activation, axis, logits)

    outputs = predictor.plain()
    leaves = tree.flatten(outputs)
    pairs = zip(leaves, _class_logits(outputs, heads or [None] * len(leaves)), strict=True)
    return map_arrays(lambda _: 0, outputs), [y if y is None else described(y, z) for y, z in pairs]


def samples(predictor: Predictor, salts: Tensor) -> Any:
    """Arrays of (rows, samples, ...), in which an ensemble's members take turns."""

    def in_turns(*stacks: Tensor) -> Tensor:
        y = ops.moveaxis(ops.stack(stacks, 1), 2, 0)
        return as_tensor(ops.reshape(y, (len(y), len(salts) * len(stacks), *y.shape[3:])))

    def step(_: Any, salt: Tensor) -> Any:
        return (), predictor.sampled(salt)

    return map_arrays(in_turns, *control_flow.loop(step, (), salts, 0, len(salts))[1])


def sampled_logits(
    predictor: Predictor, salts: Tensor, heads: Sequence[Head | None], places: list[Tensor | None]
) -> Any:
    """For each output that classifies, the `samples` of its logits at a few `places` of each row.

    Those are (rows, count), and index a row's flattened logits. All the samples of all the pixels
    of an image would not fit in memory.
    """

    def picked(logits: Any, indices: Tensor) -> Any:
        return ops.take_along_axis(ops.reshape(logits, (len(indices), -1)), indices, 1)

    def sampled(salt: Tensor) -> list[Any]:
        each = (zip(_class_logits(y, heads), places, strict=True) for y in predictor.sampled(salt))
        return [[None if i is None else picked(z, i) for z, i in pairs] for pairs in each]

    return samples(predictor._replace(sampled=sampled), salts)


def _class_logits(outputs: Any, heads: Sequence[Head | None]) -> list[Tensor | None]:
    pairs = zip(tree.flatten(outputs), heads, strict=True)
    return [_logits(y, head) if head and not head.is_regression else None for y, head in pairs]


def _logits(y: Tensor, head: Head) -> Tensor:
    """Those that the activation remembers are exact, even where the probabilities round to 1."""
    if y.logits and y.logits[0] == ("softmax" if head.kind == "classes" else "sigmoid"):
        return widened(y.logits[2])
    p = widened(as_float(y))
    if head.from_logits and not y.logits:
        return p
    limits = np.finfo(p.dtype)
    logits = ops.log(ops.maximum(p, float(limits.tiny)))
    if head.kind == "labels":
        logits -= ops.log(ops.maximum(1 - p, float(limits.epsneg) / 2))
    return as_tensor(logits)


def _probabilities(y: Tensor, head: Head | None, temperature: Any, from_logits: bool) -> Tensor:
    if head and not head.is_regression:
        logits = _logits(y, head) / temperature
        return ops.softmax(logits, head.axis) if head.kind == "classes" else ops.sigmoid(logits)
    if head or not from_logits:
        return y
    if y.logits is not None:
        raise ValueError(f"from_logits=True, but the model ends in a {y.logits[0]}.")
    return ops.sigmoid(y) if y.shape[-1] == 1 else ops.softmax(y)


def _entropy(p: Tensor, activation: str, axis: int | None) -> Tensor:
    def surprise(p: Tensor) -> Tensor:
        return ops.negative(p * ops.log(ops.where(p > 0, p, 1)))

    return (
        ops.sum(surprise(p), axis)
        if activation == "softmax"
        else ops.add(surprise(p), surprise(1 - p))
    )


def summary(
    predictor: Predictor,
    salts: Tensor,
    from_logits: bool = False,
    tempered: Sequence[tuple[Head | None, Any]] = (),
) -> Summary:
    """Running totals of the samples. `tempered` has each output's head and temperature, or none."""

    def predictions(outputs: Any) -> list[Tensor]:
        leaves = tree.flatten(outputs)
        pairs = zip(leaves, tempered or [(None, 1)] * len(leaves), strict=True)
        return [_probabilities(y, *pair, from_logits) for y, pair in pairs]

    with Frame(Mode.EAGER if predictor.is_eager else Mode.ABSTRACT):
        example = predictor.sampled(salts[0])[0]
        kinds = [y.logits and y.logits[:2] for y in predictions(example)]

        def measures(outputs: Any) -> list[tuple[Tensor, Tensor]]:
            """Each output, and its entropy."""
            values = [widened(as_float(y)) for y in predictions(outputs)]
            return [
                (y, _entropy(y, *kind) if kind else ops.zeros((), y.dtype))
                for y, kind in zip(values, kinds, strict=True)
            ]

        specs = [(y.spec, y.spec, entropy.spec) for y, entropy in measures(example)]

    def step(carry: Any, salt: Tensor) -> tuple[Any, None]:
        """Welford's running mean and squared deviation, which cancel no digits."""
        for outputs in predictor.sampled(salt):
            count, totals = carry[0] + 1, []
            for (mean, squares, entropies), (y, entropy) in zip(
                carry[1], measures(outputs), strict=True
            ):
                moved = mean + (y - mean) / count
                totals.append((moved, squares + (y - mean) * (y - moved), entropies + entropy))
            carry = count, totals
        return carry, None

    start = [tuple(map(filled, triple)) for triple in specs]
    (count, totals), _ = control_flow.loop(step, (0, start), salts, 0, len(salts))
    rows = []
    for (mean, squares, entropies), kind in zip(totals, kinds, strict=True):
        entropy = kind and _entropy(mean, *kind)
        information = kind and ops.relu(entropy - entropies / count)
        rows.append((mean, ops.sqrt(squares / count), entropy, information))
    return Summary(*(tree.pack_sequence_as(example, field) for field in zip(*rows, strict=True)))
