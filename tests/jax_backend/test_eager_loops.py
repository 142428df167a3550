"""A Python loop over the rows of a tensor must not compile a program for each."""

import numpy as np
import pytest

from keraslite import layers, ops

jax = pytest.importorskip("jax")


@pytest.fixture
def compiled():
    """A list that gains an item for each program that JAX compiles."""
    programs = []

    def note(event, duration, **_):
        programs.extend([duration] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(note)
    yield programs
    jax.monitoring.unregister_event_duration_listener(note)


def test_slices_of_one_shape_share_a_program(compiled):
    x = np.arange(61 * 7, dtype="float32").reshape(61, 7)
    tensor = ops.array(x)
    for start in range(1, 58):
        np.testing.assert_array_equal(tensor[start : start + 3, 2:], x[start : start + 3, 2:])
    assert len(compiled) == 1


def test_a_recurrent_layer_compiles_little_for_a_longer_sequence(compiled):
    layer = layers.LSTM(3)
    layer(np.ones((1, 5, 2), "float32"))
    compiled.clear()
    layer(np.ones((1, 67, 2), "float32"))
    assert 0 < len(compiled) < 20
