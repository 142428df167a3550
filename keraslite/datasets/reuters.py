"""Reuters newswires of 1987 labelled by topic, from David Lewis's collection Reuters-21578."""

from keraslite.datasets import sources, words

CHECKSUM = "d6586e694ee56d7a4e65172e12b3e987c03096cb01eab99753921ef915959916"
WORD_INDEX_CHECKSUM = "4d44cc38712099c9e383dc6e5f11a921"
_TOPICS = """cocoa grain veg-oil earn acq wheat copper housing money-supply coffee sugar trade
    reserves ship cotton carcass crude nat-gas cpi money-fx interest gnp meal-feed alum oilseed gold
    tin strategic-metal livestock retail ipi iron-steel rubber heat jobs lei bop zinc orange
    pet-chem dlr gas silver wpi hog lead"""


def load_data(
    path: sources.Location = "reuters.npz",
    num_words: int | None = None,
    skip_top: int = 0,
    maxlen: int | None = None,
    test_split: float = 0.2,
    seed: int | None = 113,
    start_char: int | None = 1,
    oov_char: int | None = 2,
    index_from: int = 3,
    *,
    folder: sources.Location | None = None,
) -> sources.Splits:
    """11,228 newswires, as lists of word numbers, with topics from 0 to 45."""
    sources.require_share(test_split)
    x, y = sources.read_npz(sources.locate("reuters.npz", CHECKSUM, path, folder), "x", "y")
    ((x, y),) = words.numbered(
        [(x, y)], num_words, skip_top, maxlen, seed, start_char, oov_char, index_from
    )
    return sources.split(x, y, test_split)


def get_word_index(
    path: sources.Location = "reuters_word_index.json", *, folder: sources.Location | None = None
) -> dict[str, int]:
    """Each word's rank by frequency, from 1. In `load_data`, its number is `index_from` more."""
    name = "reuters_word_index.json"
    return words.read_index(sources.locate(name, WORD_INDEX_CHECKSUM, path, folder))


def get_label_names() -> tuple[str, ...]:
    """The names of the topics, in the order of their numbers."""
    return tuple(_TOPICS.split())
