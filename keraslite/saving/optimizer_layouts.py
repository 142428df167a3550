"""How Keras 3's releases saved an optimizer, where that is not how keraslite does."""

from typing import Any

from keraslite.optimizers import LossScaleOptimizer, Nadam
from keraslite.optimizers.loss_scaling import STEPS_A_DOUBLING
from keraslite.saving import guards, optimizer_state, paths
from keraslite.saving.hdf5 import Stored
from keraslite.saving.plans import Plan

# The loss-scaling wrapper's step count, learning rate, count of good steps and scale.
_WRAPPER_SIZE = 4


def unwrapped(optimizer: Any) -> Any:
    """The config within that of Keras's loss-scaling wrapper, for a model that scales the loss."""
    is_config = isinstance(optimizer, dict) and isinstance(optimizer.get("config"), dict)
    if is_config and "LossScaleOptimizer" in str(optimizer.get("class_name")):
        return optimizer["config"].get("inner_optimizer") or optimizer["config"]["optimizer"]
    return optimizer


def unwrapped_if_automatic(optimizer: Any, model_config: Any) -> Any:
    """`unwrapped`, if the model does the same by itself. Keras's `compile` adds such a wrapper."""
    if (inner := unwrapped(optimizer)) is optimizer:
        return optimizer
    is_usual = optimizer["config"].get("dynamic_growth_steps") == STEPS_A_DOUBLING
    return inner if is_usual and "'mixed_float16'" in repr(model_config) else optimizer


def in_todays_order(
    plan: Plan, model: Any, optimizer: Any, path: str, saved: list[Stored], version: str | None
) -> list[Stored]:
    """The arrays at `path` in the order of `optimizer.variables`.

    `version` is that of the Keras which wrote them, or None if the file does not say.
    """
    if isinstance(optimizer, LossScaleOptimizer):
        own, inner = saved[:_WRAPPER_SIZE], saved[_WRAPPER_SIZE:]
        return own + reordered(model, optimizer.inner_optimizer, inner, version) if inner else []
    if paths.join(path, "inner_optimizer") in plan.store:
        saved = without_loss_scale(plan, model, saved)
    return reordered(model, optimizer, saved, version)


def without_loss_scale(plan: Plan, model: Any, saved: list[Stored]) -> list[Stored]:
    """Give the wrapper's state to the model, and return that of the optimizer within."""
    if len(saved) <= _WRAPPER_SIZE:
        return []  # It was not built yet.
    if (scale := model._keras_engine.loss_scale) is not None:
        plan.add_value(scale.good_steps, saved[2].read())
        plan.add_value(scale.factor, saved[3].read())
    return saved[_WRAPPER_SIZE:]


def reordered(model: Any, optimizer: Any, saved: list[Stored], version: str | None) -> list[Stored]:
    """Until 3.10, a weight's average was beside its accumulator, and Nadam's product came first."""
    shared = optimizer.use_ema + bool(optimizer.gradient_accumulation_steps)
    is_nadam = isinstance(optimizer, Nadam)
    if not (is_nadam or shared == 2) or (version and guards.keras_release(version) >= (3, 10)):
        return saved
    trained = optimizer_state.trained_by(optimizer, model)
    shapes = [variable.shape for variable in optimizer._layout(trained)]
    # A `.weights.h5` file names no release, but its shapes tell.
    if len(shapes) != len(saved) or (not version and shapes == [array.shape for array in saved]):
        return saved
    start = len(optimizer._leading_variables())
    end, arrays = start + shared * len(trained), list(saved)
    if is_nadam:
        arrays.append(arrays.pop(end))
    if shared == 2:
        arrays[start:end] = arrays[start:end:2] + arrays[start + 1 : end : 2]
    return arrays
