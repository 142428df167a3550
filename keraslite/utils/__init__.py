"""Utilities."""

from keraslite.backend.naming import clear_session
from keraslite.saving import (
    CustomObjectScope,
    custom_object_scope,
    deserialize_keras_object,
    get_custom_objects,
    get_registered_name,
    get_registered_object,
    register_keras_serializable,
    serialize_keras_object,
)
from keraslite.training.triples import pack_x_y_sample_weight, unpack_x_y_sample_weight
from keraslite.utils.downloads import get_file
from keraslite.utils.model_plot import plot_model
from keraslite.utils.py_dataset import PyDataset, Sequence
from keraslite.utils.seeding import set_random_seed
