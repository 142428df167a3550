"""An untrained copy of a model, for each fit of a search."""

import tempfile
from typing import Any

from keraslite.layers.layer import Layer
from keraslite.models import Model, clone_model
from keraslite.saving import paths


def untrained_copy(model: Model) -> Model:
    """A clone with new weights, except for what training would never bring back.

    That is the state of adapted and of frozen layers, and files such as vocabularies.
    """
    clone: Model = clone_model(model)
    twins = paths.walk(clone)
    for path, layer in paths.walk(model).items():
        twin = twins.get(path)
        if not isinstance(layer, Layer) or twin is None:
            continue
        if hasattr(layer, "adapt") or not layer.trainable:
            if layer.built and not twin.built:
                twin.build_from_config(layer.get_build_config())
            store: dict[str, Any] = {}
            layer.save_own_variables(store)
            twin.load_own_variables(store)
        if hasattr(layer, "save_assets") and hasattr(layer, "load_assets"):
            with tempfile.TemporaryDirectory() as folder:
                layer.save_assets(folder)
                twin.load_assets(folder)
    return clone
