"""The public functions. Each imports the rest of the package, and so h5py, on first use."""

import contextlib
import functools
import io
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from keraslite import arguments, filesystem
from keraslite.backend.variables import detached
from keraslite.hints import AnyModel
from keraslite.serialization import custom_object_scope, serialize_keras_object
from keraslite.serialization.reading import refuse_unsafe
from keraslite.serialization.writing import recording

MODEL_SUFFIX, WEIGHTS_SUFFIX = ".keras", ".weights.h5"


def check_suffix(filepath: Any, suffix: str) -> None:
    """Refuse a URL, or another suffix: Keras tells the kind of a file by its name."""
    if not hasattr(filepath, "write") and not filesystem.local_path(filepath).endswith(suffix):
        raise ValueError(
            f"The path must end in `{suffix}`; received {os.fspath(filepath)!r}. Whole models go "
            f"in `{MODEL_SUFFIX}` files and weights in `{WEIGHTS_SUFFIX}` files. Keras 2's `.h5` "
            "format can be read but not written."
        )


def is_built(model: Any) -> bool:
    """A model with its own `train_step` may never be called, and yet have all its weights."""
    return bool(model.built or (model.weights and all(x.built for x in model._keras_sublayers())))


def _require_built(model: Any, action: str) -> None:
    if not is_built(model):
        raise ValueError(
            f"Model {model.name!r} is not built, so it has no weights to {action}. Give it an "
            "`Input`, call `build(input_shape)`, or call it on some data first."
        )


@detached
def save_model(
    model: Any,
    filepath: Any,
    overwrite: bool = True,
    zipped: bool | None = None,
    include_optimizer: bool = True,
    save_format: str | None = None,
) -> None:
    """Write the architecture, weights and training state to a `.keras` file or a binary stream.

    The file is replaced in one step, so a failed save leaves the earlier one whole. It
    holds a whole step, also when another thread or a signal handler saves during training. If the
    model cannot be described in a file, its weights go to `filepath + ".weights.h5"` before the
    error is raised.

    Args:
        model: The model to save.
        filepath: A local path that ends in `.keras`, or a binary stream.
        overwrite: If False, an existing file is an error. A write-protected one always is.
        zipped: Only None and True are supported.
        include_optimizer: Whether to keep the arguments of `compile` and the optimizer's state.
        save_format: Changes nothing, as in Keras 3: the path's suffix decides the format.
    """
    from keraslite.saving import configs, writing

    if zipped is False:
        raise NotImplementedError("keraslite does not support `zipped=False`: it is not atomic.")
    check_suffix(filepath, MODEL_SUFFIX)
    if not is_built(model):
        warnings.warn(
            f"Model {model.name!r} is not built, so its file has no weights.", stacklevel=4
        )
    describe = functools.partial(configs.saveable_config, model, include_optimizer)
    try:
        writing.write_archive(model, describe, filepath, overwrite)
    except (ValueError, TypeError, NotImplementedError) as error:
        # The error may end a script that has trained for days.
        if not hasattr(filepath, "write"):
            rescued = filesystem.local_path(filepath) + WEIGHTS_SUFFIX
            with contextlib.suppress(Exception):
                save_weights(model, rescued, overwrite)
                error.add_note(f"The weights are saved in {rescued!r}, for `load_weights`.")
        raise


@detached
def load_model(
    filepath: Any,
    custom_objects: Mapping[str, Any] | None = None,
    compile: bool = True,
    safe_mode: bool = True,
) -> AnyModel:
    """The model in a `.keras` file, or in a whole-model `.h5` file, compiled if it was saved so.

    No code from the file is run.

    Args:
        filepath: A local path, or a binary stream.
        custom_objects: Your own classes and functions by name, unless they are registered.
        compile: If False, the training setup and the optimizer's state are left out.
        safe_mode: Only True is supported.
    """
    from keraslite.saving import loading

    refuse_unsafe(safe_mode)
    with custom_object_scope(custom_objects), loading.opened(filepath) as source:
        return source.model(compile)


@detached
def save_weights(
    model: Any,
    filepath: Any,
    overwrite: bool = True,
    max_shard_size: float | None = None,
    objects_to_skip: Sequence[Any] | None = None,
) -> None:
    """Write the weights and the optimizer's state to a `.weights.h5` file, in one step.

    Args:
        model: A built model.
        filepath: A local path that ends in `.weights.h5`, or a binary stream.
        overwrite: If False, an existing file is an error. A write-protected one always is.
        max_shard_size: Not supported.
        objects_to_skip: Layers or optimizers to leave out.
    """
    from keraslite.saving import writing

    arguments.refuse("save_weights", max_shard_size=max_shard_size)
    check_suffix(filepath, WEIGHTS_SUFFIX)
    _require_built(model, "save")
    writing.write_weights(model, filepath, overwrite, objects_to_skip or ())


@detached
def load_weights(
    model: Any,
    filepath: Any,
    skip_mismatch: bool = False,
    by_name: bool = False,
    objects_to_skip: Sequence[Any] | None = None,
) -> None:
    """Load the weights of a `.weights.h5`, `.keras` or `.h5` file into a built model.

    If any does not fit, nothing changes and the error lists them. A compiled model's optimizer
    gets its saved state too, learning rate included, if that fits it.

    Args:
        model: A built model.
        filepath: A local path, or a binary stream.
        skip_mismatch: Load the layers that fit, and warn of the others.
        by_name: Pair layers by name instead of by order, in Keras 2's files.
        objects_to_skip: Layers or optimizers to leave as they are.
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


@detached
def model_from_json(json_string: str, custom_objects: Mapping[str, Any] | None = None) -> AnyModel:
    """A model with new weights from the text of `to_json`, also that of Keras 2.

    Args:
        json_string: The text that `to_json` gave.
        custom_objects: Your own classes and functions by name, unless they are registered.
    """
    from keraslite.saving import configs, loading, releases

    with (
        custom_object_scope(custom_objects),
        loading.named_errors("the JSON config"),
        configs.unallocated_weights(None),
    ):
        config = configs.parse(json_string)
        return releases.rebuild(config, config.get("keras_version"))


@detached
def to_bytes(model: Any) -> tuple[bytes, dict[str, Any]]:
    """The model's file, and beside it the user's classes, so that they need no registering."""
    from keraslite.saving import writing

    stream = io.BytesIO()
    with recording() as custom_objects:
        writing.write_archive(model, functools.partial(serialize_keras_object, model), stream)
    return stream.getvalue(), custom_objects


def from_bytes(data: bytes, custom_objects: Mapping[str, Any]) -> Any:
    """The inverse of `to_bytes`."""
    return load_model(io.BytesIO(data), custom_objects)
