"""K, the abstract backend: `from keraslite import backend as K`.

Each function here does what all backends share, then hands over to the active one.
"""

from keraslite.backend.contract import Backend
from keraslite.backend.control_flow import switch
from keraslite.backend.dropping import DropRate, dropout
from keraslite.backend.dtypes import is_float_dtype, is_int_dtype, result_type, standardize_dtype
from keraslite.backend.naming import clear_session
from keraslite.backend.phase import (
    in_test_phase,
    in_train_phase,
    learning_phase,
    learning_phase_scope,
    set_learning_phase,
)
from keraslite.backend.seeds import random_bits
from keraslite.backend.selection import backend
from keraslite.backend.settings import (
    epsilon,
    floatx,
    image_data_format,
    set_epsilon,
    set_floatx,
    set_image_data_format,
)
