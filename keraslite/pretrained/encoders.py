"""Text encoders: BERT (Devlin et al., 2019), DistilBERT and RoBERTa."""

import functools
from typing import Any

from keraslite import layers, ops
from keraslite.backend.tensor import Tensor
from keraslite.pretrained import network, transformer, vocabularies
from keraslite.pretrained.network import Head, Network
from keraslite.pretrained.repository import Config, Repository
from keraslite.pretrained.tensors import Tensors
from keraslite.pretrained.text_layers import PaddingMask, SubwordTokenizer, TokenPooling
from keraslite.pretrained.transformer import BlockModules, Transformer
from keraslite.symbolic import KerasTensor

# The family of each `model_type`. It is also the prefix of the encoder's tensors.
FAMILIES = {
    "bert": "bert",
    "distilbert": "distilbert",
    **dict.fromkeys(("roberta", "xlm-roberta", "camembert"), "roberta"),
}

_DEFAULTS = transformer.DEFAULTS | {
    "vocab_size": 30522,
    "max_position_embeddings": 512,
    "type_vocab_size": 2,
    "hidden_dropout_prob": 0.1,
    "attention_probs_dropout_prob": 0.1,
}
_FAMILY_DEFAULTS: dict[str, Config] = {
    "bert": {"pad_token_id": 0},
    "distilbert": {"pad_token_id": 0, "num_hidden_layers": 6, "classifier_dropout": 0.2},
    "roberta": {"pad_token_id": 1, "vocab_size": 50265},
}
_DISTILBERT_SETTINGS = {
    "dim": "hidden_size",
    "n_layers": "num_hidden_layers",
    "n_heads": "num_attention_heads",
    "hidden_dim": "intermediate_size",
    "activation": "hidden_act",
    "dropout": "hidden_dropout_prob",
    "attention_dropout": "attention_probs_dropout_prob",
    "seq_classif_dropout": "classifier_dropout",
}
_BERT_MODULES = BlockModules(
    "encoder.layer",
    "attention.self.query",
    "attention.self.key",
    "attention.self.value",
    "attention.output.dense",
    "attention.output.LayerNorm",
    "intermediate.dense",
    "output.dense",
    "output.LayerNorm",
)
_DISTILBERT_MODULES = BlockModules(
    "transformer.layer",
    "attention.q_lin",
    "attention.k_lin",
    "attention.v_lin",
    "attention.out_lin",
    "sa_layer_norm",
    "ffn.lin1",
    "ffn.lin2",
    "output_layer_norm",
)
# The hidden layer of each family's sequence classifier, its activation, and the last layer.
_CLASSIFIERS = {
    "bert": ("pooler.dense", "tanh", "classifier"),
    "distilbert": ("pre_classifier", "relu", "classifier"),
    "roberta": ("classifier.dense", "tanh", "classifier.out_proj"),
}
# The heads for classifying, pretraining and answering questions.
_HEAD_MODULES = (
    *("pooler.", "pre_classifier.", "classifier.", "qa_outputs.", "cls.", "lm_head."),
    *("vocab_transform.", "vocab_layer_norm.", "vocab_projector."),
)


def build(
    repository: Repository, config: Config, tensors: Tensors, tokenizing: Config | None = None
) -> Network:
    """The encoder. `tokenizing` is what a sentence model adds to the tokenizer's settings."""
    family = FAMILIES[config["model_type"]]
    config = _completed(config, family)
    modules = _DISTILBERT_MODULES if family == "distilbert" else _BERT_MODULES
    stack = Transformer(config, tensors, modules, drops_attention_output=family != "distilbert")
    texts = layers.Input((), dtype="string", name="texts")
    tokens: Any = _tokenizer(repository, config, family, tokenizing or {})(texts)
    states = stack.blocks(_embedded(tokens, stack, family))
    return Network(texts, states, _head(stack, family), _HEAD_MODULES)


def _completed(config: Config, family: str) -> Config:
    """The settings under BERT's names, with the defaults of those that are left out."""
    if config.get("is_decoder") or config.get("add_cross_attention"):
        raise ValueError("It is a decoder, and language generation is not supported.")
    positions = config.get("position_embedding_type") or "absolute"
    network.supported("position_embedding_type", positions, ["absolute"])
    given = {key: value for key, value in config.items() if value is not None}
    if family == "distilbert":
        given |= {new: given[old] for old, new in _DISTILBERT_SETTINGS.items() if old in given}
        given["layer_norm_eps"] = _DEFAULTS["layer_norm_eps"]
    return _DEFAULTS | _FAMILY_DEFAULTS[family] | given


def _tokenizer(
    repository: Repository, config: Config, family: str, overrides: Config
) -> SubwordTokenizer:
    settings = repository.settings("tokenizer_config.json") | overrides
    # RoBERTa counts positions from just after the id of padding.
    first_position = config["pad_token_id"] + 1 if family == "roberta" else 0
    room = network.size(config, "max_position_embeddings") - first_position
    return SubwordTokenizer(
        vocabularies.definition(repository, settings, network.size(config, "vocab_size")),
        int(min(settings.get("model_max_length") or room, room)),
        config["pad_token_id"],
        token_types=family == "bert" and config["type_vocab_size"] > 1,
        prefix=settings.get("prompt", ""),
        truncation_side=settings.get("truncation_side", "right"),
        name="tokenizer",
    )


def _embedded(tokens: dict[str, KerasTensor], stack: Transformer, family: str) -> KerasTensor:
    config, ids = stack.config, tokens["input_ids"]

    def looked_up(indices: KerasTensor | Tensor, kind: str, count: str) -> KerasTensor:
        name = f"{kind}_embeddings"
        table = layers.Embedding(network.size(config, count), config["hidden_size"], name=name)
        return stack.tensors.apply(table, f"embeddings.{name}", indices)

    if family == "roberta":
        counted = ops.cast(ops.not_equal(ids, config["pad_token_id"]), "int32")
        positions = ops.cumsum(counted, 1) * counted + config["pad_token_id"]
    else:
        positions = ops.cumsum(ops.ones_like(ids), 1) - 1
    parts = [
        looked_up(ids, "word", "vocab_size"),
        looked_up(positions, "position", "max_position_embeddings"),
    ]
    if family != "distilbert":
        types = tokens["token_type_ids"] if "token_type_ids" in tokens else ops.zeros_like(ids)
        parts.append(looked_up(types, "token_type", "type_vocab_size"))
    x = layers.Add(name="embeddings_add")(parts)
    x = stack.dropout(
        stack.norm(x, "embeddings.LayerNorm", "embeddings_norm"), "embeddings_dropout"
    )
    masked: KerasTensor = PaddingMask(name="padding_mask")([x, tokens["attention_mask"]])
    return masked


def _head(stack: Transformer, family: str) -> Head | None:
    saved_by, (hidden, _, last) = network.architecture(stack.config), _CLASSIFIERS[family]
    looks_like_one = all(f"{module}.weight" in stack.tensors for module in (hidden, last))
    if saved_by.endswith("ForSequenceClassification") or (looks_like_one and not saved_by):
        classifier = _classify_sequence
    elif saved_by.endswith("ForTokenClassification"):
        classifier = _classify_tokens
    else:
        return None
    names = network.class_names(stack.config)
    return Head(functools.partial(classifier, stack, family, len(names)), names)


def _classify_sequence(
    stack: Transformer, family: str, classes: int, x: KerasTensor
) -> KerasTensor:
    hidden, activation, last = _CLASSIFIERS[family]
    rate = stack.config.get("classifier_dropout", stack.config["hidden_dropout_prob"])
    x = TokenPooling("cls", name="cls_pool")(x)
    if family == "roberta":
        x = layers.Dropout(rate, name="pooler_dropout")(x)
    x = stack.tensors.apply(layers.Dense(x.shape[-1], activation, name="pooler"), hidden, x)
    x = layers.Dropout(rate, name="classifier_dropout")(x)
    return stack.tensors.apply(layers.Dense(classes, name="classifier"), last, x)


def _classify_tokens(stack: Transformer, family: str, classes: int, x: KerasTensor) -> KerasTensor:
    rate = stack.config["hidden_dropout_prob"]
    if family != "distilbert":
        rate = stack.config.get("classifier_dropout", rate)
    x = layers.Dropout(rate, name="classifier_dropout")(x)
    return stack.tensors.apply(layers.Dense(classes, name="classifier"), "classifier", x)
