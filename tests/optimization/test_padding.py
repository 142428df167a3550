"""NaN and infinities at masked steps give the results and gradients that zeros give."""

import numpy as np
import pytest

import keraslite
from keraslite import layers, losses, metrics, ops
from tests.optimization import oracle, test_losses, test_metrics
from tests.parity.running import assert_close, compiled

MASK = np.array([[True, True, False], [True, False, False], [False] * 3, [True] * 3])


def padded(x, fill):
    x = np.array(x, "float32")
    x[~MASK] = fill
    return x


def masked(x):
    return ops.array(x).with_mask(ops.array(MASK))


def assert_ignores_padding(function, *arrays):
    step = keraslite.jit(function)
    expected = compiled(step, *(padded(x, 0) for x in arrays))
    for fill in (np.nan, -np.inf):
        found = compiled(step, *(padded(x, fill) for x in arrays))
        assert all(np.isfinite(x).all() for x in keraslite.backend.tree.flatten(found))
        assert_close(found, expected, 1e-6)


LOSSES = {name: (getattr(losses, name)(), kind) for name, (kind, _) in test_losses.TABLE.items()}
LOSSES["custom"] = losses.LossFunctionWrapper(lambda y, p: ops.mean(p / y, -1)), "positive"
LOSSES["over time"] = losses.CosineSimilarity(axis=1), "real"


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss(name):
    loss, kind = LOSSES[name]

    def score(y_true, y_pred, weights):
        def value(y_pred):
            return loss(y_true, masked(y_pred), weights)

        # Times 0, a slope at a masked step still shows whether it is finite.
        return value(y_pred), ops.grad(value)(y_pred) * MASK[..., None]

    pair = oracle.targets_and_outputs(kind, np.random.default_rng(0), (4, 3, 3))
    assert_ignores_padding(score, *pair, np.ones((4, 3)))


def test_a_crossentropy_of_remembered_logits(backend):
    def score(y_true, logits):
        def value(logits):
            return losses.CategoricalCrossentropy()(y_true, masked(ops.softmax(logits)))

        return value(logits), ops.grad(value)(logits)

    logits = np.random.default_rng(0).normal(size=(4, 3, 3))
    assert_ignores_padding(lambda y: score(y, ops.array(logits, "float32")), logits > 0)


@pytest.mark.parametrize("name", test_metrics.TABLE)
def test_a_metric(name):
    options = {key: x for key, x in test_metrics.first_options(name).items() if key != "axis"}
    kind, results = test_metrics.TABLE[name][0], []
    pair = oracle.targets_and_outputs(kind, np.random.default_rng(0), (4, 3, 3))
    for fill in (0, np.nan, np.inf):
        y_true, y_pred, weights = (padded(x, fill) for x in (*pair, np.ones((4, 3))))
        results.append(getattr(metrics, name)(**options)(y_true, masked(y_pred), weights).numpy())
    assert np.isfinite(results).all()
    assert_close(results[1:], results[:1] * 2)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    "make",
    [
        layers.BatchNormalization,
        layers.LayerNormalization,
        layers.RMSNormalization,
        lambda: layers.GroupNormalization(1),
        layers.UnitNormalization,
        lambda: layers.Softmax(axis=1),
        layers.GlobalAveragePooling1D,
    ],
)
def test_a_layer(make, training):
    layer = make()
    layer.build((None, 3, 2))

    def slopes(x):
        def value(x):
            y = layer(masked(x), training=training)
            return ops.sum(ops.exp(y if y.ndim == 2 else ops.where(MASK[..., None], y, 0)))

        own = keraslite.value_and_grad(lambda: value(x), layer.trainable_weights)()
        return own, ops.where(MASK[..., None], ops.grad(value)(x), 0)

    assert_ignores_padding(slopes, np.random.default_rng(0).normal(size=(4, 3, 2)))
