"""Small standard data sets. Each `load_data` returns `(x_train, y_train), (x_test, y_test)`."""

from keraslite.datasets import (
    california_housing,
    cifar10,
    cifar100,
    digits,
    fashion_mnist,
    imdb,
    mnist,
)
