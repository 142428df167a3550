"""Train a dropout network on handwritten digits, on whichever backend is chosen.

python train.py
KERAS_BACKEND=jax python train.py
python train.py --dataset fashion-mnist --folder /usr/share/datasets/fashion-mnist
"""

import argparse
from typing import Any

import keraslite as keras
from keraslite import layers


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "--dataset",
        choices=["digits", "mnist", "fashion-mnist"],
        default="digits",
        help="digits, the UCI 8x8 set, comes with keraslite (default)",
    )
    parser.add_argument("--folder", help="holds the four IDX files of MNIST or Fashion-MNIST")
    parser.add_argument("--rate", type=float, default=0.2, help="dropout rate (default 0.2)")
    parser.add_argument("--epochs", type=int, default=20, help="default 20")
    parser.add_argument("--seed", type=int, default=0, help="default 0")
    options = parser.parse_args()
    if (options.dataset == "digits") != (options.folder is None):
        parser.error("--folder goes together with --dataset mnist or --dataset fashion-mnist")
    if not 0 <= options.rate < 1 or options.epochs < 1:
        parser.error("--rate must be at least 0 and below 1, and --epochs at least 1")
    return options


def load(dataset: str, folder: str | None) -> Any:
    if dataset == "digits":
        return keras.datasets.digits.load_data()
    source = keras.datasets.mnist if dataset == "mnist" else keras.datasets.fashion_mnist
    try:
        return source.load_data(folder=folder)
    except (OSError, ValueError) as error:
        raise SystemExit(str(error)) from None


def main() -> None:
    options = parse_arguments()
    (x_train, y_train), (x_test, y_test) = load(options.dataset, options.folder)
    print(f"Backend: {keras.backend.backend()}")

    keras.utils.set_random_seed(options.seed)
    model = keras.Sequential(
        [
            keras.Input(x_train.shape[1:]),
            layers.Rescaling(1 / float(x_train.max())),
            layers.Flatten(),
            layers.Dense(256, activation="relu"),
            layers.Dropout(options.rate),
            layers.Dense(256, activation="relu"),
            layers.Dropout(options.rate),
            layers.Dense(10, activation="softmax"),
        ]
    )
    batch_size = 64
    steps = options.epochs * len(x_train) // batch_size
    optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(2e-3, steps))
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(x_train, y_train, batch_size, options.epochs, validation_split=0.1)

    _, accuracy = model.evaluate(x_test, y_test, verbose=0)
    print(f"Test accuracy: {accuracy:.4f}")


if __name__ == "__main__":
    main()
