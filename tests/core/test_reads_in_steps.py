"""Data frames, large tables and computed names: edits take effect, and the rest costs little."""

import types

import numpy as np
import pytest

import keraslite as keras
from keraslite import layers, ops
from keraslite.backend import probes

X = np.ones((2, 1), "float32")


class Applies(keras.Model):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def call(self, x):
        return self.function(x)


def predicted(model, x=X):
    return model.predict(x, verbose=0).flat[0]


def compilations(model, mode="predict"):
    return model._keras_engine.dispatcher(mode).compilations


READERS = {
    "column": lambda frame: lambda x: x * frame["a"][0],
    "whole": lambda frame: lambda x: x * float(frame.to_numpy()[0, 0]),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_an_edit_inside_a_data_frame_takes_effect(library, reader):
    frame = pytest.importorskip(library).DataFrame({"a": [2.0, np.nan], "b": [0.0, 0.0]})
    model = Applies(READERS[reader](frame))
    assert (predicted(model), predicted(model), compilations(model)) == (2, 2, 1)
    getattr(frame, "loc", frame)[0, "a"] = 5.0
    assert predicted(model) == 5
    getattr(frame, "loc", frame)[0, "b"] = 1.0
    assert (predicted(model), compilations(model)) == (5, 2 + (reader == "whole"))


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_an_edit_inside_a_series_takes_effect_and_sizes_are_read_alone(library):
    library = pytest.importorskip(library)
    series, data = library.Series([2.0]), library.DataFrame({"a": [0.0]})
    model = Applies(lambda x: x * series[0] * len(data) * data.shape[1] * len(data.columns))
    assert predicted(model) == 2
    getattr(data, "loc", data)[0, "a"] = 1.0
    assert (predicted(model), compilations(model)) == (2, 1)
    series[0] = 5.0
    assert predicted(model) == 5


def test_an_edit_inside_a_sparse_matrix_takes_effect():
    matrix = pytest.importorskip("scipy.sparse").csr_array([[2.0]])
    model = Applies(lambda x: x @ matrix.toarray())
    assert (predicted(model), predicted(model), compilations(model)) == (2, 2, 1)
    matrix[0, 0] = 5.0
    assert predicted(model) == 5


def attribute_of(owner, name):
    return getattr(owner, name)


class ByName(keras.Model):
    def __init__(self):
        super().__init__()
        self.log, self.scales_0, self.scales_1, self.chosen = [], [2.0], [3.0], 0
        self.options = types.SimpleNamespace(activation="relu", history=[])

    def call(self, x):
        activation = getattr(keras.activations, self.options.activation)
        return activation(x * getattr(self, f"scales_{self.chosen}")[0])


class ThroughHelper(ByName):
    def call(self, x):
        return x * attribute_of(self, f"scales_{self.chosen}")[0]


@pytest.mark.parametrize("cls", [ByName, ThroughHelper])
def test_a_computed_name_reads_only_the_attribute_that_it_names(cls):
    model = cls()
    for step in range(3):
        model.log.append(step)
        if cls is ByName:  # A helper might be given the options, and so read any of them.
            model.options.history.append(step)
        assert (predicted(model), compilations(model)) == (2, 1)
    model.scales_0[0] = 4.0
    assert predicted(model) == 4
    model.chosen = 1
    assert predicted(model) == 3
    model.scales_1[0] = 5.0
    assert predicted(model) == 5


def test_a_computed_name_may_read_any_option_of_a_plain_object():
    options, name = types.SimpleNamespace(scale=2.0), "SCALE"
    model = Applies(lambda x: x * getattr(options, name.lower()))
    assert predicted(model) == 2
    options.scale = 5.0
    assert predicted(model) == 5


class Lookup(layers.Layer):
    def __init__(self, table):
        super().__init__()
        self.table = table

    def call(self, ids):
        return ops.take(self.table, ids[:, 0], axis=0)[:, :1]


def test_only_the_rows_that_a_step_takes_from_a_table_are_compared(backend, monkeypatch):
    monkeypatch.setattr(probes, "_Contents", lambda _: pytest.fail("It is compared whole."))
    table = np.ones((20_001, 16), "float32")
    model = keras.Sequential([keras.Input((1,), dtype="int32"), Lookup(table)])
    first, last = np.int32([[0]]), np.int32([[-1]])
    assert predicted(model, first) == 1
    table[-1] = 7
    assert (predicted(model, first), compilations(model)) == (1, 1)
    assert predicted(model, last) == 7
    table[0] = 3
    assert predicted(model, first) == 3


def test_training_follows_edits_of_a_table_between_steps(backend):
    table = np.zeros((20_000, 16), "float32")
    dense = layers.Dense(1, use_bias=False, kernel_initializer="zeros")
    model = keras.Sequential([keras.Input((1,), dtype="int32"), Lookup(table), dense])
    model.compile(keras.optimizers.SGD(0.25), "mse")
    edit = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: table[9000].fill(1))
    model.fit(np.int32([[9000], [5]]), X, 1, 2, 0, [edit], shuffle=False)
    assert (dense.kernel.item(), int(model.optimizer.iterations)) == (0.5, 4)


OTHER_READS = {
    "another axis": lambda table: lambda ids: ops.take(table, ids[0], axis=1)[-1],
    "flattened": lambda table: lambda ids: ops.take(table, ids - 1),
    "NumPy's take": lambda table: lambda ids: ids + np.take(table, -1),
    "beside a take": lambda table: lambda ids: ops.take(table, ids, 0) * table[-1, 0],
}


@pytest.mark.parametrize("name", OTHER_READS)
def test_any_other_read_of_a_table_counts_too(name):
    table, ids = np.ones((20_000, 16), "float32"), np.int32([[0]])
    model = Applies(OTHER_READS[name](table))
    assert predicted(model, ids) == 1
    table[-1] = 7
    assert predicted(model, ids) == 7


def test_an_edit_of_a_torch_tensor_takes_effect():
    class TorchLike:
        """Has the methods by which a tensor of PyTorch's is known, which is slow to import."""

        shape, dtype = (1,), np.dtype("float32")

        def __init__(self):
            values = np.ones(1, "float32")
            self.fill, self._values = values.fill, lambda: values

        def __setitem__(self, index, value):
            self.fill(value)

        def __array__(self, dtype=None, copy=None):
            return self._values()

        detach = cpu = lambda self: self
        numpy = __array__

    TorchLike.__module__ = "numpy"  # The inside of a user's own class would be followed anyway.
    scale = TorchLike()
    model = Applies(lambda x: x * np.asarray(scale))
    assert predicted(model, X) == 1
    scale[0] = 7
    assert predicted(model, X) == 7
