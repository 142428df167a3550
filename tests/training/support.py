"""Small models and data. Shapes repeat from test to test, so that JAX reuses its eager kernels."""

import numpy as np

import keraslite as keras
from keraslite import layers

LOSS = "sparse_categorical_crossentropy"


def data(count=40, seed=0):
    x = np.random.default_rng(seed).normal(size=(count, 4)).astype("float32")
    return x, x[:, :3].argmax(1).astype("int32")


def classifier(dropout=0.0, optimizer="adam", **options):
    """The same weights, masks and batches on each call."""
    keras.utils.set_random_seed(1)
    stack = [layers.Dense(5, "relu"), layers.Dropout(dropout), layers.Dense(3, "softmax")]
    model = keras.Sequential([keras.Input((4,)), *stack])
    model.compile(optimizer, **{"loss": LOSS, "metrics": ["accuracy"], **options})
    return model


def regressor(units=1, optimizer="sgd", loss="mse", **options):
    keras.utils.set_random_seed(1)
    model = keras.Sequential([keras.Input((4,)), layers.Dense(units)])
    model.compile(optimizer, loss, **options)
    return model


def two_headed(library=keras, as_dict=False):
    inputs = library.Input((4,))
    hidden = library.layers.Dense(5, "tanh")(inputs)
    label = library.layers.Dense(3, "softmax", name="label")(hidden)
    amount = library.layers.Dense(1, name="amount")(hidden)
    return library.Model(inputs, {"label": label, "amount": amount} if as_dict else [label, amount])


def state(model):
    """Everything that training changes, apart from the metrics."""
    return [variable.numpy() for variable in (*model.variables, *model.optimizer.variables)]


def assert_same(actual, expected):
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


def batches(*arrays, size=8):
    return [tuple(x[i : i + size] for x in arrays) for i in range(0, len(arrays[0]), size)]


def fit(model, *args, **options):
    return model.fit(*args, **{"verbose": 0, **options}).history


def each_step(hook=lambda step, logs: None):
    return keras.callbacks.LambdaCallback(on_train_batch_end=hook)


class Recorder(keras.Model):
    """Keeps each batch that its steps are given, as NumPy arrays."""

    def __init__(self):
        super().__init__()
        self.seen = []
        self.compile(run_eagerly=True)

    def train_step(self, data):
        self.seen.append(keras.backend.tree.map_structure(np.asarray, data))

    test_step = train_step

    def rows(self):
        return [batch[:, 0].astype(int).tolist() for batch in self.seen]


def numbered(count):
    return np.arange(count, dtype="float32")[:, None]
