"""A program that was slow to compile is loaded the next time, if nothing about it has changed."""

import os
import threading

import numpy as np
import pytest

import keraslite as keras
from keraslite import ops

jax = pytest.importorskip("jax")
from keraslite_jax import disk_cache  # noqa: E402

X = np.arange(3, dtype="float32")


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Compiles `x -> sum(x * table)` afresh. Gives its result, and whether it was on disk."""
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    monkeypatch.setattr(disk_cache, "FEWEST_SECONDS", 0)
    hits, original = [], disk_cache.Lookup.compile

    def compile(*args):
        executable, code = original(*args)
        hits.append(code is not None)
        return executable, code

    monkeypatch.setattr(disk_cache.Lookup, "compile", compile)

    def run(middle=1.0):
        table = np.ones((20_000, 1), "float32")
        table[9_999] = middle
        with keras.config.set_backend("jax"):
            return float(keras.jit(lambda x: ops.sum(x * table))(X)), hits[-1]

    return run


def test_only_the_same_program_is_loaded(run):
    assert [run(), run(), run(2.0), run(2.0)] == [
        (60_000, False),
        (60_000, True),
        (60_003, False),
        (60_003, True),
    ]


def test_the_latest_file_is_loaded_while_the_program_is_traced(run, tmp_path, monkeypatch):
    run(2.0)
    os.utime(next((tmp_path / "compiled").iterdir()), (0, 0))
    run()
    threads, load = [], disk_cache._load

    def noting(path):
        threads.append(threading.current_thread())
        return load(path)

    monkeypatch.setattr(disk_cache, "_load", noting)
    assert run() == (60_000, True)
    assert len(threads) == 1
    assert threading.current_thread() not in threads
    # The guess is wrong, so the right file is loaded after all.
    assert run(2.0) == (60_003, True)
    assert threading.current_thread() in threads


@pytest.mark.parametrize("place", ["branch", "loop", "inner jit", "key", "result"])
def test_a_constant_counts_wherever_the_program_holds_it(run, place):
    def outcome(value):
        table, keys = np.full(3000, value, "float32"), jax.random.split(jax.random.key(value), 600)

        def weigh(x):
            return ops.sum(x[:, None] * table)

        def in_jax(function):
            return keras.layers.JaxLayer(lambda inputs: jax.jit(function)(inputs))

        function = {
            "branch": lambda x: ops.cond(x[1] > 0, lambda: weigh(x), lambda: x[0]),
            "loop": lambda x: ops.scan(lambda c, row: (c + weigh(row), None), 0.0, x[:, None])[0],
            "inner jit": in_jax(lambda x: x + (x[:, None] * table).sum()),
            "key": in_jax(lambda x: x + jax.vmap(jax.random.uniform)(keys).sum()),
            "result": lambda x: ops.array(table),
        }[place]
        return keras.jit(function)(X).numpy(), np.asarray(function(ops.array(X)))

    with keras.config.set_backend("jax"):
        for value in (1, 2, 1):
            np.testing.assert_allclose(*outcome(value), rtol=1e-5)


@pytest.mark.parametrize("source", ["argument", "weight", "constant"])
@pytest.mark.parametrize("is_in_a_loop", [False, True])
def test_programs_that_leave_different_arrays_unused_are_told_apart(
    run, tmp_path, source, is_in_a_loop
):
    tables = [np.full(3000, value, "float32") for value in (1, 2)]
    weights = list(map(keras.Variable, tables))

    def head(index, x, given):
        def chosen(x):
            arrays = {"argument": given, "weight": weights, "constant": tables}[source]
            return [ops.sum(x[:, None] * array) for array in arrays][index]

        return (
            ops.scan(lambda _, row: (chosen(row), None), 0.0, x[None])[0]
            if is_in_a_loop
            else chosen(x)
        )

    found = [float(keras.jit(head)(index, X, tables)) for index in (0, 1, 0)]
    assert found == [9000, 18_000, 9000]
    assert len(list((tmp_path / "compiled").iterdir())) == 2


def test_a_program_runs_within_jaxs_own_transforms_whether_it_was_loaded_or_not(run):
    x = np.float32([1, 2, 3])
    with keras.config.set_backend("jax"):
        for _ in ("compiled", "loaded"):
            squares = keras.jit(lambda x: ops.sum(x * x))
            assert float(jax.jit(lambda y, f=squares: y + f(x).numpy())(1.0)) == 15
            assert float(squares(x)) == float(jax.jit(squares)(x)) == 14
            assert jax.grad(squares)(x).tolist() == [2, 4, 6]
            assert jax.vmap(squares)(x[:, None]).tolist() == [1, 4, 9]
            with jax.disable_jit():
                assert float(squares(x)) == 14


def test_a_damaged_file_is_replaced(run, tmp_path):
    run()
    (path,) = (tmp_path / "compiled").iterdir()
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    assert [run(), run()] == [(60_000, False), (60_000, True)]


def test_another_processor_compiles_for_itself(run, monkeypatch):
    run()
    monkeypatch.setattr(disk_cache, "_processor", lambda: ["other"])
    assert run() == (60_000, False)


@pytest.mark.skipif(not hasattr(os, "geteuid"), reason="needs POSIX permissions")
def test_no_code_is_loaded_from_a_folder_that_others_can_change(run, tmp_path):
    run()
    assert (tmp_path / "compiled").stat().st_mode & 0o777 == 0o700
    (tmp_path / "compiled").chmod(0o777)
    assert run() == (60_000, False)


def test_the_longest_unused_file_makes_room(run, tmp_path, monkeypatch):
    run(3.0)
    (old,) = (tmp_path / "compiled").iterdir()
    os.utime(old, (0, 0))
    (notes := old.with_name("notes.txt")).write_text("not ours")
    monkeypatch.setattr(disk_cache, "MOST_BYTES", old.stat().st_size * 3 // 2)
    run(2.0)
    assert (old.exists(), notes.exists(), run(2.0)[1]) == (False, True, True)


def test_jaxs_own_switch_turns_it_off(run, tmp_path):
    jax.config.update("jax_enable_compilation_cache", False)
    try:
        assert run() == (60_000, False)
    finally:
        jax.config.update("jax_enable_compilation_cache", True)
    assert not list(tmp_path.iterdir())
