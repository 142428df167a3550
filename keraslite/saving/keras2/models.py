"""Whole-model `.h5` files."""

from typing import Any

from keraslite.saving import configs, guards, optimizer_layouts, releases
from keraslite.saving.hdf5 import Store
from keraslite.saving.keras2 import graphs, training, weights
from keraslite.saving.plans import Plan
from keraslite.serialization.reading import compiling


def read_model(store: Store, compile: bool) -> tuple[Any, Plan]:
    """The model, and the plan that gives it its weights."""
    text = store.attribute("", "model_config")
    if text is None:
        raise guards.ModelFileError(
            "It holds no architecture, at most weights. Make the model in code, then call "
            "`model.load_weights`."
        )
    version = store.attribute("", "keras_version") or "1.0"
    model = releases.rebuild(configs.parse(text), version, compile, weights.layer_names(store))
    plan = Plan(store)
    weights.match_layers(plan, model, by_name=True, complete=True)
    setup = store.attribute("", "training_config")
    if compile and setup:
        with compiling(model):
            saved = configs.parse(setup, "training config")
            model.compile_from_config(training.compile_config(graphs.decoded(saved)))
            _match_optimizer(plan, model, saved["optimizer_config"], version)
    return model, plan


def _match_optimizer(plan: Plan, model: Any, entry: dict[str, Any], version: str) -> None:
    optimizer, trained = model.optimizer, model.trainable_variables
    saved = list(weights.listed(plan.store, "optimizer_weights").values())
    inner = optimizer_layouts.unwrapped(entry)
    if guards.keras_release(version) >= (3,):
        if inner is not entry:
            saved = optimizer_layouts.without_loss_scale(plan, model, saved)
        saved = optimizer_layouts.reordered(model, optimizer, saved, version)
        plan.add_optimizer(optimizer, optimizer.variables_for(trained), saved)
    elif weights.flips_kernels(plan.store):
        plan.skip_optimizer(optimizer, "it is in Theano's layout")
    else:
        # The optimizers of Keras 2.11, which brought `use_ema`, already had Keras 3's order.
        by_slot = "use_ema" not in inner["config"]
        training.match_optimizer(plan, optimizer, trained, saved, by_slot)
