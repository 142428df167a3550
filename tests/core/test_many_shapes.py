"""A compiled function keeps as many batch shapes as fit its budget of memory."""

import numpy as np

import keraslite as keras
from keraslite.backend import compilation, selection


def compilations_in_second_epoch(lengths):
    function = keras.jit(lambda x: x.sum())
    counts = []
    for _ in range(2):
        assert [function(np.ones(n, "float32")).item() for n in lengths] == list(lengths)
        counts.append(function.compilations)
    assert counts[0] == len(lengths)
    return counts[1] - counts[0]


def test_hundreds_of_shapes_are_compiled_once():
    assert compilations_in_second_epoch(range(1, 301)) == 0


def test_past_the_budget_only_a_few_shapes_are_compiled_again(monkeypatch):
    monkeypatch.setattr(type(selection.active()), "kept_bytes", lambda *_: 1 << 30)
    monkeypatch.setattr(compilation, "MAX_KEPT_BYTES", 45 << 30)
    assert 4 <= compilations_in_second_epoch(range(1, 51)) < 25
