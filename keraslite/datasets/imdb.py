"""IMDB film reviews labelled by sentiment, by Andrew Maas and others (2011)."""

import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keraslite.datasets import sources

CHECKSUM = "69664113be75683a8fe16e3ed0ab59fda8886cb3cd7ada244f7d9544e4676b9f"
WORD_INDEX_CHECKSUM = "bfafd718b763782e994055a2d397834f"


def load_data(
    path: sources.Location = "imdb.npz",
    num_words: int | None = None,
    skip_top: int = 0,
    maxlen: int | None = None,
    seed: int | None = 113,
    start_char: int | None = 1,
    oov_char: int | None = 2,
    index_from: int = 3,
    *,
    folder: sources.Location | None = None,
) -> sources.Splits:
    """25,000 training and 25,000 test reviews, as lists of word numbers, with labels 0 or 1.

    A word's number is its rank by frequency plus `index_from`, and each review begins with
    `start_char`. Numbers below `skip_top` or from `num_words` up become `oov_char`, or are dropped
    if that is None. Only reviews shorter than `maxlen` are kept. `path` names the file in the
    cache, or in `folder`, with which nothing is downloaded.
    """
    start = np.array([] if start_char is None else [start_char], int)
    shuffler = np.random.RandomState(seed)
    splits = []
    for x, y in sources.read_splits(sources.locate("imdb.npz", CHECKSUM, path, folder)):
        order = shuffler.permutation(len(x))
        kept = [row for row in order if not maxlen or len(start) + len(x[row]) < maxlen]
        if not kept:
            raise ValueError(f"No review is shorter than maxlen={maxlen}. Raise `maxlen`.")
        reviews = [np.concatenate([start, np.array(x[row], int) + index_from]) for row in kept]
        splits.append((reviews, y[kept]))
    # This leaves out the very rarest word, as Keras does, and embeddings are sized for that.
    limit = num_words or max(words.max(initial=0) for reviews, _ in splits for words in reviews)

    def limited(words: NDArray[Any]) -> Any:
        known = (skip_top <= words) & (words < limit)
        return (words[known] if oov_char is None else np.where(known, words, oov_char)).tolist()

    train, test = ((np.fromiter(map(limited, reviews), object), y) for reviews, y in splits)
    return train, test


def get_word_index(
    path: sources.Location = "imdb_word_index.json", *, folder: sources.Location | None = None
) -> dict[str, int]:
    """Each word's rank by frequency, from 1. In `load_data`, its number is `index_from` more."""
    located = sources.locate("imdb_word_index.json", WORD_INDEX_CHECKSUM, path, folder)
    with sources.reading(located) as file:
        return dict(json.load(file))
