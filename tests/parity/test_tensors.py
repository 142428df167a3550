"""Tensors, their promotion, and Variables behave alike on every backend."""

import copy
import pickle

import numpy as np
import pytest

import keraslite
from keraslite import Variable, ops
from keraslite.backend.variables import transaction
from tests.parity.running import compiled, eagerly


@pytest.mark.parametrize(
    ("dtype", "other", "expected"),
    [
        ("float32", np.ones(2, "int32"), "float32"),
        ("float32", np.sqrt(2), "float32"),
        ("float32", np.ones(2), "float32"),
        ("float32", 2**70, "float32"),
        ("float16", 0.1, "float16"),
        ("float16", [0.5, 1.0], "float16"),
        ("float16", np.ones(2, "float32"), "float32"),
        ("bfloat16", 0.1, "bfloat16"),
        ("bfloat16", np.ones(2, "float16"), "float32"),
        ("float64", np.float32(1), "float64"),
        ("int32", 0.5, "float32"),
        ("int32", np.arange(2), "int32"),
        ("int64", 2**40, "int64"),
        ("uint8", 3, "uint8"),
        ("uint8", np.ones(2, "int8"), "int16"),
        ("bool", 2, "int32"),
        ("bool", True, "bool"),
    ],
)
def test_promotion(dtype, other, expected, backend):
    x = ops.ones(2, dtype).numpy()
    for product in compiled(lambda x: (x * other, other * x), x):
        assert product.dtype == expected
    assert eagerly(lambda x: x * other, x).dtype == expected


def test_float64_is_kept_when_asked_for(backend):
    x = np.array([1 + 2.0**-40])
    for run in (eagerly, compiled):
        assert run(lambda x: (x - 1) * 0.1, x).item() == 2.0**-40 * 0.1


def test_host_data_takes_the_default_dtypes():
    values = 1.5, [1.5], 1, np.arange(2), True, np.ones(2), [ops.ones(()), 2]
    expected = ["float32", "float32", "int32", "int32", "bool", "float64", "float32"]
    assert [ops.array(value).dtype.name for value in values] == expected
    keraslite.config.set_floatx("float64")
    assert ops.array(1.5).dtype == ops.zeros(1).dtype == (ops.array(1) / 2).dtype == "float64"


def test_an_integer_that_does_not_fit_is_refused(backend):
    big = np.array([2**32 + 1])
    for convert in (ops.array, keraslite.jit(lambda x: x), Variable([0]).assign):
        with pytest.raises(ValueError, match="4294967297 does not fit int32"):
            convert(big)
    assert (ops.array(big, "int64") + 1).item() == 2**32 + 2
    assert ops.exp(big * 0 + big).dtype == "float32"


def test_bytes_compare_with_any_integer():
    pixels = ops.array(np.uint8([0, 255]))
    assert (pixels < 256).all() and (pixels > -1).all() and not (pixels == 256).any()


def test_numpy_functions_and_python_read_a_tensor(backend):
    host = np.float32([[1, 2], [4, 3]])
    x = ops.array(host)
    for function in (np.sum, np.mean, np.std, np.max, np.argmax, np.all, np.cumsum, np.transpose):
        np.testing.assert_allclose(function(x), function(host), 1e-6)
    assert isinstance(host @ x, keraslite.Tensor)
    assert (len(x), f"{x[0, 1]:.1f}", [row.tolist() for row in x]) == (2, "2.0", host.tolist())
    assert pickle.loads(pickle.dumps(x)).tolist() == host.tolist()
    assert (x == None) is False  # noqa: E711


def test_no_memory_is_shared_with_the_users_arrays(backend):
    source = np.ones(64, "float32")
    tensor, variable, assigned = ops.array(source), Variable(source), Variable(source * 0)
    assigned.assign(source)
    passed = keraslite.jit(lambda x: x)(source)
    source[:] = 7
    for holder in (tensor, variable, assigned, passed):
        holder.numpy()[:] = 8
        np.asarray(holder)[:] = 9
        assert holder.tolist() == [1] * 64


def test_a_variable_keeps_its_shape_and_dtype(backend):
    variable = Variable("ones", shape=(2,), dtype="float16", name="w")
    earlier, twin = variable.value, copy.deepcopy(variable)
    variable.assign_add(np.ones(2))
    variable.assign_sub(0.5)
    with pytest.raises(ValueError, match=r"'w' has shape \(2,\).*shape \(\)"):
        variable.assign(1.0)
    assert (variable.tolist(), variable.value.dtype) == ([1.5, 1.5], "float16")
    assert earlier.tolist() == twin.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"initializer": "ones"}, "needs a `shape`"),
        ({"initializer": "ones", "shape": (None, 2)}, "fully known shape"),
        ({"initializer": [1.0], "shape": (2,)}, r"shape \(1,\), not the given \(2,\)"),
    ],
)
def test_a_bad_variable_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        Variable(**arguments)


def test_a_transaction_takes_effect_whole_or_not_at_all():
    a, b = Variable(0), Variable(0)
    with pytest.raises(KeyboardInterrupt), transaction():
        a.assign(1)
        raise KeyboardInterrupt
    with transaction():
        b.assign(a + 2)
    assert (int(a), int(b)) == (0, 2)
