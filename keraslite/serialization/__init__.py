"""Objects as JSON-ready configs in Keras's spelling, and back, without running any code."""

from keraslite.serialization.objects import (
    Configurable,
    deserialize_keras_object,
    lookup_functions,
    resolve,
    serialize_keras_object,
)
from keraslite.serialization.registry import custom_object_scope, register_keras_serializable
