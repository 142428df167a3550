"""`calibrate` and what rests on it, through the public methods."""

import copy
import functools
import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import keraslite as keras
from keraslite import layers, losses
from keraslite.uncertainty.passes import Batch
from tests.support import BACKENDS

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1200, 3)).astype("float32")
NOISE = RNG.normal(size=(1200, 2)).astype("float32")
HELD, NEW = slice(0, 400), slice(400, None)
QUIET = {"verbose": 0}


def network(units, loss, activation=None, rate=0.0):
    model = keras.Sequential([keras.Input((3,)), layers.Dense(8, "relu"), layers.Dropout(rate)])
    model.add(layers.Dense(units, activation))
    model.compile("sgd", loss)
    return model


def identity(units, loss, *others):
    """A model whose inputs are its predictions."""
    model = keras.Sequential([keras.Input(units), layers.Identity(), *others])
    model.compile(loss=loss)
    return model


def calibrated_regression(rate=0.3):
    model = network(2, "mse", rate=rate)
    y = model.predict(X, **QUIET) + NOISE * [1, 10]
    model.calibrate(X[HELD], y[HELD], samples=8, **QUIET)
    return model, y


def softmax(z):
    p = np.exp(z - z.max(-1, keepdims=True))
    return p / p.sum(-1, keepdims=True)


def drawn(p):
    return (p.cumsum(-1) < np.random.default_rng(1).random((*p.shape[:-1], 1))).sum(-1)


def conformal(scores, coverage):
    return np.sort(scores, 0)[math.ceil(coverage * (len(scores) + 1)) - 1]


def test_without_dropout_intervals_are_the_constant_split_conformal_ones():
    model, y = calibrated_regression(rate=0)
    center = model.predict(X, **QUIET)
    for coverage in (0.5, 0.9):
        reach = conformal(abs(y - center)[HELD], coverage)
        lower, upper = model.predict_interval(X, coverage, **QUIET)
        assert_allclose([center - lower, upper - center], np.tile(reach, (2, 1200, 1)), 1e-5)
    total = model.predict_uncertainty(X[:5]).total_std
    assert_allclose(total, np.tile(np.sqrt(np.square(y - center)[HELD].mean(0)), (5, 1)), 1e-4)


def test_intervals_widen_with_the_samples_and_depend_on_the_row_alone():
    model = network(1, "mse", rate=0.3)
    before = model.predict(X[:32])
    raw = model.predict_uncertainty(X, 200, seed=0, **QUIET)
    y = raw.mean + 3 * raw.std * NOISE[:, :1]
    model.calibrate(X[HELD], y[HELD, 0], **QUIET)
    lower, upper = model.predict_interval(X, **QUIET)
    assert ((lower <= y) & (y <= upper))[NEW].mean() == pytest.approx(0.9, abs=0.04)
    assert np.corrcoef((upper - lower)[:, 0], raw.std[:, 0])[0, 1] > 0.9
    assert_allclose(model.predict_interval(X[699:499:-1]).upper, upper[699:499:-1], 1e-4, 1e-5)
    summary = model.predict_uncertainty(X, **QUIET)
    assert np.median(summary.total_std / (summary.std + 1e-9)) == pytest.approx(3, abs=0.4)
    assert_array_equal(model.predict(X[:32]), before)


@pytest.mark.parametrize("loss", ["gaussian_nll", losses.Quantile([0.1, 0.5, 0.9])])
def test_predicted_noise_gives_even_coverage_in_quiet_and_noisy_rows(loss):
    rng = np.random.default_rng(0)
    std, mean = rng.uniform(0.1, 2, (6000, 1)), rng.normal(size=(6000, 1))
    y = mean + std * rng.normal(size=std.shape)
    # The model underestimates the noise everywhere.
    x = [mean, np.log(std**2 / 4)] if loss == "gaussian_nll" else [mean - std, mean, mean + std]
    model, x = identity((len(x),), loss), np.hstack(x)
    model.calibrate(x[:3000], y[:3000], **QUIET)
    lower, upper = model.predict_interval(x[3000:], **QUIET)
    covered = ((lower <= y[3000:]) & (y[3000:] <= upper))[np.argsort(std[3000:, 0])]
    assert_allclose(covered.reshape(3, -1).mean(1), 0.9, atol=0.03)
    assert (upper - lower).mean() < 2 * conformal(abs(y - mean)[:3000, 0], 0.9)
    assert_allclose(model.predict_uncertainty(x[:99]).total_std, std[:99], rtol=0.1)


@pytest.mark.parametrize("loss", ["mse", losses.BinaryCrossentropy(from_logits=True)])
def test_dropout_that_is_always_on_is_averaged_out(loss):
    inputs = keras.Input((3,))
    copies = layers.Dropout(0.7)(layers.RepeatVector(4)(inputs), training=True)
    model = keras.Model(inputs, keras.ops.mean(keras.ops.sum(copies, -1), 1, keepdims=True))
    model.compile(loss=loss)
    y = X.sum(1, keepdims=True)
    model.calibrate(X[HELD], y[HELD] if loss == "mse" else y[HELD] > 0, samples=300, **QUIET)
    # One thinned network is off by about 1, and has the wrong sign for a fifth of the rows.
    if loss == "mse":
        assert abs(np.mean(model.predict_interval(X[NEW], **QUIET), 0) - y[NEW]).mean() < 0.15
    else:
        assert model.predict_set(X[NEW], 0.95, **QUIET).sum(1).mean() < 1.05


def test_tied_errors_stay_inside_their_intervals():
    x = (np.arange(90) % 9 / 7 + 100)[:, None]
    model = identity((1,), "mae")
    model.calibrate(x, x + 0.1)
    lower, upper = model.predict_interval(x, 0.5)
    assert (x + 0.1 <= upper).all() and (upper - lower).max() < 0.201


@pytest.mark.parametrize(
    ("loss", "activation", "is_one_hot"),
    [
        ("sparse_categorical_crossentropy", "softmax", False),
        (losses.CategoricalCrossentropy(from_logits=True), None, True),
        (functools.partial(losses.sparse_categorical_crossentropy, from_logits=True), None, False),
        (lambda y, p: losses.mse(y, p), "softmax", True),
    ],
)
def test_sets_are_those_of_a_threshold_on_the_probabilities(loss, activation, is_one_hot):
    model, p = identity((3,), loss, layers.Activation(activation)), softmax(4.0 * X)
    y = drawn(softmax(2.0 * X))
    model.calibrate(4 * X[HELD], np.eye(3)[y[HELD]] if is_one_hot else y[HELD], **QUIET)
    for coverage in (0.5, 0.95):
        found = model.predict_set(4 * X[NEW], coverage, **QUIET)
        least = -conformal(-p[np.arange(400), y[HELD]], coverage)
        assert found.dtype == bool
        assert_array_equal(found, p[NEW] >= least)
    assert not model.predict_set(4 * X, 0.5, **QUIET).any(1).all()
    forced = model.predict_set(4 * X, 0.5, allow_empty=False, **QUIET)
    assert_array_equal(forced, np.eye(3)[p.argmax(1)])
    # The temperature is the likeliest, but for the small pull of its prior.
    grid = np.linspace(1, 4, 601)
    best = grid[np.argmax([np.log(softmax(4 * X / t)[range(400), y[HELD]]).sum() for t in grid])]
    assert_allclose(
        model.predict_uncertainty(4 * X[:99]).mean, softmax(4 * X[:99] / best), atol=3e-3
    )


@pytest.mark.parametrize("units", [1, 3])
def test_binary_and_multi_label_outputs(units):
    x, model = 6 * X[:, :units], identity((units,), losses.BinaryCrossentropy(from_logits=True))
    p = 1 / (1 + np.exp(-x / 3))
    y = np.random.default_rng(1).random(p.shape) < p
    model.calibrate(x[HELD], y[HELD], **QUIET)
    found, truth = model.predict_set(x[NEW], **QUIET), np.hstack([~y, y]) if units == 1 else y
    assert (found >= truth[NEW]).all(1).mean() == pytest.approx(0.9, abs=0.04)
    assert_allclose(model.predict_uncertainty(x[:99]).mean, p[:99], atol=0.05)


def test_each_output_follows_its_own_loss(backend):
    inputs = keras.Input((3,))
    hidden = layers.Dropout(0.2)(inputs)
    units = {"size": 1, "kind": 3, "code": 2}
    model = keras.Model(inputs, [layers.Dense(n, name=name)(hidden) for name, n in units.items()])
    model.compile(loss={"size": "mae", "kind": losses.SparseCategoricalCrossentropy(True)})
    y = {"size": NOISE[:64, 0], "kind": np.arange(64) % 3}
    halves = [(X[:64][i::2], {name: a[i::2] for name, a in y.items()}) for i in (0, 1)]
    model.calibrate(iter(halves), samples=4, **QUIET)
    lower, found = model.predict_interval(X[:32]).lower, model.predict_set(X[:32])
    assert [np.shape(x) for x in lower + found] == [(32, 1), (), (), (), (32, 3), ()]
    summary = model.predict_uncertainty(X[:32], 4)
    assert_allclose(summary.mean[1].sum(1), 1, 1e-5)
    assert [np.shape(x) for x in summary.total_std] == [(32, 1), (), ()]


def test_masked_steps_and_ignored_labels_do_not_count():
    x = np.random.default_rng(0).normal(size=(600, 6, 3)).astype("float32")
    is_padding = np.arange(6) >= np.arange(600)[:, None] % 7
    x[is_padding] = 0
    y = np.where(is_padding[..., None], np.nan, x + np.random.default_rng(1).normal(size=x.shape))
    model = identity((6, 3), "mse", layers.Masking())
    model.calibrate(x, y, **QUIET)
    lower, upper = model.predict_interval(x[:9])
    assert_allclose(upper - lower, 2 * 1.645, rtol=0.12)
    labels = np.where(is_padding, -1, drawn(softmax(x)))
    model = identity((6, 3), losses.SparseCategoricalCrossentropy(True, ignore_class=-1))
    model.calibrate(x, labels, **QUIET)
    found = np.take_along_axis(model.predict_set(x, 0.8, **QUIET), labels[..., None], -1)
    assert found[~is_padding].mean() == pytest.approx(0.8, abs=0.03)


def test_the_calibration_goes_wherever_the_model_goes(tmp_path):
    model, _ = calibrated_regression()
    model.layers[0].enable_lora(1)
    model.calibrate(X[:32], NOISE[:32], samples=4)
    expected = model.predict_interval(X[:8])
    model(X[:2], training=True)
    model.trainable = False
    model.save(tmp_path / "m.keras")
    model.save_weights(tmp_path / "m.weights.h5")
    twin = network(2, "mse", rate=0.3)
    twin.layers[0].enable_lora(1)
    twin.load_weights(tmp_path / "m.weights.h5")
    loaded = keras.saving.load_model(tmp_path / "m.keras", compile=False)
    for other in (model, loaded, twin, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_array_equal(other.predict_interval(X[:8]), expected)
    for name in BACKENDS:
        with keras.config.set_backend(name):
            assert_allclose(loaded.predict_interval(X[:8]), expected, 1e-4, 1e-5)


def test_keras_opens_a_file_with_a_calibration(tmp_path):
    import keras as real

    model, _ = calibrated_regression()
    model.save(tmp_path / "m.keras")
    theirs = real.saving.load_model(tmp_path / "m.keras", compile=False)
    assert_allclose(theirs(X[:4]), model.predict(X[:4]), atol=1e-5)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.train_on_batch(X[:4], NOISE[:4]),
        lambda model: model.weights[1].assign_add(np.full(8, 1e-6)),
        lambda model: model.set_weights([-w for w in model.get_weights()]),
        lambda model: setattr(model.layers[1], "rate", 0.1),
    ],
)
def test_any_change_makes_it_stale_until_it_is_undone(change):
    model, _ = calibrated_regression()
    expected, weights = model.predict_interval(X[:4]), model.get_weights()
    change(model)
    for stale in (model, copy.deepcopy(model)):
        with pytest.raises(ValueError, match=r"have changed since.*Call `calibrate"):
            stale.predict_interval(X[:4])
    with pytest.warns(UserWarning, match="not calibrated"):
        assert model.predict_uncertainty(X[:4]).total_std is None
    model.set_weights(weights)
    model.layers[1].rate = 0.3
    assert_array_equal(model.predict_interval(X[:4]), expected)


def test_a_layer_without_weights_makes_it_stale_too():
    model, _ = calibrated_regression()
    model.add(layers.Rescaling(5.0))
    with pytest.raises(ValueError, match="have changed since"):
        model.predict_interval(X[:4])
    model.pop()
    assert model.predict_interval(X[:4]).lower.shape == (4, 2)
    model.layers[0].activation = keras.activations.tanh
    with pytest.raises(ValueError, match="have changed since"):
        model.predict_interval(X[:4])


def test_settings_that_change_places_make_it_stale():
    inputs = keras.Input((3,))
    first, second = layers.Rescaling(1.0), layers.Rescaling(9.0)
    model = keras.Model(inputs, first(inputs) - second(inputs))
    model.compile(loss="mse")
    model.calibrate(X[:16], X[:16])
    assert copy.deepcopy(model).predict_interval(X[:4]).lower.shape == (4, 3)
    first.scale, second.scale = second.scale, first.scale
    with pytest.raises(ValueError, match="have changed since"):
        model.predict_interval(X[:4])


@pytest.mark.parametrize(
    "edit",
    [
        lambda model: model.layers[0].adapt(X + 1),
        lambda model: setattr(model.layers[1], "scale", 3.0),
        lambda model: setattr(model.layers[2].layer, "activation", keras.activations.relu),
    ],
)
def test_a_changed_setting_makes_it_stale_but_one_of_training_does_not(edit):
    bins = layers.Discretization(num_bins=4)
    bins.adapt(X)
    model = keras.Sequential([keras.Input((3, 1)), bins, layers.Rescaling(np.float32(0.1))])
    model.add(layers.TimeDistributed(layers.Dense(1)))
    model.compile(loss="mse")
    model.calibrate(X[:16, :, None], X[:16])
    model = copy.deepcopy(model)
    model.layers[2].layer.kernel_regularizer = keras.regularizers.L2()
    assert model.predict_interval(X[:4, :, None]).lower.shape == (4, 3, 1)
    edit(model)
    with pytest.raises(ValueError, match="have changed since"):
        model.predict_interval(X[:4, :, None])


def test_mistakes_are_named_and_keep_the_last_calibration():
    model = network(1, "mse")
    with pytest.raises(ValueError, match=r"not calibrated\. Call `calibrate"):
        model.predict_interval(X)
    model.calibrate(X[:9], NOISE[:9, 0])
    classifier = network(3, "sparse_categorical_crossentropy", "softmax")
    for mistake, message in [
        (lambda: model.predict_interval(X, 0.95), "at least 19 held-out rows"),
        (lambda: model.predict_interval(X, 90), "above 0 and below 1"),
        (lambda: model.predict_set(X), "Use predict_interval"),
        (lambda: model.calibrate(X[:9]), "needs targets"),
        (lambda: model.calibrate(X[:9], NOISE[:9]), r"shape \(9, 2\)"),
        (lambda: model.calibrate(X[:9], np.full(9, np.nan)), "targets hold NaN"),
        (lambda: model.calibrate(X[:9] * np.nan, NOISE[:9, 0]), "predictions hold NaN"),
        (lambda: classifier.calibrate(X[:9], np.arange(9)), "label 3.* is outside"),
        (lambda: classifier.calibrate(X[:9], np.ones((9, 3))), "several labels"),
        (lambda: keras.Sequential(model.layers).calibrate(X, X[:, 0]), "compile"),
    ]:
        with pytest.raises(ValueError, match=message):
            mistake()
    assert [model.predict_interval(X[:n]).lower.shape for n in (2, 0)] == [(2, 1), (0, 1)]


def test_an_ensemble_answers_from_its_members(tmp_path):
    members = [network(3, "sparse_categorical_crossentropy", "softmax") for _ in range(3)]
    ensemble, x, y = keras.models.Ensemble(members), X[:32], np.arange(32) % 3
    each = np.stack([member(x) for member in members])
    assert_allclose(ensemble.predict(x), each.mean(0), 1e-5)
    assert_allclose(ensemble.predict_samples(x, 4), each[[0, 1, 2, 0]], 1e-5)
    assert_allclose(ensemble.predict_uncertainty(x, 4)[:2], [each.mean(0), each.std(0)], 1e-3)
    ensemble.calibrate(x, y, samples=3)
    true = each.mean(0)[range(32), y]
    expected = each.mean(0) >= -conformal(-true, 0.7)
    ensemble.save(tmp_path / "e.keras")
    assert_array_equal(keras.saving.load_model(tmp_path / "e.keras").predict_set(x, 0.7), expected)


def test_an_ensemble_trains_its_members_apart_and_widens_where_they_disagree():
    members = [network(1, "mse") for _ in range(3)]
    members[2] = keras.Sequential(members[2].layers)
    ensemble = keras.models.Ensemble(members)
    for optimizer in ("rmsprop", "adam"):  # The last call counts, for each member.
        ensemble.compile(optimizer, "mse")
    alone = copy.deepcopy(members[1])
    alone.compile("adam", "mse")
    for model in (alone, ensemble):
        model.fit(X[HELD], X[HELD, 0], **QUIET)
    np.testing.assert_equal(members[1].get_weights(), alone.get_weights())
    assert int(members[2].optimizer.iterations) == 13 and not int(ensemble.optimizer.iterations)
    assert int(copy.deepcopy(ensemble).members[2].optimizer.iterations) == 13
    ensemble.calibrate(X[NEW], X[NEW, 0], **QUIET)
    near, far = (np.subtract(*ensemble.predict_interval(X[:99] * n)[::-1]).mean() for n in (1, 9))
    assert far > 2 * near
    expected = np.square(ensemble.predict(X[:32])[:, 0] - X[:32, 0]).mean()
    assert ensemble.evaluate(X[:32], X[:32, 0], **QUIET) == pytest.approx(expected, 1e-4)
    with pytest.raises(ValueError, match="different models"):
        keras.models.Ensemble([alone, alone])
    with pytest.raises(ValueError, match="same outputs"):
        keras.models.Ensemble([alone, network(2, "mse")]).predict(X[:2])


def test_members_whose_outputs_hold_different_things_are_refused():
    keras.models.Ensemble([network(2, loss) for loss in ("mse", "huber", lambda y, p: p - y)])
    logits = losses.BinaryCrossentropy(from_logits=True)
    for pair in ("bce", logits), ("mse", "gaussian_nll"), ("quantile", losses.Quantile(0.5)):
        with pytest.raises(ValueError, match="cannot be averaged"):
            keras.models.Ensemble([network(6, loss) for loss in pair])


def test_ensembles_within_a_model_give_their_members_in_turn():
    members = [network(1, "mse") for _ in range(3)]
    nested = keras.models.Ensemble([members[0], keras.models.Ensemble(members[1:])])
    model = keras.Sequential([keras.Input((3,)), layers.Rescaling(2.0), nested])
    each = np.stack([member(2 * X[:4]) for member in members])
    assert_allclose(model.predict_samples(X[:4], 4), each[[0, 1, 0, 2]], 1e-5)
    assert_allclose(model.predict_uncertainty(X[:4], 4).mean, model.predict(X[:4]), atol=1e-6)


def test_the_members_of_an_ensemble_may_read_tables():
    table, members = {"year": [7, 8, None], "town": ["a", None, "b"]}, []
    for kinds in ({"year": "integer_categorical"}, {"town": "string_categorical"}):
        (space := keras.utils.FeatureSpace(kinds)).adapt(table)
        members.append(keras.Sequential([space, layers.Dense(1)]))
    each = [member.predict(table) for member in members]
    ensemble = keras.models.Ensemble(members)
    assert_allclose(ensemble.predict(table), np.mean(each, 0), 1e-5)
    assert_allclose(ensemble.predict_samples(table, 2), each, 1e-5)


def test_the_temperature_of_images_comes_from_the_right_pixels_of_few_rows_at_a_time(monkeypatch):
    """The classes are on the first axis, and a row is too large for batches to be merged."""
    monkeypatch.setattr("keraslite.uncertainty.passes._MOST_MERGED_BYTES", 64 * 120 * 4)
    x = np.random.default_rng(0).normal(0, 4, (150, 3, 5, 8)).astype("float32")
    p = softmax(np.moveaxis(x, 1, -1) / 2)
    model = identity((3, 5, 8), losses.SparseCategoricalCrossentropy(True, axis=1))
    model.add(layers.Rescaling(3.0))
    sizes, read = set(), Batch.read
    monkeypatch.setattr(Batch, "read", lambda x, *a, **k: sizes.add(x.rows) or read(x, *a, **k))
    model.calibrate(x, drawn(p), **QUIET)
    assert sizes == {64, 22}
    assert_allclose(np.moveaxis(model.predict_uncertainty(x[:9]).mean, 1, -1), p[:9], atol=0.03)


def test_a_huge_held_out_row_widens_only_the_intervals_of_its_like():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 1)).astype("float32")
    x[3] = 1e9
    model = keras.Sequential([keras.Input((1,)), layers.Dense(1, kernel_initializer="ones")])
    model.compile(loss="mse")
    model.calibrate(x, x + rng.normal(size=x.shape))
    lower, upper = model.predict_interval(x[:4], coverage=0.9)
    np.testing.assert_allclose((upper - lower)[:3], 2 * 1.645, 0.1)
    assert lower[3] < x[3] < upper[3]
