"""The scikit-learn wrappers: its own checks, searches, and what each form of model predicts."""

import pickle

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import keraslite
from keraslite import layers, losses, optimizers
from keraslite.backend import seeds
from keraslite.wrappers import SKLearnClassifier, SKLearnRegressor, SKLearnTransformer
from tests.support import run_python, shared

rng = np.random.default_rng(0)
X = rng.normal(size=(90, 2))
LABELS = np.array(["low", "mid", "top"])[np.digitize(X[:, 0] + rng.normal(size=90), [-0.6, 0.6])]
FULL_BATCH = {"epochs": 150, "batch_size": 1000}


def linear(X, y, loss="mse", activation=None, units=None, rate=0.3):
    width = units or (X if y is None else y).shape[1]
    model = keraslite.Sequential([keraslite.Input(X.shape[1:]), layers.Dense(width, activation)])
    model.compile(optimizers.SGD(rate, momentum=0.7), loss)
    return model


# docs/scikit-learn.md lists these too. The tests against linear models hold the weights instead.
EXCEPTIONS = dict.fromkeys(
    [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")],
    "Repeating a row changes the batches, so a few steps of gradient descent take another path.",
)


def for_checks(X, y, loss, activation=None):
    """Clipping makes the steps safe on data of any scale."""
    model = linear(X, y, loss, activation)
    model.compile(optimizers.SGD(0.2, global_clipnorm=1.0), loss)
    return model


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        (SKLearnClassifier, {"loss": "binary_crossentropy", "activation": "sigmoid"}),
        (SKLearnRegressor, {"loss": "mse"}),
        (SKLearnTransformer, {"loss": "mse"}),
    ],
)
def test_scikit_learns_own_checks_pass(kind, arguments):
    estimator = kind(for_checks, model_kwargs=arguments, fit_kwargs={"epochs": 3})
    with keraslite.config.set_backend("numpy"):
        results = check_estimator(estimator, expected_failed_checks=EXCEPTIONS)
    assert sum(result["status"] == "passed" for result in results) > 45


@pytest.mark.parametrize(
    ("classes", "arguments"),
    [
        (3, {"loss": "categorical_crossentropy", "activation": "softmax"}),
        (3, {"loss": "sparse_categorical_crossentropy", "activation": "softmax"}),
        (3, {"loss": losses.SparseCategoricalCrossentropy(from_logits=True)}),
        (2, {"loss": "crossentropy", "activation": "softmax"}),
        (2, {"loss": "binary_crossentropy", "activation": "sigmoid", "units": 1}),
        (2, {"loss": losses.BinaryCrossentropy(from_logits=True), "units": 1}),
    ],
)
def test_each_form_of_logistic_regression_is_scikit_learns(classes, arguments):
    y = LABELS if classes == 3 else np.where(LABELS == "mid", "low", LABELS)
    weights = np.linspace(0.2, 2, len(y))
    # From scikit-learn 1.10, the penalty is given as `alpha`, which is 1 / C.
    penalty = {"alpha": 1e-9} if "alpha" in LogisticRegression().get_params() else {"C": 1e9}
    theirs = LogisticRegression(**penalty, tol=1e-8, class_weight={"top": 2}).fit(X, y, weights)
    ours = SKLearnClassifier(linear, model_kwargs=arguments, fit_kwargs=FULL_BATCH)
    ours.fit(X, y, weights, class_weight={"top": 2})
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=2e-3)
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))
    if classes == 2:
        np.testing.assert_allclose(
            ours.decision_function(X), theirs.decision_function(X), atol=0.01
        )


def test_one_output_trained_on_squared_error_is_split_at_a_half():
    y = LABELS == "top"
    ours = SKLearnClassifier(linear, model_kwargs={"units": 1}).fit(X, y, **FULL_BATCH)
    np.testing.assert_array_equal(ours.predict(X), LinearRegression().fit(X, y).predict(X) > 0.5)


@pytest.mark.parametrize("y", [X @ [2, -1] + X[:, 0] ** 2, X**3], ids=["one", "two"])
def test_weighted_least_squares_is_scikit_learns(backend, y):
    weights = np.linspace(0.2, 2, len(y))
    ours = SKLearnRegressor(linear, fit_kwargs=FULL_BATCH).fit(X, y, weights)
    expected = LinearRegression().fit(X, y, weights).predict(X)
    np.testing.assert_allclose(ours.predict(X), expected, atol=1e-3)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(ours)).predict(X), ours.predict(X))


def test_validation_labels_are_encoded_and_a_warm_start_keeps_the_classes():
    arguments = {"loss": "sparse_categorical_crossentropy", "activation": "softmax"}
    ours = SKLearnClassifier(linear, warm_start=True, model_kwargs=arguments).fit(X, LABELS)
    model, some = ours.model_, LABELS != "low"
    ours.fit(X[some], LABELS[some], validation_data=(X[some], LABELS[some]), epochs=2)
    assert ours.model_ is model and ours.epoch_ == 2
    assert ours.classes_.tolist() == ["low", "mid", "top"]
    likelihood = ours.predict_proba(X[some])[ours.classes_ == LABELS[some, None]]
    assert ours.history_.history["val_loss"][-1] == pytest.approx(-np.log(likelihood).mean(), 1e-4)
    with pytest.raises(ValueError, match=r"\['new'\] are not among"):
        ours.fit(X[:2], ["new", "top"])


def test_a_failed_fit_leaves_the_last_one_whole():
    ours = SKLearnClassifier(linear, model_kwargs={"units": 3}).fit(X, LABELS)
    before = ours.predict(X)
    with pytest.raises(ValueError, match="3 outputs, but `y` has 4 classes"):
        ours.fit(X[:4, :1], list("abcd"))
    np.testing.assert_array_equal(ours.predict(X), before)


def test_random_state_repeats_a_fit_and_leaves_the_global_seeds_alone():
    def predictions(random_state):
        return SKLearnRegressor(linear, random_state=random_state).fit(X, X[:, 0]).predict(X)

    keraslite.utils.set_random_seed(0)
    expected = seeds.fresh_seed()
    keraslite.utils.set_random_seed(0)
    first = predictions(1)
    assert seeds.fresh_seed() == expected
    np.testing.assert_array_equal(predictions(1), first)
    assert not np.array_equal(predictions(2), first)


def test_a_given_model_is_copied_with_what_was_adapted_or_frozen():
    frame = pd.DataFrame({"x": X[:, 0] + 9, "label": LABELS})
    frame.loc[0] = None
    space = keraslite.utils.FeatureSpace({"x": "float_normalized", "label": "string_categorical"})
    space.adapt(frame)
    model = keraslite.Sequential([space, layers.Dense(3, trainable=False), layers.Dense(1)])
    model.compile("sgd", "mse")
    before = model.get_weights()
    ours = clone(SKLearnRegressor(model)).fit(frame, X[:, 1], epochs=0)
    np.testing.assert_array_equal(ours.model_.layers[0](frame), space(frame))
    same = list(map(np.array_equal, ours.model_.get_weights(), before))
    assert all(same[:-2]) and not same[-2]


def test_a_model_that_is_not_compiled_transforms_with_its_own_weights():
    model = keraslite.Sequential([keraslite.Input((2,)), layers.Dense(3)])
    steps = make_pipeline(SKLearnTransformer(model), LogisticRegression()).fit(X, LABELS)
    features = steps[0].set_output(transform="pandas").transform(X)
    np.testing.assert_allclose(features, X @ model.get_weights()[0], atol=1e-5)
    assert features.columns[2] == "sklearntransformer2"


@pytest.mark.parametrize(
    ("units", "last"), [(3, keraslite.ops.softmax), (1, keraslite.ops.sigmoid)]
)
def test_probabilities_from_a_users_own_model_and_loss_are_kept(units, last):
    class Own(keraslite.Model):
        def __init__(self):
            super().__init__()
            self.dense, self.activation = layers.Dense(units), keraslite.activations.relu

        def call(self, x):
            return last(self.dense(self.activation(x)))

    def make(X, y):
        model = Own()
        model.compile("sgd", lambda y, p: keraslite.ops.mean(keraslite.ops.square(y - p), -1))
        return model

    x = np.arange(12.0).reshape(6, 2) / 6
    fitted = SKLearnClassifier(make).fit(x, np.arange(6) % max(units, 2), sample_weight=2.0)
    np.testing.assert_allclose(
        fitted.predict_proba(x)[:, -units:], fitted.model_.predict(x, verbose=0), 1e-5
    )


def test_an_autoencoder_ignores_the_labels_of_a_pipeline():
    model = keraslite.Sequential([keraslite.Input((2,)), layers.Dense(2)])
    model.compile("sgd", "mse")
    x, transformer = np.arange(8.0).reshape(4, 2), SKLearnTransformer(model, random_state=0)
    expected = transformer.fit_transform(x)
    for y in ([0, 1, 0, 1], ["a", "b", "a", "b"]):
        np.testing.assert_allclose(transformer.fit_transform(x, y), expected)


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_missing_labels_are_named(dtype):
    with pytest.raises(ValueError, match="missing labels"):
        SKLearnClassifier(None).fit(np.ones((3, 1)), pd.Series(["a", None, "b"], dtype=dtype))


def test_fitting_leaves_the_hash_of_a_loss_among_the_parameters_alone():
    arguments = {"loss": losses.Huber()}
    before = joblib.hash(arguments)
    SKLearnRegressor(linear, model_kwargs=arguments).fit(X, X[:, 0])
    assert joblib.hash(arguments) == before


def test_sample_weights_are_routed():
    seen = []

    class Spy(SKLearnRegressor):
        def _train(self, model, X, targets, options):
            seen.append(options["sample_weight"].tolist())
            return super()._train(model, X, targets, options)

    with sklearn.config_context(enable_metadata_routing=True):
        ours = Spy(linear).set_fit_request(sample_weight=True)
        ours.set_score_request(sample_weight=False)
        cross_validate(ours, X[:4], X[:4, 0], cv=2, params={"sample_weight": [1, 2, 3, 4]})
    assert seen == [[3, 4], [1, 2]]


@pytest.mark.parametrize(("loss", "units", "column"), [("gaussian_nll", 2, 0), ("quantile", 3, 1)])
def test_a_regressor_with_a_distribution_predicts_its_center(loss, units, column):
    ours = SKLearnRegressor(lambda rows, targets: linear(rows, targets, loss, None, units, 0.01))
    predictions = ours.fit(X, X[:, 0]).predict(X[:4])
    np.testing.assert_allclose(predictions, ours.model_.predict(X[:4])[:, column], 1e-6)


def test_one_hot_targets_of_a_categorical_loss_are_one_class_each():
    arguments = {"loss": losses.CategoricalCrossentropy(from_logits=True)}
    named, one_hot = (
        SKLearnClassifier(linear, model_kwargs=arguments, random_state=0).fit(X, y)
        for y in (LABELS, pd.get_dummies(LABELS))
    )
    np.testing.assert_allclose(one_hot.predict_proba(X), named.predict_proba(X), 1e-5)
    np.testing.assert_array_equal(one_hot.predict(X), named.predict(X)[:, None] == named.classes_)
    with pytest.raises(ValueError, match="missing labels"):
        named.fit(X[:3], pl.Series(["a", None, "b"]))


def test_a_frame_with_gaps_points_to_feature_space():
    with pytest.raises(ValueError, match=r"(?s)NaN.*FeatureSpace"):
        SKLearnRegressor(linear).fit(pl.DataFrame({"a": [1.0, None]}), [0.0, 1.0])


def test_a_search_in_two_processes_takes_the_penguins_as_they_are():
    """The function is the script's own, so the workers cannot import it and are sent its code."""
    code = """
import sys, pandas as pd, keraslite
from keraslite import layers, optimizers
from keraslite.wrappers import SKLearnClassifier
from sklearn.model_selection import GridSearchCV
def penguin_model(X, y, units):
    kinds = dict.fromkeys(X.columns, "float_normalized")
    kinds |= dict.fromkeys(["island", "sex"], "string_categorical")
    space = keraslite.utils.FeatureSpace(kinds)
    space.adapt(X)
    hidden = [layers.Dense(units, "relu"), layers.Dense(y.shape[1], "softmax")]
    model = keraslite.Sequential([space, *hidden])
    model.compile(optimizers.Adam(0.02), "categorical_crossentropy")
    return model
X = pd.read_csv(sys.argv[1])
y = X.pop("species")
estimator = SKLearnClassifier(penguin_model, fit_kwargs={"epochs": 8}, random_state=0)
search = GridSearchCV(estimator, {"model_kwargs__units": [1, 16]}, n_jobs=2, cv=2).fit(X, y)
print(X.isna().any().sum(), search.best_score_ > 0.95, *search.best_params_.values())
print(*search.predict(X.iloc[[0, -1]]))
"""
    result = run_python("-c", code, shared("data/penguins.csv"), KERASLITE_BACKEND="numpy")
    assert result.stdout == "5 True 16\nAdelie Chinstrap\n"


def test_without_scikit_learn_the_error_names_the_extra():
    code = "import sys, keraslite as k; sys.modules['sklearn'] = None; k.wrappers.SKLearnRegressor"
    assert "keraslite[sklearn]" in run_python("-c", code, check=False).stderr
