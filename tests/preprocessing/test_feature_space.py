"""FeatureSpace and HashedCrossing, against pandas, scikit-learn and TensorFlow's published bins."""

import copy
import decimal
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import StandardScaler

import keraslite
from keraslite import layers
from keraslite.utils import FeatureSpace

BIG = 2**60
COLUMNS = {
    "km/h": [1.0, None, 3.0, 8.0, 4.0, 2.0],
    "town": ["b", "a", None, "b", "b", "a"],
    "user": [BIG, BIG + 1, BIG, None, BIG, BIG + 1],
    "note": ["unused", None, "x", "y", "z", "w"],
}
KINDS = {"km/h": "float_normalized", "town": "string_categorical", "user": "integer_categorical"}
TABLES = {
    "dict": lambda: COLUMNS,
    "pandas": lambda: pd.DataFrame({name: pd.array(x) for name, x in COLUMNS.items()}),
    "pandas objects": lambda: pd.DataFrame(COLUMNS, dtype=object),
    "pandas categories": lambda: TABLES["pandas"]().astype(
        {"town": "category", "user": "category"}
    ),
    "polars": lambda: pl.DataFrame(COLUMNS),
    "polars categories": lambda: pl.DataFrame(COLUMNS).cast({"town": pl.Categorical}),
    "polars lazy": lambda: pl.LazyFrame(COLUMNS),
    "arrow": lambda: pa.table(COLUMNS),
}
LABELS = np.array([0, 1, 0, 1, 0, 1])


def expected():
    speed = np.array(COLUMNS["km/h"], float)[:, None]
    scaled = StandardScaler().fit(speed).transform(SimpleImputer().fit_transform(speed))
    # The indices are: unknown, missing, and then the values, commonest first.
    return np.hstack([scaled, np.eye(4)[[2, 3, 1, 2, 2, 3]], np.eye(4)[[2, 3, 2, 1, 2, 3]]])


def adapted(kinds=KINDS, data=COLUMNS, **options):
    space = FeatureSpace(kinds, **options)
    space.adapt(data)
    return space


@pytest.mark.parametrize("make", TABLES.values(), ids=TABLES)
def test_every_kind_of_table_gives_the_same_vectors(make):
    np.testing.assert_allclose(adapted(data=make())(make()), expected(), atol=1e-6)


def test_adapt_reads_a_stream_of_batches_or_rows_once():
    frame = TABLES["pandas"]()
    batches = ((frame[i : i + 4], LABELS[i : i + 4]) for i in (0, 4))
    rows = ({name: x[i] for name, x in COLUMNS.items()} for i in range(6))
    for stream in (batches, rows):
        np.testing.assert_allclose(adapted(data=stream)(frame), expected(), atol=1e-6)


def test_one_row_may_be_all_missing_or_unknown():
    space, missing = adapted(), [0, 0, 1, 0, 0, 0, 1, 0, 0]
    for gap in (None, np.nan, pd.NA):
        np.testing.assert_allclose(space(dict.fromkeys(KINDS, gap)), missing, atol=1e-6)
        frame = pd.DataFrame({name: [gap] for name in KINDS})
        np.testing.assert_allclose(space(frame), [missing], atol=1e-6)
    row = {"km/h": decimal.Decimal("3.6"), "town": "c", "user": 7}
    np.testing.assert_allclose(space(row), [0, 1, 0, 0, 0, 1, 0, 0, 0], atol=1e-6)


def test_each_kind_is_its_layer():
    numbers, words, ids = [0.5, 2.0, np.nan, 9.5], ["x y", "y", "x y", "z"], [5, 6, 5, 7]
    filled = np.array([[0.5], [2.0], [4.0], [9.5]])
    text = layers.TextVectorization(output_mode="count", vocabulary=["x", "y"])
    features = {
        "plain": ("float", numbers, filled),
        "rescaled": (FeatureSpace.float_rescaled(2, 1), numbers, 2 * filled + 1),
        "binned": (FeatureSpace.float_discretized(3, [1, 5]), numbers, np.eye(3)[[0, 1, 1, 2]]),
        "halves": ("float_discretized", [1, 2, 3, 4], np.eye(2)[[0, 1, 1, 1]]),
        "flag": ("integer_categorical", np.array(ids) == 5, np.eye(3)[[1, 2, 1, 2]]),
        "top": (FeatureSpace.string_categorical(2, output_mode="int"), words, [[1], [0], [1], [0]]),
        "words": ("string_hashed", words, layers.Hashing(4, output_mode="one_hot")(words)),
        "ids": (FeatureSpace.integer_hashed(9, "int"), ids, layers.Hashing(9)(ids)[:, None]),
        "text": (
            FeatureSpace.feature("string", text, "float"),
            ["x y", None, "y y", "z"],
            [[0, 1, 1], [0, 0, 0], [0, 0, 2], [1, 0, 0]],
        ),
    }
    kinds, data, wanted = ({name: x[i] for name, x in features.items()} for i in range(3))
    crosses = [("top", "ids"), FeatureSpace.cross(("ids", "top"), 7, "int")]
    sizes = {"crossing_dim": 5, "hashing_dim": 4, "num_discretization_bins": 2}
    space = adapted(kinds, data, output_mode="dict", crosses=crosses, **sizes)
    wanted["top_X_ids"] = layers.HashedCrossing(5, "one_hot")([wanted["top"], wanted["ids"]])
    wanted["ids_X_top"] = layers.HashedCrossing(7)([wanted["ids"], wanted["top"]])
    for layer in (space, pickle.loads(pickle.dumps(space))):
        outputs = layer(data)
        assert outputs.keys() == wanted.keys()
        for name, values in wanted.items():
            np.testing.assert_allclose(outputs[name], values, err_msg=name)


def functional(space):
    return keraslite.Model(space.get_inputs(), layers.Dense(1)(space.get_encoded_features()))


def called(space):
    inputs = space.get_inputs()
    return keraslite.Model(inputs, layers.Dense(1)(space(inputs)))


def sequential(space):
    return keraslite.Sequential([space, layers.Dense(1)])


def check_model(model, tmp_path):
    frame = TABLES["polars"]()
    model.compile("sgd", "mse")
    model.fit(frame, LABELS, validation_split=0.3, verbose=0)
    kernel, bias = model.layers[-1].get_weights()
    wanted = expected() @ kernel + bias
    model.save(tmp_path / "model.keras")
    loaded = keraslite.models.load_model(tmp_path / "model.keras")
    reordered = TABLES["pandas"]().iloc[:, ::-1]
    for outputs in (model(frame), loaded.predict(reordered, verbose=0)):
        np.testing.assert_allclose(outputs, wanted, atol=1e-5)
    with pytest.raises(ValueError, match="town"):
        loaded.predict(frame.drop("town"), verbose=0)


@pytest.mark.parametrize("make", [functional, called, sequential])
def test_a_model_takes_frames_and_saves_what_was_learned(backend, make, tmp_path):
    check_model(make(adapted()), tmp_path)


def test_a_sequential_model_may_be_made_before_adapt(tmp_path):
    model = sequential(space := FeatureSpace(KINDS))
    space.adapt(COLUMNS)
    check_model(model, tmp_path)


def test_a_subclassed_model_takes_frames():
    class Total(keraslite.Model):
        def __init__(self):
            super().__init__()
            self.space = adapted()

        def call(self, table):
            return keraslite.ops.sum(self.space(table), axis=1)

    outputs = Total().predict(TABLES["pandas"](), verbose=0)
    np.testing.assert_allclose(outputs, expected().sum(1), atol=1e-5)


def test_a_clone_takes_missing_values_once_it_has_the_weights(tmp_path):
    model, frame = functional(adapted()), TABLES["pandas"]()
    model.save(tmp_path / "model.keras")
    clone = keraslite.models.clone_model(model)
    clone.load_weights(tmp_path / "model.keras")
    np.testing.assert_array_equal(clone(frame), model(frame))


def test_a_constant_column_is_only_centered():
    space = adapted(data=COLUMNS | {"km/h": [0.1] * 6})
    assert float(space(COLUMNS)[2, 0]) == pytest.approx(2.9)


def test_it_saves_alone_and_adapts_again(tmp_path):
    adapted().save(tmp_path / "space.keras")
    space = keraslite.models.load_model(tmp_path / "space.keras")
    np.testing.assert_allclose(space(COLUMNS), expected(), atol=1e-6)
    other = copy.deepcopy(space)
    other.adapt({"km/h": [0, 2], "town": ["q", "q"], "user": [1, 1]})
    assert other({"km/h": 3, "town": "q", "user": None}).tolist() == [2, 0, 1, 1, 0]
    assert space(COLUMNS).shape == (6, 9)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: FeatureSpace(KINDS)(COLUMNS), "Call `adapt`"),
        (lambda: FeatureSpace({"a": "float"})({"a": [None]}), "Call `adapt` first"),
        (lambda: FeatureSpace({"a": "text"}), "'a' must be one of"),
        (lambda: FeatureSpace(KINDS, crosses=[("town", "age")]), "names 'age'"),
        (lambda: FeatureSpace(KINDS, crosses=[("town", "km/h")]), "float_discretized"),
        (lambda: FeatureSpace({"a": FeatureSpace.integer_hashed(3, "int")}), "concatenated"),
        (lambda: adapted(data=COLUMNS | {"km/h": [None] * 6}), "'km/h'. Every value"),
        (lambda: adapted(data=COLUMNS | {"km/h": [1, 2, np.inf] * 2}), "inf at row 2"),
        (
            lambda: adapted(data=COLUMNS | {"km/h": [1, "2", 3] * 2}),
            r"'km/h'.*\[1\] is '2'.*null_",
        ),
        (lambda: adapted(data=COLUMNS | {"town": [1] * 6}), "'town'. Expected strings"),
        (lambda: adapted(data=COLUMNS | {"user": [1.5] * 6}), "'user'. Expected 64-bit"),
        (lambda: adapted(data=COLUMNS | {"user": np.full(6, 2.0**60)}), "lost digits"),
        (lambda: adapted(data=COLUMNS | {"user": [1]}), "one length"),
        (lambda: adapted(data=np.ones((2, 3))), "by name"),
        (lambda: adapted(data=iter([])), "no rows"),
        (lambda: layers.HashedCrossing(3)([[1, 2]]), "two or more"),
        (lambda: layers.HashedCrossing(3)([[1, 2], [1]]), "must all have the shape"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


def test_crosses_have_the_bins_of_tensorflow():
    """The bins are those in Keras's documentation and tests, which run on TensorFlow."""
    words, numbers = np.array(list("ABABA")), np.array([101, 101, 101, 102, 102])
    assert layers.HashedCrossing(5)((words, numbers)).tolist() == [1, 4, 1, 1, 3]
    assert layers.HashedCrossing(10)((words, numbers)).tolist() == [1, 4, 1, 6, 3]
    assert layers.HashedCrossing(10)(("A", 101)).tolist() == 1
    inputs = [keraslite.Input((1,), dtype=dtype) for dtype in ("string", "int64")]
    model = keraslite.Model(inputs, layers.HashedCrossing(5, "one_hot")(inputs))
    outputs = model.predict([words, numbers], verbose=0)
    np.testing.assert_array_equal(outputs, np.eye(5)[[1, 4, 1, 1, 3]])
