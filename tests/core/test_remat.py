"""`remat` changes no result. benchmarks/remat.py measures the memory that it saves."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import keraslite
from keraslite import layers, ops
from keraslite_jax import options
from keraslite_numpy import graph

X = np.random.default_rng(0).normal(size=(6, 4)).astype("float32")


class Block(layers.Layer):
    """It draws masks, keeps statistics, adds losses, and closes over a differentiated tensor."""

    def __init__(self, wrap):
        super().__init__()
        self.wrap, self.first = wrap, layers.Dense(4)
        self.dense = layers.Dense(4, "tanh", activity_regularizer="l2")
        self.norm, self.drop = layers.BatchNormalization(), layers.Dropout(0.5)

    def call(self, inputs):
        context = self.first(inputs)

        def inner(x, scale):
            self.add_loss(ops.mean(x * x))
            return {"y": self.drop(self.norm(self.dense(x))) * context * scale}

        return self.wrap(inner)(ops.sin(context), scale=2.0)["y"]


def trained(wrap, run_eagerly):
    keraslite.utils.set_random_seed(1)
    keraslite.config.set_floatx("float64")
    stack = [Block(wrap), wrap(Block(wrap)), wrap(layers.Dense(1))]
    model = keraslite.Sequential([keraslite.Input((4,)), *stack])
    model.compile(keraslite.optimizers.SGD(1e-3), "mse", run_eagerly=run_eagerly)
    x = np.tile(X, (8, 1))  # JAX does not compute a block of tiny arrays again.
    return [*(model.train_on_batch(x, x[:, :1]) for _ in range(2)), *model.get_weights()]


@pytest.mark.parametrize(("name", "eagerly"), [("numpy", False), ("numpy", True), ("jax", False)])
def test_training_is_the_same(name, eagerly):
    expected = trained(lambda f: f, False)
    with keraslite.config.set_backend(name):
        for ours, plain in zip(trained(keraslite.remat, eagerly), expected, strict=True):
            assert_allclose(ours, plain, rtol=1e-6, atol=1e-9)


def test_second_derivatives_and_checks(backend):
    cube = keraslite.remat(lambda x: x**3)
    assert float(ops.grad(ops.grad(cube))(2.0)) == 12
    assert ops.grad(ops.grad(cube))(np.full(512, 2.0, "float32")).tolist() == [12] * 512
    lookup = keraslite.remat(lambda table, index: ops.take(table, index))
    with pytest.raises(IndexError, match="7"):
        ops.grad(lookup)(ops.ones(3), ops.array(7) + 0)


def test_the_compiled_gradient_really_computes_again(monkeypatch):
    calls, tanh = [], graph.OPS["tanh"]

    def prepare(*specs):
        kernel = tanh.prepare(*specs)
        return lambda x, out: calls.append(kernel(x, out=out))

    monkeypatch.setitem(graph.OPS, "tanh", graph.Op(tanh.rule, prepare, elementwise=True))
    for wrap, count in ((lambda f: f, 1), (keraslite.remat, 2)):
        calls.clear()
        keraslite.jit(ops.grad(lambda x, wrap=wrap: ops.sin(wrap(ops.tanh)(x))))(X)
        assert len(calls) == count


def test_a_wrapped_layer_takes_its_arguments_and_is_saved(tmp_path):
    inputs, attention = keraslite.Input((3, 4)), layers.MultiHeadAttention(1, 2)
    model = keraslite.Model(
        inputs, keraslite.remat(attention)(inputs, inputs, use_causal_mask=True)
    )
    model.save(tmp_path / "m.keras")
    x = X.reshape(2, 3, 4)
    loaded = keraslite.saving.load_model(tmp_path / "m.keras")
    assert_allclose(loaded(x), attention(x, x, use_causal_mask=True))
    with pytest.raises(TypeError, match="symbolic"):
        keraslite.remat(ops.tanh)(inputs)


def test_on_jax_only_the_inputs_of_earlier_blocks_are_held():
    def bytes_held(depth):
        def block():
            wide = [layers.Dense(256, "tanh"), layers.Dense(256, "tanh"), layers.Dense(4)]
            return keraslite.remat(keraslite.Sequential(wide))

        model = keraslite.Sequential([keraslite.Input((4,)), *(block() for _ in range(depth))])
        slopes = jax.grad(lambda weights, x: model.stateless_call(weights, [], x)[0].sum())
        jitted = jax.jit(slopes, compiler_options=options.for_program(False, False))
        program = jitted.lower(model.get_weights(), np.ones((4096, 4), "float32")).compile()
        return program.memory_analysis().temp_size_in_bytes

    with keraslite.config.set_backend("jax"):
        assert bytes_held(6) < 1.3 * bytes_held(2)


def stack(wrap):
    inner = keraslite.Sequential([layers.Dense(3), layers.BatchNormalization()], name="block")
    hidden = wrap(layers.Dense(3, name="first")), layers.Dense(3), wrap(inner)
    return keraslite.Sequential([keraslite.Input((4,)), *hidden])


@pytest.mark.parametrize("wraps", [(keraslite.remat, lambda x: x), (lambda x: x, keraslite.remat)])
def test_names_and_files_of_weights_are_those_of_the_plain_model(tmp_path, wraps):
    saved, loaded = map(stack, wraps)
    saved.save_weights(tmp_path / "a.weights.h5")
    loaded.load_weights(tmp_path / "a.weights.h5")
    assert_allclose(loaded(X), saved(X))
    assert len(loaded.get_layer("first").weights) == 2


def test_a_file_keeps_what_is_frozen_within(tmp_path):
    model = stack(keraslite.remat)
    model.trainable = False
    model.trainable = True
    model.get_layer("first").trainable = model.get_layer("block").trainable = False
    model.get_layer("block").layer.layers[0].trainable = True
    model.save(tmp_path / "a.keras")
    loaded = keraslite.saving.load_model(tmp_path / "a.keras")
    assert [x.trainable for x in loaded.weights] == [x.trainable for x in model.weights]
    assert [x.trainable for x in loaded.layers] == [False, True, False]
    assert len(loaded.trainable_weights) == len(model.trainable_weights)
