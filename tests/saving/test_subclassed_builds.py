import numpy as np

import keraslite
from keraslite import layers, ops
from tests.layer_table import floats


class Lookup(keraslite.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.table = self.add_weight((5, 3))
        self.dense = layers.Dense(2)

    def call(self, indices, offset):
        return self.dense(ops.take(self.table, indices, axis=0) + offset)


def test_a_model_of_integer_and_several_arguments_is_built_on_loading(tmp_path):
    model, inputs = Lookup(), (np.array([4, 0]), floats(2, 3))
    expected = model(*inputs)
    model.save(tmp_path / "model.keras")
    loaded = keraslite.models.load_model(tmp_path / "model.keras", {"Lookup": Lookup})
    np.testing.assert_array_equal(loaded(*inputs), expected)
