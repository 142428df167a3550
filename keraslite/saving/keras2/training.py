"""Keras 2's training configs, and the state of its optimizers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keraslite import ops
from keraslite.backend.tensor import Tensor, as_tensor
from keraslite.optimizers import Nadam
from keraslite.optimizers.rules import with_shared_arguments
from keraslite.saving import optimizer_layouts
from keraslite.saving.hdf5 import Stored
from keraslite.saving.plans import Plan
from keraslite.serialization import register_keras_serializable, registry

_PASSED_ON = ("loss", "loss_weights", "metrics", "weighted_metrics")
# After so many steps, the product of Nadam's momenta is zero in any dtype.
_STEPS_TO_VANISH = 1 << 20
# Keras 3 keeps each weight's first two slots side by side in these.
_PAIRED_SLOTS = ("Adam", "AdamW", "Adamax", "Adadelta", "Nadam", "Keras2Nadam")


@register_keras_serializable("keraslite")
class Keras2Nadam(Nadam):
    """Nadam as it was until Keras 2.11, whose momentum's warm-up is slowed by `schedule_decay`."""

    @with_shared_arguments
    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        schedule_decay: float = 0.004,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, beta_1, beta_2, epsilon, **kwargs)
        self.schedule_decay = schedule_decay

    def _momentum_at(self, step: Tensor) -> Tensor:
        return super()._momentum_at(ops.multiply(step, self.schedule_decay))


def compile_config(saved: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `compile`, as Keras 3 saves them."""
    config = {key: _objective(saved.get(key)) for key in _PASSED_ON}
    for key in ("metrics", "weighted_metrics"):
        listed = config[key]
        # One list for each output.
        if isinstance(listed, list) and len(listed) == 1 and isinstance(listed[0], list):
            config[key] = listed = listed[0]
        if isinstance(listed, list) and not any(listed):
            config[key] = None
    return config | {"optimizer": _optimizer(saved.get("optimizer_config") or saved["optimizer"])}


def _optimizer(entry: Any) -> Any:
    if isinstance(entry := optimizer_layouts.unwrapped(entry), str):
        return entry
    kind, config = entry["class_name"], dict(entry["config"])
    if registry.get_registered_object(entry.get("registered_name") or kind):
        return entry
    kind = kind.rpartition(">")[2]
    for key in ("jit_compile", "is_legacy_optimizer"):
        config.pop(key, None)
    if "lr" in config:
        config["learning_rate"] = config.pop("lr")
    if kind == "Nadam" and "use_ema" not in config:
        config["schedule_decay"] = config.pop("decay", config.get("schedule_decay", 0.004))
        return {"class_name": "keraslite>Keras2Nadam", "config": config}
    # The others' `decay` divided the rate by 1 + decay * step.
    if decay := config.pop("decay", 0):
        rate = {"initial_learning_rate": config["learning_rate"], "decay_rate": decay}
        schedule = {"class_name": "InverseTimeDecay", "config": rate | {"decay_steps": 1}}
        config["learning_rate"] = schedule
    return {"module": "keras.optimizers", "class_name": kind, "config": config}


def _objective(value: Any) -> Any:
    """Losses and metrics, in any nesting."""
    if isinstance(value, list):
        return [_objective(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "class_name" not in value:
        return {key: _objective(item) for key, item in value.items()}
    if not isinstance(value["config"], dict):
        return value
    config = dict(value["config"])
    if config.get("reduction") == "auto":
        config["reduction"] = "sum_over_batch_size"
    if value["class_name"] != "MeanMetricWrapper":
        config.pop("fn", None)
    elif isinstance(config["fn"], str):
        config["fn"] = {"module": "keras.metrics", "class_name": "function", "config": config["fn"]}
    if registry.get_registered_object(value["class_name"]):
        return value | {"config": config}
    # Many losses share their name with a metric.
    module = "keras.losses" if "reduction" in config else "keras.metrics"
    return {"module": module} | value | {"config": config}


def match_optimizer(
    plan: Plan,
    optimizer: Any,
    weights: Sequence[Any],
    saved: Sequence[Stored],
    by_slot: bool = False,
) -> None:
    """Keras 2 saved perhaps a step count, then the slots: by weight, or else one slot at a time."""
    counter = [array for array in saved[:1] if not array.shape]
    slots = [v for v in optimizer.variables_for(weights)[1:] if v.name != "learning_rate"]
    count = len(weights)
    if isinstance(optimizer, Nadam) and counter:
        # Only some releases saved the product of the momenta so far, but the step count gives it.
        steps = as_tensor(np.arange(min(int(counter[0].read()), _STEPS_TO_VANISH)) + 1, "float64")
        plan.add_value(slots.pop(), np.asarray(np.prod(optimizer._momentum_at(steps).numpy())))
        saved = [*counter, *saved[1 + (by_slot and len(saved) % 2 == 0) :]]
    if by_slot and type(optimizer).__name__ in _PAIRED_SLOTS:
        slots = slots[: 2 * count : 2] + slots[1 : 2 * count : 2] + slots[2 * count :]
    # Slots that were never used, such as momenta at a momentum of 0, come last.
    arrays = saved[len(counter) :][: len(slots)]
    if count and len(slots) % count == 0 and plan.differences(slots, arrays):
        # The first releases sorted the weights by name.
        order = sorted(range(count), key=lambda index: weights[index].path)
        slots = [slots[start + index] for start in range(0, len(slots), count) for index in order]
    plan.add_optimizer(optimizer, optimizer.variables[: len(counter)] + slots, [*counter, *arrays])
