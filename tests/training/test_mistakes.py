import numpy as np
import pytest

import keraslite as keras
from keraslite import layers, ops
from tests.training.support import (
    LOSS,
    assert_same,
    batches,
    classifier,
    data,
    each_step,
    fit,
    regressor,
    state,
)

X, Y = data()


@pytest.fixture(params=[False, True], ids=["compiled", "eager"])
def eagerly(request, backend):
    return request.param


def test_failed_calls_leave_the_model_whole(eagerly):
    model = regressor(run_eagerly=eagerly)
    model.train_on_batch(X[:8], Y[:8])
    before, wrong = state(model), np.ones((8, 5), "float32")
    calls = (model.predict, model.predict_on_batch)
    for call in (*calls, lambda x: model.evaluate(x, Y[:8]), lambda x: fit(model, x, Y[:8])):
        with pytest.raises(ValueError, match=r"\(8, 5\)"):
            call(wrong)
    assert_same(state(model), before)
    assert np.isfinite(model.train_on_batch(X[:8], Y[:8]))


def test_wrong_validation_data_is_refused_before_any_step():
    model = regressor()
    with pytest.raises(ValueError, match=r"\(8, 3\)"):
        fit(model, X, Y, validation_data=(X[:8, :3], Y[:8]))
    assert int(model.optimizer.iterations) == 0


@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError])
def test_an_interrupt_keeps_whole_steps(error, eagerly):
    def interrupt(step, logs):
        if step == 1:
            raise error

    model, reference = (regressor(run_eagerly=eagerly) for _ in range(2))
    with pytest.raises(error):
        fit(model, X, Y, batch_size=8, shuffle=False, callbacks=[each_step(interrupt)])
    fit(reference, X[:16], Y[:16], batch_size=8, shuffle=False)
    assert_same(state(model), state(reference))


def test_an_interrupt_within_a_step_undoes_it():
    class Interrupted(keras.metrics.MeanSquaredError):
        def update_state(self, *args, **kwargs):
            raise KeyboardInterrupt

    model = regressor(metrics=[Interrupted()], run_eagerly=True)
    before = model.get_weights()
    with pytest.raises(KeyboardInterrupt):
        fit(model, X, Y)
    assert_same(model.get_weights(), before)
    assert int(model.optimizer.iterations) == 0


def test_a_bad_label_stops_at_its_step(eagerly):
    model = classifier(run_eagerly=eagerly, optimizer="sgd")
    for label in (3, -1):
        y, done = Y.copy(), int(model.optimizer.iterations)
        y[27] = label
        with pytest.raises(ValueError, match=f"{label} is outside the valid range, 0 to 2"):
            fit(model, X, y, batch_size=8, shuffle=False)
        assert int(model.optimizer.iterations) == done + 3


def test_a_bad_embedding_index_is_named(eagerly):
    model = keras.Sequential([layers.Embedding(5, 2)])
    model.run_eagerly = eagerly
    for count in (3, 100):
        with pytest.raises(ValueError, match="7 is outside the valid range, 0 to 4"):
            model.predict([[1, 2]] * count + [[7, 0]] + [[1, 2]] * count, 8, verbose=0)


def test_targets_that_would_broadcast_are_refused(eagerly):
    with pytest.raises(ValueError, match=r"\(8, 3\).*\(8, 1\)"):
        regressor(3, run_eagerly=eagerly).train_on_batch(X[:8], X[:8, :1])
    model = regressor(loss=lambda y, p: (y - p) ** 2, run_eagerly=eagerly)
    expected = np.mean((model.predict(X[:8])[:, 0] - Y[:8]) ** 2)
    assert model.test_on_batch(X[:8], Y[:8]) == pytest.approx(expected, rel=1e-5)


def test_the_wrong_kind_of_targets_names_the_loss_and_leaves_no_trace(eagerly):
    model = classifier(run_eagerly=eagerly)
    with pytest.raises(ValueError, match=r"(?i)(?<!sparse_)(?<!sparse)categorical_?crossentropy"):
        fit(model, X[:8], np.eye(3)[Y[:8]])
    assert model.test_on_batch(X[:8], Y[:8])[1] == np.mean(model.predict(X[:8]).argmax(1) == Y[:8])
    with pytest.raises(ValueError, match=r"(?i)sparse_?categorical"):
        fit(classifier(loss="categorical_crossentropy", run_eagerly=eagerly), X[:8], Y[:8])


@pytest.mark.filterwarnings("ignore:.*softmax")
def test_a_softmax_over_one_unit_is_refused(eagerly):
    model = keras.Sequential([keras.Input((4,)), layers.Dense(1, "softmax")])
    model.compile("sgd", "binary_crossentropy", run_eagerly=eagerly)
    with pytest.raises(ValueError, match="softmax over one unit"):
        fit(model, X[:8], Y[:8] > 0)


def test_nan_in_the_data_is_located(eagerly):
    x, model = X.copy(), regressor(run_eagerly=eagerly)
    x[27, 2] = np.nan
    with pytest.raises(FloatingPointError, match="`x` is NaN at row 27, column 2"):
        fit(model, x, Y, batch_size=8)
    with pytest.raises(ValueError, match=r"step 4 of epoch 1.*NaN at row 3 of batch 3, column 2"):
        fit(model, batches(x, Y))
    with pytest.raises(ValueError, match=r"`y` is inf .* at row 5 "):
        model.train_on_batch(X[:8], np.where(np.arange(8) == 5, 1e300, 0))
    assert all(np.isfinite(value).all() for value in state(model))
    with pytest.warns(UserWarning, match="loss is nan: `x` is NaN at row 27, column 2"):
        assert np.isnan(model.evaluate(x, Y, batch_size=8, verbose=0))
    assert np.isfinite(fit(model, X, Y, batch_size=8)["loss"][0])


def test_divergence_keeps_the_last_finite_weights(eagerly):
    model, reference = (
        regressor(optimizer=keras.optimizers.SGD(1e6), run_eagerly=eagerly) for _ in range(2)
    )
    with pytest.raises(ValueError, match=r"step 4 of epoch 1.*the loss.*diverged"):
        fit(model, X, Y, batch_size=8, shuffle=False)
    fit(reference, X[:24], Y[:24], batch_size=8, shuffle=False)
    assert_same(state(model), state(reference))


def test_a_finite_loss_with_a_non_finite_gradient_is_caught(eagerly):
    model = regressor(loss=lambda y, p: ops.sqrt(ops.square(p - y)), run_eagerly=eagerly)
    with pytest.raises(ValueError, match=r"the weight 'dense/kernel' non-finite"):
        model.train_on_batch(np.zeros((8, 4), "float32"), np.zeros(8, "int32"))
    model.weights[1].assign([np.nan])
    with pytest.raises(ValueError, match="'dense/bias' is already NaN"):
        model.train_on_batch(X[:8], Y[:8])


def test_terminate_on_nan_stops_without_raising(eagerly, capsys):
    model = regressor(optimizer=keras.optimizers.SGD(1e6), run_eagerly=eagerly)
    stop = keras.callbacks.TerminateOnNaN()
    history = fit(model, X, Y, batch_size=8, epochs=3, callbacks=[stop])
    assert len(history["loss"]) == 1 and np.isnan(history["loss"][0])
    assert all(np.isfinite(value).all() for value in state(model))
    assert "diverged" in capsys.readouterr().out


def test_empty_data_and_unequal_lengths():
    model = classifier()
    for call in (model.fit, model.evaluate, model.train_on_batch):
        with pytest.raises(ValueError, match="empty"):
            call(X[:0], Y[:0])
        with pytest.raises(ValueError, match="x has 40, y has 40, sample_weight has 39"):
            call(X, Y, sample_weight=Y[1:])
    for call in (model.fit, model.evaluate, model.predict):
        for nothing in ([], iter(())):
            with pytest.raises(ValueError, match="empty"):
                call(nothing, verbose=0)
    with pytest.raises(ValueError, match="no targets"):
        fit(model, X)


def test_a_frame_must_keep_its_columns():
    pd = pytest.importorskip("pandas")
    frame, model = pd.DataFrame(X, columns=list("abcd")), classifier()
    swapped = frame[list("bacd")]
    with pytest.raises(ValueError, match="another order"):
        fit(model, frame, Y, validation_data=(swapped, Y))
    assert model._keras_engine.input_columns is None
    fit(model, frame, Y)
    assert model._keras_engine.input_columns == [list("abcd"), None]
    for call in (model.predict, model.fit, lambda x: model.evaluate(iter([(x, Y)]))):
        with pytest.raises(ValueError, match=r"another order.*\['b', 'a'"):
            call(swapped)
    with pytest.raises(ValueError, match="other columns"):
        model.predict(frame.rename(columns={"d": "e"}))
    assert_same([model.predict_on_batch(pd.DataFrame(X))], [model.predict_on_batch(frame)])


@pytest.mark.parametrize("reduction", ["sum_over_batch_size", "mean_with_sample_weight"])
def test_reported_values_do_not_depend_on_the_batch_size(reduction, backend):
    random = np.random.default_rng(0)
    tokens = random.integers(1, 5, (11, 6)) * (np.arange(6) < random.integers(0, 7, (11, 1)))
    inputs = keras.Input((6,), dtype="int32")
    embedded = layers.Embedding(5, 4, mask_zero=True)(inputs)
    tags = layers.Dense(5, "softmax", activity_regularizer="l2", name="tags")(embedded)
    whole = layers.Dense(1, kernel_regularizer="l1")(layers.Rescaling(0.1)(inputs))
    model = keras.Model(inputs, [tags, whole])
    loss = keras.losses.SparseCategoricalCrossentropy(reduction=reduction)
    model.compile("sgd", [loss, "mae"], [2.0, 1.0], weighted_metrics=[["accuracy"], ["mse"]])
    y, weights = [tokens, random.random(11)], random.random(11)
    small, large = (
        model.evaluate(tokens, y, size, 0, weights, return_dict=True) for size in (4, 11)
    )
    assert small == pytest.approx(large, rel=1e-5)


def test_changes_after_a_fit_take_effect(eagerly):
    model = classifier(run_eagerly=eagerly, optimizer="sgd")
    first, _, last = model.layers

    def moved():
        before = model.get_weights()
        model.train_on_batch(X[:8], Y[:8])
        return [not np.array_equal(a, b) for a, b in zip(before, model.get_weights(), strict=True)]

    first.trainable = False
    assert moved() == [False, False, True, True]
    first.trainable, last.trainable = True, False
    assert moved() == [True, True, False, False]
    model.optimizer.learning_rate = 0.0
    assert not any(moved())
    model.optimizer = keras.optimizers.SGD(0.1)
    assert any(moved())
    assert model.predict(X[:8]).std() > 0
    first.activation = ops.zeros_like
    assert model.predict(X[:8]).std(0).max() < 1e-7
    model.compile("sgd", LOSS, run_eagerly=eagerly)
    assert isinstance(model.test_on_batch(X[:8], Y[:8]), float)


def test_python_branching_names_the_remedies_and_the_layer(backend):
    class Branching(keras.Model):
        def call(self, x):
            return x if ops.sum(x) > 0 else -x

    model = Branching(name="fickle")
    model.compile("sgd", "mse")
    with pytest.raises(TypeError, match=r"(?s)ops\.cond.*run_eagerly.*'fickle'.*\(8, 4\)"):
        model.evaluate(X[:8], X[:8])
    model.run_eagerly = True
    assert model.test_on_batch(abs(X[:8]), abs(X[:8])) == 0


@pytest.mark.parametrize("one_hot", [False, True])
def test_a_validation_split_that_leaves_a_class_out_warns(one_hot):
    y = np.repeat([0, 1, 2], [16, 16, 8])
    model = classifier(loss="crossentropy")
    with pytest.warns(UserWarning, match="class 2 of `y`") as caught:
        model.fit(X, np.eye(3)[y] if one_hot else y, verbose=0, validation_split=0.2)
    assert caught[0].filename == __file__


def test_whole_numbers_to_regress_on_are_not_classes():
    assert "val_loss" in fit(regressor(), X, np.arange(40), validation_split=0.2)


def test_nan_is_located_also_when_a_metric_would_object_to_it():
    model = keras.Sequential([keras.Input((4,)), layers.Dense(1, "sigmoid")])
    model.compile("sgd", "binary_crossentropy", metrics=["AUC", "precision"])
    with pytest.raises(ValueError, match="NaN at row 2, column 1"):
        fit(model, np.where(np.arange(160).reshape(40, 4) == 9, np.nan, X), Y > 0)
