"""Whole models: names, unknown sizes, control flow, and the shape of the graph."""

import numpy as np
import pytest

import keraslite
from keraslite import Input, Model, Sequential, layers, ops
from keraslite.backend.contract.program import ExportError
from tests.export.support import exported, of_function, randomized, spec
from tests.layer_table import floats


def tokens(*shape):
    return np.random.default_rng(shape).integers(0, 6, shape, "int32")


def test_a_convnet_keeps_its_channels_first_and_loses_its_training_parts(backend, tmp_path):
    x = inputs = Input((None, None, 3), name="image")
    x = layers.Conv2D(4, 3, 2)(layers.ZeroPadding2D(1)(x))
    skip = x = layers.ReLU(6)(layers.BatchNormalization()(x))
    x = layers.DepthwiseConv2D(3, 2, "same", use_bias=False)(x)
    x = layers.Dropout(0.5)(layers.Activation("relu")(layers.BatchNormalization()(x)))
    x *= layers.Conv2D(4, 1, activation="sigmoid")(layers.GlobalAvgPool2D(keepdims=True)(x))
    x = layers.BatchNormalization()(layers.Conv2DTranspose(4, 3, 2, "same")(x))
    x = layers.Concatenate()([x, layers.UpSampling2D()(layers.MaxPool2D(3, 2, "same")(skip))])
    x = layers.GlobalAveragePooling2D()(layers.AveragePooling2D(3, 2, "same")(x))
    model = randomized(Model(inputs, layers.Dense(3, "softmax", name="class")(x)))
    file = exported(model, tmp_path)
    assert file.inputs == {"image": ["batch", "image_1", "image_2", 3]}
    assert file.outputs == {"class": ["batch", 3]}
    assert set(file.operators) == {
        *("Transpose", "Conv", "Clip", "Relu", "GlobalAveragePool", "Flatten"),
        *("Sigmoid", "Mul", "ConvTranspose", "MaxPool", "Resize", "Concat", "AveragePool"),
        *("MatMul", "Add", "Softmax"),
    }
    assert [file.operators[x] for x in ("Transpose", "Mul", "Add")] == [1, 1, 1]
    file.assert_predicts_like(model, floats(1, 9, 14, 3), floats(4, 16, 5, 3))


@pytest.mark.parametrize("opset", [None, 17])
def test_a_transformer_is_made_of_the_operators_that_runtimes_fuse(opset, tmp_path):
    inputs = Input((None,), dtype="int32")
    x = layers.Embedding(6, 8)(inputs)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4, dropout=0.1)(x, x))
    x = layers.GlobalAveragePooling1D()(layers.Dense(8, "gelu")(x))
    file = exported(model := randomized(Model(inputs, x)), tmp_path, opset_version=opset)
    counts = {"Gather": 1, "MatMul": 7, "Add": 6, "Reshape": 4, "Transpose": 4, "Softmax": 1}
    counts |= {"LayerNormalization": 1, "Gelu": 1, "ReduceMean": 1}
    assert file.operators == counts or (opset and file.operators["Erf"] == 1)
    file.assert_predicts_like(model, tokens(1, 1), tokens(5, 9))


@pytest.mark.parametrize("masked", [False, True])
def test_recurrent_layers_stay_loops(masked, tmp_path):
    stack = [
        layers.Embedding(6, 3, mask_zero=masked),
        layers.Bidirectional(layers.LSTM(3, return_sequences=True, dropout=0.5)),
        layers.GRU(2, return_sequences=True, unroll=True),
        layers.SimpleRNN(2),
    ]
    model = randomized(Sequential([Input((None,), dtype="int32"), *stack]))
    file = exported(model, tmp_path)
    loops = [file.operators[x] for x in ("LSTM", "GRU", "RNN", "Loop")]
    assert loops == ([0, 0, 0, 4] if masked else [2, 1, 1, 0])
    file.assert_predicts_like(model, tokens(1, 1), tokens(4, 11))


@pytest.mark.parametrize("divides", [False, True])
def test_masked_steps_are_guarded_only_where_they_may_be_nan(divides, tmp_path):
    inputs = Input((None,), dtype="int32")
    x = layers.Embedding(6, 8, mask_zero=True)(inputs)
    if divides:
        ratio = layers.Lambda(lambda xs: xs[0] / xs[1][..., None], mask=lambda _, masks: masks[0])
        x = ratio([x, inputs])
    for _ in range(2):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x))
    file = exported(model := randomized(Model(inputs, x)), tmp_path)
    assert ("Abs" in file.operators) == divides
    file.assert_predicts_like(model, np.int32([[1, 2, 0], [3, 0, 0]]))


def test_names_come_from_dicts_lists_and_signatures(tmp_path, capsys):
    a, b = Input((2,), name="left"), Input((2,), name="right")
    total, gap = layers.Add(name="total")([a, b]), layers.Subtract(name="gap")([a, b])
    file = exported(listed := Model([b, a], [total, gap, a, gap]), tmp_path)
    assert (list(file.inputs), list(file.outputs)) == (
        ["right", "left"],
        ["total", "gap", "left_1", "gap_1"],
    )
    file.assert_predicts_like(listed, [floats(3, 2), floats(3, 2, seed=1)])
    file = exported(keyed := Model({"y": a, "x": b}, {"sum": total, "gap": gap}), tmp_path)
    assert (list(file.inputs), list(file.outputs)) == (["x", "y"], ["gap", "sum"])
    file.assert_predicts_like(keyed, {"y": floats(3, 2), "x": floats(3, 2, seed=1)})
    file = exported(listed, tmp_path, [spec(4, 2, name="p"), spec(4, 2)])
    assert file.inputs == {"p": [4, 2], "left": [4, 2]}
    assert not capsys.readouterr().out
    keyed.export(tmp_path / "model.onnx")
    assert "Output 'sum': float32 (batch, 2)" in capsys.readouterr().out


class Tagger(Model):
    def __init__(self):
        super().__init__()
        self.words, self.places = layers.Embedding(6, 4), layers.Embedding(5, 4)

    def call(self, inputs):
        self.length = ops.shape(inputs["ids"])[1]
        assert self.length <= 5
        return {"tags": self.words(inputs["ids"]) + self.places(ops.arange(self.length))}


def test_a_subclass_takes_the_inputs_of_its_first_call_or_those_given(tmp_path):
    with pytest.raises(ExportError, match="Call it on some data first"):
        exported(model := Tagger(), tmp_path)
    model.predict({"ids": tokens(2, 3)}, verbose=0)
    file = exported(model, tmp_path)
    assert file.inputs == {"ids": ["batch", 3]}
    file.assert_predicts_like(model, {"ids": tokens(5, 3)})
    file = exported(model := Tagger(), tmp_path, {"ids": spec(None, None, dtype="int32")})
    assert file.outputs == {"tags": ["batch", "ids_1", 4]}
    assert type(model.length) is int
    file.assert_predicts_like(model, {"ids": tokens(1, 5)}, {"ids": tokens(3, 2)})


def test_an_ensemble_has_the_inputs_of_its_members(tmp_path):
    members = [
        Sequential([Input((None,), dtype="int32", name="ids"), layers.Embedding(6, 2)])
        for _ in range(2)
    ]
    file = exported(model := keraslite.models.Ensemble(members), tmp_path)
    assert file.inputs == {"ids": ["batch", "ids_1"]}
    file.assert_predicts_like(model, tokens(2, 5))


def test_a_sequential_with_no_input_takes_the_integers_that_it_was_built_on(tmp_path):
    model, pixels = Sequential([layers.Rescaling(1 / 255)]), np.uint8([[0, 9, 255]])
    model.predict(pixels, verbose=0)
    exported(model, tmp_path).assert_predicts_like(model, pixels)


def test_pooling_a_residual_sum_does_not_branch_on_its_size(tmp_path):
    model = of_function(lambda x: ops.max_pool(x + ops.tanh(x), 1, 2))
    assert "If" not in exported(model, tmp_path, spec(None, None, 3)).operators


def running_total(x, skipped=0):
    def step(total, row):
        total = ops.cond(ops.sum(row) > 0, lambda: total + row, lambda: total * x[:, 0])
        return total, total

    steps = ops.swapaxes(x, 0, 1)[skipped:]
    return ops.swapaxes(ops.scan(step, ops.zeros_like(x[:, 0]), steps, reverse=True)[1], 0, 1)


def as_image(x):
    return x[:, :, None] * x[:, None, 1:]


def curvy(x):
    y = ops.sigmoid(x) + 1
    waves = (
        ops.erf(x) * ops.cos(x) + ops.arccos(y / 3) - ops.log(y) / ops.sqrt(y) + y ** ops.tanh(x)
    )
    corners = ops.maximum(x, x[:, ::-1]) * abs(x) + ops.softplus(x) * ops.elu(x) + x % y
    return ops.mean(ops.cumsum(waves, 1) ** 2) / 9 + ops.mean(
        ops.max(corners, -1) * ops.sort(x)[..., 0]
    )


def by_length(x):
    if x.shape[1] > 20:
        return x[:, :20] * 2
    return -x if x.shape[1] == 9 else x


FUNCTIONS = {
    "cond in scan": running_total,
    "while": lambda x: ops.while_loop(lambda y: ops.max(y) < 9, lambda y: abs(y) * 2, x, 6),
    "switch": lambda x: ops.switch(ops.argmax(x[0, 0]), [ops.sin, ops.cos, ops.tanh], x),
    "comparison": by_length,
    "sizes as numbers": lambda x: x / x.shape[1] + ops.sum(ops.array([x.shape, x.shape])),
    "slices": lambda x: ops.concatenate([x[:, -3:], x[:, ::-2], x[:, 1 : x.shape[1] // 2]], 1),
    "sorting": lambda x: ops.take_along_axis(ops.sort(x, 1), ops.argsort(-x, 1), 1),
    "picking": lambda x: ops.take(x, ops.argmax(x[0, 0]) - 2, 1),
    "rolling": lambda x: ops.roll(ops.tile(x, (1, 2, 1)), ops.argmax(x[0, 0]), 1),
    "triangle": lambda x: ops.tril(x @ ops.swapaxes(x, 1, 2)) + ops.linspace(0, 1, x.shape[1]),
    "broadcast": lambda x: ops.mean(x[:, :1][:, : x.shape[1] - 1] + x, 1),
    "one-hot": lambda x: layers.CategoryEncoding(2, "one_hot")(ops.cast(x[..., 0] > 0, "int32")),
    "padding": lambda x: [
        ops.pad(x, [(0, 0), (3, 4), (0, 1)], mode)
        for mode in ("edge", "reflect", "symmetric", "wrap")
    ],
    "resizing": lambda x: [
        ops.image.resize(as_image(x), (5, 2 * x.shape[1]), name, antialias)
        for name in ops.image.INTERPOLATIONS
        for antialias in (False, True)
    ],
    "gaps": lambda x: [pool(x, 2, 3, "same") for pool in (ops.average_pool, ops.max_pool)],
    "dilation": lambda x: ops.conv(x, floats(3, 3, 2), 2, "same", dilation_rate=2),
    "fourier": lambda x: [
        *ops.rfft(x[..., 0]),
        *ops.fft2((x, x * x)),
        ops.irfft((x[..., 0], x[..., 1])),
        ops.irfft((x[..., 0], x[..., 1]), 7),
    ],
    "angles": lambda x: [ops.arctan2(ops.round(x), ops.round(x[:, ::-1])), ops.arcsin(x / 9)],
    "running product": lambda x: [ops.cumprod(x, 1), ops.cumprod(x[:, 2:], 1)],
    "gradient of a running product": ops.grad(lambda x: ops.sum(ops.cumprod(ops.relu(x), -1))),
    "frames": lambda x: ops.stft(ops.reshape(x, (x.shape[0], -1)), 4, 3, 4),
    "loop with no steps": lambda x: running_total(x, skipped=2),
    "segments": lambda x: ops.segment_max(x[0], ops.arange(x.shape[1]) % 2, 2),
    "inverse of a constant": lambda x: x @ ops.linalg.inv(floats(3, 3)),
    "gradient of a loop": ops.grad(lambda x: ops.sum(ops.sin(running_total(x)))),
    "second derivative": ops.grad(lambda x: ops.sum(ops.grad(curvy)(x) ** 2)),
    "zeros before pooling": lambda x: [
        pool(ops.pad(-abs(x), [(0, 0), (1, 1), (0, 0)]), 2)
        for pool in (ops.average_pool, ops.max_pool)
    ],
    "fixed seed": lambda x: x + keraslite.random.normal(x.shape, seed=1),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_code_that_uses_sizes_is_right_at_every_size(name, tmp_path):
    file = exported(model := of_function(FUNCTIONS[name]), tmp_path, spec(None, None, 3))
    file.assert_predicts_like(model, floats(1, 2, 3), floats(4, 9, 3), floats(2, 23, 3))
    has_loop = any(word in name for word in ("scan", "while", "loop", "running"))
    assert ("Loop" in file.operators) == has_loop


def test_an_application(tmp_path):
    model = keraslite.applications.MobileNetV3Small(alpha=0.25, weights=None, include_top=False)
    file = exported(randomized(model), tmp_path)
    assert (file.operators["Transpose"], file.operators["BatchNormalization"]) == (2, 0)
    file.assert_predicts_like(model, 255 * abs(floats(2, 33, 40, 3)))


def test_optional_inputs_and_prints_are_left_out(tmp_path):
    class Shift(keraslite.Layer):
        def call(self, x, by=None):
            ops.map(lambda row: (ops.print(row), row)[1], x)
            return x + (1 if by is None else by)

    x, by = Input((2,), name="x"), Input((2,), name="by", optional=True)
    model = Model([x, by], Shift()(x, by))
    assert list(exported(model, tmp_path).inputs) == ["x", "by"]
    file = exported(model, tmp_path, [x, None])
    assert (list(file.inputs), file.operators) == (["x"], {"Add": 1})


def test_a_saliency_map(tmp_path):
    stack = [
        layers.Conv1D(4, 3, 2, "same", activation="relu"),
        layers.MaxPool1D(3, 2, "same"),
        layers.Conv1DTranspose(2, 3, 2),
        layers.LayerNormalization(),
        layers.LSTM(2),
    ]
    scorer = randomized(Sequential([Input((None, 3)), *stack]))
    model = of_function(ops.grad(lambda x: ops.sum(ops.softmax(scorer(x))[:, 0])))
    file = exported(model, tmp_path, spec(None, None, 3))
    file.assert_predicts_like(model, floats(2, 9, 3))


def test_an_input_of_length_one_broadcasts_against_another(tmp_path):
    model = of_function(lambda xs: ops.sum(xs[0] + xs[1], 1) / (xs[0] + xs[1]).shape[1])
    file = exported(model, tmp_path, [spec(None, None), spec(None, None)])
    file.assert_predicts_like(model, [floats(2, 1), floats(2, 5)], [floats(2, 5), floats(2, 1)])


def test_random_draws_stay_random_and_the_model_keeps_its_seeds(tmp_path):
    def make():
        inputs = Input((2000,))
        return Model(inputs, layers.Dropout(0.25, seed=1)(inputs, training=True))

    file, ones = exported(model := make(), tmp_path), np.ones((2, 2000), "float32")
    (first,), (second,) = file(ones), file(ones)
    assert set(first.flat) == {0, np.float32(4 / 3)}
    assert (first == 0).mean() == pytest.approx(0.25, abs=0.04)
    assert (first != second).mean() == pytest.approx(2 * 0.25 * 0.75, abs=0.05)
    np.testing.assert_array_equal(model.predict(ones, verbose=0), make().predict(ones, verbose=0))


def test_blocks_are_dropped_from_images_of_any_size(tmp_path):
    inputs = Input((None, None, 50))
    file = exported(Model(inputs, layers.DropBlock2D(0.5, 3)(inputs, training=True)), tmp_path)
    # An image that is smaller than a block is dropped whole.
    (channels,) = file(np.ones((4, 2, 2, 50), "float32"))
    assert set(np.count_nonzero(channels, (1, 2)).flat) == {0, 4}


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16", "float64"])
def test_other_precisions(policy, tmp_path):
    keraslite.config.set_dtype_policy(policy)
    stack = [layers.Conv1D(4, 2, activation="gelu"), layers.LayerNormalization(), layers.GRU(3)]
    model = Sequential([Input((None, 3)), *stack, layers.Dense(2, dtype="float32")])
    tolerance = 2e-5 if policy == "float64" else 2e-2
    exported(model, tmp_path).assert_predicts_like(model, floats(2, 5, 3), tolerance=tolerance)
