"""Cleaning texts and cutting them into tokens."""

import re
import string
from collections.abc import Iterable
from typing import Any

import numpy as np

from keraslite.layers.preprocessing.host import host_array, strings_of

STANDARDIZATIONS = ("lower_and_strip_punctuation", "lower", "strip_punctuation")
SPLITS = ("whitespace", "character")

_PUNCTUATION = string.punctuation.encode()
_ASCII_WORD = re.compile(r"\S+", re.ASCII)
_OTHER_SPACE = re.compile(r"[^\S \t\n\r\f\v]")


def standardized(texts: list[str], rule: Any, ascii_only: bool) -> list[str]:
    if callable(rule):
        result = strings_of(host_array(rule(np.array(texts, str))), "utf-8")
        return _one_for_each("standardize", result, texts)
    if rule in ("lower", "lower_and_strip_punctuation"):
        texts = list(map(_ascii_lower if ascii_only else str.lower, texts))
    if rule in ("strip_punctuation", "lower_and_strip_punctuation"):
        # Unlike str.translate, this stays fast beyond ASCII.
        texts = [text.encode().translate(None, _PUNCTUATION).decode() for text in texts]
    return texts


def split(texts: list[str], rule: Any, ascii_only: bool) -> list[list[str]]:
    if callable(rule):
        rows = [strings_of(host_array(row), "utf-8") for row in rule(np.array(texts, str))]
        return _one_for_each("split", rows, texts)
    if rule == "character":
        return [list(text) for text in texts]
    return list(map(_ASCII_WORD.findall if ascii_only else str.split, texts))


def ngrams(tokens: list[str], widths: Iterable[int]) -> list[str]:
    """All the runs of the first width, then of the next, each joined by spaces."""
    runs: list[str] = []
    for width in widths:
        shifted = (tokens[start:] for start in range(min(width, len(tokens) + 1)))
        runs += map(" ".join, zip(*shifted, strict=False))
    return runs


def made_by_ascii_rules(vocabulary: list[str], standardize: Any, split: Any) -> bool:
    """Whether it has a token, such as "École", that only ASCII's case and spaces would leave.

    Keras knows no others, and a model trained there must get the tokens that it was trained on.
    """
    text = " ".join(token for token in vocabulary if not token.isascii())
    if standardize in ("lower", "lower_and_strip_punctuation"):
        words = text.split()
        if any(_ascii_lower(word) == word != word.lower() for word in words):
            return True
    return split == "whitespace" and _OTHER_SPACE.search(text) is not None


def _ascii_lower(text: str) -> str:
    return text.encode().lower().decode()


def _one_for_each(argument: str, results: list[Any], texts: list[str]) -> list[Any]:
    if len(results) != len(texts):
        raise ValueError(
            f"The `{argument}` function gets an array of strings and must return one result for "
            f"each, but it gave {len(results)} for {len(texts)}."
        )
    return results
