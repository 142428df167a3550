"""Sizes that a program computes as tensors serve as sizes, compiled and under unknown sizes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import keraslite as keras
from keraslite import layers, ops
from keraslite.backend.tensor import TracingError


def causal_masks(x):
    rows, steps = ops.shape(x)[:2]
    mask = ops.cast(ops.arange(steps)[:, None] >= ops.arange(steps), x.dtype)
    counts = ops.concatenate([ops.expand_dims(rows, -1), ops.convert_to_tensor([1, 1])], 0)
    return ops.tile(ops.reshape(mask, [1, steps, steps]), counts)


def shape_of(x):
    return ops.convert_to_tensor(ops.shape(x))


def padded_to_fours(x):
    missing = -shape_of(x)[1] % 4
    return ops.pad(x, [[0, 0], [0, missing], [0, 0]])


# The function, the same in NumPy, and the output's shape for inputs of (None, None, 6).
PROGRAMS = {
    "causal masks": (
        causal_masks,
        lambda x: np.tile(np.tri(x.shape[1]), (len(x), 1, 1)),
        (None, None, None),
    ),
    "heads": (
        lambda x: ops.reshape(x, ops.concatenate([shape_of(x)[:-1], [2, shape_of(x)[-1] // 2]])),
        lambda x: x.reshape(*x.shape[:2], 2, 3),
        (None, None, 2, 3),
    ),
    "product": (
        lambda x: ops.reshape(x, (-1, ops.prod(ops.shape(x)[1:]))),
        lambda x: x.reshape(len(x), -1),
        (None, None),
    ),
    "through floats": (
        lambda x: x[:, : ops.cast(ops.ceil(ops.shape(x)[1] / 2), "int32")],
        lambda x: x[:, : -(-x.shape[1] // 2)],
        (None, None, 6),
    ),
    "padding": (
        padded_to_fours,
        lambda x: np.pad(x, [[0, 0], [0, -x.shape[1] % 4], [0, 0]]),
        (None, None, 6),
    ),
    "range": (
        lambda x: x[:, :, 0] + ops.arange(ops.size(x) // (6 * shape_of(x)[0])),
        lambda x: x[:, :, 0] + np.arange(x.shape[1]),
        (None, None),
    ),
    "filling": (
        lambda x: ops.ones(ops.stack([shape_of(x)[0], ops.minimum(shape_of(x)[2], 4) + 1])),
        lambda x: np.ones((len(x), 5)),
        (None, 5),
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_computed_sizes_shape_the_result(backend, name):
    function, in_numpy, shape = PROGRAMS[name]
    model = keras.Sequential([keras.Input((None, 6)), layers.Lambda(function)])
    assert model.output_shape == shape
    x = np.arange(90, dtype="float32").reshape(3, 5, 6)
    assert_array_equal(model(x[:2, :4]), in_numpy(x[:2, :4]))
    assert_array_equal(model.predict(x, verbose=0), in_numpy(x))


def test_integer_arithmetic_does_not_look_at_unknown_sizes():
    def checked(x):
        masks = causal_masks(PROGRAMS["heads"][0](x))
        assert not x.shape[0].scope.looked
        return masks

    assert layers.Lambda(checked)(keras.Input((None, 6))).shape == (None, None, None)


def test_a_size_from_data_or_a_variable_has_no_value(backend):
    count = keras.Variable(2, dtype="int32", trainable=False)
    for function in (lambda x: ops.zeros(x[0] + 1), lambda x: ops.zeros(shape_of(x) * count)):
        with pytest.raises(TracingError):
            keras.jit(function)(np.array([3], "int32"))
