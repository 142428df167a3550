"""The older place of some utilities, under which many Keras scripts know them."""

from keraslite.preprocessing import image as image, sequence as sequence
from keraslite.utils import (
    image_dataset_from_directory as image_dataset_from_directory,
    text_dataset_from_directory as text_dataset_from_directory,
    timeseries_dataset_from_array as timeseries_dataset_from_array,
)
