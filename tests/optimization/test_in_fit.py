import numpy as np

import keraslite
from keraslite import layers, losses, metrics, optimizers
from tests.optimization.oracle import assert_close

X = np.random.default_rng(0).normal(size=(10, 4)).astype("float32")


def network(units, activation):
    hidden, last = layers.Dense(3, "tanh"), layers.Dense(units, activation)
    return keraslite.Sequential([keraslite.Input((4,)), hidden, last])


def test_unfrozen_layers_train_and_frozen_ones_stop(backend):
    model = network(1, None)
    model.compile(optimizers.AdamW(0.1, use_ema=True, ema_momentum=0.5), "mse")
    for trains in ([False, True], [True, False], [True, True]):
        for layer, trainable in zip(model.layers, trains, strict=True):
            layer.trainable = trainable
        before = model.get_weights()
        model.fit(X, X[:, 0], batch_size=5, verbose=0)
        moved = [(a != b).any() for a, b in zip(before, model.get_weights(), strict=True)]
        assert moved == np.repeat(trains, 2).tolist()


def test_metrics_that_build_late_do_not_depend_on_the_batch_size(backend):
    model, y = network(2, "sigmoid"), X[:, :2] > 0
    late = [metrics.F1Score("macro", 0.5), metrics.R2Score(), metrics.AUC(multi_label=True)]
    model.compile("sgd", "binary_crossentropy", metrics=late)
    logs = model.evaluate(X, y, batch_size=3, verbose=0, return_dict=True)
    with keraslite.config.set_backend("numpy"):
        for metric in late:
            assert_close(logs[metric.name], metric.from_config(metric.get_config())(y, model(X)))


def test_accuracy_leaves_out_the_labels_that_the_loss_ignores():
    model = network(3, "softmax")
    model.compile(
        "sgd", losses.SparseCategoricalCrossentropy(ignore_class=-1), metrics=["accuracy"]
    )
    labels = np.where(X[:, 0] > 0, np.argmax(model.predict(X, verbose=0), -1), -1)
    assert model.evaluate(X, labels, verbose=0)[1] == 1
