"""Ctrl-C at any moment of a layer call or of a trace leaves nothing behind."""

import contextlib
import contextvars
import itertools
import sys

import numpy as np
import pytest

import keraslite as keras
from keraslite import layers

X = np.ones((1, 2), "float32")
FILES = ("layer.py", "running.py", "compilation.py", "frames.py", "snapshots.py", "passes.py")


def is_interrupted(function, moment):
    """Call `function`, with Ctrl-C as it enters its `moment`-th function in those files."""
    entries = itertools.count()

    def trace(frame, *_):
        if frame.f_code.co_filename.endswith(FILES) and next(entries) == moment:
            raise KeyboardInterrupt

    previous = sys.gettrace()
    with contextlib.suppress(KeyboardInterrupt):
        sys.settrace(trace)
        try:
            function(X)
        finally:
            sys.settrace(previous)
    return next(entries) > moment


@pytest.mark.parametrize("wrap", [lambda layer: layer, keras.jit])
def test_the_context_and_the_function_are_whole_afterwards(wrap):
    layer = layers.Dense(1, kernel_initializer="ones", activity_regularizer="l1")
    wrap(layer)(X)
    before = dict(contextvars.copy_context())
    for moment in itertools.count():
        function = wrap(layer)
        if not is_interrupted(function, moment):
            break
        assert dict(contextvars.copy_context()) == before
        assert function(X).item() == 2
    assert moment > 10
