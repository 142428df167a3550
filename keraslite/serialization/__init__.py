"""Objects as JSON-ready configs in Keras's spelling, and back, without running any code."""

from keraslite.serialization.objects import Configurable, duplicate, lookup_functions, resolve
from keraslite.serialization.reading import deserialize_keras_object
from keraslite.serialization.registry import (
    custom_object_scope,
    get_custom_objects,
    get_registered_name,
    get_registered_object,
    register_keras_serializable,
)
from keraslite.serialization.writing import serialize_keras_object
