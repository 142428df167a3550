"""A model as text, as a pickle or as a copy. The last two go through the `.keras` format."""

import io
from collections.abc import Mapping
from typing import Any

from keraslite.saving import api
from keraslite.serialization import serialize_keras_object
from keraslite.serialization.writing import recording


def to_json(model: Any, **kwargs: Any) -> str:
    """The architecture as text for `model_from_json`. `kwargs` go to `json.dumps`."""
    import json

    from keraslite.saving import configs

    return json.dumps(configs.saveable_config(model), **kwargs)


def reduced(model: Any) -> tuple[Any, ...]:
    """The model's file, and beside it the user's classes, so they need no registering."""
    from keraslite.saving import writing

    with recording() as custom_objects:
        config = serialize_keras_object(model)
    writing.write_model(model, config, stream := io.BytesIO())
    return _restored, (stream.getvalue(), custom_objects)


def copied(model: Any, memo: dict[int, Any]) -> Any:
    return _restored(*model.__reduce__()[1])


# Pickles name this function, so it cannot move or be renamed.
def _restored(data: bytes, custom_objects: Mapping[str, Any]) -> Any:
    return api.load_model(io.BytesIO(data), custom_objects)
