"""Utilities."""

from keraslite.backend.dtypes import standardize_dtype as standardize_dtype
from keraslite.backend.naming import clear_session as clear_session
from keraslite.console import (
    disable_interactive_logging as disable_interactive_logging,
    enable_interactive_logging as enable_interactive_logging,
    is_interactive_logging_enabled as is_interactive_logging_enabled,
)
from keraslite.saving import (
    CustomObjectScope as CustomObjectScope,
    custom_object_scope as custom_object_scope,
    deserialize_keras_object as deserialize_keras_object,
    get_custom_objects as get_custom_objects,
    get_registered_name as get_registered_name,
    get_registered_object as get_registered_object,
    register_keras_serializable as register_keras_serializable,
    serialize_keras_object as serialize_keras_object,
)
from keraslite.training.data.triples import (
    pack_x_y_sample_weight as pack_x_y_sample_weight,
    unpack_x_y_sample_weight as unpack_x_y_sample_weight,
)
from keraslite.utils.arrays import (
    is_keras_tensor as is_keras_tensor,
    normalize as normalize,
    pad_sequences as pad_sequences,
    to_categorical as to_categorical,
)
from keraslite.utils.calibration_plots import (
    plot_intervals as plot_intervals,
    plot_reliability as plot_reliability,
)
from keraslite.utils.directories import (
    image_dataset_from_directory as image_dataset_from_directory,
    text_dataset_from_directory as text_dataset_from_directory,
)
from keraslite.utils.downloads import get_file as get_file
from keraslite.utils.feature_space import FeatureSpace as FeatureSpace
from keraslite.utils.images import (
    array_to_img as array_to_img,
    img_to_array as img_to_array,
    load_img as load_img,
    save_img as save_img,
)
from keraslite.utils.model_plot import plot_model as plot_model
from keraslite.utils.progbar import Progbar as Progbar
from keraslite.utils.py_dataset import PyDataset as PyDataset, Sequence as Sequence
from keraslite.utils.seeding import set_random_seed as set_random_seed
from keraslite.utils.splitting import split_dataset as split_dataset
from keraslite.utils.timeseries import (
    timeseries_dataset_from_array as timeseries_dataset_from_array,
)
