"""The stateless methods: alone, and inside JAX's own transforms."""

import gc
import weakref

import jax
import jax.numpy as jnp
import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import keraslite
from keraslite import layers, losses, metrics, ops, optimizers
from tests.support import run_python

X = np.random.default_rng(0).normal(size=(6, 3)).astype("float32")
Y = np.arange(6, dtype="int32") % 2


@pytest.fixture
def on_jax():
    with keraslite.config.set_backend("jax"):
        yield


def classifier(library=keraslite, rate=0.5):
    if library is keraslite:
        keraslite.utils.set_random_seed(1)
    made = library.layers
    dense = made.Dense(4, activity_regularizer=library.regularizers.L2(0.1), name="hidden")
    stack = [dense, made.BatchNormalization(name="norm"), *([made.Dropout(rate)] if rate else [])]
    stack.append(made.Dense(2, "softmax", name="out"))
    return library.Sequential([library.Input((3,)), *stack], name="net")


def arrays(variables):
    return [np.array(x) for x in variables]


def assert_all_close(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert_allclose(np.asarray(ours), np.asarray(theirs), rtol=1e-4, atol=1e-6)


def test_stateless_call_gives_what_keras_gives_and_changes_nothing(backend):
    ours, theirs = classifier(rate=0), classifier(keras, rate=0)
    before = ours.get_weights()
    given = (
        [x + 0.5 for x in arrays(ours.trainable_variables)],
        arrays(ours.non_trainable_variables),
    )
    actual, expected = (
        model.stateless_call(*given, X, training=True, return_losses=True)
        for model in (ours, theirs)
    )
    assert_all_close([actual[0], *actual[1], *actual[2]], [expected[0], *expected[1], *expected[2]])
    assert_all_close(ours.get_weights(), before)


def test_wrong_state_is_refused_by_name():
    model, optimizer = classifier(), optimizers.SGD()
    trained, others = model.trainable_variables, model.non_trainable_variables
    with pytest.raises(ValueError, match=r"`non_trainable_variables`.* 3 variables; received 0"):
        model.stateless_call(trained, [], X)
    with pytest.raises(ValueError, match=r"hidden/kernel.*\(3, 4\); received \(2,\)"):
        model.stateless_call(trained[::-1], others, X)
    with pytest.raises(ValueError, match="must be built"):
        layers.Dense(1).stateless_call([], [], X)
    with pytest.raises(ValueError, match="must be built"):
        optimizer.stateless_apply([], [], [])


@pytest.mark.parametrize("start", [list, lambda variables: [x.value for x in variables]])
def test_a_jax_training_loop_takes_the_steps_of_fit(on_jax, start):
    reference = classifier()
    reference.compile(optimizers.Adam(0.1), "sparse_categorical_crossentropy", metrics=["acc"])
    history = reference.fit(X, Y, batch_size=6, epochs=3, shuffle=False, verbose=0).history

    model, optimizer = classifier(), optimizers.Adam(0.1)
    loss_fn, metric = losses.SparseCategoricalCrossentropy(), metrics.SparseCategoricalAccuracy()
    optimizer.build(model.trainable_variables)

    def forward(trained, others, x, y):
        y_pred, others, added = model.stateless_call(
            trained, others, x, training=True, return_losses=True
        )
        return loss_fn(y, y_pred) + ops.sum(added), (others, y_pred)

    @jax.jit
    def step(state, x, y):
        trained, others, slots = state
        (loss, (others, y_pred)), grads = jax.value_and_grad(forward, has_aux=True)(
            trained, others, x, y
        )
        trained, slots = optimizer.stateless_apply(slots, grads, trained)
        totals = metric.stateless_update_state(metric.stateless_reset_state(), y, y_pred)
        return (trained, others, slots), loss, metric.stateless_result(totals)

    variables = model.trainable_variables, model.non_trainable_variables, optimizer.variables
    state = tuple(map(start, variables))
    for epoch in range(3):
        state, *logs = step(state, X, Y)
        assert_all_close(logs, [history["loss"][epoch], history["acc"][epoch]])
    assert_allclose(state[0][-2], reference.trainable_variables[-2].numpy(), rtol=1e-4)
    assert int(optimizer.iterations) == 0


def test_grad_and_vmap_go_through_a_recurrent_layer_and_its_mask(on_jax):
    stack = [layers.Embedding(5, 2, mask_zero=True), layers.LSTM(2, return_sequences=True)]
    model = keraslite.Sequential([keraslite.Input((3,), dtype="int32"), *stack])
    tokens, targets = np.array([[[1, 2, 0]], [[3, 0, 0]]], "int32"), np.ones((1, 3, 2), "float32")
    loss_fn, weights = losses.MeanSquaredError(), arrays(model.trainable_variables)

    def loss(weights, x):
        return loss_fn(targets, model.stateless_call(weights, model.non_trainable_variables, x)[0])

    each = jax.jit(jax.vmap(jax.grad(loss), (None, 0)))(weights, tokens)
    with keraslite.config.set_backend("numpy"):
        for row, x in enumerate(tokens):
            own = keraslite.value_and_grad(lambda x: loss_fn(targets, model(x)), model.weights)
            assert_all_close([g[row] for g in each], own(x)[1])
    # Traced code cannot raise, so an index that is out of range shows as NaN.
    assert np.isnan(jax.jit(loss)(weights, tokens[0] + 5))


def test_ops_layers_and_tensors_mix_with_jax(on_jax):
    dense = layers.Dense(1)
    dense.build((None, 3))
    slope = jax.grad(lambda x: ops.sum(dense(x)))(jnp.asarray(X))
    assert_allclose(slope[0], dense.kernel.numpy()[:, 0], rtol=1e-6)
    slope = jax.grad(lambda y: jnp.sum(losses.mean_squared_error(X, y)))(jnp.zeros((6, 3)))
    assert_allclose(slope, -2 * X / 3, rtol=1e-6)
    tensors = [ops.array(X)]
    grads = jax.jit(jax.grad(lambda xs: jnp.sum(xs[0] * xs[0])))(tensors)
    assert_allclose(jax.tree.map(lambda x, g: x - g, tensors, grads)[0], -X)
    with pytest.raises(TypeError, match=r"moving_mean.*stateless_call"):
        jax.jit(lambda x, model=classifier(): model(x, training=True))(X)  # noqa: B008


def test_stateless_metric_and_loss(backend):
    metric = metrics.Mean()
    totals = metric.stateless_update_state(metric.stateless_reset_state(), [1.0, 2.0])
    assert float(metric.stateless_result(metric.stateless_update_state(totals, [6.0]))) == 3
    assert float(metric.result()) == 0
    dense = layers.Dense(1, kernel_regularizer=keraslite.regularizers.L1(1.0), use_bias=False)
    model = keraslite.Sequential([keraslite.Input((3,)), dense])
    model.compile("sgd", "mae")
    state = [np.full((3, 1), 2.0)], [], model.metrics_variables
    assert float(
        model.stateless_compute_loss(*state, X, X[:, :1], X[:, :1] + 1)[0]
    ) == pytest.approx(7)


def compiled(library):
    model = classifier(library, rate=0)
    model.compile(library.optimizers.Adam(name="adam"), "sparse_categorical_crossentropy")
    return model


def test_a_state_tree_is_shaped_like_that_of_keras():
    ours, theirs = compiled(keraslite), compiled(keras)
    for model in (ours, theirs):
        model.optimizer.build(model.trainable_variables)
    tree = theirs.get_state_tree("numpy_array")
    ours.set_state_tree(tree)
    jax.tree.map(assert_array_equal, ours.get_state_tree("numpy_array"), tree)


def test_a_state_tree_resumes_training_or_changes_nothing():
    first, second = compiled(keraslite), compiled(keraslite)
    first.train_on_batch(X, Y)
    second.set_state_tree(tree := first.get_state_tree())
    for model in (first, second):
        model.train_on_batch(X, Y)
    assert_all_close(second.get_weights(), first.get_weights())
    with pytest.raises(ValueError, match=r"have no \['typo'\]"):
        second.set_state_tree(tree | {"non_trainable_variables": {"typo": 1.0}})
    assert_all_close(second.get_weights(), first.get_weights())


def test_variables_with_one_path_all_get_a_place_in_the_tree():
    model = keraslite.Sequential([keraslite.Input((3,)), layers.Dropout(0.5), layers.Dropout(0.5)])
    states = jax.tree.leaves(model.get_state_tree("numpy_array"))
    assert_array_equal(states, arrays(model.non_trainable_variables))
    assert len(states) == 2


class Holder(keraslite.Model):
    def __init__(self):
        super().__init__()
        self.parts = {"stack": [layers.Dense(2)], "log": list(range(20))}

    def call(self, x):
        return self.parts["stack"][0](x)


class Lister(Holder):
    @property
    def trainable_variables(self):
        return [*self.trainable_weights, *OUTSIDE]


OUTSIDE = []
EDITS = {
    "layer": lambda model: model.parts["log"].append(layers.Dropout(0.5)),
    "item": lambda model: model.parts["log"].__setitem__(15, keraslite.Variable(1.0)),
    "weight": lambda model: model.parts["stack"][0].add_weight((1,)),
    "frozen": lambda model: setattr(model.weights[0], "trainable", False),
    "path": lambda model: setattr(model.weights[0], "path", "other/kernel"),
    "lora": lambda model: model.parts["stack"][0].enable_lora(1),
    "slots": lambda model: model.optimizer.build(model.trainable_weights),
    "compile": lambda model: model.compile("rmsprop", "mse"),
    "metrics": lambda model: model.test_on_batch(X, X[:, :2]),
    "override": lambda model: OUTSIDE.append(keraslite.Variable(1.0)),
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_state_tree_follows_every_edit_of_the_model(edit):
    model = Lister() if edit == "override" else Holder()
    model(X)
    model.compile("adam", "mse", metrics=["mae"])

    def shape():
        return jax.tree.structure(model.get_state_tree("numpy_array"))

    before = shape()
    assert shape() == before
    EDITS[edit](model)
    after, model._keras_engine.state_paths = shape(), None
    assert before != after == shape()


def test_a_state_tree_keeps_no_replaced_optimizer_alive():
    model = compiled(keraslite)
    model.train_on_batch(X, Y)
    model.get_state_tree()
    slot = weakref.ref(model.optimizer.variables[-1])
    model.compile("sgd", "sparse_categorical_crossentropy")
    gc.collect()
    assert slot() is None


def test_a_state_tree_fits_whatever_numbers_default_names_got():
    first, second = classifier(keraslite, rate=0), classifier(keraslite, rate=0)
    for model in (first, second):
        metrics = [keraslite.metrics.MeanIoU(9, sparse_y_pred=False)]
        model.compile("adam", "sparse_categorical_crossentropy", metrics=metrics)
    assert first.optimizer.name != second.optimizer.name
    first.train_on_batch(X, Y)
    second.set_state_tree(first.get_state_tree())
    assert_all_close(arrays(second.optimizer.variables), arrays(first.optimizer.variables))
    assert_all_close(arrays(second.metrics_variables), arrays(first.metrics_variables))
    second.compile("rmsprop", "sparse_categorical_crossentropy")
    with pytest.raises(ValueError, match=r"have no \['adam"):
        second.set_state_tree(first.get_state_tree())


def test_the_stateless_step_of_keras_is_explained():
    class Stateless(keraslite.Sequential):
        def train_step(self, state, data):
            return {}, state

    model = Stateless([layers.Dense(1)])
    model.compile("sgd", "mse")
    with pytest.raises(TypeError, match=r"Here it is `train_step\(self, data\)`"):
        model.fit(X, Y, verbose=0)


def test_a_metric_that_was_just_reset_can_be_carried_by_a_loop(on_jax):
    metric = metrics.Mean()

    def body(state, row):
        return metric.stateless_update_state(state, row), None

    def mean(rows):
        return metric.stateless_result(jax.lax.scan(body, metric.stateless_reset_state(), rows)[0])

    for run in (mean, jax.jit(mean)):
        assert_allclose(run(X), X.mean(), rtol=1e-5)


def test_a_generator_that_jax_has_cut_to_32_bits_is_refused(on_jax):
    layer = layers.Dropout(0.5)
    layer.build(X.shape)
    drop = jax.jit(lambda state: layer.stateless_call([], state, X, training=True)[0])
    with pytest.raises(ValueError, match="half of its 64 bits"):
        drop(cut := [x.numpy() for x in layer.non_trainable_variables])
    assert_array_equal(jax.jit(lambda state: layer.stateless_call([], state, X)[0])(cut), X)


def test_the_first_computation_of_a_process_may_be_within_a_transform():
    code = """
import jax, numpy as np
from keraslite import ops
print(jax.grad(lambda x: ops.sum(ops.square(x)))(np.float32(3)))
"""
    assert run_python("-c", code, KERASLITE_BACKEND="jax").stdout == "6.0\n"
