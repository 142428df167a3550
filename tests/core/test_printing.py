"""`ops.print` prints once each time that its code runs, and never while shapes are traced."""

import numpy as np
import pytest

import keraslite
from keraslite import layers, ops

ROWS = np.arange(1.0, 5.0, dtype="float32")[:, None]


class Loud(layers.Layer):
    def call(self, inputs):
        ops.print("in", inputs[:, 0])
        ops.print({"sum": ops.sum(inputs)}, end=";\n")
        return inputs


def lines(*batches):
    return "".join(f"in {np.float32(x)}\n{{'sum': {float(sum(x))}}};\n" for x in batches)


def model_around(layer):
    dense = layers.Dense(1, kernel_initializer="ones")
    model = keraslite.Sequential([keraslite.Input((1,)), dense, layer])
    model.compile(keraslite.optimizers.SGD(0.0), "mse")
    return model


def test_a_block_that_is_large_enough_to_be_recomputed_prints_once(backend, capsys):
    block = keraslite.remat(lambda x: ops.print(ops.sum(x)) or ops.sin(x))
    keraslite.jit(ops.grad(lambda x: ops.sum(block(x))))(np.ones(1024, "float32")).numpy()
    assert capsys.readouterr().out == "1024.0\n"


def test_each_step_prints_once_and_in_order(backend, capsys):
    model = model_around(keraslite.remat(Loud()))
    assert capsys.readouterr().out == ""
    model.fit(ROWS, ROWS, batch_size=1, shuffle=False, verbose=0)
    assert capsys.readouterr().out == lines([1], [2], [3], [4])
    model.predict(ROWS, batch_size=3, verbose=0)
    assert capsys.readouterr().out == lines([1, 2, 3], [4])


@pytest.mark.parametrize("eagerly", [False, True])
def test_a_step_that_fails_prints_once_too(eagerly, capsys):
    model = model_around(keraslite.remat(Loud()))
    model.run_eagerly = eagerly
    with pytest.raises(Exception, match=r"(?i)nan|finite"):
        model.fit(ROWS, [[0.0], [0.0], [np.inf], [0.0]], batch_size=1, shuffle=False, verbose=0)
    assert capsys.readouterr().out == lines([1], [2], [3])


def test_loops_branches_and_wide_values(backend, capsys):
    def step(total, x):
        ops.cond(x > 1, lambda: ops.print(total, x, sep="+"), lambda: None)
        return total + x, None

    wide = ops.array(2**40, "int64")
    keraslite.jit(lambda first, xs: ops.scan(step, first, xs))(wide, ops.array([1, 2, 3], "int64"))
    assert capsys.readouterr().out == f"{2**40 + 1}+2\n{2**40 + 3}+3\n"
    with pytest.raises(TypeError, match="symbolic"):
        ops.print(keraslite.Input((1,)))


def test_a_program_that_prints_can_be_unloaded(capsys):
    residency = pytest.importorskip("keraslite_jax.residency")
    with keraslite.config.set_backend("jax"):
        show, earlier = keraslite.jit(ops.print), set(residency._loaded)
        show(1.0)
        (program,) = set(residency._loaded) - earlier
        program.unload()
        show(2.0)
    assert capsys.readouterr().out == "1.0\n2.0\n"
