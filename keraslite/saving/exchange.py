"""A model as text, as a pickle or as a copy. The last two go through the `.keras` format."""

from collections.abc import Mapping
from typing import Any

from keraslite.backend.interruptions import isolated
from keraslite.saving import api


@isolated
def to_json(model: Any, **kwargs: Any) -> str:
    """The architecture as text for `model_from_json`.

    Args:
        model: The model to describe.
        **kwargs: Options of `json.dumps`, such as `indent`.
    """
    import json

    from keraslite.saving import configs

    return json.dumps(configs.saveable_config(model), **kwargs)


def reduced(model: Any) -> tuple[Any, ...]:
    return _restored, api.to_bytes(model)


def copied(model: Any, memo: dict[int, Any]) -> Any:
    return _restored(*api.to_bytes(model))


# Pickles name this function, so it cannot move or be renamed.
def _restored(data: bytes, custom_objects: Mapping[str, Any]) -> Any:
    return api.from_bytes(data, custom_objects)
