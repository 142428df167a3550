"""Every element of an array that a step reads counts, and what it does not read costs nothing."""

import numpy as np
import pytest

import keraslite as keras
from keraslite import layers, ops
from keraslite.backend import probes

X = np.ones((2, 1), "float32")
SHAPE = (1000, 600)
TRAINING_SET = np.ones(SHAPE, "float32")


class Applies(keras.Model):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def call(self, x):
        return self.function(x)


def predicted(model):
    return model.predict(X, verbose=0)[0, 0]


LAYOUTS = {
    "rows": lambda x: x,
    "columns": np.asfortranarray,
    "strided": lambda x: x[:, ::2],
    "read-only view": lambda x: np.broadcast_to(x, x.shape),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_one_edited_element_of_a_large_array_takes_effect(backend, layout):
    table = LAYOUTS[layout](owner := np.ones(SHAPE, "float32"))
    model = Applies(lambda x: x * table[3, 5])
    assert predicted(model) == 1
    for value in (7, 1, 9):
        (table if table.flags.writeable else owner)[3, 5] = value
        assert predicted(model) == value
    compilations = model._keras_engine.dispatcher("predict").compilations
    assert predicted(model) == 9
    assert model._keras_engine.dispatcher("predict").compilations == compilations


class FromTable(keras.initializers.Initializer):
    def __call__(self, shape, dtype=None):
        return TRAINING_SET[:1, :1]


def from_mapped_file(folder):
    np.save(folder / "table.npy", TRAINING_SET)
    table = np.load(folder / "table.npy", mmap_mode="r")
    return layers.Lambda(lambda x: x * table[3, 5])


UNCOMPARED = {
    "shape": lambda _: layers.Lambda(lambda x: x * TRAINING_SET.shape[0] / len(TRAINING_SET)),
    "function": lambda _: layers.Dense(1, kernel_initializer=lambda *_, **k: TRAINING_SET[:1, :1]),
    "subclass": lambda _: layers.Dense(1, kernel_initializer=FromTable()),
    "mapped file": from_mapped_file,
}


@pytest.mark.parametrize("kind", UNCOMPARED)
def test_an_array_whose_values_cannot_change_a_step_is_not_copied(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(probes, "_Contents", lambda _: pytest.fail("An array was copied."))
    model = keras.Sequential([keras.Input((1,)), UNCOMPARED[kind](tmp_path)])
    assert predicted(model) == 1


def test_a_new_shape_takes_effect_where_only_the_shape_is_read():
    data = np.ones(SHAPE, "float32")
    model = Applies(lambda x: x * data.shape[0] + len(data))
    assert predicted(model) == 2000
    data.resize((600, 1000))
    assert predicted(model) == 1200
    data = np.ones(3)
    assert predicted(model) == 6


def test_only_the_keys_that_a_step_reads_trace_it_again():
    options = {"scale": 2.0, "step": 0, "inner": {"shift": 0.0}}
    model = Applies(lambda x: ops.multiply(x, options["scale"]) + options["inner"]["shift"])
    for step in range(3):
        options["step"] = options[f"note {step}"] = step
        assert predicted(model) == 2
    assert model._keras_engine.dispatcher("predict").compilations == 1
    options["scale"] = 3.0
    assert predicted(model) == 3
    options["inner"]["shift"] = 1.0
    assert predicted(model) == 4


def test_a_default_for_a_named_option_reads_only_that_option():
    options = {}

    class Optional(keras.Model):
        def call(self, x):
            return x * options.get("scale", 2) + getattr(self, "shift", 0.0)

    model = Optional()
    model.log = []
    for step in range(3):
        options["step"] = step
        model.log.append(step)
        assert predicted(model) == 2
    assert model._keras_engine.dispatcher("predict").compilations == 1
    options["scale"] = 3
    assert predicted(model) == 3
    model.shift = 1.0
    assert predicted(model) == 4
