"""Utilities."""

from keraslite.backend.naming import clear_session
from keraslite.utils.downloads import get_file
from keraslite.utils.model_plot import plot_model
from keraslite.utils.seeding import set_random_seed
