"""Float64 runs that must give the same numbers on any number of devices and processes."""

import numpy as np

import keraslite as keras
from keraslite import layers, ops

_rng = np.random.default_rng(0)
# Five batches of 8, then one of 3, which divides by neither 2 nor 4.
X, Y, WEIGHTS = _rng.normal(size=(43, 5)), _rng.integers(0, 3, 43), _rng.random(43)


def seeded():
    keras.config.set_floatx("float64")
    keras.utils.set_random_seed(1)


def classifier(kind=keras.Model, **options):
    seeded()
    inputs = keras.Input((5,))
    x = layers.Dropout(0.3)(layers.BatchNormalization()(layers.Dense(6, "tanh")(inputs)))
    model = kind(inputs, layers.Dense(3, "softmax")(x))
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"], **options)
    return model


def outcome(model, *others):
    return [*model.get_weights(), *model.history.history.values(), *others]


class Batches(keras.utils.PyDataset):
    def __init__(self, rows=slice(None), count=6):
        super().__init__()
        self.rows, self.count, self.loaded = rows, count, []

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        self.loaded.append(index)
        return tuple(part[index * 8 :][:8][self.rows] for part in (X, Y))


def arrays(x=X):
    model = classifier()
    model.fit(x, Y, 8, 2, 0, sample_weight=WEIGHTS)
    return outcome(
        model,
        model.evaluate(X[:40], Y[:40], 8, 0),
        model.predict(X, 8, 0),
        model.predict(X[:3]),
        model.predict_samples(X[:16], 3, 8, verbose=0, seed=0),
        model(X[:2]),
    )


def streams(dataset=None, load=lambda start: X[start : start + 8]):
    model = classifier()
    model.fit(dataset or Batches(count=5), epochs=2, verbose=0)
    model.fit(((load(start), Y[start : start + 8]) for start in range(0, 43, 8)), verbose=0)
    rows = keras.data.Dataset.from_tensor_slices((X, Y)).take(40)
    model.fit(rows.shuffle().batch(8), epochs=2, verbose=0)
    model.fit(rows.shuffle().filter(lambda x, y: True).batch(8), verbose=0)
    return outcome(model, *(model.predict(x, verbose=0) for x in (Batches(), rows.batch(8))))


class Adversarial(keras.Model):
    """Its step draws noise, mixes the rows of a batch, and logs a statistic of the whole."""

    def train_step(self, data):
        x, y = data
        x = x + 0.1 * ops.flip(x, 0) + keras.random.normal(x.shape, seed=3)

        def loss():
            return self.compute_loss(x, y, self(x, training=True))

        value, gradients = keras.value_and_grad(loss, self.trainable_weights)()
        self.optimizer.apply(gradients, self.trainable_weights)
        return {"objective": value, "largest": ops.max(x)}


def custom_step():
    model = classifier(Adversarial)
    model.fit(X[:40], Y[:40], 8, verbose=0)
    return outcome(model)


def every_family():
    seeded()
    tokens = np.random.default_rng(0).integers(0, 9, (16, 6))
    inputs = keras.Input((6,), dtype="int32")
    x = layers.MaxPooling1D()(layers.Conv1D(4, 3)(layers.Embedding(9, 4)(inputs)))
    x = layers.GRU(3, dropout=0.2)(layers.MultiHeadAttention(2, 2, dropout=0.2)(x, x))
    model = keras.Model(inputs, layers.Dense(1, "sigmoid")(x))
    model.compile("sgd", "binary_crossentropy", metrics=["auc"])
    model.fit(tokens, Y[:16] % 2, 8, verbose=0)
    return outcome(model)


def backed_up(folder, *callbacks):
    model = classifier()
    backup = keras.callbacks.BackupAndRestore(folder, save_freq=2)
    model.fit(X[:40], Y[:40], 8, 3, 0, [backup, *callbacks])
    return [*model.get_weights(), model.history.history["loss"][-1]]
