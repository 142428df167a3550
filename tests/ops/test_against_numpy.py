"""Ops equal NumPy's functions of the same names, on the values and shapes where code goes wrong."""

import warnings

import numpy as np
import pytest
from hypothesis import assume
from hypothesis import strategies as st

from keraslite import ops
from tests.parity.running import compiled, eagerly, for_all

FLOATS = ["float32", "float64", "float16"]
INTEGERS = ["uint8", "int8", "int32", "uint16", "int16", "uint32", "int64", "uint64"]
DTYPES = [*FLOATS, *INTEGERS, "bool"]
FLOAT_EDGES = [1, -1, 0, -0.0, 0.1, -0.7, 0.5, 2.5, -7, 3, 89, 6e4, np.inf, -np.inf, np.nan]


def edges(dtype):
    if dtype == "bool":
        return [True, False]
    if dtype in FLOATS:
        return FLOAT_EDGES + [1e10, -3e18] * (dtype != "float16")
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return [x for x in (1, 0, 2, 3, 7, -1, -7, 100, high, high - 1, low, low + 1) if x >= low]


@st.composite
def arrays(draw, dtypes=DTYPES, shape=None, rank=0, sizes=(3, 2, 1, 0)):
    dtype = draw(st.sampled_from(dtypes))
    if shape is None:
        shape = draw(st.lists(st.sampled_from(sizes), min_size=rank, max_size=3))
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    return np.asarray(rng.choice(np.array(edges(dtype), dtype), shape))


def one_axis(x):
    return st.integers(-x.ndim, x.ndim - 1)


def several_axes(x):
    if not x.ndim:
        return st.sampled_from([None, ()])
    tuples = st.lists(one_axis(x), unique_by=lambda axis: axis % x.ndim).map(tuple)
    return tuples | one_axis(x) | st.none()


@st.composite
def unary(draw):
    return [draw(arrays())], {}


@st.composite
def binary(draw):
    """Every pair of edges of one dtype."""
    dtype = draw(st.sampled_from(DTYPES))
    x = np.array(edges(dtype), dtype)
    return [x[:, None], x], {}


@st.composite
def divisions(draw):
    (x, y), _ = draw(binary())
    return [x, y if y.dtype.kind == "f" else y[y != 0]], {}


@st.composite
def powers(draw):
    (x, y), _ = draw(binary())
    return [x, y if y.dtype.kind == "f" else y[y >= 0]], {}


@st.composite
def comparisons(draw):
    first, second = draw(st.sampled_from(DTYPES)), draw(st.sampled_from([*DTYPES, None]))
    x = np.array(edges(first), first)
    numbers = st.sampled_from([-1, 256, 2**31, 2**64, -(2**63) - 1, 0.5, 2147483646.0])
    other = np.array(edges(second), second)[:, None] if second else draw(numbers)
    return draw(st.permutations([x, other])), {}


@st.composite
def reductions(draw):
    x = draw(arrays())
    return [x], {"axis": draw(several_axes(x)), "keepdims": draw(st.booleans())}


@st.composite
def over_axes(draw):
    x = draw(arrays())
    return [x], {"axis": draw(several_axes(x))}


def along(flattens=True, **options):
    @st.composite
    def calls(draw):
        x = draw(arrays(rank=1))
        axis = draw(one_axis(x) | st.none() if flattens else one_axis(x))
        return [x], {"axis": axis} | {name: draw(value) for name, value in options.items()}

    return calls()


def with_arguments(*values, **array):
    return st.tuples(st.tuples(arrays(**array), *values).map(list), st.just({}))


@st.composite
def averages(draw):
    x = draw(arrays(["float32", "float16", "uint8"], rank=1))
    axes = draw(st.permutations(range(x.ndim)))[: draw(st.integers(1, x.ndim))]
    weights = np.random.default_rng(0).integers(1, 5, [x.shape[axis] for axis in axes])
    return [x], {"axis": tuple(axes), "weights": weights.astype(x.dtype)}


@st.composite
def norms(draw):
    x = draw(arrays(["float64", "uint8", "int8"], rank=2))
    vector = st.tuples(st.sampled_from([2, 1, 3, 0, 0.5, -1, np.inf, -np.inf]), one_axis(x))
    matrix = st.tuples(st.sampled_from(["fro", 1, -1, np.inf]), st.sampled_from([(0, -1), (1, 0)]))
    order, axis = draw(vector | matrix)
    return [x], {"ord": order, "axis": axis}


@st.composite
def pairs(draw, dtypes=DTYPES, rank=1):
    x = draw(arrays(dtypes, (draw(st.sampled_from([3, 1, 0])),) * draw(st.integers(rank, 3))))
    return [x, draw(arrays([x.dtype.name], x.shape))], {}


small = st.integers(-4, 4)
CALLS = {
    "abs negative sign square floor ceil trunc round isnan isinf isfinite logical_not": unary(),
    "exp expm1 log log1p log2 log10 sqrt sin cos tan sinh cosh tanh arccos nan_to_num": unary(),
    "ravel squeeze transpose zeros_like ones_like": unary(),
    "add subtract multiply divide maximum minimum logaddexp outer": binary(),
    "logical_and logical_or logical_xor isclose": binary(),
    "floor_divide mod": divisions(),
    "power": powers(),
    "equal not_equal less less_equal greater greater_equal": comparisons(),
    "sum prod mean var std max min any all median": reductions(),
    "count_nonzero flip": over_axes(),
    "argmax argmin": along(keepdims=st.booleans()),
    "cumsum sort argsort": along(),
    "diff": along(flattens=False, n=st.integers(0, 4)),
    "roll": along(shift=small),
    "repeat": along(repeats=st.integers(0, 2)),
    "take": along(indices=st.sampled_from([-1, [0, -1], np.array([[1]], "uint8")])).filter(
        lambda call: call[0][0].size  # NumPy overlooks an index into an empty array.
    ),
    "clip": with_arguments(st.sampled_from([None, 1, -300]), st.sampled_from([2, 0, 2**40])),
    "tril triu diagonal trace diag": with_arguments(small, rank=2),
    "tile expand_dims": with_arguments(st.sampled_from([(), 0, (0, 2), 1])),
    "pad": with_arguments(st.integers(0, 4), st.sampled_from(["constant", "reflect", "wrap"])),
    "average": averages(),
    "norm": norms(),
    "matmul dot tensordot": pairs(["uint8", "int32", "int64"]),
    "append": pairs(rank=0),
}
TABLE = {name: calls for names, calls in CALLS.items() for name in names.split()}
# NumPy computes these in the dtype of its operands, even a narrow one, so it is given float64.
IN_FLOAT64 = {"logaddexp", "isclose", "average", "median", "mean", "var", "std"}
IN_FLOAT64 |= {"exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "sinh", "cosh", "tanh"}
SIGNS_ZEROS = {"abs", "negative", "floor", "ceil", "trunc", "round", "floor_divide", "mod"}


def numpys(name, args, kwargs):
    function = np.linalg.norm if name == "norm" else getattr(np, name)
    if name in ("sin", "cos", "tan", "arccos") and args[0].dtype.name not in FLOATS:
        args = [args[0].astype("float32")]
    if name in IN_FLOAT64 or (name in ("sum", "prod", "cumsum") and args[0].dtype == "float16"):
        args = [x.astype(float) for x in args]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return np.asarray(
            function(*args, **kwargs, **{"stable": True} if name == "argsort" else {})
        )


def assert_same(name, actual, expected, operand):
    assert actual.shape == expected.shape
    if actual.dtype.kind != "f":
        # Totals have 32 bits where NumPy's have 64. Only beyond those may they differ.
        if actual.dtype.itemsize == 4 and name in ("sum", "prod", "cumsum", "trace"):
            expected = expected.astype(actual.dtype)
        np.testing.assert_array_equal(actual, expected)
        return
    limits = np.finfo(actual.dtype)
    atol = limits.smallest_normal
    with np.errstate(all="ignore"):
        expected = expected.astype(actual.dtype)
        if name in ("sum", "cumsum", "mean", "median", "trace", "average", "std"):
            terms = np.abs(operand.astype(float))
            atol = 1e-6 * terms[np.isfinite(terms)].max(initial=0) * (operand.dtype.kind == "f")
        np.testing.assert_allclose(actual, expected, min(float(limits.eps) * 16, 4e-3), atol)
    if name in SIGNS_ZEROS:
        np.testing.assert_array_equal(*(np.signbit(x[actual == 0]) for x in (actual, expected)))


@pytest.mark.parametrize("name", TABLE)
def test_an_op_equals_numpys(name, backend):
    @for_all(TABLE[name], baseline=10, others=1)
    def check(call):
        args, kwargs = call
        try:
            expected = numpys(name, args, kwargs)
        except (ValueError, TypeError, IndexError, OverflowError, ZeroDivisionError):
            assume(False)
        tensors = [x for x in args if isinstance(x, np.ndarray)]

        def function(*given):
            supply = iter(given)
            operands = [next(supply) if isinstance(x, np.ndarray) else x for x in args]
            return getattr(ops, name)(*operands, **kwargs)

        for run in (eagerly, compiled) if backend == "numpy" else (compiled,):
            assert_same(name, run(function, *tensors), expected, tensors[0])
