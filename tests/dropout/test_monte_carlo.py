import numpy as np
import pytest

import keraslite
from keraslite import layers, ops
from tests.layer_table import floats
from tests.support import BACKENDS

X, Y = floats(20, 4), np.arange(20) % 3


def classifier(activation="softmax", units=3):
    keraslite.utils.set_random_seed(1)
    model = keraslite.Sequential(
        [
            keraslite.Input((4,)),
            layers.Dense(16),
            layers.BatchNormalization(),
            layers.Dropout(0.5),
            layers.Dense(units, activation),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


def entropy(p):
    return -(p * np.log(p)).sum(-1)


def test_samples_average_to_the_inference_output(backend):
    """The output is linear in the mask, so this holds only if normalization is in inference."""
    model = classifier(None)
    samples = model.predict_samples(5 + X, samples=2000, batch_size=8, verbose=0)
    assert samples.shape == (2000, 20, 3)
    error = np.abs(samples.mean(0) - model.predict(5 + X))
    assert (error < 5 * samples.std(0) / np.sqrt(2000)).all()


def test_sampling_changes_neither_the_model_nor_later_training(backend):
    results = []
    for sampled in (False, True):
        model = classifier()
        if sampled:
            model.predict_samples(X, samples=3)
            model.predict_uncertainty(X, samples=3)
        model.fit(X, Y, verbose=0)
        results.append([variable.numpy() for variable in model.variables])
    np.testing.assert_equal(*results)


def test_masks_are_new_for_each_sample_batch_and_call_unless_seeded():
    model, x = keraslite.Sequential([layers.Dropout(0.5)]), np.ones((4, 64), "float32")
    both = np.stack([model.predict_samples(x, 3, batch_size=2, verbose=0) for _ in range(2)])
    assert len(np.unique(both.reshape(-1, 64), axis=0)) == 2 * 3 * 4
    np.testing.assert_array_equal(*(model.predict_samples(x, 3, seed=7) for _ in range(2)))


def test_backends_and_eager_runs_draw_the_same_samples():
    eager = classifier()
    eager.compile(loss="mse", run_eagerly=True)
    expected = eager.predict_samples(X, 4), *eager.predict_uncertainty(X, 4)
    for name in BACKENDS:
        with keraslite.config.set_backend(name):
            model = classifier()
            actual = model.predict_samples(X, 4), *model.predict_uncertainty(X, 4)
        for got, wanted in zip(actual, expected, strict=True):
            np.testing.assert_allclose(got, wanted, atol=1e-5)


@pytest.mark.parametrize(("activation", "units"), [("softmax", 3), ("sigmoid", 2), (None, 3)])
def test_the_summary_is_that_of_the_samples(backend, activation, units):
    model, options = (
        classifier(activation, units),
        {"samples": 9, "batch_size": 16, "verbose": 0, "seed": 2},
    )
    p = model.predict_samples(X, **options).astype("float64")
    result = model.predict_uncertainty(X, **options, from_logits=activation is None)
    if activation is None:
        p = np.exp(p) / np.exp(p).sum(-1, keepdims=True)
    classes = np.stack([p, 1 - p], -1) if activation == "sigmoid" else p
    total = entropy(classes.mean(0))
    for got, wanted in zip(
        result, (p.mean(0), p.std(0), total, total - entropy(classes).mean(0)), strict=True
    ):
        np.testing.assert_allclose(got, wanted, atol=1e-5)


def test_several_outputs_keep_their_structure():
    inputs = keraslite.Input((4,))
    hidden = layers.Dropout(0.5)(inputs)
    model = keraslite.Model(
        inputs, {"value": layers.Dense(1)(hidden), "kind": layers.Dense(3, "softmax")(hidden)}
    )
    assert {name: y.shape for name, y in model.predict_samples(X, 5).items()} == {
        "value": (5, 20, 1),
        "kind": (5, 20, 3),
    }
    result = model.predict_uncertainty(iter([X[:8], X[8:]]), 5, verbose=0)
    assert result.entropy["value"] is None
    assert (result.entropy["kind"].shape, result.std["value"].shape) == ((20,), (20, 1))


def test_mistakes_are_named(backend):
    with pytest.warns(UserWarning, match="no active dropout"):
        keraslite.Sequential([layers.Dense(2), layers.Dropout(0)]).predict_samples(X, 2)
    with pytest.raises(ValueError, match="`samples`"):
        classifier().predict_samples(X, 0)
    with pytest.raises(IndexError, match="7"):
        keraslite.Sequential([layers.Embedding(5, 2), layers.Dropout(0.5)]).predict_samples(
            np.array([[1, 7]]), 2
        )


def test_training_pinned_in_a_graph_drops_in_predict(backend):
    inputs = keraslite.Input((64,))
    model = keraslite.Model(inputs, layers.Dropout(0.5)(inputs, training=True))
    first, second = (model.predict(ops.ones((2, 64))) for _ in range(2))
    assert set(first.ravel()) == {0, 2} and (first != second).any()


def test_the_scheduler_sets_each_epochs_rate(backend):
    model = keraslite.Sequential(
        [keraslite.Input((200,)), layers.Dropout(0.8), layers.Activation(ops.sign)]
    )
    model.compile(loss="mae")
    ramp = keraslite.callbacks.DropoutRateScheduler(lambda epoch, rate: rate * epoch / 2)
    x = np.ones((64, 200), "float32")
    with pytest.warns(UserWarning, match="no trainable"):
        history = model.fit(x, x, epochs=3, callbacks=[ramp], verbose=0)
    assert history.history["loss"] == pytest.approx([0, 0.4, 0.8], abs=0.02)


def test_the_scheduler_reaches_into_layers_only_when_they_are_listed():
    inputs = keraslite.Input((3, 4))
    attention, lstm, plain = (
        layers.MultiHeadAttention(1, 2, dropout=0.1),
        layers.LSTM(2, name="memory"),
        layers.Dropout(0.1),
    )
    model = keraslite.Model(inputs, plain(lstm(attention(inputs, inputs))))
    model.compile(loss="mse")

    def rates_after(*arguments):
        callback = keraslite.callbacks.DropoutRateScheduler(*arguments)
        model.fit(floats(2, 3, 4), floats(2, 2), callbacks=[callback], verbose=0)
        return attention.dropout, lstm.recurrent_dropout, plain.rate

    assert rates_after(lambda epoch: 0.3) == (0.1, 0, 0.3)
    assert rates_after(lambda epoch: 0.2, [attention, "memory"]) == (0.2, 0.2, 0.3)
    with pytest.raises(ValueError, match="no dropout to schedule in 'typo'"):
        rates_after(lambda epoch: 0.2, ["typo"])
