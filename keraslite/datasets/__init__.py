"""Small standard data sets. Each `load_data` returns `(x_train, y_train), (x_test, y_test)`.

Common arguments:
    path: The file's name in the cache or in `folder`, or else a local path.
    folder: A local folder that holds the data. With it nothing is downloaded.
    test_split: The share of the examples that is kept for testing.
    seed: Decides the order of the examples.
    num_words: Words from this number up are unknown. By default only the rarest is.
    skip_top: Words below this number, which are the most frequent, are unknown.
    maxlen: Only texts that are shorter than this are kept.
    start_char: The number that each text begins with, or None for no such mark.
    oov_char: The number that stands for an unknown word. With None those are dropped.
    index_from: A word's number is its rank by frequency plus this.
"""

from keraslite.datasets import (
    california_housing as california_housing,
    cifar10 as cifar10,
    cifar100 as cifar100,
    digits as digits,
    fashion_mnist as fashion_mnist,
    imdb as imdb,
    mnist as mnist,
    reuters as reuters,
)
