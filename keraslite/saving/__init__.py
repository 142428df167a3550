"""Saving and loading models in Keras 3's formats, and reading Keras 2's."""

from keraslite.saving.api import (
    load_model as load_model,
    load_weights as load_weights,
    model_from_json as model_from_json,
    save_model as save_model,
    save_weights as save_weights,
)
from keraslite.saving.guards import ModelFileError as ModelFileError
from keraslite.serialization import (
    custom_object_scope as custom_object_scope,
    deserialize_keras_object as deserialize_keras_object,
    get_custom_objects as get_custom_objects,
    get_registered_name as get_registered_name,
    get_registered_object as get_registered_object,
    register_keras_serializable as register_keras_serializable,
    serialize_keras_object as serialize_keras_object,
)

CustomObjectScope = custom_object_scope
