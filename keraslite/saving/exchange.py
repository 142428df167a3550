"""The methods that put a model into a file, a string or another process."""

import io
from collections.abc import Mapping
from typing import Any, Self

from keraslite.saving import api
from keraslite.serialization import serialize_keras_object
from keraslite.serialization.writing import recording


class Saveable:
    """Saving, pickling and copying, which all go through the `.keras` format."""

    save = api.save_model
    save_weights = api.save_weights
    load_weights = api.load_weights

    def to_json(self, **kwargs: Any) -> str:
        """The architecture as text for `model_from_json`. `kwargs` go to `json.dumps`."""
        import json

        from keraslite.saving import configs

        return json.dumps(configs.saveable_config(self), **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        """The model's file, and beside it the user's classes, so they need no registering."""
        from keraslite.saving import writing

        with recording() as custom_objects:
            config = serialize_keras_object(self)
        writing.write_model(self, config, stream := io.BytesIO())
        return _restored, (stream.getvalue(), custom_objects)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        copy: Self = _restored(*self.__reduce__()[1])
        return copy


def _restored(data: bytes, custom_objects: Mapping[str, Any]) -> Any:
    return api.load_model(io.BytesIO(data), custom_objects)
