"""Comparing an exported file with `predict`, on made-up inputs of several sizes."""

import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from keraslite.backend import tree
from keraslite.backend.contract import is_float
from keraslite.backend.contract.program import ExportError, Node, everything, ordered
from keraslite.backend.variables import commit, snapshot
from keraslite.exporting.signature import Input, Signature
from keraslite.exporting.sizes import Conditions, long_sizes
from keraslite.exporting.tracing import Recording

if TYPE_CHECKING:
    from keraslite.models.model import Model

Arrays: TypeAlias = list[NDArray[Any]]
Runner: TypeAlias = Callable[[Arrays], Arrays]
Sizes: TypeAlias = dict[str, int]
Style: TypeAlias = tuple[bool, int, int]

# The largest difference allowed, as a share of an output's largest value. Rounding in another
# order stays far below it, and a wrong formula far above.
_TOLERANCE, _HALF_PRECISION_TOLERANCE = 1e-3, 5e-2
# What `predict` may refuse is unknown, such as ids past the end of a table. These are tried in
# turn: whether floats have fractions, and the range of whole numbers.
_STYLES = ((True, 0, 8), (False, 0, 8), (True, 0, 2), (False, 0, 2), (False, 1, 2), (False, 0, 1))
_MOST_REFUSED_SIZES = 6
# Rounding can tip a close argmax or threshold, so a difference must show in this many draws.
_DRAWS = 2
# In a large output, such as a segmentation or a ranking, it always tips a few. These are the shares
# of such an output's elements that may differ.
_TIPPED_SHARE, _HALF_PRECISION_TIPPED_SHARE = 0.01, 0.05
_DECISIONS = ("argmax", "argsort", "less", "less_equal", "floor", "round", "sign", "cast")


class Check:
    """Holds a file, which `run` computes, to the predictions of the model that was recorded."""

    def __init__(
        self, model: "Model", signature: Signature, recording: Recording, run: Runner
    ) -> None:
        self._model, self._signature, self._recording, self._run = model, signature, recording, run
        self._random = np.random.default_rng(0)
        self._styles = list(_STYLES)
        self._tried: list[Sizes] = []
        self._met_nan = False
        self._refusal: Exception | None = None
        nodes = everything(recording.program.outputs.values())
        is_half = any(is_float(x.dtype) and x.dtype.itemsize == 2 for x in nodes)
        self._tolerance = _HALF_PRECISION_TOLERANCE if is_half else _TOLERANCE
        share = _HALF_PRECISION_TIPPED_SHARE if is_half else _TIPPED_SHARE
        self._tipped_shares = {
            name: share if _decides_by_floats(output) else 0
            for name, output in recording.program.outputs.items()
        }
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
        paths, symbols = self._recording.paths, self._signature.symbols
        turns = list(itertools.product(paths, range(2 if len(paths) == 1 else 1)))
        count += sum(self._is_checked(x, x.candidates(symbols, turn)) for x, turn in turns)
        # Long inputs can take much time and memory, so they are the last resort.
        count = count or sum(self._is_checked(x, long_sizes(symbols, turn)) for x, turn in turns)
        # Where recording raised an error, `predict` must do so too, or else the file be right.
        self._styles = self._styles[:1]
        for conditions in self._recording.dead_ends:
            candidates = conditions.candidates(symbols, 0)
            for sizes in itertools.islice(self._fitting(conditions, candidates), 1):
                self._is_checked_at(sizes)
        if not count:
            raise ExportError(
                "The export cannot be checked, since `predict` refused all the inputs that were "
                "made up for it. Pass example arrays as `input_signature`."
            ) from self._refusal

    @property
    def _inputs(self) -> list[Input]:
        return self._signature.inputs

    def _fitting(self, conditions: Conditions, candidates: Iterator[Sizes]) -> Iterator[Sizes]:
        maxima = self._recording.program.builder.maxima
        return (sizes for sizes in candidates if conditions.hold(sizes, maxima))

    def _is_checked(self, conditions: Conditions, candidates: Iterator[Sizes]) -> bool:
        """Compare at the first new sizes that `predict` takes. False if there are none."""
        fresh = (x for x in self._fitting(conditions, candidates) if x not in self._tried)
        for sizes in itertools.islice(fresh, _MOST_REFUSED_SIZES):
            self._tried.append(sizes)
            if self._is_checked_at(sizes):
                return True
        return False

    def _is_checked_at(self, sizes: Sizes) -> bool:
        """False if `predict` takes nothing of these sizes."""
        # NaN means that the inputs were outside the model's domain, as negative ones are for a
        # logarithm. That shows little, and runtimes pass it on in their own ways.
        self._met_nan = False
        for takes_nan in (False, True):
            for style in list(self._styles):
                if self._is_checked_with(sizes, style, takes_nan):
                    self._styles.sort(key=style.__ne__)
                    return True
            if not self._met_nan:
                break
        return False

    def _is_checked_with(self, sizes: Sizes, style: Style, takes_nan: bool) -> bool:
        differences = []
        for _ in range(_DRAWS):
            arrays = [self._draw(x, sizes, *style) for x in self._inputs]
            if not (expected := self._predict(arrays)):
                break
            if not takes_nan and any(is_float(y.dtype) and np.isnan(y).any() for y in expected):
                self._met_nan = True
                break
            if not (difference := self._difference(arrays, expected)):
                return True
            differences.append(difference)
        if differences:
            raise ExportError(differences[0])
        return False

    def _draw(self, x: Input, sizes: Sizes, fractions: bool, low: int, high: int) -> NDArray[Any]:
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
            if problem := _mismatch(actual, wanted, self._tolerance, self._tipped_shares[name]):
                return (
                    f"{where}, the exported output {name!r} {problem}, so the file was not "
                    "written. The model may compute something else each time that it is called, "
                    "as it does with Python's or NumPy's random numbers."
                )
        return None


def _decides_by_floats(output: Node) -> bool:
    """Whether a small change in some float can make `output` jump."""
    return any(
        node.op in _DECISIONS
        and is_float(node.operands[0].dtype)
        and not (node.op == "cast" and is_float(node.dtype))
        for node in everything([output])
    )


def _mismatch(
    actual: NDArray[Any], wanted: NDArray[Any], tolerance: float, tipped_share: float
) -> str | None:
    # The file keeps an axis that `predict` drops only because its unknown size is 1.
    if actual.ndim != wanted.ndim:
        actual, wanted = actual.squeeze(), wanted.squeeze()
    if actual.shape != wanted.shape:
        return f"has shape {actual.shape}, but `predict` gives {wanted.shape}"
    is_discrete = not is_float(wanted.dtype) or (wanted == np.round(wanted)).all()
    if is_discrete and np.count_nonzero(actual != wanted) <= tipped_share * wanted.size:
        return None
    if not is_float(wanted.dtype):
        return "differs from what `predict` gives"
    actual, wanted = actual.astype(float), wanted.astype(float)
    limit = tolerance * np.abs(wanted[np.isfinite(wanted)]).max(initial=1e-3)
    if np.allclose(actual, wanted, rtol=0, atol=limit, equal_nan=True):
        return None
    if (np.isnan(actual) != np.isnan(wanted)).any():
        return "has NaN in other places than `predict` has"
    with np.errstate(invalid="ignore"):
        return f"differs from what `predict` gives by {np.nanmax(np.abs(actual - wanted)):.3g}"
