"""Running one function in each of the ways that must agree."""

import numpy as np
from hypothesis import given

import keraslite
from keraslite.backend import tree
from tests.support import examples

# The backend that others are compared with. It is itself held to NumPy and finite differences.
BASELINE = "numpy"


def on_host(result):
    return tree.map_structure(lambda x: x.numpy() if hasattr(x, "numpy") else x, result)


def _tensors(args):
    """Each array in its own dtype, also where that is int64."""
    return tree.map_structure(lambda x: keraslite.ops.array(x, getattr(x, "dtype", None)), args)


def eagerly(fn, *args):
    return on_host(fn(*_tensors(args)))


def compiled(fn, *args):
    return on_host(keraslite.jit(fn)(*_tensors(args)))


def on_baseline(fn, *args):
    with keraslite.config.set_backend(BASELINE):
        return eagerly(fn, *args)


def assert_close(actual, expected, tolerance=1e-10):
    """Nested arrays have the same shapes and dtypes, and values to within `tolerance`."""
    for a, b in zip(tree.flatten(actual), tree.flatten(expected), strict=True):
        np.testing.assert_allclose(a, b, tolerance, tolerance, strict=True)


def for_all(strategy, baseline, others):
    """Run the decorated check now. Other backends get fewer examples, since each one compiles."""
    count = baseline if keraslite.backend.backend() == BASELINE else others
    return lambda check: examples(count)(given(strategy)(check))()
