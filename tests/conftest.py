import os
import tempfile
from importlib.metadata import version
from importlib.util import find_spec

import pytest
from hypothesis import HealthCheck, settings

# Set before anything reads them: keraslite defaults to NumPy, the Keras oracle runs on JAX, and
# neither sees the keras.json of whoever runs the tests.
_home = tempfile.TemporaryDirectory()
os.environ.update(
    KERAS_HOME=_home.name, KERAS_BACKEND="jax", KERASLITE_BACKEND="numpy", MPLBACKEND="agg"
)
# The tests compile thousands of tiny programs and run each once.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
# In this release XLA still has its older code generator, which compiles them 40% faster. Other
# releases may end the process over the flag. tests/shipped_settings runs without it.
if find_spec("jaxlib") and version("jaxlib").startswith("0.10."):
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")
# One core for each of the two test processes.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import keraslite  # noqa: E402
from tests.support import BACKENDS  # noqa: E402

# A failing test should show where in keraslite it failed.
keraslite.config.disable_traceback_filtering()
settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=15,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(params=BACKENDS)
def backend(request):
    """Runs the test once on each backend, and gives its name."""
    with keraslite.config.set_backend(request.param):
        yield request.param


@pytest.fixture(autouse=True)
def _clean_slate():
    keraslite.utils.clear_session(free_memory=False)
    keraslite.utils.set_random_seed(0)
    yield
    keraslite.config.set_floatx("float32")
    keraslite.config.set_image_data_format("channels_last")
    keraslite.config.set_dtype_policy(None)
    keraslite.backend.phase.current_phase.set(None)


def pytest_unconfigure():
    _home.cleanup()
