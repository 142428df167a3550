"""IMDB film reviews labelled by sentiment, by Andrew Maas and others (2011)."""

from keraslite.datasets import sources, words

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
    """25,000 training and 25,000 test reviews, as lists of word numbers, with labels 0 or 1."""
    splits = sources.read_splits(sources.locate("imdb.npz", CHECKSUM, path, folder))
    train, test = words.numbered(
        splits, num_words, skip_top, maxlen, seed, start_char, oov_char, index_from
    )
    return train, test


def get_word_index(
    path: sources.Location = "imdb_word_index.json", *, folder: sources.Location | None = None
) -> dict[str, int]:
    """Each word's rank by frequency, from 1. In `load_data`, its number is `index_from` more."""
    return words.read_index(
        sources.locate("imdb_word_index.json", WORD_INDEX_CHECKSUM, path, folder)
    )
