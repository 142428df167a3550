"""Monte Carlo dropout: predictions of many thinned networks, and what they say together."""

from typing import Any, NamedTuple

from keraslite import ops
from keraslite.backend import control_flow, phase, seeds, tree
from keraslite.backend.checks import ALL_PASSED
from keraslite.backend.frames import Frame, Mode
from keraslite.backend.tensor import Tensor, as_float, as_tensor, filled
from keraslite.backend.variables import commit
from keraslite.backend.watching import members
from keraslite.ops.reductions import widened
from keraslite.training.data.blocks import map_arrays
from keraslite.training.data.triples import Triple
from keraslite.training.steps import Step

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


class SampleStep(Step):
    """Predicts a batch once for each of `salts`, and gives all the samples or their summary."""

    # Whether the model was found to draw random numbers.
    draws = True

    def __call__(self, data: Triple, *args: Any) -> Any:
        salts, summarizes, from_logits = args
        if summarizes:
            return self._summarize(data, salts, from_logits)
        return control_flow.loop(
            lambda _, salt: ((), self._sample(data, salt)), (), salts, 0, len(salts)
        )[1]

    def _sample(self, data: Triple, salt: Tensor) -> Any:
        """One prediction. Its generators are offset by `salt`, and its assignments are dropped."""
        layers = self.model._flatten_layers()
        generators = [
            seeds.global_generator,
            *(g for layer in layers for g in members(layer, seeds.SeedGenerator)),
        ]
        states = {generator.state: generator.state.read() + salt for generator in generators}
        token = phase.sampling.set(True)
        try:
            with Frame(values=states) as frame:
                outputs = map_arrays(as_tensor, self.call(data))
        finally:
            phase.sampling.reset(token)
        self.draws = any(variable.dtype == "uint64" for variable in frame.writes)
        commit(
            {variable: value for variable, value in frame.writes.items() if variable is ALL_PASSED}
        )
        return outputs

    def _summarize(self, data: Triple, salts: Tensor, from_logits: bool) -> Uncertainty:
        def predictions(salt: Tensor) -> Any:
            outputs = self._sample(data, salt)
            return map_arrays(_probabilities, outputs) if from_logits else outputs

        with Frame(Mode.EAGER if self.model.run_eagerly else Mode.ABSTRACT):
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
