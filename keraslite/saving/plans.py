"""Loading weights all at once or not at all."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from keraslite.backend import dtypes
from keraslite.backend.tensor import Tensor
from keraslite.backend.variables import Variable, commit, transaction
from keraslite.saving.guards import ModelFileError
from keraslite.saving.hdf5 import Store, Stored


class Plan:
    """What each Variable will be given, and what does not fit. Nothing changes until `apply`."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.mismatches: list[str] = []
        self._sources: dict[Variable, Stored] = {}
        self._hooks: list[tuple[Any, Callable[[], None]]] = []
        self._cautions: list[str] = []

    def differences(self, variables: Sequence[Variable], saved: Sequence[Stored]) -> list[str]:
        own, shapes = [variable.shape for variable in variables], [array.shape for array in saved]
        if len(own) != len(shapes):
            return [f"{len(own)} weights {own!s:.200}; the file has {len(shapes)} {shapes!s:.200}"]
        return [
            f"{variable.name!r} of shape {variable.shape}; the file has {shape}"
            for variable, shape in zip(variables, shapes, strict=True)
            if variable.shape != shape
        ]

    def add_layer(self, layer: Any, variables: Sequence[Variable], saved: Sequence[Stored]) -> None:
        """Load these arrays into these weights of `layer`, if all of them fit."""
        found = self.differences(variables, saved)
        self.mismatches += [f"Layer {layer.name!r} has {difference}." for difference in found]
        if not found:
            self._sources.update(zip(variables, saved, strict=True))

    def add_optimizer(
        self, optimizer: Any, variables: Sequence[Variable], saved: Sequence[Stored]
    ) -> None:
        """Weights are of use without the optimizer's state, so a misfit there is only a warning."""
        found = self.differences(variables, saved)
        if len(saved) <= 2 and found and not any(a.shape for a in saved):
            return  # Without slots, as before a first step, there is nothing to lose.
        if found:
            self.skip_optimizer(optimizer, f"it has {found[0]}")
        else:
            self._sources.update(zip(variables, saved, strict=True))

    def skip_optimizer(self, optimizer: Any, reason: str) -> None:
        self._cautions.append(
            f"The saved state of the optimizer {optimizer.name!r} was not loaded, since {reason}."
        )

    def add_value(self, variable: Variable, value: NDArray[Any]) -> None:
        """Load a value that only some models have a place for."""
        if value.shape == variable.shape:
            self._sources[variable] = Stored(value.shape, lambda: value)

    def add_hook(self, owner: Any, hook: Callable[[], None]) -> None:
        """Run code that changes `owner`. On a failure, its attributes are put back."""
        self._hooks.append((owner, hook))

    def apply(self, skip_mismatch: bool = False) -> set[Variable]:
        """Returns the Variables that were assigned."""
        before = [(owner, dict(vars(owner))) for owner, _ in self._hooks]
        try:
            with transaction() as frame:
                if skip_mismatch or not self.mismatches:
                    commit({v: _as_value(a.read(), v) for v, a in self._sources.items()})
                    self._run_hooks()
                self._report(skip_mismatch)
        except BaseException:
            for owner, attributes in before:
                owner.__dict__ = attributes
            raise
        return set(frame.writes)

    def _run_hooks(self) -> None:
        for owner, hook in self._hooks:
            try:
                hook()
            except ModelFileError:
                raise
            except (ValueError, KeyError, OSError) as error:
                self.mismatches.append(f"Layer {owner.name!r} could not load its state: {error!r}")

    def _report(self, skip_mismatch: bool) -> None:
        listing = "".join(f"\n- {mismatch}" for mismatch in self.mismatches)
        if listing and not skip_mismatch:
            raise ModelFileError(
                f"The weights do not match the model, so none was loaded. Mismatches:{listing}"
            )
        if listing:
            warnings.warn(f"Skipped weights that do not match the model:{listing}", stacklevel=6)
        for caution in self._cautions:
            warnings.warn(caution, stacklevel=6)


def _as_value(array: NDArray[Any], variable: Variable) -> Tensor:
    dtype = dtypes.as_dtype(variable.dtype)
    ready = array.dtype == dtype and array.flags.c_contiguous
    return Tensor(array if ready else dtypes.to_array(array, dtype))


class Arrays(Mapping[str, NDArray[Any]]):
    """The `store` that a layer's own `load_own_variables` is given."""

    def __init__(self, saved: Mapping[str, Stored]) -> None:
        self._saved = saved

    def __getitem__(self, key: str) -> NDArray[Any]:
        return self._saved[key].read()

    def __iter__(self) -> Iterator[str]:
        return iter(self._saved)

    def __len__(self) -> int:
        return len(self._saved)
