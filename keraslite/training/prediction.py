"""Running a step over data and joining its outputs."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keraslite.backend import rows, tree
from keraslite.backend.compilation import jit
from keraslite.backend.tensor import Tensor, as_tensor
from keraslite.backend.variables import transaction
from keraslite.training import sharing
from keraslite.training.batches import Block, map_arrays, signature
from keraslite.training.intake import Intake, length_of
from keraslite.training.runner import Runner, place, to_host
from keraslite.training.sources import NO_BATCH, ArraySource, open_source
from keraslite.training.sweep import Sweep, callback_list
from keraslite.training.triples import Triple


class Predictor(Runner):
    """Runs `step((x, y, sample_weight))` for `model`, and joins what it returns along the rows.

    Keep one for each step function: it holds the compilations.
    """

    def __init__(self, model: Any, step: Callable[[Triple], Any]) -> None:
        # Masks and logits would only be copied out and thrown away.
        super().__init__(model, lambda data: map_arrays(_bare, step(data)))
        self._once = jit(lambda x, y=None, weights=None: self._step((x, y, weights)))

    @property
    def compilations(self) -> int:
        return super().compilations + self._once.compilations

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        callbacks: Any = None,
    ) -> Any:
        model = self._model
        is_quiet = not callbacks and steps is None and verbose in (0, "auto")
        # Arrays of a shape and dtype that needed no preparation last time. For one row, finding
        # that out takes longer than a small model.
        ready: set[Any] = model._memo.get((self, "ready"), set)
        form = (x.shape, x.dtype) if type(x) is np.ndarray and batch_size is None else None
        if is_quiet and form in ready and not model.run_eagerly:
            return to_host(self._once(place(x.copy())), ...)
        # A stream's targets matter only to a step that the user wrote.
        intake = Intake(model, inputs_only=not model._overrides("predict_step"))
        source = open_source(intake, (x, None, None), batch_size, steps)
        if is_quiet and isinstance(source, ArraySource) and source.steps == 1:
            outputs = self.batch(data := source.sample())
            is_unchanged = form and not intake.needs.reads_text and data[0].dtype == x.dtype
            if is_unchanged and _padded_size(len(x)) == len(x):
                ready.add(form)
            return outputs
        callbacks = callback_list(callbacks, model, verbose, epochs=1, steps=source.steps)
        model.stop_predicting = False
        callbacks.on_predict_begin()
        pieces = list(Sweep(model, "predict", self, source, callbacks))
        if not pieces:
            raise ValueError(NO_BATCH)
        callbacks.on_predict_end()
        return map_arrays(_joined, *pieces)

    def batch(self, data: Triple) -> Any:
        """The outputs for one batch, with no loop around the step."""
        if self.is_eager(data):
            with transaction():
                return to_host(self._step(place(data, eager=True)), ...)
        if not self._once.compilations:
            self.output_bytes(data)  # Builds the model under a lock, as threads may race to.
        count = length_of(data)
        padded = _padded_size(count)
        if padded == count or not self.footprint(data):
            return to_host(self._compiled_step(data), ...)
        # A few sizes serve all. Repeating a row, unlike adding zeros, fails no check.
        repeats = np.minimum(np.arange(padded), count - 1)
        return to_host(self._compiled_step(map_arrays(lambda x: x[repeats], data)), slice(count))

    def _compiled_step(self, data: Triple) -> Any:
        # For one row, walking the whole triple costs as much as a layer.
        inputs_only = data[1] is None and data[2] is None
        return self._once(place(data[0])) if inputs_only else self._once(*place(data))

    def advance(self, block: Block, start: int, most: int) -> tuple[int, Any]:
        if block.count > 1 or block.is_share:
            return super().advance(block, start, most)
        return 1, map_arrays(lambda x: x[None], self.batch(block.batch(0).data))

    def output_bytes(self, data: Triple) -> int:
        def measure() -> int:
            outputs = tree.flatten(rows.abstractly(self._step, data)[0])
            return sum(x.size * x.dtype.itemsize for x in outputs if x is not None)

        if self.is_eager(data):
            return 0
        size: int = self._model._memo.get((self, "outputs", signature(data)), measure)
        return size

    def _prove_rows_apart(self, data: Triple) -> rows.Footprint | None:
        self.output_bytes(data)  # The true shapes build the model, and word any error.
        return rows.footprint(self._step, data)


def _padded_size(count: int) -> int:
    devices = sharing.device_count()
    return devices << ((count - 1) // devices).bit_length()


def _bare(output: Any) -> Tensor:
    tensor = as_tensor(output)
    return Tensor(tensor.raw, tensor.backend)


def _joined(*pieces: NDArray[Any]) -> NDArray[Any]:
    """One array from stacks of batches. A scalar for each batch gives a vector."""
    flat = [x.reshape(len(x) * x.shape[1], *x.shape[2:]) if x.ndim > 1 else x for x in pieces]
    shapes = {x.shape[1:] for x in flat}
    if len(shapes) > 1:
        raise ValueError(
            f"The predictions cannot be joined, since their rows have the shapes {sorted(shapes)}. "
            "Pad the batches to one shape, or call predict_on_batch on each."
        )
    return np.concatenate(flat) if len(flat) > 1 else flat[0]
