"""Names that the examples in docstrings may use without importing them."""

import pytest


@pytest.fixture(autouse=True)
def _docstring_names(doctest_namespace):
    import numpy as np

    import keraslite

    doctest_namespace.update(np=np, keraslite=keraslite, ops=keraslite.ops)
