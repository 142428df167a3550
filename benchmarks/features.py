"""Each family of layers and each interface, at a small and a large size, beside Keras."""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.contestants import OURS, best_time, compile_options, library

LOSS = "sparse_categorical_crossentropy"
rng = np.random.default_rng(0)

# For each family: the kind of input, and the layers, given `keras.layers` and a width.
FAMILIES: dict[str, tuple[str, Callable[[Any, int], list[Any]]]] = {
    "Conv1D": ("sequence", lambda L, n: [L.Conv1D(n, 5, activation="relu"), L.Conv1D(n, 3)]),
    "strided Conv2D": (
        "image",
        lambda L, n: [L.Conv2D(n, 3, 2, "same", activation="relu"), L.Conv2D(n, 3, 2, "same")],
    ),
    "Conv2DTranspose": (
        "image",
        lambda L, n: [L.Conv2D(n, 2, 2), L.Conv2DTranspose(n, 3, 2, "same")],
    ),
    "DepthwiseConv2D": (
        "image",
        lambda L, n: [L.Conv2D(n, 1), L.DepthwiseConv2D(3, padding="same")],
    ),
    "grouped Conv2D": ("image", lambda L, n: [L.Conv2D(n, 2, 2), L.Conv2D(n, 3, groups=4)]),
    "global max pooling": ("sequence", lambda L, n: [L.Conv1D(n, 3), L.GlobalMaxPooling1D()]),
    "GroupNormalization": ("image", lambda L, n: [L.Conv2D(n, 1), L.GroupNormalization(4)]),
    "PReLU and ELU": ("sequence", lambda L, n: [L.Dense(2 * n), L.PReLU(), L.ELU()]),
    "pooling": (
        "image",
        lambda L, n: [L.Conv2D(n, 1), L.MaxPooling2D(3, 2), L.AveragePooling2D(2)],
    ),
    "BatchNormalization": (
        "image",
        lambda L, n: [L.Conv2D(n, 1), L.BatchNormalization(), L.ReLU()],
    ),
    "LayerNormalization": ("sequence", lambda L, n: [L.Dense(4 * n), L.LayerNormalization()]),
    "reshaping": ("image", lambda L, n: [L.Conv2D(n, 2, 2), L.UpSampling2D(), L.ZeroPadding2D()]),
    "augmentation": (
        "image",
        lambda L, n: [L.RandomFlip(), L.RandomRotation(0.1), L.Conv2D(n, 2, 2)],
    ),
    "colour augmentation": (
        "image",
        lambda L, n: [
            L.Pipeline([L.RandomBrightness(0.1, (0, 1))]),
            L.RandomColorJitter((0, 1), 0.1, 0.2, (0.4, 0.6), 0.1),
            L.Conv2D(n, 2, 2),
        ],
    ),
    "shear and erasing": (
        "image",
        lambda L, n: [L.RandomShear(0.2, 0.2), L.RandomErasing(), L.Conv2D(n, 2, 2)],
    ),
    "MixUp and CutMix": ("image", lambda L, n: [L.MixUp(), L.CutMix(), L.Conv2D(n, 2, 2)]),
    "MelSpectrogram": (
        "sound",
        lambda L, n: [L.MelSpectrogram(8 * n, 4 * n, num_mel_bins=n), L.Dense(n)],
    ),
    "GRU": ("sequence", lambda L, n: [L.GRU(2 * n)]),
    "masked BiLSTM": (
        "tokens",
        lambda L, n: [L.Embedding(1000, n, mask_zero=True), L.Bidirectional(L.LSTM(n))],
    ),
    "attention": (
        "sequence",
        lambda L, n: [
            L.Dense(n),
            lambda x: L.MultiHeadAttention(4, n // 4)(x, x, use_causal_mask=True),
        ],
    ),
    "grouped attention": (
        "sequence",
        lambda L, n: [
            L.Dense(n),
            lambda x: L.GroupQueryAttention(n // 4, 4, 2)(x, x, use_causal_mask=True),
        ],
    ),
    "ConvLSTM2D": ("video", lambda L, n: [L.ConvLSTM2D(n // 4, 3, padding="same")]),
    "SpectralNormalization": (
        "sequence",
        lambda L, n: [L.SpectralNormalization(x) for x in (L.Conv1D(n, 3), L.Dense(2 * n))],
    ),
    "large Embedding": ("tokens", lambda L, n: [L.Embedding(1500 * n, n)]),
    "Gaussian and spatial dropout": (
        "sequence",
        lambda L, n: [L.Dense(2 * n), L.GaussianDropout(0.3), L.SpatialDropout1D(0.3)],
    ),
}


def _inputs(kind: str, large: bool, rows: int) -> Any:
    if kind == "tokens":
        return rng.integers(0, 1000, (rows, 100 if large else 20), "int32")
    shapes = {"image": ((12, 12, 3), (32, 32, 3)), "sequence": ((20, 8), (100, 32))}
    shapes["video"] = ((4, 8, 8, 3), (6, 16, 16, 3))
    shapes["sound"] = ((1000,), (16_000,))
    return rng.random((rows, *shapes[kind][large]), "float32")


def families(contestant: str, size: str) -> dict[str, float]:
    """A training step of each family."""
    keras, large, times = library(contestant), size == "large", {}
    for name, (kind, make) in FAMILIES.items():
        # Keras takes up to 0.4 s a step on the large images.
        batch, steps = (64, 8 if kind in ("image", "video") else 32) if large else (16, 64)
        x = _inputs(kind, large, batch * steps)
        y = rng.integers(0, 10, len(x), "int32")
        hidden = inputs = keras.Input(x.shape[1:], dtype=x.dtype.name)
        for layer in make(keras.layers, 64 if large else 16):
            hidden = layer(hidden)
        if len(hidden.shape) > 2:
            hidden = getattr(keras.layers, f"GlobalAveragePooling{len(hidden.shape) - 2}D")()(
                hidden
            )
        model = keras.Model(inputs, keras.layers.Dense(10, activation="softmax")(hidden))
        model.compile("adam", LOSS, **compile_options(contestant))
        times[name] = best_time(functools.partial(model.fit, x, y, batch, verbose=0), 1) / steps
    return times


def _mlp(keras: Any, features: int, width: int, model_class: Any = None, **options: Any) -> Any:
    hidden = inputs = keras.Input((features,))
    for _ in range(2):
        hidden = keras.layers.Dropout(0.3)(keras.layers.Dense(width, activation="relu")(hidden))
    model = (model_class or keras.Model)(
        inputs, keras.layers.Dense(10, activation="softmax")(hidden)
    )
    model.compile(**{"optimizer": "adam", "loss": LOSS, "metrics": ["accuracy"], **options})
    return model


def _custom_step_class(keras: Any) -> Any:
    class CustomStep(keras.Model):
        def train_step(self, data: Any) -> Any:
            x, y = data
            weights = self.trainable_weights
            loss, gradients = keras.value_and_grad(
                lambda: self.compute_loss(x, y, self(x, training=True)), weights
            )()
            self.optimizer.apply(gradients, weights)
            return {"loss": loss}

    return CustomStep


def _jax_actions(keras: Any, model: Any, x: Any, y: Any, batch: int) -> dict[str, Any]:
    """JAX code within a model, and a model within a training loop that is written in JAX."""
    import jax

    def hidden(params: Any, inputs: Any) -> Any:
        return jax.nn.relu(inputs @ params)

    first = keras.layers.JaxLayer(hidden, params=model.get_weights()[0])
    mixed = keras.Sequential([keras.Input(x.shape[1:]), first, keras.layers.Dense(10, "softmax")])
    mixed.compile("adam", LOSS)
    optimizer, loss_fn = keras.optimizers.Adam(), keras.losses.SparseCategoricalCrossentropy()
    optimizer.build(model.trainable_variables)

    def forward(trained: Any, others: Any, x: Any, y: Any) -> Any:
        y_pred, others = model.stateless_call(trained, others, x, training=True)
        return loss_fn(y, y_pred), others

    @jax.jit
    def step(trained: Any, others: Any, slots: Any, x: Any, y: Any) -> Any:
        grads, others = jax.grad(forward, has_aux=True)(trained, others, x, y)
        trained, slots = optimizer.stateless_apply(slots, grads, trained)
        return trained, others, slots

    def loop() -> None:
        groups = model.trainable_variables, model.non_trainable_variables, optimizer.variables
        state = [[variable.value for variable in group] for group in groups]
        for start in range(0, len(x), batch):
            state = step(*state, x[start : start + batch], y[start : start + batch])
        jax.block_until_ready(state)

    return {"fit, JaxLayer": lambda: mixed.fit(x, y, batch, verbose=0), "a loop in JAX": loop}


def _optimizer_actions(keras: Any, x: Any, y: Any, batch: int, width: int) -> dict[str, Any]:
    made = keras.optimizers
    averaged = _mlp(keras, x.shape[1], width, optimizer=made.Adam(use_ema=True))

    def swapping() -> None:
        # After a `fit`, Keras's weights share their averages' buffers, and its next step fails.
        averaged.set_weights(averaged.get_weights())
        callbacks = [keras.callbacks.SwapEMAWeights()]
        averaged.fit(x, y, batch, verbose=0, callbacks=callbacks, validation_split=0.25)

    return {"fit, SwapEMAWeights": swapping} | {
        f"fit, {type(optimizer).__name__}": functools.partial(
            _mlp(keras, x.shape[1], width, optimizer=optimizer).fit, x, y, batch, verbose=0
        )
        for optimizer in (made.Adafactor(), made.Muon(), made.LossScaleOptimizer(made.Adam()))
    }


def interfaces(contestant: str, size: str) -> dict[str, float]:
    """One call of each way to use an MLP. Keras's custom step is stood in for by its own."""
    keras, ours = library(contestant), contestant in OURS
    features, width, batch = (784, 512, 128) if size == "large" else (20, 64, 32)
    x, y = rng.random((64 * batch, features), "float32"), rng.integers(0, 10, 64 * batch, "int32")
    model, some = _mlp(keras, features, width), x[: 8 * batch]
    custom = _mlp(keras, features, width, _custom_step_class(keras) if ours else None)
    rich = _mlp(
        keras,
        features,
        width,
        optimizer=keras.optimizers.AdamW(
            keras.optimizers.schedules.CosineDecay(1e-3, 1000), global_clipnorm=1.0
        ),
        loss=keras.losses.CategoricalFocalCrossentropy(),
        metrics=[keras.metrics.AUC(), keras.metrics.F1Score()],
    )
    one_hot = np.eye(10, dtype="float32")[y]
    watcher = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: logs["loss"])

    def batches() -> Any:
        while True:
            yield from zip(np.split(x, 64), np.split(y, 64), strict=True)

    def sample() -> Any:
        if ours:
            return model.predict_samples(some, samples=50, verbose=0)
        return np.stack([model(some, training=True) for _ in range(50)])

    actions = {
        "fit, validation": lambda: model.fit(x, y, batch, validation_split=0.25, verbose=0),
        "fit, batch callback": lambda: model.fit(x, y, batch, callbacks=[watcher], verbose=0),
        "fit, generator": lambda: model.fit(
            batches(), steps_per_epoch=64, shuffle=False, verbose=0
        ),
        "fit, custom step": lambda: custom.fit(x, y, batch, verbose=0),
        "fit, AdamW, focal loss, AUC, F1": lambda: rich.fit(x, one_hot, batch, verbose=0),
        "state tree, out and in": lambda: model.set_state_tree(model.get_state_tree()),
        "train_on_batch": lambda: model.train_on_batch(x[:batch], y[:batch]),
        "model(x)": lambda: np.asarray(model(x[:batch])),
        "predict, one row": lambda: model.predict(x[:1], verbose=0),
        "50 dropout samples": sample,
        **_optimizer_actions(keras, x, y, batch, width),
        **({} if contestant == "numpy" else _jax_actions(keras, model, x, y, batch)),
    }
    return {name: best_time(action) for name, action in actions.items()}


def pipelines(contestant: str, size: str) -> dict[str, float]:
    """Reading a folder of images, and vectorizing text. Keras needs TensorFlow for the text."""
    keras, count = library(contestant), 1024 if size == "large" else 64
    times = {}
    with tempfile.TemporaryDirectory() as folder:
        for index in range(count):
            path = Path(folder, str(index % 2), f"{index}.jpg")
            path.parent.mkdir(exist_ok=True)
            keras.utils.save_img(path, rng.integers(0, 255, (96, 96, 3), "uint8"))
        paths = sorted(Path(folder).glob("*/*"))

        def load_each() -> Any:
            return [
                keras.utils.img_to_array(
                    keras.utils.load_img(p, target_size=(64, 64), interpolation="bilinear")
                )
                for p in paths
            ]

        def load_folder() -> Any:
            return list(
                keras.utils.image_dataset_from_directory(folder, image_size=(64, 64), verbose=False)
            )

        times["a folder of images"] = best_time(load_folder if contestant in OURS else load_each)
    if contestant in OURS:
        texts = [" ".join(f"Word{n}," for n in rng.zipf(1.3, 100)) for _ in range(8 * count)]
        vectorizer = keras.layers.TextVectorization(10_000, output_sequence_length=100)
        times["adapt and vectorize text"] = best_time(
            lambda: (vectorizer.adapt(texts), vectorizer(texts))
        )
    return times
