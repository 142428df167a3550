"""Texts that are published as word numbers, as those of IMDB and Reuters are."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keraslite.datasets import sources


def numbered(
    splits: Sequence[sources.Pair],
    num_words: int | None,
    skip_top: int,
    maxlen: int | None,
    seed: int | None,
    start_char: int | None,
    oov_char: int | None,
    index_from: int,
) -> list[sources.Pair]:
    """Each split shuffled, with its texts renumbered as the arguments of `load_data` ask."""
    start = np.array([] if start_char is None else [start_char], int)
    shuffler = np.random.RandomState(seed)
    shifted = []
    for x, y in splits:
        order = shuffler.permutation(len(x))
        kept = [row for row in order if not maxlen or len(start) + len(x[row]) < maxlen]
        if not kept:
            raise ValueError(f"No text is shorter than maxlen={maxlen}. Raise `maxlen`.")
        texts = [np.concatenate([start, np.array(x[row], int) + index_from]) for row in kept]
        shifted.append((texts, y[kept]))
    # This leaves out the very rarest word, as Keras does, and embeddings are sized for that.
    limit = num_words or max(words.max(initial=0) for texts, _ in shifted for words in texts)

    def limited(words: NDArray[Any]) -> Any:
        known = (skip_top <= words) & (words < limit)
        return (words[known] if oov_char is None else np.where(known, words, oov_char)).tolist()

    return [(np.fromiter(map(limited, texts), object), y) for texts, y in shifted]


def read_index(path: Path) -> dict[str, int]:
    with sources.reading(path) as file:
        return dict(json.load(file))
