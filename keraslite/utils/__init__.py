"""Utilities."""

from keraslite.backend.naming import clear_session
from keraslite.console import (
    disable_interactive_logging,
    enable_interactive_logging,
    is_interactive_logging_enabled,
)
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
from keraslite.training.data.triples import pack_x_y_sample_weight, unpack_x_y_sample_weight
from keraslite.utils.arrays import is_keras_tensor, normalize, pad_sequences, to_categorical
from keraslite.utils.calibration_plots import plot_intervals, plot_reliability
from keraslite.utils.directories import image_dataset_from_directory, text_dataset_from_directory
from keraslite.utils.downloads import get_file
from keraslite.utils.feature_space import FeatureSpace
from keraslite.utils.images import array_to_img, img_to_array, load_img, save_img
from keraslite.utils.model_plot import plot_model
from keraslite.utils.progbar import Progbar
from keraslite.utils.py_dataset import PyDataset, Sequence
from keraslite.utils.seeding import set_random_seed
from keraslite.utils.splitting import split_dataset
from keraslite.utils.timeseries import timeseries_dataset_from_array
