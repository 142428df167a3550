"""LoRA: its arithmetic, what trains, and its files, also in Keras."""

import copy
import io

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import keraslite
from keraslite import layers, ops

RNG = np.random.default_rng(0)
TOKENS, TARGETS = RNG.integers(0, 9, (8, 5)), RNG.normal(size=(8, 2)).astype("float32")

# The class, its arguments, and the shape of a sample.
CASES = {
    "dense": ("Dense", (5, "tanh"), {}, (3, 4)),
    "embedding": ("Embedding", (9, 4), {}, (5,)),
    "heads": ("EinsumDense", ("btf,fhd->bthd", (None, 2, 4)), {"bias_axes": "hd"}, (3, 5)),
    "from heads": ("EinsumDense", ("bthd,hdf->btf", (None, 5)), {}, (3, 2, 4)),
    "summed last": ("EinsumDense", ("...f,uf->...u", 5), {}, (3, 4)),
    "kept last": ("EinsumDense", ("bfc,fc->bc", 4), {}, (3, 4)),
    "causal": ("Conv1D", (4, 3), {"padding": "causal", "dilation_rate": 2}, (7, 3)),
    "strided": ("Conv2D", (4, 3, 2, "same"), {}, (5, 5, 3)),
    "groups": ("Conv2D", (6, 2), {"groups": 2, "data_format": "channels_first"}, (4, 3, 3)),
    "volume": ("Conv3D", (3, 2), {}, (3, 3, 3, 2)),
}


def built(case, library=keraslite, **extra):
    name, args, kwargs, shape = CASES[case]
    layer = getattr(library.layers, name)(*args, **kwargs, **extra)
    layer.build((None, *shape))
    return layer, TOKENS if name == "Embedding" else RNG.normal(size=(2, *shape)).astype("float32")


def randomize(layer):
    layer.set_weights([RNG.normal(size=w.shape).astype("float32") / 3 for w in layer.weights])


def names(weights):
    return [weight.name for weight in weights]


@pytest.mark.parametrize("case", CASES)
def test_outputs_and_gradients_are_those_of_the_merged_weight(backend, case):
    (layer, x), (plain, _) = built(case, lora_rank=2, lora_alpha=3), built(case)
    randomize(layer)
    base, *bias, a, b = layer.get_weights()
    plain.set_weights([base + 1.5 * a @ b, *bias])

    def differentiated(layer, weights):
        loss = keraslite.value_and_grad(lambda: ops.sum(ops.sin(layer(x))), weights)
        return keraslite.jit(loss)()

    value, (d_a, d_b) = differentiated(layer, layer.weights[-2:])
    expected, (d_kernel,) = differentiated(plain, plain.weights[:1])
    rows = d_kernel.numpy().reshape(-1, b.shape[1])
    assert_allclose(value, expected, atol=1e-4)
    assert_allclose(d_a, 1.5 * d_kernel.numpy() @ b.T, atol=1e-4)
    assert_allclose(d_b, 1.5 * a.reshape(-1, 2).T @ rows, atol=1e-4)


@pytest.mark.parametrize("case", ["dense", "embedding", "heads", "groups"])
def test_the_weights_and_config_are_those_of_keras(case):
    (ours, x), (theirs, _) = built(case), built(case, keras)
    before = ours(x)
    for layer in (ours, theirs):
        layer.enable_lora(2, lora_alpha=6)
    assert_array_equal(ours(x), before)
    described = [[(w.name, w.shape, w.trainable) for w in x.weights] for x in (ours, theirs)]
    assert described[0] == described[1]
    randomize(ours)
    theirs.set_weights(ours.get_weights())
    name = ours.weights[0].name
    assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-6)
    assert [ours.get_config()[key] for key in ("lora_rank", "lora_alpha")] == [2, 6]
    assert "lora_rank" not in built(case)[0].get_config()


def test_thawing_leaves_the_kernel_frozen(backend):
    layer = layers.Dense(2)
    base = keraslite.Sequential([keraslite.Input((5,)), layers.Dense(3), layer])
    model = keraslite.Sequential([base])
    base.trainable = False
    layer.enable_lora(1)
    assert model.trainable_weights == []
    layer.trainable = True
    assert names(model.trainable_weights) == ["bias", "lora_kernel_a", "lora_kernel_b"]
    base.trainable = False
    assert model.trainable_weights == []
    model.trainable = True
    model.compile(keraslite.optimizers.SGD(0.01), "mse")
    before = layer.get_weights()
    model.fit(TOKENS, TARGETS, batch_size=4, verbose=0)
    assert list(map(np.array_equal, before, layer.get_weights())) == [True, False, False, False]


def test_a_compiled_model_notices_lora_and_its_alpha(backend):
    model = keraslite.Sequential([keraslite.Input((5,)), layer := layers.Dense(2)])
    model.compile("adam", "mse")
    model.train_on_batch(TOKENS / 9, TARGETS)
    before, kernel = model.predict(TOKENS), layer.kernel.numpy()
    layer.enable_lora(2, a_initializer="ones", b_initializer="ones")
    sums = TOKENS.sum(1, keepdims=True)
    assert_allclose(model.predict(TOKENS), before + 2 * sums, rtol=1e-5)
    layer.lora_alpha = 1
    assert_allclose(model.predict(TOKENS), before + sums, rtol=1e-5)
    model.train_on_batch(TOKENS / 9, TARGETS)
    assert_array_equal(layer.weights[0], kernel)
    assert (layer.lora_kernel_b.numpy() != 1).all()


@pytest.mark.parametrize("dtype", ["mixed_bfloat16", "float16", "float64"])
@pytest.mark.parametrize("case", ["dense", "embedding", "strided"])
def test_the_factors_have_at_least_32_bits(case, dtype):
    layer, x = built(case, lora_rank=2, dtype=dtype)
    assert layer.weights[-1].dtype == ("float64" if dtype == "float64" else "float32")
    assert layer(x).dtype == layer.compute_dtype


def test_an_overridden_convolution_gets_the_merged_kernel():
    class Squared(layers.Conv1D):
        def convolution_op(self, inputs, kernel):
            return super().convolution_op(inputs, kernel**2)

    layer, x = Squared(2, 1, use_bias=False, lora_rank=1), np.ones((1, 1, 3), "float32")
    layer(x)
    randomize(layer)
    base, a, b = layer.get_weights()
    assert_allclose(layer(x)[0], ((base + a @ b) ** 2).sum(1), rtol=1e-5)


def test_given_embeddings_become_the_frozen_table():
    table = RNG.normal(size=(9, 4)).astype("float32")
    assert_array_equal(layers.Embedding(9, 4, weights=[table], lora_rank=2)(TOKENS), table[TOKENS])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: layers.Dense(2).enable_lora(1), "not built"),
        (lambda: built("dense", lora_rank=1)[0].enable_lora(1), "already enabled"),
        (lambda: built("dense")[0].enable_lora(0), "`rank` must be"),
        (lambda: built("dense")[0].enable_lora(1, "2"), "`lora_alpha` must be"),
        (lambda: layers.Conv2D(2, 1, lora_rank=1.5), "`lora_rank` must be"),
        (lambda: built("dense", kernel_constraint="non_neg")[0].enable_lora(1), "constraint"),
        (lambda: layers.Dense(2, kernel_constraint="non_neg", lora_rank=1), "constraint"),
        (lambda: setattr(built("dense")[0], "lora_rank", 2), "call `enable_lora`"),
        (lambda: setattr(built("dense", lora_rank=1)[0], "kernel", 0), "cannot be set"),
        (lambda: layers.Dense(2).kernel, "has no `kernel` yet"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises((ValueError, AttributeError), match=message):
        mistake()


def network(library=keraslite, rank=2):
    """With LoRA on one layer of each kind, and within an attention layer that is frozen."""
    make, inputs = library.layers, library.Input((5,), dtype="int32")
    adapted = [make.Embedding(9, 4), make.Conv1D(4, 2), make.Dense(2)]
    attention = make.MultiHeadAttention(2, 3)
    x = adapted[1](adapted[0](inputs))
    model = library.Model(inputs, adapted[2](make.Flatten()(attention(x, x))))
    if rank:
        attention.trainable = False
        attention.value_dense.trainable = True
        for layer in (*adapted, attention.value_dense):
            layer.enable_lora(rank, lora_alpha=5)
    model.compile(library.optimizers.Adam(0.01), "mse")
    return model


def trained():
    model = network()
    model.fit(TOKENS, TARGETS, batch_size=4, verbose=0)
    return model


def assert_same_weights(actual, expected):
    assert [w.trainable for w in actual.weights] == [w.trainable for w in expected.weights]
    for pair in zip(actual.get_weights(), expected.get_weights(), strict=True):
        assert_array_equal(*pair)


def test_training_resumes_exactly_from_a_file(backend, tmp_path):
    model, twin = trained(), network()
    model.save(tmp_path / "a.keras")
    model.save_weights(tmp_path / "a.weights.h5")
    twin.load_weights(tmp_path / "a.weights.h5")
    others = [keraslite.saving.load_model(tmp_path / "a.keras"), twin]
    for each in (model, *others):
        each.fit(TOKENS, TARGETS, batch_size=4, verbose=0)
    for other in others:
        assert_same_weights(other, model)


@pytest.mark.parametrize("rank", [None, 3])
def test_a_model_without_such_factors_gets_the_merged_weights(rank, tmp_path):
    model, other = trained(), network(rank=rank)
    model.save_weights(path := tmp_path / "a.weights.h5")
    with pytest.warns(UserWarning, match="optimizer"):
        other.load_weights(path)
    assert_allclose(other.predict(TOKENS), model.predict(TOKENS), atol=1e-6)


def test_weights_that_do_not_fit_change_nothing(tmp_path):
    def make(units):
        stack = [layers.Dense(3, lora_rank=1), layers.Dense(units, lora_rank=1)]
        return keraslite.Sequential([keraslite.Input((5,)), *stack])

    make(2).save_weights(path := tmp_path / "a.weights.h5")
    randomize(model := make(4))
    before = copy.deepcopy(model)
    with pytest.raises(ValueError, match="do not match"):
        model.load_weights(path)
    assert_same_weights(model, before)


@pytest.mark.parametrize("rank", [None, 2])
def test_a_subclass_keeps_its_factors(rank):
    class Head(layers.Dense):
        def __init__(self, **kwargs):
            super().__init__(2, lora_rank=rank, **kwargs)

    model = keraslite.Sequential([keraslite.Input((5,)), head := Head()])
    if not rank:
        head.enable_lora(2, 8)
    randomize(model)
    model.save(file := io.BytesIO())
    file.seek(0)
    loaded = keraslite.saving.load_model(file, {"Head": Head})
    assert_same_weights(loaded, model)
    assert_array_equal(loaded(TOKENS), model(TOKENS))


@pytest.mark.filterwarnings("ignore:Skipping variable loading for optimizer")
def test_keras_opens_our_file(tmp_path):
    model = trained()
    model.save(path := tmp_path / "a.keras")
    theirs = keras.saving.load_model(path)
    assert theirs.layers[-1].lora_enabled
    assert_allclose(theirs(TOKENS), model.predict(TOKENS), atol=1e-5)


def test_a_file_of_keras_opens_and_its_factors_can_train(tmp_path):
    randomize(theirs := network(keras))
    theirs.save(path := tmp_path / "a.keras")
    model = keraslite.saving.load_model(path)
    assert_allclose(model.predict(TOKENS), theirs(TOKENS), atol=1e-5)
    model.train_on_batch(TOKENS, TARGETS)
    assert model.layers[-1].lora_kernel_b.numpy().all()
