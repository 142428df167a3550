"""A program that runs by halves gives what it gives whole, wherever its arrays are cut."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import strategies as st
from jax import lax

import keraslite
from keraslite import ops
from keraslite.backend import selection, tree
from keraslite.backend.tensor import Tensor
from tests.layer_table import floats, rows, varied_cases
from tests.parity.programs import check_against_eager, programs
from tests.parity.running import assert_close, for_all, on_host

ROWS = rows()
TABLE = np.arange(4)[::-1].reshape(2, 2) // 2


def batched(x):
    return x if x.backend is None else Tensor(x.backend.batched(x.raw, True), x.backend)


def convolved(x, kernel, **options):
    layout = "NWC", "WIO", "NWC"
    return lax.conv_general_dilated(x, kernel, (1,), "SAME", dimension_numbers=layout, **options)


# Each takes two arrays of shape (4, 4, 4).
OPERATIONS = {
    "elementwise": lambda a, b: jnp.where(a > 0, a * b, b[:, :1]),
    "reductions": lambda a, b: [
        *(reduce(a, 1) for reduce in (jnp.sum, jnp.prod, jnp.max, jnp.min, jnp.argmax)),
        *((b > 1).any(1), (b > -1).all(1)),
    ],
    "reshape": lambda a, b: [
        a.reshape(shape) + 1 for shape in ((64,), (2, 32), (32, 2), (8, 1, 8))
    ],
    "odd reshape": lambda a, b: [
        a[:, :3].reshape(shape) + 1 for shape in ((3, 16), (8, 6), (6, 8))
    ],
    "transpose": lambda a, b: a.transpose(1, 2, 0) + b,
    "squeeze": lambda a, b: a[:, 1] + b[2],
    "broadcast": lambda a, b: jnp.broadcast_to(a[:, None], (4, 4, 4, 4)) + b,
    "iota": lambda a, b: a + lax.broadcasted_iota(a.dtype, a.shape, 1),
    "slice": lambda a, b: [a[:, 1:], a[:, ::2], lax.dynamic_slice_in_dim(a, b.argmax() % 2, 2)],
    "update": lambda a, b: lax.dynamic_update_slice(a, b[:, :2], (1, 1, 1)),
    "pad": lambda a, b: lax.pad(a, b[0, 0, 0], [(0, 0, 0), (1, -1, 0), (0, 0, 1)]),
    "join": lambda a, b: [jnp.concatenate([a, b], 1), *jnp.split(a, 2, 1)],
    "stack": lambda a, b: [jnp.stack([a, b], 1), *jnp.unstack(a, axis=1)],
    "order": lambda a, b: [a[:, ::-1], lax.cumsum(a, 1), jnp.argsort(a, 1)],
    "product": lambda a, b: [a @ b, jnp.einsum("ijk,kjl->lji", a, b), jnp.tensordot(a, b)],
    "two partial sums": lambda a, b: jax.grad(lambda w: jnp.sin(a @ w + b @ w).sum())(a[0]),
    "convolution": lambda a, b: [convolved(a, b), convolved(a, b[:, :2], feature_group_count=2)],
    "take": lambda a, b: [
        jnp.take(a, (b > 0).astype(int), 0, mode="clip"),
        jnp.take(a, TABLE, 1, mode="clip"),
    ],
    "scatter": lambda a, b: [
        start.at[(b[..., 0] > 0).astype(int)].add(a, mode="clip")
        for start in (jnp.zeros((2, 4)), jnp.ones((2, 4)), jnp.zeros((40, 4)))
    ],
    "scan": lambda a, b: lax.scan(
        lambda carry, row: ((carry[1].T + row, carry[0] * row.sum(0)), carry[0]),
        (jnp.zeros((4, 4)), b[0]),
        a,
        reverse=True,
    ),
    "while": lambda a, b: lax.while_loop(lambda x: (x * a).sum() < 500, lambda x: x + a, b),
    "branch": lambda a, b: lax.cond(a.sum() > 0, lambda: a + b, lambda: a - b),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_operation_with_any_axis_cut(name, plans):
    backend = selection.active()

    def cut(x, leading):
        """The same values, with one of the six binary digits of their positions cut."""
        if leading is None:
            return x
        sides = jnp.moveaxis(x.reshape(2**leading, 2, -1), 1, 0)
        return jnp.moveaxis(backend.batched(sides, True), 0, 1).reshape(x.shape)

    choices = [
        *itertools.product(range(6), [None]),
        (None, 0),
        (None, 2),
        (None, 4),
        (2, 2),
        (4, 2),
    ]
    arrays = list(np.random.default_rng(0).normal(size=(2, 4, 4, 4)))

    def variants(arrays):
        return jax.tree.leaves([OPERATIONS[name](*map(cut, arrays, pair)) for pair in choices])

    with jax.enable_x64(True):
        expected = jax.tree.leaves(jax.jit(OPERATIONS[name])(*arrays)) * len(choices)
    actual = backend.compile(variants)(arrays)
    assert len(plans) == 1
    assert_close(*(list(map(np.asarray, side)) for side in (actual, expected)))


@pytest.mark.parametrize(
    ("method", "constructs"),
    [("outputs", ("swap", "cond", "loop", "scan")), ("gradients", ("cond", "scan"))],
)
def test_random_programs(method, constructs, plans):
    def by_halves(function):
        return keraslite.jit(lambda *inputs: function(*map(batched, inputs)))

    @for_all(st.tuples(programs(constructs), st.sampled_from([8, 2, 6])), baseline=0, others=8)
    def check(drawn):
        check_against_eager(method, *drawn, compile=by_halves)

    assert plans


@pytest.mark.parametrize("name", ROWS)
def test_layer_and_its_gradients(name, plans):
    def doubled(x):
        if not isinstance(x, np.ndarray):
            return x
        return ops.array(np.concatenate([x, x[::-1] * 0.5 if x.dtype.kind == "f" else x[::-1]]))

    def run(case):
        keraslite.utils.set_random_seed(0)
        layer = case.make(keraslite)
        inputs, masks, call = tree.map_structure(doubled, (case.inputs, case.mask, case.call))
        arrays = tree.flatten(inputs)
        masks = tree.flatten(masks) if case.mask is not None else [None] * len(arrays)

        def forward(arrays):
            arrays = [x.with_mask(mask) for x, mask in zip(arrays, masks, strict=True)]
            outputs = tree.flatten(layer(tree.pack_sequence_as(inputs, arrays), **call))
            return sum((y * floats(*y.shape)).sum() for y in outputs) * scale, outputs

        def step(*arrays):
            arrays = [x * scale if x.dtype.kind == "f" else x for x in map(batched, arrays)]
            weights = [scale, *layer.trainable_weights]
            return keraslite.value_and_grad(forward, weights, has_aux=True)(arrays)

        scale = keraslite.Variable(1.0)
        with keraslite.config.set_backend("numpy"):
            forward(arrays)
        return on_host([keraslite.jit(step)(*arrays), layer.non_trainable_weights])

    for case in varied_cases(ROWS[name], checks=1):
        with keraslite.config.set_backend("numpy"):
            expected = run(case)
        assert_close(run(case), expected, 1e-4)
    assert plans
