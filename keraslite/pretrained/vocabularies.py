"""A checkpoint's tokenizer as the text of a `tokenizer.json`, whichever files it came in."""

import json

from keraslite.pretrained.repository import Config, Repository

_WORDPIECE_TOKENS = {
    "unk_token": "[UNK]",
    "cls_token": "[CLS]",
    "sep_token": "[SEP]",
    "pad_token": "[PAD]",
    "mask_token": "[MASK]",
}
_BPE_TOKENS = {
    "unk_token": "<unk>",
    "cls_token": "<s>",
    "sep_token": "</s>",
    "pad_token": "<pad>",
    "mask_token": "<mask>",
}
# The names in tokenizer_config.json of the options of BERT's normalizer.
_NORMALIZER_OPTIONS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


def definition(repository: Repository, settings: Config, embedded: int) -> str:
    """`settings` are those of tokenizer_config.json, which overrule the other files.

    `embedded` is the number of tokens that the encoder has embeddings for.
    """
    if repository.find("tokenizer.json"):
        parts: Config = repository.json("tokenizer.json")
    else:
        parts = _from_vocabulary(repository, settings, embedded)
    normalizer, splitter = parts.get("normalizer") or {}, parts.get("pre_tokenizer") or {}
    if normalizer.get("type") == "BertNormalizer":
        normalizer |= {
            new: settings[old] for old, new in _NORMALIZER_OPTIONS.items() if old in settings
        }
    if splitter.get("type") == "ByteLevel" and settings.get("add_prefix_space") is not None:
        splitter["add_prefix_space"] = settings["add_prefix_space"]
    if settings.get("lowercase_first"):
        steps = [{"type": "Lowercase"}, *([normalizer] if normalizer else [])]
        parts["normalizer"] = {"type": "Sequence", "normalizers": steps}
    return json.dumps(parts, ensure_ascii=False, separators=(",", ":"))


def _from_vocabulary(repository: Repository, settings: Config, embedded: int) -> Config:
    """Older checkpoints have only a vocabulary, and leave the rest to the tokenizer's class."""
    kind = settings.get("tokenizer_class") or "BertTokenizer"
    if not kind.startswith(("Bert", "DistilBert", "Roberta")) or kind.startswith(
        ("BertJapanese", "Bertweet")
    ):
        raise repository.absence("tokenizer.json", f"Without one, its {kind} is not supported.")
    named = repository.settings("special_tokens_map.json") | settings
    if repository.find("vocab.txt"):
        special = _special_tokens(_WORDPIECE_TOKENS, named)
        parts = _wordpiece(repository, special["unk_token"]["content"], embedded)
    elif repository.find("vocab.json"):
        special = _special_tokens(_BPE_TOKENS, named)
        # The mask stands for a word, and so for the space before it too.
        special["mask_token"].setdefault("lstrip", True)
        parts = _byte_pairs(repository)
    else:
        raise repository.absence("tokenizer.json", "Nor has it a vocab.txt or a vocab.json.")
    added = {int(id): x for id, x in (settings.get("added_tokens_decoder") or {}).items()}
    for content, id in repository.settings("added_tokens.json").items():
        added.setdefault(id, {"content": content, "normalized": True})
    ids = parts["model"]["vocab"] | {token["content"]: id for id, token in added.items()}
    for token in special.values():
        if token["content"] in ids:
            added.setdefault(ids[token["content"]], token | {"special": True})
    first, last = (special[role]["content"] for role in ("cls_token", "sep_token"))
    if lacking := [token for token in (first, last) if token not in ids]:
        raise ValueError(f"Its vocabulary is damaged: it lacks {lacking}.")
    parts["post_processor"] |= {"cls": [first, ids[first]], "sep": [last, ids[last]]}
    parts["added_tokens"] = [
        {"id": id, "content": x["content"], **{flag: bool(x.get(flag)) for flag in _TOKEN_FLAGS}}
        for id, x in sorted(added.items())
    ]
    return {"version": "1.0", "truncation": None, "padding": None, "decoder": None} | parts


def _special_tokens(defaults: dict[str, str], named: Config) -> dict[str, Config]:
    """A token is given as its text, or as an object that also says how it matches."""
    tokens = {role: named.get(role) or default for role, default in defaults.items()}
    return {role: {"content": x} if isinstance(x, str) else dict(x) for role, x in tokens.items()}


def _wordpiece(repository: Repository, unknown: str, embedded: int) -> Config:
    text = repository.text("vocab.txt")
    # `splitlines` would also split at the rare line breaks that are tokens themselves.
    tokens = text.removesuffix("\n").split("\n")
    # Some encoders have spare embeddings and some whole files lack the last line break, so it takes
    # both signs to tell that the file was cut. Its lost words would silently become unknown ones.
    if not text.endswith("\n") and len(tokens) < 0.9 * embedded:
        raise ValueError(
            f"Its vocab.txt is damaged: it ends within a line, after {len(tokens)} of the "
            f"{embedded} tokens that its config gives. If it is whole, end it with a line break."
        )
    return {
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": True,
            "strip_accents": None,
            "lowercase": True,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing"},
        "model": {
            "type": "WordPiece",
            "unk_token": unknown,
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {token: id for id, token in enumerate(tokens)},
        },
    }


def _byte_pairs(repository: Repository) -> Config:
    lines = repository.text("merges.txt").split("\n")
    merges = [line for line in lines if line and not line.startswith("#version")]
    if broken := [line for line in merges if line.count(" ") != 1]:
        raise ValueError(f"Its merges.txt is damaged: {broken[0]!r:.60} is not a pair of tokens.")
    spaces = {"add_prefix_space": False, "trim_offsets": True}
    return {
        "normalizer": None,
        "pre_tokenizer": {"type": "ByteLevel", **spaces},
        "post_processor": {"type": "RobertaProcessing", **spaces},
        "model": {
            "type": "BPE",
            "vocab": repository.json("vocab.json"),
            "merges": merges,
        },
    }
