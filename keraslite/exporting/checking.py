"""Comparing an exported file with `predict`, on made-up inputs of several sizes."""

import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from keraslite.backend import tree
from keraslite.backend.contract import is_float
from keraslite.backend.contract.program import ExportError, everything, ordered
from keraslite.backend.variables import commit, snapshot
from keraslite.exporting.signature import Input, Signature
from keraslite.exporting.sizes import Conditions
from keraslite.exporting.tracing import Recording

if TYPE_CHECKING:
    from keraslite.models.model import Model

Arrays: TypeAlias = list[NDArray[Any]]
Runner: TypeAlias = Callable[[Arrays], Arrays]

# The largest difference allowed, as a share of an output's largest value. Rounding in another
# order stays far below it, and a wrong formula far above.
_TOLERANCE, _HALF_PRECISION_TOLERANCE = 1e-3, 5e-2
# What `predict` may refuse is unknown, such as ids past the end of a table. These are tried in
# turn: whether floats have fractions, and the range of whole numbers.
_STYLES = ((True, 0, 8), (False, 0, 8), (True, 0, 2), (False, 0, 2), (False, 1, 2), (False, 0, 1))
_MOST_REFUSED_SIZES = 6
# Rounding can tip a close argmax or threshold, so a difference must show in this many draws.
_DRAWS = 2


class Check:
    """Holds a file, which `run` computes, to the predictions of the model that was recorded."""

    def __init__(
        self, model: "Model", signature: Signature, recording: Recording, run: Runner
    ) -> None:
        self._model, self._signature, self._recording, self._run = model, signature, recording, run
        self._random = np.random.default_rng(0)
        self._styles = list(_STYLES)
        self._refusal: Exception | None = None
        nodes = everything(recording.program.outputs.values())
        is_half = any(is_float(x.dtype) and x.dtype.itemsize == 2 for x in nodes)
        self._tolerance = _HALF_PRECISION_TOLERANCE if is_half else _TOLERANCE
        # For each input, the keys of the lookups that read it.
        self._tokens: dict[str, list[Any]] = {name: [] for name in recording.program.inputs}
        for node in (x for x in nodes if x.op == "lookup"):
            sources = ordered(node.operands, lambda x: x.op == "lookup")
            for name, source in recording.program.inputs.items():
                self._tokens[name] += node.params["keys"].tolist() * (source in sources)

    def require_agreement(self) -> None:
        """Raise an `ExportError` unless the file gives what `predict` does."""
        examples = [x.example.astype(x.dtype) for x in self._inputs if x.example is not None]
        count = 0
        if len(examples) == len(self._inputs) and (expected := self._predict(examples)):
            count += 1
            if difference := self._difference(examples, expected):
                raise ExportError(difference)
        paths, tried = self._recording.paths, list[dict[str, int]]()
        for conditions, turn in itertools.product(paths, range(2 if len(paths) == 1 else 1)):
            fresh = (x for x in self._sizes(conditions, turn) if x not in tried)
            for sizes in itertools.islice(fresh, _MOST_REFUSED_SIZES):
                tried.append(sizes)
                if self._is_checked_at(sizes):
                    count += 1
                    break
        # Where recording raised an error, `predict` must do so too, or else the file be right.
        self._styles = self._styles[:1]
        for conditions in self._recording.dead_ends:
            for sizes in itertools.islice(self._sizes(conditions, 0), 1):
                self._is_checked_at(sizes)
        if not count:
            raise ExportError(
                "The export cannot be checked, since `predict` refused all the inputs that were "
                "made up for it. Pass example arrays as `input_signature`."
            ) from self._refusal

    @property
    def _inputs(self) -> list[Input]:
        return self._signature.inputs

    def _sizes(self, conditions: Conditions, turn: int) -> Iterator[dict[str, int]]:
        maxima = self._recording.program.builder.maxima
        candidates = conditions.candidates(self._signature.symbols, turn)
        return (sizes for sizes in candidates if conditions.hold(sizes, maxima))

    def _is_checked_at(self, sizes: dict[str, int]) -> bool:
        """False if `predict` takes nothing of these sizes."""
        differences = []
        for style in list(self._styles):
            while expected := self._predict(
                arrays := [self._draw(x, sizes, *style) for x in self._inputs]
            ):
                if not (difference := self._difference(arrays, expected)):
                    self._styles.sort(key=style.__ne__)
                    return True
                differences.append(difference)
                if len(differences) == _DRAWS:
                    break
            if differences:
                raise ExportError(differences[0])
        return False

    def _draw(
        self, x: Input, sizes: dict[str, int], fractions: bool, low: int, high: int
    ) -> NDArray[Any]:
        shape = [sizes[size] if isinstance(size, str) else size for size in x.shape]
        tokens = self._tokens[x.name]
        if tokens or x.dtype == object:
            values = self._random.choice(np.array(tokens or [""], object), shape)
            if fractions and values.size > 1:  # The first styles include an unknown token.
                values.flat[0] = "?" if x.dtype == object else 101
            return values.astype(x.dtype)
        if is_float(x.dtype) and fractions:
            return self._random.uniform(-1 if high > 2 else 0, 1, shape).astype(x.dtype)
        return self._random.integers(low, high, shape).astype(x.dtype)

    def _predict(self, arrays: Arrays) -> Arrays | None:
        """The model's outputs, or None if it refuses. Its generators and metrics do not move."""
        before = snapshot([*self._recording.assigned, *self._model.metrics_variables])
        try:
            with np.errstate(all="ignore"):
                outputs = self._model.predict_on_batch(self._signature.nested(arrays))
        except Exception as error:
            self._refusal = self._refusal or error
            return None
        finally:
            commit(before)
        return [np.asarray(x) for x in tree.flatten(outputs) if x is not None]

    def _difference(self, arrays: Arrays, expected: Arrays) -> str | None:
        """How the file's outputs differ from those `expected`, in words."""
        where = f"For inputs of shapes {[x.shape for x in arrays]}"
        try:
            outputs = self._run(arrays)
        except Exception as error:  # A runtime's errors share no other base.
            return f"{where}, the exported file fails to run, so it was not written: {error}"
        names = self._recording.program.outputs
        for name, actual, wanted in zip(names, outputs, expected, strict=True):
            if problem := _mismatch(actual, wanted, self._tolerance):
                return (
                    f"{where}, the exported output {name!r} {problem}, so the file was not "
                    "written. The model may compute something else each time that it is called, "
                    "as it does with Python's or NumPy's random numbers."
                )
        return None


def _mismatch(actual: NDArray[Any], wanted: NDArray[Any], tolerance: float) -> str | None:
    # The file keeps an axis that `predict` drops only because its unknown size is 1.
    if actual.ndim != wanted.ndim:
        actual, wanted = actual.squeeze(), wanted.squeeze()
    if actual.shape != wanted.shape:
        return f"has shape {actual.shape}, but `predict` gives {wanted.shape}"
    if not is_float(wanted.dtype):
        return None if (actual == wanted).all() else "differs from what `predict` gives"
    actual, wanted = actual.astype(float), wanted.astype(float)
    limit = tolerance * np.abs(wanted[np.isfinite(wanted)]).max(initial=1e-3)
    if np.allclose(actual, wanted, rtol=0, atol=limit, equal_nan=True):
        return None
    with np.errstate(invalid="ignore"):
        return f"differs from what `predict` gives by {np.abs(actual - wanted).max():.3g}"
