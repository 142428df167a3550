"""The public functions. Each imports the rest of the package, and so h5py, on first use."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from keraslite import arguments
from keraslite.serialization import custom_object_scope
from keraslite.serialization.reading import refuse_unsafe

MODEL_SUFFIX, WEIGHTS_SUFFIX = ".keras", ".weights.h5"


def check_suffix(filepath: Any, suffix: str) -> None:
    """Keras tells the kind of a file by its name."""
    if not hasattr(filepath, "write") and not os.fspath(filepath).endswith(suffix):
        raise ValueError(
            f"The path must end in `{suffix}`; received {os.fspath(filepath)!r}. Whole models go "
            f"in `{MODEL_SUFFIX}` files and weights in `{WEIGHTS_SUFFIX}` files. Keras 2's `.h5` "
            "format can be read but not written."
        )


def _is_built(model: Any) -> bool:
    """A model with its own `train_step` may never be called, and yet have all its weights."""
    return bool(model.built or (model.weights and all(x.built for x in model._sublayers())))


def _require_built(model: Any, action: str) -> None:
    if not _is_built(model):
        raise ValueError(
            f"Model {model.name!r} is not built, so it has no weights to {action}. Give it an "
            "`Input`, call `build(input_shape)`, or call it on some data first."
        )


def save_model(
    model: Any,
    filepath: Any,
    overwrite: bool = True,
    zipped: bool | None = None,
    include_optimizer: bool = True,
) -> None:
    """Write the architecture, weights and training state to a `.keras` file or a binary stream.

    The file is replaced in one step, so a failed save leaves the earlier one whole.
    """
    from keraslite.saving import configs, writing

    if zipped is False:
        raise NotImplementedError("keraslite does not support `zipped=False`: it is not atomic.")
    check_suffix(filepath, MODEL_SUFFIX)
    if not _is_built(model):
        warnings.warn(
            f"Model {model.name!r} is not built, so its file has no weights.", stacklevel=2
        )
    config = configs.saveable_config(model, include_optimizer)
    writing.write_model(model, config, filepath, overwrite)


def load_model(
    filepath: Any,
    custom_objects: Mapping[str, Any] | None = None,
    compile: bool = True,
    safe_mode: bool = True,
) -> Any:
    """The model in a `.keras` file, or in a whole-model `.h5` file, compiled if it was saved so.

    No code from the file is run. Your own classes and functions must be registered, or given by
    name in `custom_objects`.
    """
    from keraslite.saving import loading

    refuse_unsafe(safe_mode)
    with custom_object_scope(custom_objects), loading.opened(filepath) as source:
        return source.model(compile)


def save_weights(
    model: Any,
    filepath: Any,
    overwrite: bool = True,
    max_shard_size: float | None = None,
    objects_to_skip: Sequence[Any] | None = None,
) -> None:
    """Write the weights and the optimizer's state to a `.weights.h5` file, in one step."""
    from keraslite.saving import writing

    arguments.refuse("save_weights", max_shard_size=max_shard_size)
    check_suffix(filepath, WEIGHTS_SUFFIX)
    _require_built(model, "save")
    writing.write_weights(model, filepath, overwrite, objects_to_skip or ())


def load_weights(
    model: Any,
    filepath: Any,
    skip_mismatch: bool = False,
    by_name: bool = False,
    objects_to_skip: Sequence[Any] | None = None,
) -> None:
    """Load the weights of a `.weights.h5`, `.keras` or `.h5` file into a built model.

    If any does not fit, nothing changes and the error lists them; with `skip_mismatch`, the other
    layers are loaded. `by_name` pairs layers by name instead of by order, in Keras 2's files.
    """
    from keraslite.saving import loading
    from keraslite.saving.keras2 import weights as keras2
    from keraslite.saving.plans import Plan

    _require_built(model, "load")
    with loading.opened(filepath) as source:
        if keras2.holds_weights(source.store):
            arguments.refuse("reader of Keras 2's files", objects_to_skip=objects_to_skip)
            keras2.match_layers(plan := Plan(source.store), model, by_name)
        elif by_name:
            raise ValueError("`by_name` is only for Keras 2's files. Use `skip_mismatch`.")
        else:
            plan = source.plan(model, skip=objects_to_skip or ())
        plan.apply(skip_mismatch)


def model_from_json(json_string: str, custom_objects: Mapping[str, Any] | None = None) -> Any:
    """A model with new weights from the text of `to_json`, also that of Keras 2."""
    from keraslite.saving import configs, guards, loading, releases

    with (
        custom_object_scope(custom_objects),
        loading.named_errors("the JSON config"),
        configs.unallocated_weights(None),
    ):
        config = configs.parse(json_string)
        return releases.rebuild(config, config.get("keras_version", guards.KERAS_VERSION))
