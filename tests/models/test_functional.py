"""Functional models: their structure, what they accept, and their place in other models."""

import json
import warnings

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keraslite
from keraslite import Input, Model, Sequential, layers, ops
from tests.support import examples

ROWS = np.arange(6, dtype="float32").reshape(2, 3)
# Each step: one of four layers, which may be shared, or an op; and two earlier tensors.
STEPS = st.lists(st.tuples(st.integers(0, 5), st.integers(0, 99), st.integers(0, 99)), min_size=1)


@examples(40)
@given(STEPS, st.lists(st.integers(0, 99), max_size=2))
def test_layers_weights_and_calls_are_in_keras_order(steps, more_outputs):
    def build(k):
        k.utils.clear_session(free_memory=False)
        tensors = [k.Input((3,), name=name) for name in "ab"]
        dense = [k.layers.Dense(3, name=f"d{i}", trainable=i != 1) for i in range(4)]
        for kind, first, second in steps[:12]:
            x, y = tensors[-1 - first % len(tensors)], tensors[second % len(tensors)]
            tensors.append(dense[kind](x) if kind < 4 else x + y)
        return k.Model(tensors[:2], [tensors[i % len(tensors)] for i in (-1, *more_outputs)])

    ours, theirs = build(keraslite), build(keras)
    assert [layer.name for layer in ours.layers] == [layer.name for layer in theirs.layers]
    for group in ("weights", "trainable_weights", "non_trainable_weights"):
        assert [w.path for w in getattr(ours, group)] == [w.path for w in getattr(theirs, group)]
    assert wiring(ours) == wiring(theirs) == wiring(Model.from_config(theirs.get_config()))


def wiring(model):
    config = model.get_config()
    calls = [(entry["name"], entry["inbound_nodes"]) for entry in config["layers"]]
    return json.dumps([calls, config["input_layers"], config["output_layers"]])


def two_inputs():
    a, b = Input((3,), name="b"), Input((3,), name="a")
    return a, b, a - b


def test_the_structure_is_reported():
    a, b, difference = two_inputs()
    model = Model([a, b], {"y": layers.Dense(2, name="head")(difference), "x": difference})
    assert model.input_shape == [(None, 3), (None, 3)]
    assert model.output_shape == [(None, 3), (None, 2)]
    assert model.output_names == ["subtract", "head"]
    assert model.inputs[0] is a and model.input[1] is b and model.output["x"] is difference
    assert model.compute_output_shape([(7, 3), (7, 3)]) == {"x": (7, 3), "y": (7, 2)}
    assert model.get_layer("head") is model.get_layer(index=-1)
    for arguments in ({"name": "tail"}, {"index": 3}, {}, {"name": "head", "index": 0}):
        with pytest.raises(ValueError, match="layer"):
            model.get_layer(**arguments)


def test_inputs_are_matched_by_position_name_or_key(backend):
    a, b, difference = two_inputs()
    listed, keyed = Model([a, b], difference), Model({"left": a, "right": b}, difference)
    results = [
        listed((ROWS * 2, ROWS)),
        listed([(ROWS * 2).tolist(), ROWS.tolist()]),
        listed({"a": ROWS, "b": ROWS * 2}),
        keyed({"right": ROWS, "left": ROWS * 2}),
        keyed([ROWS * 2, ROWS]),
    ]
    for result in results:
        np.testing.assert_array_equal(result, ROWS)
    with pytest.warns(UserWarning, match=r"no inputs \['c'\]"):
        listed({"a": ROWS, "b": ROWS, "c": ROWS})


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (ROWS, r"expects 2 input\(s\)"),
        ({"a": ROWS}, r"\['b'\] are missing"),
        ([ROWS, ROWS[:, :2]], r"'a' expects shape \(None, 3\), but received \(2, 2\)"),
        ([ROWS, ROWS[0]], "batch axis"),
        ([ROWS, None], "'a' received None"),
    ],
)
def test_inputs_that_do_not_fit_are_named(inputs, message):
    a, b, difference = two_inputs()
    with pytest.raises(ValueError, match=message):
        Model([a, b], difference)(inputs)


def test_a_list_cannot_stand_for_a_dict_whose_order_is_unclear():
    a, b, difference = two_inputs()
    with pytest.raises(ValueError, match="takes a dict"):
        Model({"b": a, "a": b}, difference)([ROWS, ROWS])


def test_a_last_axis_of_one_is_added_or_dropped():
    column, flat = Input((1,)), Input(())
    assert Model(column, column * 2)(np.ones(4)).shape == (4, 1)
    assert Model(flat, flat * 2)(np.ones((4, 1))).shape == (4,)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("dtype", "given_dtype", "good", "bad"),
    [
        ("int32", "float32", 7.0, 2.5),
        ("int32", "float32", -7.0, 2.0**31),
        ("int32", "float32", 0.0, np.nan),
        ("uint8", "int32", 255, 256),
        ("uint32", "int32", 1, -1),
        ("float32", "int32", 2**30, 2**24 + 1),
        ("float32", "int32", -(2**31), 2**31 - 1),
        ("float16", "int16", 2048, 2049),
        ("bool", "int32", 1, 2),
    ],
)
def test_no_value_is_changed_by_the_inputs_dtype(backend, compiled, dtype, given_dtype, good, bad):
    x = Input((1,), dtype=dtype, name="x")
    model = Model(x, ops.copy(x))
    run = keraslite.jit(model) if compiled else model
    result = run(np.array([[good]], given_dtype))
    assert result.dtype == dtype and result.item() == good
    with pytest.raises(ValueError, match=f"Input 'x' is {dtype}, which cannot hold"):
        run(np.array([[bad]], given_dtype))


def test_wide_inputs_keep_their_values():
    for dtype, value in (("int64", 2**40 + 1), ("float64", 2**40 + 1), ("float64", 0.1)):
        x = Input((1,), dtype=dtype)
        assert Model(x, ops.copy(x))([[value]]).item() == value


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda a, b, y: Model(a, y), "depend on 'a'"),
        (lambda a, b, y: Model([a, a, b], y), "must differ"),
        (lambda a, b, y: Model(a, layers.Dense(1)), r"`\.output`"),
        (lambda a, b, y: Model(ROWS, y), "symbolic tensors"),
        (lambda a, b, y: Model([a, b]), "`outputs`"),
        (lambda a, b, y: Model([a, b], layers.Dense(1, name="a")(y)), "named 'a'"),
    ],
)
def test_a_graph_that_cannot_run_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make(*two_inputs())


def test_a_model_can_be_cut_in_two_at_any_tensor():
    x = Input((3,))
    model = Model(x, layers.Dense(1)(layers.Dense(4, "tanh", name="middle")(x)))
    middle = model.get_layer("middle").output
    front, back = Model(model.input, middle), Model(middle, model.output)
    np.testing.assert_array_equal(back(front(ROWS)), model(ROWS))
    assert [type(layer) for layer in back.layers] == [layers.InputLayer, layers.Dense]
    assert Model.from_config(back.get_config()).input_shape == (None, 4)


def test_unknown_sizes_pass_through_nested_models():
    x = Input((None, 3))
    inner = Model(x, ops.concatenate([x, layers.Dense(3)(x)], axis=1))
    assert inner.output_shape == (None, None, 3)
    assert inner(Input((5, 3))).shape == (None, 10, 3)
    assert inner(np.ones((2, 4, 3))).shape == (2, 8, 3)
    with pytest.raises(ValueError, match="expects shape"):
        inner(Input((5, 4)))


def test_a_subclass_may_build_its_own_graph():
    class Wide(Model):
        def __init__(self, units, **kwargs):
            x = Input((3,))
            super().__init__(inputs=x, outputs=layers.Dense(units)(x), **kwargs)
            self.units = units

    again = Wide.from_config(Wide(5, name="wide").get_config())
    assert (again.name, again.units, again(ROWS).shape) == ("wide", 5, (2, 5))


def test_the_phase_reaches_layers_unless_it_is_pinned():
    x = Input((300,))
    pinned = [layers.Dropout(0.5)(x, training=flag) for flag in (None, True, False)]
    model = Model(x, pinned)
    dropped = lambda **kwargs: [0 in y.numpy() for y in model(np.ones((1, 300)), **kwargs)]  # noqa: E731
    assert dropped() == [False, True, False]
    assert dropped(training=True) == [True, True, False]


class Positive(layers.Layer):
    def call(self, inputs):
        return inputs

    def compute_mask(self, inputs, previous_mask):
        return ops.any(inputs > 0, axis=-1)


class CountKept(layers.Layer):
    def call(self, inputs, mask=None):
        return ops.sum(ops.cast(mask, "int32"), axis=1)

    def compute_mask(self, inputs, previous_mask):
        return None


def test_masks_flow_into_through_and_out_of_nested_models():
    x, y, z = (Input((3, 1)) for _ in range(3))
    marks = Model(x, Positive()(x))
    passes = Sequential([layers.Dense(1)])
    counts = Model(z, CountKept()(Positive()(z)))
    marked = passes(marks(y))
    model = Model(y, [CountKept()(marked), CountKept()(y, mask=marked._keras_mask)])
    data = np.array([[[1.0], [0.0], [2.0]]])
    assert [count.item() for count in model(data)] == [2, 2]
    assert counts(data).item() == 2
    assert passes(data, mask=np.array([[0, 1, 0]]))._keras_mask.tolist() == [[False, True, False]]


def test_freezing_a_nested_model_freezes_only_it():
    base, x = Sequential([layers.Dense(2), layers.Dense(2)]), Input((3,))
    model = Model(x, layers.Dense(1)(base(x)))
    base.trainable = False
    assert (len(model.trainable_weights), len(model.non_trainable_weights)) == (2, 4)
    model.trainable = True
    assert len(model.trainable_weights) == 6


def test_depth_is_not_limited_by_recursion():
    y = x = Input((1,))
    for _ in range(1500):
        y = y + 1
    model = keraslite.models.clone_model(Model.from_config(Model(x, y).get_config()))
    assert model(np.zeros((1, 1))).item() == 1500


def seed_warnings(make):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        make()
    return [str(warning.message) for warning in caught]


class Block(Model):
    def __init__(self, *stack):
        super().__init__()
        self.stack = stack

    def call(self, x):
        for layer in self.stack:
            x = layer(x)
        return x


@pytest.mark.parametrize(
    "make",
    [
        lambda a, b: Model(x := Input((3,)), b(a(x))),
        lambda a, b: Sequential([a, b])(ROWS),
        lambda a, b: [model := Sequential([a]), model.add(b), model.add(layers.Dense(1))],
        lambda a, b: Model(x := Input((3,)), Sequential([a, b])(x)),
        lambda a, b: Sequential([Sequential([a]), Sequential([b])]),
        lambda a, b: Block(a, b)(ROWS),
    ],
)
def test_a_shared_seed_gets_one_warning_that_names_both_layers(make):
    def pair(first, second):
        return layers.Dropout(0.5, seed=first, name="a"), layers.GaussianDropout(
            0.2, second, name="b"
        )

    (message,) = seed_warnings(lambda: make(*pair(0, 0)))
    assert "'a' and 'b' share the seed 0" in message
    assert not seed_warnings(lambda: [make(*pair(0, 1)), make(*pair(None, None))])


def test_seeds_that_are_shared_on_purpose_get_no_warning():
    again = layers.Dropout(0.5, seed=1)
    stacks = [
        [again, again],
        [layers.Bidirectional(layers.LSTM(2, dropout=0.5, seed=1))],
        [layers.LSTM(2, seed=1), layers.Dropout(0.5, seed=1)],
        [layers.RandomFlip(seed=1), layers.RandomZoom(0.1, seed=1), layers.Dropout(0.5, seed=1)],
    ]
    assert not seed_warnings(lambda: [Sequential(stack) for stack in stacks])
    stack = [layers.GRU(2, dropout=0.5, seed=1), layers.Dropout(0.5, seed=1)]
    assert "'gru' and" in seed_warnings(lambda: Sequential(stack))[0]
