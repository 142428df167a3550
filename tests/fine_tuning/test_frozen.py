"""What frozen layers and LoRA leave out of a step, read from the backends' programs."""

import copy
import math
from collections import Counter
from unittest import mock

import numpy as np
import pytest

import keraslite as keras
from keraslite import layers, ops
from keraslite.backend.selection import active
from keraslite.layers.recurrent import loop
from tests.fine_tuning.programs import Program

# The sizes are distinct primes, so that the number of elements tells what an array is.
X, TOKENS = np.ones((2, 5, 13), "float32"), np.ones((2, 5), "int32")
INPUT_SIZE = 2 * 5 * 7


class SelfAttention(layers.Layer):
    def __init__(self):
        super().__init__()
        self.attention = layers.MultiHeadAttention(2, 17)

    def call(self, inputs):
        return self.attention(inputs, inputs)


LINEAR = {
    "dense": lambda: layers.Dense(11),
    "convolution": lambda: layers.Conv1D(11, 3),
    "depthwise": lambda: layers.DepthwiseConv1D(3),
    "transposed": lambda: layers.Conv1DTranspose(11, 3),
}
LAYERS = LINEAR | {
    "batch norm": layers.BatchNormalization,
    "attention": SelfAttention,
    "lstm": lambda: layers.LSTM(11, return_sequences=True),
    "gru": lambda: layers.GRU(11, return_sequences=True),
}


def stack(x, *members):
    return keras.Sequential([keras.Input(x.shape[1:], dtype=x.dtype.name), *members])


def between(layer):
    """A model in which `layer` is frozen, takes INPUT_SIZE values, and must pass gradients on."""
    layer.trainable = False
    return stack(X, layers.Dense(7), layer, layers.Dense(1))


@pytest.mark.parametrize("name", [*LAYERS, "embedding"])
def test_a_frozen_base_adds_nothing_to_the_backward_pass(backend, name):
    x, layer = (X, LAYERS[name]()) if name in LAYERS else (TOKENS, layers.Embedding(19, 7))
    layer.trainable = False
    features = np.asarray(layer(x))
    whole = Program(stack(x, layer, layers.Dense(1)), x)
    head = Program(stack(features, layers.Dense(1)), features)
    assert whole.gradient_sizes() == head.gradient_sizes() != []
    assert len(whole.backward) == len(head.backward)
    # The features, and the outputs that the loss squares.
    assert whole.saved_sizes() == [math.prod(features.shape[:2]), features.size]


@pytest.mark.parametrize("name", LAYERS)
def test_a_frozen_layer_between_two_others_only_passes_the_gradient_on(backend, name):
    model = between(layer := LAYERS[name]())
    frozen = Program(model, X)
    layer.trainable = True
    thawed = Program(model, X)
    kernels = {weight.size for weight in layer.weights if "kernel" in weight.name}
    assert not kernels & set(frozen.gradient_sizes())
    assert name == "depthwise" or kernels <= set(thawed.gradient_sizes())
    assert sum(frozen.saved_sizes()) <= sum(thawed.saved_sizes()) - INPUT_SIZE
    assert name not in LINEAR or INPUT_SIZE not in frozen.saved_sizes()


@pytest.mark.parametrize("name", ["dense", "convolution", "attention", "embedding"])
def test_lora_makes_neither_the_merged_kernel_nor_its_gradient(backend, name):
    if name in LAYERS:
        x, model = X, between(layer := LAYERS[name]())
    else:
        x, model = TOKENS, stack(TOKENS, layer := layers.Embedding(19, 7), layers.Dense(1))
    layer.trainable = True
    size = layer.weights[0].size
    assert size in Program(model, x).gradient_sizes()
    for part in layer._flatten_layers():
        if hasattr(part, "enable_lora"):
            part.enable_lora(3)
    program = Program(model, x)
    made = [program.values[i] for i in program.forward | program.backward]
    assert size not in program.gradient_sizes()
    assert not [x for x in made if x.op == "add" and math.prod(x.shape) == size]


def test_the_optimizer_keeps_no_slots_for_frozen_weights():
    model = stack(X, layers.Dense(7, lora_rank=1), layers.Dense(11, trainable=False))
    model.compile("adam", "mse")
    model.train_on_batch(X, np.ones((2, 5, 11)))
    slots = Counter(variable.shape for variable in model.optimizer.variables if variable.shape)
    assert slots == {(7,): 2, (13, 1): 2, (1, 7): 2}


def eager_step(model):
    keras.value_and_grad(lambda: ops.sum(model(X, training=True)), model.trainable_weights)()


@pytest.mark.parametrize("name", LAYERS)
def test_eagerly_a_frozen_base_is_not_recorded(backend, name):
    base, traced = stack(X, LAYERS[name]()), []
    base.trainable = False
    spy = layers.Lambda(lambda x: traced.append(active().is_traced(x.raw)) or x)
    model = stack(X, base, spy, layers.Dense(1), spy)
    traced.clear()
    eager_step(model)
    assert traced == [False, True]


@pytest.mark.parametrize("trainable", [False, True])
def test_eagerly_a_frozen_recurrent_kernel_gets_no_gradient(backend, trainable):
    model = between(layer := LAYERS["lstm"]())
    layer.trainable = trainable
    with mock.patch.object(loop, "_over_time_and_batch", wraps=loop._over_time_and_batch) as spy:
        eager_step(model)
    assert spy.call_count == trainable


class LateBlock(layers.Layer):
    def build(self, input_shape):
        self.dense = layers.Dense(2)
        self.dense.trainable = True  # This is part of making it, and undoes no user's freezing.

    def call(self, inputs):
        return self.dense(inputs)


@pytest.mark.parametrize("is_given", [False, True])
@pytest.mark.parametrize("is_nested", [False, True])
def test_building_keeps_what_was_thawed_within_a_frozen_model(is_given, is_nested):
    frozen, thawed = LateBlock(), LateBlock()
    frozen.trainable = True  # The later freezing counts.
    parts = [keras.Sequential([frozen, thawed])] if is_nested else [frozen, thawed]
    base = keras.Sequential(parts, trainable=not is_given)
    if not is_given:
        base.trainable = False
    thawed.trainable = True
    model = keras.Sequential([keras.Input((13,)), base])
    assert model.trainable_weights == thawed.weights
    before = frozen.get_weights()[0], thawed.get_weights()[0]
    model.compile("sgd", "mse")
    model.train_on_batch(X[0], X[0, :, :2])
    assert (frozen.get_weights()[0] == before[0]).all()
    assert (thawed.get_weights()[0] != before[1]).all()


class Pair(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.first, self.second = layers.Dense(2), layers.Dense(2)

    def call(self, inputs):
        return self.second(self.first(inputs))


@pytest.mark.parametrize("is_given", [False, True])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, keras.models.clone_model])
def test_a_copy_of_an_unbuilt_frozen_model_keeps_what_was_thawed(is_given, duplicate):
    base = Pair(trainable=not is_given)
    if not is_given:
        base.trainable = False
    base.second.trainable = True
    for each in (duplicate(base), base):
        model = keras.Sequential([keras.Input((13,)), each])
        assert model.trainable_weights == each.second.weights != []


def test_building_keeps_a_single_thawed_weight():
    (dense := layers.Dense(2))(X)
    base = keras.Sequential([dense])
    base.trainable = False
    dense.bias.trainable = True
    assert keras.Sequential([keras.Input((13,)), base]).trainable_weights == [dense.bias]


def test_a_second_build_does_not_replace_the_weights():
    (dense := layers.Dense(2))(X)
    weights, expected = dense.weights, dense(X)
    with pytest.raises(ValueError, match="already built"):
        dense.build((None, 13))
    assert dense.weights == weights
    np.testing.assert_array_equal(dense(X), expected)
