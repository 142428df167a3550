import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import keraslite
from keraslite import layers, ops
from keraslite.backend import tree
from tests.layer_table import floats

KINDS = [layers.SimpleRNN, layers.GRU, layers.LSTM]
X = floats(3, 4, 2)
MASK = np.array([[1, 1, 0, 0], [0, 1, 0, 1], [0, 0, 0, 0]], bool)


def assert_close(actual, expected):
    for a, b in zip(tree.flatten(actual), tree.flatten(expected), strict=True):
        assert_allclose(a, b, rtol=1e-4, atol=1e-5)


class Summing(layers.Layer):
    """A cell with a lazily built sublayer, whose output is not its state."""

    state_size, output_size = 2, 3

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.dense = layers.Dense(3)

    def call(self, inputs, states):
        total = states[0] + inputs
        return self.dense(total), total


class Wrapping(layers.Layer):
    """Hides a built-in cell, so that it is run and differentiated step by step."""

    def __init__(self, cell, **kwargs):
        super().__init__(**kwargs)
        self.cell, self.state_size = cell, cell.state_size

    def call(self, inputs, states):
        return self.cell(inputs, states)


@pytest.mark.parametrize("unroll", [False, True])
def test_custom_cell_with_a_mask(backend, unroll):
    rnn = layers.RNN(Summing(), return_sequences=True, return_state=True, unroll=unroll)
    outputs, state = keraslite.jit(lambda x, mask: rnn(x, mask=mask))(X, MASK)
    kernel, _ = rnn.get_weights()
    totals = np.cumsum(X * MASK[..., None], axis=1)
    assert_close([outputs, state], [totals @ kernel, totals[:, -1]])
    assert_array_equal(outputs._keras_mask, MASK)


@pytest.mark.parametrize("kind", KINDS)
def test_fast_gradient_equals_the_plain_one_to_second_order(backend, kind):
    cell = kind(3, dropout=0.3, recurrent_dropout=0.3).cell
    key = cell.seed_generator.state.numpy()
    starts = [floats(3, 3, seed=seed) for seed, _ in enumerate(tree.flatten(cell.state_size))]
    results = []
    for each in (cell, Wrapping(cell)):
        rnn = layers.RNN(each, return_sequences=True, return_state=True, go_backwards=True)
        rnn.build(X.shape)

        def loss(x, states, rnn=rnn):
            outputs = rnn(x, states, mask=MASK, training=True)
            return sum(ops.sum(ops.sin(y)) for y in outputs)

        def penalty(loss=loss):
            slopes = ops.grad(loss, (0, 1))(X, starts)
            return sum(ops.sum(slope**2) for slope in tree.flatten(slopes)), slopes

        cell.seed_generator.state.assign(key)
        results.append(keraslite.jit(keraslite.value_and_grad(penalty, cell.weights, True))())
    assert all(np.any(slope) for slope in results[0][1])
    assert_close(*results)


def test_eager_gradients_equal_compiled_ones():
    lstm = layers.LSTM(3)
    lstm.build(X.shape)
    step = keraslite.value_and_grad(lambda: ops.sum(lstm(X, mask=MASK)), lstm.weights)
    assert_close(step(), keraslite.jit(step)())


def test_an_activation_with_weights_is_trained():
    slope = keraslite.Variable(0.5)
    rnn = layers.SimpleRNN(1, lambda x: slope * x, kernel_initializer="ones")
    _, (gradient,) = keraslite.value_and_grad(lambda: ops.sum(rnn(X[:, :1])), [slope])()
    assert_allclose(gradient, X[:, 0].sum(), rtol=1e-5)


def test_stack_equals_its_cells_step_by_step():
    stack = layers.StackedRNNCells([Summing(), layers.LSTMCell(2), layers.GRUCell(4)])
    whole, stepped = (layers.RNN(cell, True, True) for cell in (stack, Wrapping(stack)))
    assert_close(whole(X, mask=MASK), stepped(X, mask=MASK))
    _, *states = whole(X[:, :2])
    assert_close(whole(X[:, 2:], initial_state=states)[0], whole(X)[0][:, 2:])


def test_initial_states_in_a_functional_model():
    source, target = keraslite.Input((None, 2)), keraslite.Input((None, 2))
    encoder, decoder = layers.LSTM(3, return_state=True), layers.LSTM(3, return_sequences=True)
    _, *states = encoder(source)
    outputs = [decoder(target, initial_state=states), decoder([target, *states])]
    assert outputs[0].shape == (None, None, 3)
    expected = decoder(X[::-1], encoder(X)[1:])
    assert_close(keraslite.Model([source, target], outputs)([X, X[::-1]]), [expected] * 2)


@pytest.mark.parametrize("kind", KINDS)
def test_stateful_layer_carries_on_until_reset(backend, kind):
    rnn = kind(3, stateful=True)
    rnn(keraslite.Input((None, 2), batch_size=3))
    assert not any(map(np.any, rnn.states))
    assert [w.name for w in rnn.weights] == ["kernel", "recurrent_kernel", "bias"]
    step = keraslite.jit(rnn)
    first, second = step(X[:, :2]), step(X[:, 2:])
    rnn.reset_states()
    assert_array_equal(step(X[:, :2]), first)
    assert_close(second, keraslite.jit(layers.RNN(rnn.cell))(X))


def test_stateful_layers_in_both_directions():
    both = layers.Bidirectional(layers.LSTM(2, stateful=True))
    first = both(X)
    assert len(both.states) == 4
    assert not np.allclose(both(X), first)
    both.reset_state()
    assert_array_equal(both(X), first)


def test_stateful_layer_needs_one_batch_size():
    with pytest.raises(ValueError, match="fixed batch size"):
        layers.GRU(2, stateful=True)(keraslite.Input((4, 2)))
    gru = layers.GRU(2, stateful=True)
    state = gru(X)
    with pytest.raises(ValueError, match=r"3 rows.* has 2"):
        gru(X[:2])
    assert_array_equal(gru.states[0], state)


def test_directions_start_from_different_weights():
    both = layers.Bidirectional(layers.RNN([Summing(), layers.GRUCell(2)]))
    both(X)
    forward, backward = both.forward_layer.get_weights(), both.backward_layer.get_weights()
    assert not any(np.allclose(a, b) for a, b in zip(forward, backward, strict=True) if a.any())


def test_forget_gates_start_open():
    lstm = layers.LSTM(2)
    lstm.build(X.shape)
    assert lstm.cell.bias.tolist() == [0, 0, 1, 1, 0, 0, 0, 0]


@pytest.mark.parametrize("policy", ["float64", "mixed_float16"])
def test_dtype_policies(policy):
    gru = layers.GRU(2, return_state=True, recurrent_dropout=0.1, dtype=policy)
    assert {y.dtype.name for y in gru(X, mask=MASK, training=True)} == {gru.compute_dtype}
    assert {w.dtype for w in gru.weights} == {gru.variable_dtype}


def test_time_distributed_keeps_logits():
    layer = layers.TimeDistributed(layers.Dense(2, "softmax"))
    layer.build((1, 1, 1))
    layer.set_weights([np.array([[30.0, 0.0]]), np.zeros(2)])
    loss = ops.sparse_categorical_crossentropy([[1]], layer(np.ones((1, 1, 1))))
    assert loss.item() == pytest.approx(30)


class Growing(layers.Layer):
    state_size = 2

    def call(self, inputs, states):
        return inputs, ops.concatenate([inputs, states[0]], 1)


def called_again(layer):
    layer(X)
    layer(floats(3, 4, 5))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: layers.LSTM(0), "units"),
        (lambda: layers.LSTM(2, dropout=1.5), "`dropout`"),
        (lambda: layers.GRU(2, recurrent_dropout=float("nan")), "`recurrent_dropout`"),
        (lambda: layers.GRU(2, time_major=True), "time_major"),
        (lambda: layers.LSTM(2)(X[0]), "3 axes"),
        (lambda: layers.LSTM(2)(X[:, :0]), "no time steps"),
        (lambda: called_again(layers.LSTM(2)), "built for 2 features"),
        (lambda: layers.LSTM(2)(X, initial_state=X[:, 0]), r"2 state\(s\); received 1"),
        (lambda: layers.GRU(4)(X, initial_state=X[:, 0]), r"\(3, 4\).*\(3, 2\)"),
        (lambda: layers.GRU(2)([X, X[:, 0]], initial_state=X[:, 0]), "not both"),
        (lambda: layers.GRU(2)(X, mask=MASK.T), "mask of shape"),
        (lambda: layers.RNN(layers.LSTM(2)), "LSTMCell"),
        (lambda: layers.RNN(layers.Dense(2)), "state_size"),
        (lambda: layers.RNN([]), "empty"),
        (lambda: layers.RNN(Growing())(X), r"Growing.*returned \[\(3, 4\)\]"),
        (lambda: layers.Bidirectional(layers.Dense(2)), "recurrent layers"),
        (lambda: layers.Bidirectional(layers.GRU(2), "max"), "merge_mode"),
        (lambda: layers.Bidirectional(layers.GRU(2), backward_layer=layers.GRU(2)), "go_backwards"),
        (
            lambda: layers.Bidirectional(
                layers.GRU(2), "sum", backward_layer=layers.GRU(1, go_backwards=True)
            )(X),
            "one shape",
        ),
        (lambda: layers.TimeDistributed(layers.Dense(2))(X[0]), "at least 3 axes"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.RNN([layers.GRUCell(2)], trainable=False),
        lambda: layers.Bidirectional(layers.LSTM(2), trainable=False),
        lambda: layers.TimeDistributed(layers.Dense(2), trainable=False),
    ],
)
def test_freezing_at_construction_reaches_the_layers_within(make):
    model = keraslite.Sequential([keraslite.Input((4, 2)), make()])
    assert model.weights
    assert not model.trainable_weights


def test_a_stateful_model_carries_states_between_the_batches_of_fit_and_predict(backend):
    rnn = layers.RNN([layers.LSTMCell(2), layers.GRUCell(2)], stateful=True)
    model = keraslite.Sequential([keraslite.Input((2, 2), batch_size=3), rnn])
    model.compile(keraslite.optimizers.SGD(0.0), "mse")
    halves, whole = np.concatenate([X[:, :2], X[:, 2:]]), layers.RNN(rnn.cell)
    expected = keraslite.jit(whole)(X)
    model.fit(halves, np.zeros((6, 2)), batch_size=3, shuffle=False, verbose=0)
    assert_close(rnn.states[-1], expected)
    rnn.reset_state()
    assert_close(model.predict(halves, batch_size=3, verbose=0)[3:], expected)
