"""Calls of `ops`, each written so that Keras can make it too."""

import numpy as np

_rng = np.random.default_rng(0)


def floats(*shape):
    return _rng.normal(size=shape).astype("float32")


def ints(values):
    return np.array(values, "int32")


X, Y, CUBE, ROW, SQUARE = floats(3, 4), floats(3, 4), floats(2, 3, 4), floats(4), floats(4, 4)
CORNERS = np.array([[-7, -3, -1, -0.5], [0, 0.5, 1, 1.5], [2.5, 3, 6, 30]], "float32")
ODD = np.array([[0, -0.0, 1, np.nan], [np.inf, -np.inf, 2, 1], [1, 1, -2, 0]], "float32")
WHOLE = ints([[3, -2, 0, 7], [1, 1, -5, 2], [4, 0, 4, -9]])
FLAGS, POSITIVE, LABELS = WHOLE > 0, np.abs(X) + 0.1, ints([2, 0, 3])
SHARES = POSITIVE / POSITIVE.sum(1, keepdims=True)
ONE_HOT = np.eye(4, dtype="float32")[LABELS]

CALLS = []


def add(names, *args, **kwargs):
    CALLS.extend((name, args, kwargs) for name in names.split())


add("abs absolute ceil floor round sign negative square trunc", CORNERS)
add("abs ceil floor round sign negative square exp relu trunc isnan isfinite", WHOLE)
add("exp expm1 sin cos tan sinh cosh tanh erf stop_gradient copy ravel", X)
add("log log1p log2 log10 sqrt rsqrt reciprocal", POSITIVE)
add("arccos", SHARES)
add("isnan isinf isfinite nan_to_num logical_not", ODD)
add("nan_to_num", ODD, nan=1.0, posinf=2.0, neginf=-3.0)
add("isclose logaddexp", ODD, ODD[::-1].copy())
add("isclose", ODD, ODD, equal_nan=True)
add("round", X * 100, decimals=1)
add("round", X * 100, decimals=-1)
add("relu relu6 leaky_relu elu selu celu gelu silu swish glu softplus softsign", CORNERS)
add("sigmoid log_sigmoid hard_sigmoid hard_silu hard_swish hard_tanh softmax log_softmax", CORNERS)
add("elu celu leaky_relu", CORNERS, 0.5)
add("gelu", CORNERS, approximate=False)
add("softmax log_softmax", CUBE, axis=1)
add("softmax log_softmax", CUBE, axis=None)

add("add subtract multiply divide true_divide maximum minimum mod floor_divide", X, ROW)
add("add subtract multiply divide maximum mod floor_divide", WHOLE, -3)
add("add multiply power minimum", WHOLE, 2.0)
add("add multiply logical_and logical_or logical_xor", FLAGS, X > 0)
add("equal not_equal less less_equal greater greater_equal", WHOLE, WHOLE[0])
add("power logaddexp", POSITIVE, Y)
add("power", WHOLE, 3)
add("power", 2, np.abs(WHOLE))
add("divide_no_nan", X, WHOLE)
add("clip", X, -0.5, POSITIVE)
add("where", FLAGS, X, 0)

add("sum prod mean var std max min amax amin all any argmax argmin logsumexp median", CUBE)
add("sum prod mean var std max min all any logsumexp median", CUBE, axis=(0, -1), keepdims=True)
add("sum prod mean max argmax argmin cumsum argsort sort count_nonzero diff", WHOLE, axis=0)
add("sum mean any all max cumsum", FLAGS, axis=1)
add("argmax argmin", CUBE, axis=-2, keepdims=True)
add("max min", X, axis=1, initial=0.5)
add("sum mean all any", np.zeros((2, 0), "float32"), axis=0)
add("cumsum argsort sort norm normalize average", X)
add("sort argsort", X, axis=None)
add("logsumexp", ODD, axis=0)
for order in (1, 2, 3, 0, np.inf, -np.inf):
    add("norm", CUBE, ord=order, axis=1)
for order in ("fro", 1, -1, np.inf):
    add("norm", CUBE, ord=order, axis=(2, 1), keepdims=True)
add("normalize", X, axis=0, order=1)
add("average", X, axis=1, weights=POSITIVE[0])
add("moments", CUBE, axes=[0, 1])
add("batch_normalization", CUBE, X[:, 0], POSITIVE[:, 0], 1, Y[:, 0], Y[:, 1])
add("diff", X, n=2)
add("top_k", WHOLE, 3)
add("in_top_k", LABELS, WHOLE.astype("float32"), 2)

add("matmul dot", CUBE, SQUARE)
add("matmul dot", X, ROW)
add("matmul dot outer", ROW, ROW)
add("matmul dot", X, floats(2, 4, 5))
add("matmul", ROW, floats(2, 4, 5))
add("matmul", WHOLE, WHOLE.T.copy())
add("tensordot", CUBE, X)
add("tensordot", CUBE, X, axes=[[2, 1], [1, 0]])
add("tensordot", X, ROW, axes=0)

add("reshape", CUBE, (-1, 6))
add("expand_dims", X, -1)
add("expand_dims", X, (0, 2))
add("squeeze", floats(1, 3, 1))
add("squeeze", floats(1, 3, 1), axis=-1)
add("transpose flip tril triu zeros_like ones_like array convert_to_tensor", CUBE)
add("transpose", CUBE, (1, -1, 0))
add("swapaxes", CUBE, 0, -1)
add("moveaxis", CUBE, (0, 1), (-1, 0))
add("broadcast_to", ROW, (2, 3, 4))
add("flip unstack", CUBE, axis=1)
add("concatenate stack hstack vstack", [X, Y])
add("concatenate stack", [X, WHOLE], axis=-1)
add("hstack vstack", [ROW, ROW])
add("append", X, ROW)
add("split", CUBE, 2, axis=-1)
add("split", CUBE, [1, 3], axis=2)
add("tile", X, (2, 1, 3))
add("repeat tile roll", X, 2)
add("repeat", X, [1, 0, 2], axis=0)
add("roll", CUBE, (1, -2), axis=(1, 2))
add("roll", CUBE, ints(-5), axis=2)
for mode in ("constant", "reflect", "symmetric"):
    add("pad", X, ((1, 2), (0, 3)), mode=mode)
add("pad", WHOLE, 1, constant_values=-4)
add("tril triu diag diagonal trace", X, 1)
add("tril triu diag", X, -1)
add("diag", ROW, -2)
add("diagonal", CUBE, -1, 2, 0)
add("meshgrid", ROW, X[:, 0], ROW[:2])
add("meshgrid", ROW, X[:, 0], indexing="ij")
add("cast", CORNERS, "int32")
add("zeros_like ones_like", X, dtype="bool")
add("full_like", WHOLE, 7)

add("take", CUBE, ints([[3, -1], [0, 1]]), axis=2)
add("take", X, ints([11, 2]))
add("take_along_axis", X, ints([[3, 0], [1, 1], [-1, 2]]), axis=1)
add("take_along_axis", CUBE, ints([[[2]], [[0]]]), axis=1)
add("slice", CUBE, (1, 0, 2), (1, 2, 2))
add("slice", X, ints([1, 2]), (2, 2))
add("slice_update", X, ints([1, 2]), Y[:2, :2])
add("scatter", ints([[0, 1], [2, 3], [0, 1]]), X[:, 0], (3, 4))
add("scatter_update", X, ints([[2], [0]]), Y[:2])
add("scatter_update", X, ints([[2], [2]]), Y[:2], reduction="add")
add("segment_sum", X, ints([1, -1, 1]), num_segments=3)
add("one_hot", ints([[2, -1], [0, 3]]), 4)
add("one_hot", LABELS, 5, axis=0, dtype="int32")

for from_logits, scores in ((False, SHARES), (True, X)):
    add("binary_crossentropy categorical_crossentropy", ONE_HOT, scores, from_logits)
    add("sparse_categorical_crossentropy", LABELS, scores, from_logits)
add("categorical_crossentropy", ONE_HOT, X, from_logits=True, axis=0)
add("sparse_categorical_crossentropy", LABELS[:, None] * 30, floats(3, 100), from_logits=True)

add("zeros ones", (2, 3))
add("full", (2,), 3)
add("full", (2, 4), ROW, dtype="float16")
add("arange eye identity tri", 3)
add("eye tri", 3, 4, 1)
add("arange", 1, 2, 0.25)
add("arange", 5, 0, -2, dtype="float32")
add("linspace", 0, 1, 5)
add("linspace", ROW, 2.0, 3, endpoint=False, retstep=True, axis=1)

add("cond", np.array(False), lambda: 1.0, lambda: 2.0)
add("switch", ints(1), [lambda x: x, lambda x: x * 2, lambda x: -x], X)
add("scan", lambda total, x: (total + x, total * x), ROW, X)
add("scan", lambda total, x: (total + x, total * x), ROW, X, reverse=True)
add("scan", lambda total, _: (total * 2, total), ROW, length=3)
add("fori_loop", 1, 4, lambda i, total: total * 2 + i, ROW)
add("while_loop", lambda i, x: i < 3, lambda i, x: (i + 1, x * 2), (0, ROW), maximum_iterations=5)
add("while_loop", lambda x: x[0] < 1e9, lambda x: x * 2, ROW, maximum_iterations=2)
add("map vectorized_map", lambda pair: pair[0] * pair[1][0], (X, Y))

# The shapes of their results depend on the values, so they can be neither compiled nor symbolic.
EAGER_CALLS = [
    ("where", (FLAGS,), {}),
    ("nonzero", (WHOLE,), {}),
    ("bincount", (np.abs(WHOLE),), {"minlength": 12}),
    ("bincount", (LABELS, X[:, 0]), {}),
]
