"""Vocabularies: counting tokens, and reading and writing them as lines of a file."""

import dataclasses
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from keraslite import filesystem
from keraslite.serialization import deserialize_keras_object

if TYPE_CHECKING:
    from importlib.resources.abc import Traversable

# A path on the disk, or within a saved model's archive.
Source: TypeAlias = "filesystem.FilePath | Traversable"

ASSET_NAME = "vocabulary.txt"


@dataclasses.dataclass
class Vocabulary:
    """`tokens` in the order of their indices, of which the first `reserved` are special."""

    tokens: list[Any]
    reserved: int
    # The arguments that made this vocabulary, if the config must carry it instead of a file.
    arguments: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        ordinary = self.tokens[self.reserved :]
        self.index_of = dict(zip(ordinary, itertools.count(self.reserved)))
        if len(self.index_of) < len(ordinary):
            repeated = [token for token, count in Counter(ordinary).items() if count > 1]
            raise ValueError(f"The vocabulary has repeated tokens: {repeated[:10]}.")

    def indices(self, tokens: list[Any]) -> NDArray[np.int64]:
        """The index of each token, or -1."""
        found = map(self.index_of.get, tokens, itertools.repeat(-1))
        return np.fromiter(found, np.int64, len(tokens))

    def fits_lines(self) -> bool:
        """False if a token holds a line break, or would be an empty last line."""
        lines = list(map(str, self.tokens))
        return "\n".join(lines).splitlines() == lines


def most_frequent(
    batches: Iterable[list[list[Any]]], excluded: list[Any], limit: int | None, with_idf: bool
) -> tuple[list[Any], list[float] | None]:
    """The commonest tokens in batches of documents, and their inverse document frequencies."""
    counts: Counter[Any] = Counter()
    documents_with: Counter[Any] = Counter()
    total = 0
    for documents in batches:
        total += len(documents)
        counts.update(itertools.chain.from_iterable(documents))
        if with_idf:
            documents_with.update(itertools.chain.from_iterable(map(set, documents)))
    for token in excluded:
        del counts[token]
    if not counts:
        raise ValueError("The data given to adapt holds no tokens.")
    # Ties go to the later token in sorted order, as in Keras.
    tokens = sorted(sorted(counts, reverse=True), key=counts.__getitem__, reverse=True)[:limit]
    if not with_idf:
        return tokens, None
    return tokens, np.log1p(total / np.array([1 + documents_with[t] for t in tokens])).tolist()


def located(path: Source) -> "Traversable":
    return Path(filesystem.local_path(path)) if isinstance(path, str | os.PathLike) else path


def read_lines(path: Source, saved: bool, encoding: str = "utf-8") -> list[str]:
    """The lines of a user's vocabulary file, or the tokens of one `saved` with a model."""
    try:
        text = located(path).read_bytes().decode("utf-8" if saved else encoding)
    except UnicodeDecodeError as error:
        raise ValueError(f"Cannot read the vocabulary file {path}: {error}.") from None
    if not saved:
        return re.split(r"\r\n?|\n", text.removeprefix("\ufeff").rstrip("\r\n"))
    if text.partition("\n")[0].endswith("\r"):
        text = text.replace("\r\n", "\n")
    # Keras writes the token "\n" of a character vocabulary as it is, which makes two empty lines.
    return re.findall(r"(\n|.*)\n", text + "\n") if text else []


def arguments_without_paths(config: Mapping[str, Any]) -> dict[str, Any]:
    """A config's constructor arguments. It may come from anyone, so it may not name a file."""
    arguments = {name: deserialize_keras_object(value) for name, value in config.items()}
    if isinstance(arguments.get("vocabulary"), str | os.PathLike):
        raise ValueError(
            f"This config gives its vocabulary as the path {arguments['vocabulary']!r:.200}, and "
            "loading never reads other files. Put the list of tokens in the config instead."
        )
    return arguments
