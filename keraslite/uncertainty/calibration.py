"""What `calibrate` learns about each output, and the predictions that rest on it."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from keraslite.backend import seeds, tree
from keraslite.backend.tensor import Tensor
from keraslite.training.engine import Engine
from keraslite.uncertainty import held_out, readouts, sets
from keraslite.uncertainty.heads import Floats, Head, heads_of
from keraslite.uncertainty.intervals import Intervals, fit_noise
from keraslite.uncertainty.passes import Batch, Feed, Pass
from keraslite.uncertainty.ranks import conformal_rank

# One output's calibration as it is saved: arrays and numbers by name.
Fitted = dict[str, Any]
# What it needs of one batch, in arrays that are joined along their first axis.
Arrays = dict[str, Floats]
# A temperature is one number, so with a large vocabulary one step of each row is enough to fit it.
_TEMPERED_LOGITS_A_ROW = 1024


class Interval(NamedTuple):
    """The two ends of prediction intervals. Each is nested like the model's outputs."""

    lower: Any
    upper: Any


class _Reading:
    """What the model says of one batch. Each part is computed when it is first needed.

    Where `predict` is itself one random sample, the mean of the samples stands in for it.
    """

    def __init__(self, batch: Batch, heads: Sequence[Head | None]) -> None:
        self._batch, self.heads = batch, heads
        self.structure, self.outputs = batch.read(readouts.plain, heads, salts=1)

    @functools.cached_property
    def _summary(self) -> list[list[NDArray[Any]]]:
        tempered, salts = [(head, 1.0) for head in self.heads], self._batch.salts_that_differ
        summary = self._batch.read(readouts.summary, False, tempered, salts=salts)
        return [tree.flatten(summary.mean), tree.flatten(summary.std)]

    def _with_columns(self, position: int, array: NDArray[Any]) -> Floats:
        head = self.heads[position]
        assert head is not None
        return held_out.with_columns(head, self.outputs[position], array)

    def values(self, position: int) -> Floats:
        if self._batch.noise.in_predict:
            return self.mean_and_std(position)[0]
        return self._with_columns(position, self.outputs[position].values)

    def mean_and_std(self, position: int) -> list[Floats]:
        return [self._with_columns(position, part[position]) for part in self._summary]

    def logits(self, position: int) -> Floats:
        if (head := self.heads[position]) and self._batch.noise.in_predict:
            return sets.logits_of(head, self.values(position))
        return self._with_columns(position, self.outputs[position].logits)

    def sampled_logits(self, picks: dict[int, held_out.Picks]) -> dict[int, Floats]:
        """For each output's position, the samples at its picks: (n, draws, samples, classes)."""
        places: list[Tensor | None] = [None] * len(self.heads)
        shapes = {}
        for i, (rows, steps) in picks.items():
            row = self.outputs[i].values[:1]
            numbered = self._with_columns(i, np.arange(row.size).reshape(row.shape))
            chosen = numbered.reshape(-1, numbered.shape[-1])[steps]
            shapes[i] = chosen.shape[1:]
            indices = np.zeros((self._batch.padded_rows, *shapes[i]), np.int32)
            indices[rows[:, 0]] = chosen
            places[i] = Tensor(indices.reshape(len(indices), -1))
        salts = self._batch.salts_that_differ
        found = self._batch.read(readouts.sampled_logits, self.heads, places, salts=salts)
        return {
            i: found[i].reshape(*found[i].shape[:2], *shapes[i])[rows[:, 0]].swapaxes(1, 2)
            for i, (rows, _) in picks.items()
        }

    def like_targets(self, position: int, array: Floats) -> NDArray[np.floating]:
        """The reverse of `values`, in floats of at least 32 bits."""
        values = self.outputs[position].values
        return (array[..., 0] if array.ndim > values.ndim else array).astype(_wide(values.dtype))

    def rounding(self, position: int, centers: Floats) -> Floats:
        """By how much rounding may move the errors of these predictions."""
        resolution = float(np.finfo(_wide(self.outputs[position].values.dtype)).eps)
        return 4 * resolution * np.abs(np.where(np.isfinite(centers), centers, 0))

    def nested(self, items: Iterable[Any]) -> Any:
        return tree.pack_sequence_as(self.structure, items)


def _variances(head: Head, values: Floats, std: Floats) -> Floats:
    """The model's whole variance on each side of its prediction, which scales an interval."""
    return head.variances(values) + np.square(head.center(std))


def _noise_parts(head: Head, mean: Floats, std: Floats) -> Floats:
    """What the total variance is made of: a constant, the samples' own, and the predicted noise."""
    own = np.square(head.center(std))
    return np.stack([np.ones_like(own), own, head.variances(mean).mean(0)])


def _regression_rows(reading: _Reading, position: int, picks: held_out.Picks, y: Floats) -> Arrays:
    head = reading.heads[position]
    assert head is not None
    values, mean, std = map(picks.of, [reading.values(position), *reading.mean_and_std(position)])
    held_out.require_finite(np.stack([values, mean, std]), "The held-out predictions")
    # One step stands for each row, since the choice of a scale needs one error a row.
    centers = head.center(values[:, 0])
    return {
        "errors": y[:, 0] - centers,
        "variances": _variances(head, values[:, 0], std[:, 0]).swapaxes(0, 1),
        "rounding": reading.rounding(position, centers),
        "mean_errors": (y - head.center(mean)).reshape(-1, y.shape[-1]),
        "parts": _noise_parts(head, mean, std).reshape(3, -1, y.shape[-1]).swapaxes(0, 1),
    }


def _class_rows(
    reading: _Reading, targets: dict[int, tuple[held_out.Picks, Any]]
) -> Iterator[tuple[int, Arrays]]:
    """For all the outputs that classify at once, so that the model is sampled only once."""
    fewer = {
        i: picks._replace(steps=picks.steps[:, : max(_TEMPERED_LOGITS_A_ROW // truth.shape[-1], 1)])
        for i, (picks, truth) in targets.items()
    }
    for i, samples in reading.sampled_logits(fewer).items() if targets else ():
        head, (picks, truth), draws = reading.heads[i], targets[i], samples.shape[1]
        assert head is not None
        logits = picks.of(reading.logits(i))
        held_out.require_finite(np.maximum(logits, 0), "The held-out predictions")
        flat = samples.reshape(-1, *samples.shape[2:]).astype(np.float64)
        losses = sets.temperature_losses(head, flat, truth[:, :draws].reshape(-1, truth.shape[-1]))
        yield i, {"odds": sets.true_odds(head, logits, truth), "losses": losses[None] / draws}


def _fitted(head: Head, batches: Sequence[Arrays]) -> Fitted:
    if len({x["errors"].shape[1] for x in batches if "errors" in x}) > 1:
        raise ValueError(
            "The last axis of the outputs differs between batches, but each of its columns is "
            "calibrated on its own. Give steps an axis before it, as in (rows, steps, 1)."
        )
    rows = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    if not (count := len(rows["errors" if head.is_regression else "odds"])):
        raise ValueError("All the held-out targets of an output are masked.")
    fitted = {"head": head._asdict(), "rows": count}
    if not head.is_regression:
        temperature = sets.best_temperature(rows["losses"].sum(0))
        return fitted | {"odds": -np.sort(-rows["odds"], None), "temperature": temperature}
    return fitted | {
        "errors": rows["errors"],
        "variances": rows["variances"].swapaxes(0, 1),
        # A few huge predictions must not widen the intervals of all the others.
        "slack": np.median(rows["rounding"], 0),
        "noise_weights": fit_noise(rows["mean_errors"], rows["parts"].swapaxes(0, 1)),
    }


def fit(engine: Engine, feed: Feed, y: Any, samples: int, seed: int) -> list[Fitted | None]:
    """Each output's calibration on the held-out rows, or None for an output that has no loss."""
    heads: list[Head | None] = []
    generators: list[np.random.Generator] = []

    def work(batch: Batch) -> list[Arrays | None]:
        if not heads:
            heads.extend(heads_of(engine.model, *batch.read(readouts.plain, [], salts=1)))
            generators.extend(seeds.host_generator(seed).spawn(len(heads)))
        reading = _Reading(batch, heads)
        outputs = engine.objective.outputs(reading.structure)
        outputs.scored = [position for position, head in enumerate(heads) if head]
        targets = outputs.targets(batch.data[1])
        weights = outputs.spread(batch.data[2], "sample_weight")
        found: dict[int, Arrays] = {}
        classified = {}
        for i, head in enumerate(heads):
            if head is None:
                continue
            if targets[i] is None:
                raise ValueError(f"`calibrate` needs targets, but has none for {outputs.label(i)}.")
            given = reading.outputs[i], targets[i], weights[i], generators[i]
            picked = held_out.picked_targets(head, *given)
            if head.is_regression:
                found[i] = _regression_rows(reading, i, *picked)
            else:
                classified[i] = picked
        found.update(_class_rows(reading, classified))
        return list(map(found.get, range(len(heads))))

    batches = Pass(engine, samples, seed, shares_noise=True).score(feed, y, work)
    return [head and _fitted(head, x) for head, *x in zip(heads, *batches, strict=True)]


class Calibration:
    """Predicts from `state`, which is plain data: what `fit` gave, and how it sampled."""

    def __init__(self, state: dict[str, Any]) -> None:
        self.state, self._outputs = state, state["outputs"]
        self._heads = [x and Head(**x["head"]) for x in self._outputs]
        self._intervals = {
            i: Intervals(x["errors"], x["variances"], x["slack"], head.kind != "point")
            for i, (head, x) in enumerate(zip(self._heads, self._outputs, strict=True))
            if head and head.is_regression
        }

    def _predict(self, engine: Engine, feed: Feed, work: Callable[[_Reading], Any]) -> Any:
        # The same thinned networks as in `fit`, so that a row's result depends on that row alone.
        run = Pass(engine, self.state["samples"], self.state["seed"], shares_noise=True)
        return run.predict(feed, lambda batch: work(_Reading(batch, self._heads)))

    def intervals(self, engine: Engine, feed: Feed, coverage: float) -> Interval:
        if not self._intervals:
            raise ValueError(
                "predict_interval is for regression, but by its loss this model classifies. "
                "Use predict_set."
            )
        for intervals in self._intervals.values():
            conformal_rank(coverage, len(intervals.errors))

        def work(reading: _Reading) -> Interval:
            ends: list[Any] = [(None, None)] * len(self._heads)
            for i, intervals in self._intervals.items():
                head, values = self._heads[i], reading.values(i)
                variances = _variances(head, values, reading.mean_and_std(i)[1])
                center = head.center(values)
                own_slack = np.maximum(reading.rounding(i, center) - intervals.slack, 0)
                below, above = intervals.reaches(variances, coverage) + own_slack
                ends[i] = [reading.like_targets(i, x) for x in (center - below, center + above)]
            return Interval(*map(reading.nested, zip(*ends, strict=True)))

        result: Interval = self._predict(engine, feed, work)
        return result

    def sets(self, engine: Engine, feed: Feed, coverage: float, allow_empty: bool) -> Any:
        thresholds = {
            i: sets.threshold(x["odds"], x["rows"], coverage)
            for i, x in enumerate(self._outputs)
            if x and "odds" in x
        }
        if not thresholds:
            raise ValueError(
                "predict_set is for classes, but by its loss this model is a regression. Use "
                "predict_interval, or compile with a cross-entropy and call `calibrate` again."
            )

        def work(reading: _Reading) -> Any:
            found: list[Any] = [None] * len(self._heads)
            for i, threshold in thresholds.items():
                head = self._heads[i]
                odds = sets.log_odds(head, reading.logits(i))
                least = (
                    threshold if allow_empty else odds.max(-1, keepdims=True).clip(max=threshold)
                )
                # A NaN rules nothing out.
                found[i] = np.moveaxis(~(odds < least), -1, head.axis)
            return reading.nested(found)

        return self._predict(engine, feed, work)

    @property
    def tempered(self) -> list[tuple[Head | None, float]]:
        """The option of `readouts.summary`."""
        temperatures = [(x or {}).get("temperature", 1.0) for x in self._outputs]
        return list(zip(self._heads, temperatures, strict=True))

    def total_std(self, summary: readouts.Summary) -> Any:
        """The standard deviation of each regression's targets around the samples' mean."""
        means, stds = tree.flatten(summary.mean), tree.flatten(summary.std)
        totals: list[Any] = [None] * len(means)
        for i in self._intervals:
            head, weights = self._heads[i], self._outputs[i]["noise_weights"]
            parts = _noise_parts(head, means[i].astype(float), stds[i].astype(float))
            total = np.sqrt(sum(map(np.multiply, weights, parts)))
            totals[i] = total.astype(means[i].dtype)
        return tree.pack_sequence_as(summary.mean, totals)


def _wide(dtype: np.dtype[Any]) -> type[np.floating]:
    return np.float64 if dtype == np.float64 else np.float32
