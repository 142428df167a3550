"""A classifier of clothes from a few hundred pictures: from scratch, and from a ResNet-18."""

import argparse

import keraslite as keras
from keraslite import layers, pretrained

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", help="holds Fashion-MNIST; by default it downloads")
parser.add_argument("--train", type=int, default=300, help="how many pictures to train on")
parser.add_argument("--test", type=int, default=1000, help="how many others to test on")
parser.add_argument("--epochs", type=int, default=3, help="with the last block thawed")
parser.add_argument("--checkpoint", default="timm/resnet18.a1_in1k", help="a ResNet")
options = parser.parse_args()

splits = keras.datasets.fashion_mnist.load_data(options.folder)
(x_train, y_train), (x_test, y_test) = (
    (x[:count, :, :, None].repeat(3, axis=-1), y[:count])
    for (x, y), count in zip(splits, (options.train, options.test), strict=True)
)
keras.utils.set_random_seed(0)
accuracies: dict[str, float] = {}


def fit(name, model, learning_rate, epochs, prepare=lambda x: x):
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(learning_rate), loss, metrics=["accuracy"])
    model.fit(prepare(x_train), y_train, batch_size=20, epochs=epochs, verbose=0)
    accuracies[name] = model.evaluate(prepare(x_test), y_test, verbose=0)[1]
    print(f"{name}: {accuracies[name]:.1%}")


scratch = keras.Sequential([layers.Rescaling(1 / 255)])
for filters in (32, 64):
    scratch.add(layers.Conv2D(filters, 3, activation="relu"))
    scratch.add(layers.MaxPooling2D(2))
for layer in (layers.Flatten(), layers.Dropout(0.5), layers.Dense(10)):
    scratch.add(layer)
fit("From scratch", scratch, 1e-3, 40)

# A frozen base gives the same vectors at every epoch, so they are computed once.
base = pretrained.load(options.checkpoint, include_top=False, pooling="avg")
base.trainable = False
# These pictures have 28 pixels a side, so a quarter of the usual area is plenty.
base.get_layer("preprocessor").size = base.get_layer("preprocessor").crop = (112, 112)
head = keras.Sequential([layers.Dropout(0.2), layers.Dense(10)])
fit("Frozen base", head, 1e-2, 40, lambda x: base.predict(x, verbose=0))

# BatchNormalization stays frozen: so few pictures would spoil its statistics.
last_block = base.layers[-2].name.removesuffix("out")
for layer in base.layers:
    if layer.name.startswith(last_block) and isinstance(layer, layers.Conv2D):
        layer.trainable = True
model = keras.Sequential([base, head])
fit("Last block thawed", model, 1e-4, options.epochs)
