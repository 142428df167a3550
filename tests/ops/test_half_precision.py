"""Sums of 16-bit floats, in values and in gradients, are taken in float32."""

import numpy as np
import pytest

import keraslite
from keraslite import layers, ops
from tests.parity.running import compiled, eagerly

# A sum of ones stops growing at 256 in bfloat16, and at 2,048 in float16.
COUNT = 4096
halves = pytest.mark.parametrize("dtype", ["bfloat16", "float16"])


def ones(w, *shape):
    return ops.ones(shape or (COUNT, 2), w.dtype)


def total(x):
    return ops.sum(ops.cast(x, "float32"))


# Each uses both elements of `w`, which are 1, COUNT times with a slope of 1.
USES = {
    "add": lambda w: ones(w) + w,
    "subtract": lambda w: -(ones(w) - w),
    "multiply": lambda w: w * ones(w),
    "divide": lambda w: -ones(w) / w,
    "power": lambda w: w ** ones(w),
    "maximum": lambda w: ops.maximum(w, -ones(w)),
    "minimum": lambda w: ops.minimum(2 * ones(w), w),
    "where": lambda w: ops.where(ones(w) > 0, w, 0),
    "tile": lambda w: ops.tile(w, COUNT),
    "take": lambda w: ops.take(w, np.arange(2 * COUNT) % 2),
    "cumsum": lambda w: ops.cumsum(ops.pad(w[None], ((0, COUNT - 1), (0, 0))), 0),
    "matmul": lambda w: ones(w) @ w,
    "conv": lambda w: ops.conv(ones(w, 1, COUNT + 1, 1), w.reshape(2, 1, 1)),
    "depthwise": lambda w: ops.depthwise_conv(ones(w, 1, COUNT, 2), w.reshape(1, 2, 1)),
}


@halves
def test_the_gradient_of_a_value_with_many_uses(dtype, backend):
    def slopes(w):
        return {name: ops.grad(lambda w, f=use: total(f(w)))(w) for name, use in USES.items()}

    # An eager operation on JAX is compiled alone, which makes a long list of them slow.
    for run in (eagerly, compiled) if backend == "numpy" else (compiled,):
        found = run(slopes, ops.ones(2, dtype))
        assert {name: x.tolist() for name, x in found.items()} == {n: [COUNT] * 2 for n in USES}
        assert all(x.dtype.name == dtype for x in found.values())


# Beside a first term of 1, terms of this size vanish from a 16-bit total.
SMALL = {"bfloat16": 2.0**-9, "float16": 2.0**-12}
STEPS = 16


@halves
@pytest.mark.parametrize("unrolled", [False, True])
def test_a_weight_that_is_used_at_many_time_steps(dtype, unrolled, backend):
    factors = np.array([1, *[SMALL[dtype]] * STEPS, 1])

    def loss(w, factors):
        w = -w
        if unrolled:
            return total(ops.stack([w * factor + w[0] * factor for factor in factors]))
        return total(ops.scan(lambda count, factor: (count, w * factor * 2), 0, factors)[1])

    for run in (eagerly, compiled):
        slope = run(ops.grad(loss), ops.ones(1, dtype), ops.array(factors, dtype))
        assert slope.tolist() == [-2 * factors.sum()]


@halves
def test_windows(dtype, backend):
    kernel = ops.array(np.array([1, *[SMALL[dtype]] * STEPS]), dtype)
    expected = 1 + STEPS * SMALL[dtype]
    x = ops.ones((1, STEPS + 1, 2), dtype)
    depthwise = compiled(ops.depthwise_conv, x, ops.tile(kernel[:, None, None], (2, 1)))
    spread = compiled(ops.conv_transpose, x[..., :1], kernel[:, None, None])
    assert depthwise.ravel().tolist() == [expected] * 2 and spread[0, STEPS, 0] == expected

    def pooled(x):
        return total(ops.max_pool(x, STEPS + 1, 1)[0, :, 0] * kernel)

    spike = ops.array(np.arange(2 * STEPS + 1) == STEPS, dtype)[None, :, None]
    assert compiled(ops.grad(pooled), spike)[0, STEPS, 0] == expected


def test_a_maximum_shares_its_gradient_among_more_ties_than_float16_can_count(backend):
    slopes = compiled(ops.grad(lambda x: total(ops.max(x)) * 1024), np.zeros(2**17, "float16"))
    assert (slopes == 2.0**-7).all()


def test_branches_and_loops_may_pass_on_a_half_that_they_close_over(backend):
    def loss(w, x):
        def step(carry, flag):
            return carry + ops.cond(flag, lambda: ops.stop_gradient(x), lambda: x) * w, None

        return total(ops.scan(step, w * 0, ops.array([True, False]))[0] + x * w)

    assert compiled(ops.grad(loss), ops.ones(2, "bfloat16"), ops.full(2, 2, "bfloat16"))[0] == 6


def test_the_bias_of_a_convolution_under_mixed_precision(backend):
    conv = layers.Conv2D(4, 1, kernel_initializer="zeros", dtype="mixed_bfloat16")
    model = keraslite.Sequential([keraslite.Input((16, 16, 1)), conv])
    model.compile(keraslite.optimizers.SGD(1.0), "mse")
    model.train_on_batch(np.ones((8, 16, 16, 1)), np.ones((8, 16, 16, 4)))
    assert conv.bias.numpy().tolist() == [0.5] * 4
