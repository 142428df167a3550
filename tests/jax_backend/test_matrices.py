"""Batches of matrices reach LAPACK in parts that jaxlib does not share among threads."""

import jax
import numpy as np
import pytest

from keraslite import ops
from tests.parity.running import assert_close, compiled, eagerly, on_baseline
from tests.support import run_python


def definite(*shape):
    x = np.random.default_rng(0).normal(size=(*shape, shape[-1]))
    return x @ x.mT / shape[-1] + np.eye(shape[-1])


def every_routine(x):
    return (
        ops.solve(x, x[..., :2] + 1),
        ops.solve_triangular(ops.cholesky(x), x, lower=True),
        ops.det(x),
        ops.eigh(x)[0],
        abs(ops.qr(x)[1]),
        ops.svd(x)[1],
        ops.svd(x, compute_uv=False),
    )


@pytest.mark.parametrize("shape", [(3, 301, 3), (5, 30)])
@pytest.mark.parametrize("run", [eagerly, compiled])
def test_the_parts_join_up_in_order(run, shape):
    x = definite(*shape)
    assert_close(run(every_routine, x), on_baseline(every_routine, x))


def test_a_determinant_of_three_rows_survives_cancellation():
    for dtype, size in (("float32", 1e3), ("float64", 1e7)):
        x = (size + np.eye(3) / 8).astype(dtype)
        assert eagerly(ops.det, x) == pytest.approx((3 * size + 1 / 8) / 64, 1e-6)


def test_no_right_hand_sides_and_a_shared_matrix_under_vmap():
    x = definite(701, 4).astype("float32")
    assert ops.solve(x, x[..., :0]).shape == (701, 4, 0)
    solved = jax.vmap(lambda b: ops.solve(x[0], b))(x)
    np.testing.assert_allclose(x[0] @ solved, x, atol=1e-5)


@pytest.mark.parametrize("stage", ["keraslite.jit", "lambda f: jax.jit(jax.vmap(f))"])
def test_independent_batches_do_not_deadlock(stage):
    code = f"""
import faulthandler, os
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
import jax, numpy as np, keraslite
from keraslite import ops
x = np.eye(32) + np.random.default_rng(0).normal(size=(256, 32, 32)) / 20
inverses = ({stage})(lambda x: [ops.inv(x + n) for n in range(4)])
faulthandler.dump_traceback_later(120, exit=True)
print(sum(len(np.asarray(inverses(x)[3])) for _ in range(30)))
"""
    assert run_python("-c", code, KERASLITE_BACKEND="jax").stdout == "7680\n"
