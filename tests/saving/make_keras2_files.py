"""Writes keras2_files.zip. Run it in an environment of its own, with tensorflow-cpu==2.15.1."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from keras import Input, Model, Sequential, layers, losses, metrics, optimizers

rng = np.random.default_rng(0)


def floats(*shape):
    return rng.normal(size=shape).astype("float32")


TOKENS = np.array([[1, 2, 3, 0], [4, 5, 0, 0], [6, 7, 8, 1]], "int32")


def images():
    stack = [
        layers.Conv2D(3, 3, input_shape=(8, 8, 2), name="conv/1"),
        layers.BatchNormalization(),
        layers.LeakyReLU(0.1),
        layers.DepthwiseConv2D(2),
        layers.ReLU(6.0),
        layers.SeparableConv2D(2, 2),
        layers.Conv2DTranspose(2, 2),
        layers.UpSampling2D(interpolation="bilinear"),
        layers.SpatialDropout2D(0.1),
        layers.ThresholdedReLU(0.1),
        layers.Flatten(),
        layers.Dense(2, "hard_sigmoid"),
    ]
    return Sequential(stack), [floats(3, 8, 8, 2)]


def recurrent():
    lstm = layers.LSTM(2, return_sequences=True, recurrent_activation="hard_sigmoid")
    stack = [
        layers.Embedding(9, 3, mask_zero=True, input_length=4),
        layers.Bidirectional(lstm),
        layers.RNN([layers.LSTMCell(2), layers.GRUCell(2)], return_sequences=True),
        layers.GRU(2, reset_after=False, recurrent_initializer="identity", return_sequences=True),
        layers.SimpleRNN(2),
    ]
    return Sequential(stack), [TOKENS]


def seq2seq():
    source, target = Input((None, 3)), Input((None, 2))
    encoded, *states = layers.LSTM(2, return_state=True, return_sequences=True)(source)
    decoded = layers.LSTM(2, return_sequences=True)(target, initial_state=states)
    attended = layers.MultiHeadAttention(2, 2)(decoded, encoded)
    outputs = [attended, layers.Attention()([decoded, encoded])]
    return Model([source, target], outputs), [floats(3, 5, 3), floats(3, 4, 2)]


def nested():
    a, b, c = Input((2,)), Input((2,)), Input((2,))
    hidden = layers.BatchNormalization()(layers.Dense(2, trainable=False)(c))
    tower = Model(c, layers.Dense(2)(hidden))
    frozen = Sequential([Input((2,)), layers.BatchNormalization(), layers.Dense(2)])
    frozen.trainable = False
    deferred = Sequential([layers.Dense(2), layers.Dense(2)])
    outputs = [deferred(frozen(tower(a))), tower(frozen(b), training=False)]
    return Model([a, b], outputs), [floats(3, 2), floats(3, 2)]


def functions():
    inputs = Input((4, 3))
    x = 1 - tf.nn.relu6(layers.Dense(3)(inputs) + inputs) / 3
    x = tf.concat([x, inputs], axis=-1)[:, 1:, ::2]
    x = tf.reshape(tf.transpose(x - tf.reduce_mean(x, axis=1, keepdims=True), [0, 2, 1]), (-1, 9))
    return Model(inputs, tf.clip_by_value(x, -1, 1)), [floats(3, 4, 3)]


def masks():
    a, b = Input((4,), dtype="int32"), Input((4,), dtype="int32")
    u, v = map(layers.Embedding(9, 2, mask_zero=True), (a, b))
    rnn, merges = layers.SimpleRNN(2), [layers.Add(), layers.Multiply(), layers.Concatenate(1)]
    outputs = [rnn(merge([u, v])) for merge in merges]
    outputs += [layers.Maximum()([u, v]), layers.SimpleRNN(2)(layers.Concatenate()([u, v]))]
    return Model([a, b], outputs), [TOKENS, TOKENS[::-1]]


def cudnn(lstm=tf.compat.v1.keras.layers.CuDNNLSTM, gru=tf.compat.v1.keras.layers.CuDNNGRU):
    first = layers.Bidirectional(lstm(3, return_sequences=True), input_shape=(4, 2))
    return Sequential([first, gru(2)]), [floats(3, 4, 2)]


def write_models(folder):
    for make in (images, recurrent, seq2seq, nested, functions, masks, cudnn):
        (model, inputs), name = make(), make.__name__
        for weight in model.weights:
            value = 0.5 * floats(*weight.shape)
            weight.assign(0.5 + abs(value) if "variance" in weight.name else value)
        model.save(folder / f"{name}.h5")
        (folder / f"{name}.json").write_text(model.to_json())
        if make is cudnn:  # It runs only on a GPU, so Keras converts it.
            model = cudnn(layers.LSTM, layers.GRU)[0]
            model.load_weights(folder / f"{name}.h5")
        model.save(folder / f"{name}.keras")
        outputs = tf.nest.flatten(model(inputs if len(inputs) > 1 else inputs[0]))
        np.savez(folder / f"{name}.npz", *inputs, *outputs)


def write_optimizers(folder):
    for name, optimizer in {
        "adam.keras": optimizers.Adam(0.01, amsgrad=True),
        "sgd.h5": optimizers.SGD(optimizers.schedules.ExponentialDecay(0.1, 2, 0.5), 0.9),
        "old_adam.h5": optimizers.legacy.Adam(0.01, decay=0.1, amsgrad=True),
        "old_adadelta.h5": optimizers.legacy.Adadelta(1.0),
    }.items():
        model = Sequential([layers.Dense(3, "tanh", input_shape=(3,)), layers.Dense(3)])
        loss = losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(
            optimizer, loss, ["accuracy", metrics.SparseCategoricalCrossentropy("x", None, True)]
        )
        x, y = floats(8, 3), rng.integers(0, 3, 8)
        for _ in range(3):
            model.train_on_batch(x, y)
        model.save(folder / name)
        logs = model.train_on_batch(x, y)
        np.savez(folder / f"{name}.npz", x, y, logs, model.get_weights()[0])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        write_models(Path(temporary))
        write_optimizers(Path(temporary))
        shutil.make_archive(str(Path(__file__).with_name("keras2_files")), "zip", temporary)
