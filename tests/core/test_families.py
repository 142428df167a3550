"""Activations, initializers, regularizers and constraints, held to Keras."""

import json

import keras
import numpy as np
import pytest

import keraslite
from keraslite import activations, constraints, initializers, ops, regularizers

ACTIVATIONS = """celu elu exponential gelu glu hard_sigmoid hard_silu hard_swish hard_tanh
    leaky_relu linear log_sigmoid log_softmax mish relu relu6 selu sigmoid silu swish softmax
    softplus softsign tanh"""
CORNERS = np.float32([[-40, -3, -1, -0.3], [0, 0.5, 1, 2], [3, 6, 7, 40]])
WEIGHTS = np.random.default_rng(0).normal(size=(3, 4, 5)).astype("float32")
AXES = {"input_axes": [0], "output_axes": [1, 2]}


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *((name, {}) for name in ACTIVATIONS.split()),
        ("relu", {"negative_slope": 0.1}),
        ("relu", {"max_value": 6}),
        ("relu", {"threshold": 0.5}),
        ("relu", {"negative_slope": 0.1, "max_value": 5, "threshold": 1}),
        ("relu", {"threshold": -2}),
        ("gelu", {"approximate": True}),
        ("softmax", {"axis": 0}),
    ],
)
def test_an_activation_and_its_slope(name, arguments):
    ours, theirs = activations.get(name), keras.activations.get(name)
    expected = theirs(CORNERS, **arguments)
    np.testing.assert_allclose(ours(CORNERS, **arguments), expected, 2e-6, 1e-6)
    weights = WEIGHTS[:, : expected.shape[1], 0]
    slopes = ops.grad(lambda x: ours(x, **arguments) * weights)(CORNERS)
    expected = keras.ops.grad(lambda x: theirs(x, **arguments) * weights)(CORNERS)
    np.testing.assert_allclose(slopes, expected, 1e-5, 1e-6)
    assert activations.serialize(ours) == keras.activations.serialize(theirs)
    assert ours(keraslite.Input((4,)), **arguments).shape == (None, weights.shape[1])


def pair(family, name, arguments):
    """Our object and Keras's, each read from the other's config."""
    ours, theirs = getattr(keraslite, family), getattr(keras, family)
    configs = [module.serialize(getattr(module, name)(**arguments)) for module in (ours, theirs)]
    configs = json.loads(json.dumps(configs))
    assert configs[0]["config"].keys() == configs[1]["config"].keys()
    for key, value in configs[0]["config"].items():
        assert value == pytest.approx(configs[1]["config"][key])
    return ours.get(configs[1]), theirs.get(configs[0])


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *((f"{a}{b}", {}) for a in ("Glorot", "He", "Lecun") for b in ("Normal", "Uniform")),
        ("HeUniform", AXES),
        ("RandomNormal", {"mean": 1.0, "stddev": 2.0}),
        ("RandomUniform", {"seed": 3}),
        ("TruncatedNormal", {}),
        ("VarianceScaling", {"scale": 3.0, "mode": "fan_out", "distribution": "normal"}),
        ("VarianceScaling", {"distribution": "untruncated_normal"}),
        ("Orthogonal", {"gain": 2.0}),
        ("Zeros", {}),
        ("Ones", {}),
        ("Constant", {"value": 2.5}),
    ],
)
def test_an_initializer_has_the_distribution_of_keras(name, arguments):
    keras.utils.set_random_seed(0)
    ours, theirs = (
        np.asarray(make((5, 50, 200))) for make in pair("initializers", name, arguments)
    )
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    shares = np.linspace(0.01, 0.99, 15)
    quantiles = np.quantile(ours, shares), np.quantile(theirs, shares)
    np.testing.assert_allclose(*quantiles, 0, 0.08 * theirs.std())


@pytest.mark.parametrize("shape", [(6, 3), (3, 6), (2, 2, 4)])
def test_orthogonal_is_orthogonal(shape):
    matrix = initializers.Orthogonal(gain=2)(shape, "float64").numpy().reshape(-1, shape[-1])
    np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), 2)


def test_identity_and_arrays():
    assert initializers.get("identity")((2, 3)).tolist() == [[1, 0, 0], [0, 1, 0]]
    restored = initializers.get(initializers.serialize(initializers.get(np.arange(3))))
    assert restored((2, 3), "int32").tolist() == [[0, 1, 2]] * 2


@pytest.mark.parametrize("name", ["uniform", "normal", "zero", "one", "he_normal", "Orthogonal"])
def test_names_mean_what_they_mean_in_keras(name):
    assert type(initializers.get(name)).__name__ == type(keras.initializers.get(name)).__name__


def test_an_instance_repeats_itself_unless_it_has_a_generator():
    def repeats(first, second):
        return first((9,)).tolist() == second((9,)).tolist()

    unseeded, seeded = initializers.HeNormal(), initializers.HeNormal(1)
    moving = initializers.HeNormal(keraslite.random.SeedGenerator(1))
    assert repeats(unseeded, unseeded) and repeats(seeded, seeded.clone())
    assert not repeats(unseeded, unseeded.clone()) and not repeats(moving, moving)


@pytest.mark.parametrize(
    ("family", "name", "arguments"),
    [
        ("regularizers", "l1", {}),
        ("regularizers", "l2", {"l2": 0.5}),
        ("regularizers", "l1_l2", {}),
        ("regularizers", "L1L2", {"l1": 0.25, "l2": 2}),
        ("constraints", "non_neg", {}),
        ("constraints", "unit_norm", {"axis": [0, 1]}),
        ("constraints", "max_norm", {"max_value": 1.5}),
        ("constraints", "MinMaxNorm", {"min_value": 1.5, "max_value": 2, "rate": 0.5, "axis": -1}),
    ],
)
def test_a_regularizer_or_constraint(family, name, arguments):
    ours, theirs = pair(family, name, arguments)
    expected = np.asarray(theirs(keras.ops.array(WEIGHTS)))
    np.testing.assert_allclose(ours(keraslite.Variable(WEIGHTS)), expected, 2e-6, strict=True)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: activations.get("rellu"), "Did you mean 'relu'"),
        (lambda: initializers.get(3), "Cannot read 3"),
        (lambda: initializers.HeNormal(seed="1"), "A seed is an integer"),
        (lambda: initializers.VarianceScaling(scale=0), "`scale`"),
        (lambda: initializers.VarianceScaling(mode="fan"), "`mode`"),
        (lambda: initializers.GlorotNormal(input_axes=[0]), "or neither"),
        (lambda: initializers.RandomUniform(1, 0), "`minval`"),
        (lambda: initializers.Orthogonal()((3,)), "two axes"),
        (lambda: initializers.Identity()((3,)), "only matrices"),
        (lambda: initializers.Constant([1, 2])((3,)), r"\(2,\) does not fit \(3,\)"),
        (lambda: regularizers.L2(-1), "`l2`"),
        (lambda: regularizers.L1L2(l1=float("inf")), "`l1`"),
        (lambda: constraints.MaxNorm(-1), "`max_value`"),
        (lambda: constraints.MinMaxNorm(2, 1), "`max_value`"),
    ],
)
def test_a_bad_argument_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
