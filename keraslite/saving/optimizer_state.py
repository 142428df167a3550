"""An optimizer's state in a file: its Variables, and what Keras's layout has no place for."""

from collections.abc import Sequence
from typing import Any

from keraslite.backend.variables import Variable
from keraslite.optimizers import LossScaleOptimizer, Optimizer
from keraslite.saving.hdf5 import Stored
from keraslite.saving.plans import Plan
from keraslite.serialization.registry import family_of

# These attributes say how an optimizer was made, not how it takes its next step.
_NOT_SETTINGS = ("name", "built", "initial_accumulator_value")


def _is_main(optimizer: Optimizer, model: Any) -> bool:
    main = getattr(model, "optimizer", None)
    return optimizer is main or optimizer is getattr(main, "inner_optimizer", None)


def trained_by(optimizer: Optimizer, model: Any) -> list[Variable]:
    """The weights whose slots a file holds. Keras expects those that are trainable now."""
    is_main = _is_main(optimizer, model)
    return list(model.trainable_variables if is_main else optimizer._trainable_variables)


def variables_of(optimizer: Optimizer, model: Any) -> list[Variable]:
    """The Variables that a file holds for `optimizer`, in Keras's order."""
    if not optimizer.built:
        return optimizer.variables
    return optimizer._layout(trained_by(optimizer, model))


def _rules(optimizer: Optimizer) -> list[str]:
    """The built-in classes whose slots `optimizer` has, the nearest first."""
    return [cls.__name__ for cls in type(optimizer).__mro__ if family_of(cls) == "optimizers"]


def _settings(optimizer: Optimizer) -> dict[str, Any]:
    return {
        name: value
        for name, value in dict(vars(optimizer)).items()
        if not name.startswith("_") and name not in _NOT_SETTINGS
        if isinstance(value, bool | int | float | str | None)
    }


def _frozen_slots(
    optimizer: Optimizer, known: Sequence[Variable], trained: Sequence[Variable]
) -> list[Variable]:
    """The slots of those `known` weights that are not `trained` now."""
    in_layout = set(optimizer._layout(trained))
    return [variable for variable in optimizer._layout(known) if variable not in in_layout]


def details(optimizer: Optimizer, model: Any, positions: dict[Variable, int]) -> dict[str, Any]:
    """All that resuming needs besides `variables_of`. `positions` are those in `model.weights`."""
    spared, patterns = optimizer._keras_undecayed
    found: dict[str, Any] = {
        "rule": _rules(optimizer)[0],
        "settings": _settings(optimizer),
        "undecayed_weights": sorted(positions[x] for x in spared if x in positions),
        "undecayed_names": [getattr(pattern, "pattern", pattern) for pattern in patterns],
    }
    known, trained = optimizer._trainable_variables, trained_by(optimizer, model)
    if set(known) - set(trained) and set(known) <= positions.keys():
        found["known_weights"] = [positions[weight] for weight in known]
        found["frozen_slots"] = [x.read().host() for x in _frozen_slots(optimizer, known, trained)]
    return found


def _weights_at(positions: list[int] | None, model: Any) -> list[Variable] | None:
    """None if the file does not say which weights, or if the model has fewer."""
    weights = model.weights
    if positions is None or max(positions, default=-1) >= len(weights):
        return None
    return [weights[position] for position in positions]


def _restore_settings(optimizer: Optimizer, model: Any, saved: dict[str, Any]) -> None:
    present = _settings(optimizer)
    changed = {
        name: value
        for name, value in saved["settings"].items()
        if name in present and present[name] != value
    }
    # Those that are switched off come first, since two kinds of clipping exclude each other.
    for name in sorted(changed, key=lambda name: changed[name] is not None):
        setattr(optimizer, name, changed[name])
    spared = _weights_at(saved["undecayed_weights"], model)
    if spared or saved["undecayed_names"]:
        optimizer.exclude_from_weight_decay(spared, saved["undecayed_names"])


def match(
    plan: Plan,
    model: Any,
    optimizer: Optimizer,
    saved: list[Stored],
    positions: list[int] | None,
    about: dict[str, Any],
    resuming: bool,
) -> None:
    """Add to `plan` the state of `optimizer`, which is built first if the state fits it.

    `positions` and `about` are what keraslite's own files add: the weights that the slots belong
    to, and the `details`. `resuming` says that `model` is the one that was saved.
    """
    has_slots, is_main = (
        len(saved) > (4 if isinstance(optimizer, LossScaleOptimizer) else 2),
        _is_main(optimizer, model),
    )

    def skip(reason: str) -> None:
        if has_slots:  # Without any, as before a first step, there is nothing to lose.
            plan.skip_optimizer(optimizer, reason)

    if about and about["rule"] not in _rules(optimizer):
        return skip(f"the file has that of {about['rule']}")
    if plan.mismatches and not optimizer.built:
        return skip("it belongs to other weights")
    resuming = resuming and not plan.mismatches
    if resuming and about:
        _restore_settings(optimizer, model, about)
    # Where other layers are frozen than in the file, a new run begins, and its optimizer too.
    trained = _weights_at(positions, model) if resuming or not is_main else None
    if trained is None and (is_main or optimizer.built):
        trained = trained_by(optimizer, model)
    if trained is None:
        return skip("the file does not say which weights it trains. Call its `build` first")
    has_stepped = bool(saved) and not saved[0].shape and bool(saved[0].read())
    if not (optimizer.built or has_slots or has_stepped):
        return
    if not resuming and (misfits := plan.differences(optimizer._layout(trained), saved)):
        return skip(f"it has {misfits[0]}")
    plan.add_optimizer(optimizer, optimizer.variables_for(trained), saved)
    if resuming and (known := _weights_at(about.get("known_weights"), model)):
        optimizer.build(known)
        slots = _frozen_slots(optimizer, known, trained)
        for slot, value in zip(slots, about["frozen_slots"], strict=False):
            plan.add_value(slot, value)
