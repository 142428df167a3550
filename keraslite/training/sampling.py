"""Monte Carlo dropout: predictions of many thinned networks, and what they say together."""

import contextlib
import itertools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from keraslite import arguments, ops
from keraslite.backend import control_flow, phase, seeds, tree
from keraslite.backend.checks import ALL_PASSED
from keraslite.backend.compilation import jit
from keraslite.backend.frames import Frame, Mode
from keraslite.backend.tensor import Tensor, as_float, filled
from keraslite.backend.variables import commit
from keraslite.backend.watching import members
from keraslite.ops.reductions import widened
from keraslite.training.batches import Pace, map_arrays
from keraslite.training.intake import Intake
from keraslite.training.runner import place, to_host
from keraslite.training.sources import NO_BATCH, ArraySource, Epoch, open_source
from keraslite.training.sweep import callback_list

# Every sample passes over all the weights, so a batch must be large enough to be worth that.
DEFAULT_BATCH_SIZE = 256


class Uncertainty(NamedTuple):
    """What the samples of each row say together. Each field is nested like the model's outputs.

    The last two, in nats, are None for an output that is no softmax or sigmoid.
    """

    mean: Any
    std: Any
    # Of the mean prediction: all doubt, whatever its cause.
    entropy: Any
    # The part of it that comes from the samples disagreeing, and that more data would remove.
    mutual_information: Any


def _entropy(p: Tensor, activation: str, axis: int | None) -> Tensor:
    def surprise(p: Tensor) -> Tensor:
        return ops.negative(p * ops.log(ops.where(p > 0, p, 1)))

    return (
        ops.sum(surprise(p), axis)
        if activation == "softmax"
        else ops.add(surprise(p), surprise(1 - p))
    )


class Sampler:
    """Holds a model's compiled sampling functions."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._compiled = {method: jit(method) for method in (self._stack, self._summarize)}
        self._calls = itertools.count()
        self._draws = True

    def samples(self, x: Any, *options: Any) -> Any:
        pieces = self._over_batches(self._stack, x, *options)
        return map_arrays(lambda *parts: np.concatenate(parts, axis=1), *pieces)

    def uncertainty(self, x: Any, from_logits: bool, *options: Any) -> Uncertainty:
        pieces = self._over_batches(self._summarize, x, *options, from_logits=from_logits)
        summary: Uncertainty = map_arrays(lambda *parts: np.concatenate(parts), *pieces)
        return summary

    def _over_batches(
        self,
        method: Callable[..., Any],
        x: Any,
        samples: int,
        batch_size: int | None,
        verbose: Any,
        steps: int | None,
        seed: int | None,
        **options: Any,
    ) -> list[Any]:
        model, samples = self._model, arguments.integer("samples", samples)
        source = open_source(Intake(model), (x, None, None), batch_size, steps)
        if isinstance(source, ArraySource) and batch_size is None and steps is None:
            source = open_source(source.intake, (x, None, None), DEFAULT_BATCH_SIZE, None)
        salts = seeds.host_generator(-1 - next(self._calls) if seed is None else seed)
        run = method if model.run_eagerly else self._compiled[method]
        quiet = verbose == "auto" and source.steps == 1
        progress = callback_list(None, model, 0 if quiet else verbose, epochs=1, steps=source.steps)
        progress.on_predict_begin()
        pieces: list[Any] = []
        with contextlib.closing(source.blocks(Epoch(), Pace())) as blocks:
            for batch in (block.batch(index) for block in blocks for index in range(block.count)):
                keys = Tensor(salts.integers(0, 2**64, samples, np.uint64))
                inputs = place(batch.data[0], model.run_eagerly)
                pieces.append(to_host(run(inputs, keys, **options), ...))
                progress.on_predict_batch_end(len(pieces) - 1, {})
        if not pieces:
            raise ValueError(NO_BATCH)
        progress.on_predict_end()
        if not self._draws:
            warnings.warn(
                f"Model {model.name!r} has no active dropout, so all its samples are equal.",
                stacklevel=4,
            )
        return pieces

    def _sample(self, x: Any, salt: Tensor) -> Any:
        """One prediction. Its generators are offset by `salt`, and its assignments are dropped."""
        layers = self._model._flatten_layers()
        generators = [
            seeds.global_generator,
            *(g for layer in layers for g in members(layer, seeds.SeedGenerator)),
        ]
        states = {generator.state: generator.state.read() + salt for generator in generators}
        token = phase.sampling.set(True)
        try:
            with Frame(values=states) as frame:
                outputs = self._model(x, training=True)
        finally:
            phase.sampling.reset(token)
        self._draws = any(variable.dtype == "uint64" for variable in frame.writes)
        commit(
            {variable: value for variable, value in frame.writes.items() if variable is ALL_PASSED}
        )
        return outputs

    def _stack(self, x: Any, salts: Tensor) -> Any:
        return control_flow.loop(
            lambda _, salt: ((), self._sample(x, salt)), (), salts, 0, len(salts)
        )[1]

    def _summarize(self, x: Any, salts: Tensor, from_logits: bool) -> Uncertainty:
        def predictions(salt: Tensor) -> Any:
            outputs = self._sample(x, salt)
            return map_arrays(_probabilities, outputs) if from_logits else outputs

        with Frame(Mode.EAGER if self._model.run_eagerly else Mode.ABSTRACT):
            example = predictions(salts[0])
            kinds = [y.logits and y.logits[:2] for y in tree.flatten(example)]

            def measures(outputs: Any) -> list[tuple[Tensor, Tensor]]:
                """Each output, and its entropy."""
                values = [widened(as_float(y)) for y in tree.flatten(outputs)]
                return [
                    (y, _entropy(y, *kind) if kind else ops.zeros((), y.dtype))
                    for y, kind in zip(values, kinds, strict=True)
                ]

            specs = [(y.spec, y.spec, entropy.spec) for y, entropy in measures(example)]

        def step(carry: Any, salt: Tensor) -> tuple[Any, None]:
            """Welford's running mean and squared deviation, which cancel no digits."""
            count, totals = carry[0] + 1, []
            for (mean, squares, entropies), (y, entropy) in zip(
                carry[1], measures(predictions(salt)), strict=True
            ):
                moved = mean + (y - mean) / count
                totals.append((moved, squares + (y - mean) * (y - moved), entropies + entropy))
            return (count, totals), None

        start = [tuple(map(filled, triple)) for triple in specs]
        (count, totals), _ = control_flow.loop(step, (0, start), salts, 0, len(salts))
        rows = []
        for (mean, squares, entropies), kind in zip(totals, kinds, strict=True):
            entropy = kind and _entropy(mean, *kind)
            information = kind and ops.relu(entropy - entropies / count)
            rows.append((mean, ops.sqrt(squares / count), entropy, information))
        return Uncertainty(
            *(tree.pack_sequence_as(example, field) for field in zip(*rows, strict=True))
        )


def _probabilities(logits: Tensor) -> Tensor:
    if logits.logits is not None:
        raise ValueError(f"from_logits=True, but the model ends in a {logits.logits[0]}.")
    return ops.sigmoid(logits) if logits.shape[-1] == 1 else ops.softmax(logits)
