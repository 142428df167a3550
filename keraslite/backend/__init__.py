"""K, the abstract backend: `from keraslite import backend as K`.

Each function here does what all backends share, then hands over to the active one.
"""

from keraslite.backend.contract import Backend as Backend
from keraslite.backend.control_flow import switch as switch
from keraslite.backend.dropping import DropRate as DropRate, dropout as dropout
from keraslite.backend.dtypes import (
    is_float_dtype as is_float_dtype,
    is_int_dtype as is_int_dtype,
    result_type as result_type,
    standardize_dtype as standardize_dtype,
)
from keraslite.backend.naming import clear_session as clear_session
from keraslite.backend.phase import (
    in_test_phase as in_test_phase,
    in_train_phase as in_train_phase,
    learning_phase as learning_phase,
    learning_phase_scope as learning_phase_scope,
    set_learning_phase as set_learning_phase,
)
from keraslite.backend.seeds import random_bits as random_bits
from keraslite.backend.selection import backend as backend
from keraslite.backend.settings import (
    epsilon as epsilon,
    floatx as floatx,
    image_data_format as image_data_format,
    set_epsilon as set_epsilon,
    set_floatx as set_floatx,
    set_image_data_format as set_image_data_format,
)
