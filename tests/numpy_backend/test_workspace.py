"""Compiled programs share their scratch memory, and never disturb each other in it."""

import gc
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import keraslite
from keraslite import layers, ops
from keraslite.backend.control_flow import loop
from keraslite_numpy import NumpyBackend, workspace


@pytest.fixture(autouse=True)
def idle(monkeypatch):
    """The workspaces of this test alone."""
    monkeypatch.setattr(workspace, "_idle", [])
    return workspace._idle


def allocated():
    gc.collect()
    return tracemalloc.get_traced_memory()[0]


def test_more_batch_shapes_take_little_more_memory():
    stack = [layers.Embedding(20_000, 64), layers.Dense(128, "relu"), layers.Dropout(0.1)]
    model = keraslite.Sequential([*stack, layers.GlobalAveragePooling1D(), layers.Dense(1)])
    model.compile("adam", "mse")

    def allocated_after(lengths):
        for length in lengths:
            x, y = np.ones((64, length), "int32"), np.zeros(64)
            model.fit(x, y, 64, verbose=0)
            model.evaluate(x, y, 64, verbose=0)
            model.predict(x, 64, verbose=0)
        return allocated()

    tracemalloc.start()
    try:
        first, last = allocated_after([110, 109]), allocated_after(range(100, 106))
    finally:
        tracemalloc.stop()
    # A length once took over 40 MB: the weights, Adam's state and the temporaries.
    assert (last - first) / 6 < 1e6


def chain():
    return keraslite.jit(lambda x: ops.tanh(ops.flip(x * 2, 0)) + ops.sum(x, 0))


def expected_of(x):
    return np.tanh(x[::-1] * 2) + x.sum(0)


def test_programs_stay_right_while_the_workspace_grows(idle):
    function, generator = chain(), np.random.default_rng(0)
    inputs = [generator.normal(size=(rows, 5)).astype("f") for rows in (3, 40, 3, 900, 0, 40, 3)]
    outputs = [function(x) for x in inputs]
    for x, y in zip(inputs, outputs, strict=True):
        assert_allclose(y, expected_of(x), atol=1e-4)
    assert len(idle) == 1


def test_shapes_that_alternate_are_bound_once(monkeypatch):
    function, bound, memory = chain(), [], workspace._Workspace._memory
    monkeypatch.setattr(
        workspace._Workspace, "_memory", lambda *args: bound.append(args) or memory(*args)
    )
    for rows in (900, 40) * 3:
        function(np.ones((rows, 5), "f"))
    assert len(bound) == 2


def test_threads_never_share_a_workspace(idle):
    function = chain()

    def check(seed):
        x = np.random.default_rng(seed).normal(size=(2000 + 500 * (seed % 7), 8)).astype("f")
        assert_allclose(function(x), expected_of(x), atol=1e-3)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(200)))
    assert 1 <= len(idle) <= 4


def test_the_memory_goes_with_the_program_that_needed_it(idle):
    small, large = chain(), chain()
    large(np.ones((100_000, 5), "f"))
    small(np.ones((3, 5), "f"))
    assert [x.size > 2e6 for x in idle] == [True]
    del large
    gc.collect()
    assert_allclose(small(np.ones((3, 5), "f")), expected_of(np.ones((3, 5))), rtol=1e-6)
    assert [x.size < 1e3 for x in idle] == [True]


def accumulator(size):
    total = keraslite.Variable(np.zeros(size, "float32"))

    def step(_, row):
        total.assign_add(ops.sum(row))
        return (), ()

    return total, keraslite.jit(lambda rows: loop(step, (), rows, 0, 2))


def test_loops_that_share_a_mirror_keep_their_own_state(idle):
    (first, add_to_first), (second, add_to_second) = accumulator(1 << 16), accumulator(1 << 16)
    for width in (3, 2, 3):
        add_to_first(np.ones((2, width), "f"))
        add_to_second(np.full((2, width), 10, "f"))
    assert_array_equal(first.numpy(), 16)
    assert_array_equal(second.numpy(), 160)
    assert [len(x._mirrors) for x in idle] == [1]


def test_state_is_copied_in_once_however_shapes_and_other_programs_alternate(monkeypatch):
    (total, add), other, copies, load = accumulator(1 << 16), chain(), [], workspace.Mirror.load

    def noting(mirror, x):
        copies.append(mirror._twin is None or mirror._twin() is not x)
        load(mirror, x)

    monkeypatch.setattr(workspace.Mirror, "load", noting)
    for width in (3, 2, 3, 2):
        other(np.ones((100_000, 5), "f"))
        add(np.ones((2, width), "f"))
    assert copies == [True, False, False, False]
    assert_array_equal(total.numpy(), 20)


def test_a_program_knows_roughly_how_much_memory_it_keeps():
    backend, arrays = NumpyBackend(), [np.ones(4), np.ones((300, 4))]

    def step(carry, rows):
        return [backend.tanh(backend.multiply(*carry, *rows))], []

    def compiled_and_run():
        compiled = backend.compile(lambda xs: backend.scan(step, xs[:1], xs[1:], reverse=False)[0])
        compiled(arrays)
        return compiled

    compiled_and_run()
    tracemalloc.start()
    try:
        compiled, kept = compiled_and_run(), allocated()
    finally:
        tracemalloc.stop()
    assert kept / 3 < backend.kept_bytes(compiled) < kept * 3
