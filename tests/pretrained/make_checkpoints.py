"""Writes the tiny random checkpoints in checkpoints/, each with what its own library computes.

It needs torch, transformers, timm and sentence-transformers, which the tests do not. Run it from
the root of the repository: `python -m tests.pretrained.make_checkpoints`. With `real`, it writes
real.npz, the outputs of the two published models that the tests download.
"""

import json
import shutil
import sys

import numpy as np
import safetensors.torch
import tokenizers
import torch

from tests.pretrained import oracles
from tests.pretrained.oracles import sentence_transformers, timm, transformers
from tests.pretrained.samples import CHECKPOINTS, PAIRS, REAL_IMAGES, REAL_TEXTS, TEXTS, photos

SIZES = {
    "hidden_size": 8,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 12,
}
LABELS = {"id2label": {0: "cold", 1: "mild", 2: "hot"}}
RATES = {"hidden_dropout_prob": 0.15, "attention_probs_dropout_prob": 0.25}


def randomized(model):
    """The usual first values, such as biases of zero, would hide mistakes."""
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            is_scale = tensor.ndim == 1 and name.endswith(("weight", "running_var"))
            is_kernel = tensor.ndim > 1 and "embeddings.weight" not in name
            spread = tensor[0].numel() ** -0.5 if is_kernel and len(tensor) > 1 else 0.5
            tensor.uniform_(0.6, 1.4) if is_scale else tensor.normal_(0, spread)
    return model.eval()


def wordpiece(**options):
    trained = tokenizers.BertWordPieceTokenizer(lowercase=options.get("do_lower_case", True))
    trained.train_from_iterator(TEXTS[:3], vocab_size=70, min_frequency=1)
    return transformers.BertTokenizer(vocab=trained.get_vocab(), **options)


def byte_pairs():
    trained = tokenizers.ByteLevelBPETokenizer()
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    trained.train_from_iterator(TEXTS[:3], vocab_size=280, min_frequency=1, special_tokens=special)
    model = json.loads(trained.to_str())["model"]
    merges = [tuple(pair) for pair in model["merges"]]
    return transformers.RobertaTokenizer(vocab=model["vocab"], merges=merges)


def unigram():
    pieces = ["▁", "▁the", "▁a", "ing", "at", *"abcdefghilmnoprstuwyT.,"]
    special = [(token, 0.0) for token in ("<s>", "<pad>", "</s>", "<unk>", "<mask>")]
    scored = [(piece, -2.0 - 0.1 * index) for index, piece in enumerate(pieces)]
    return transformers.XLMRobertaTokenizer(vocab=special + scored)


def save_text(name, kind, tokenizer, dtype=torch.float32, shard="1GB", **settings):
    model_class, folder = getattr(transformers, kind), CHECKPOINTS / name
    config = model_class.config_class(vocab_size=len(tokenizer), **settings)
    randomized(model_class(config)).to(dtype).save_pretrained(folder, max_shard_size=shard)
    tokenizer.save_pretrained(folder)
    return folder


def to_vocabulary_files(folder):
    """Replace tokenizer.json by the files that older checkpoints have."""
    model = json.loads((folder / "tokenizer.json").read_text("utf-8"))["model"]
    (folder / "tokenizer.json").unlink()
    if model["type"] == "BPE":
        (folder / "vocab.json").write_text(json.dumps(model["vocab"]))
        lines = ["#version: 0.2", *map(" ".join, model["merges"])]
    else:
        lines = sorted(model["vocab"], key=model["vocab"].get)
    name = "merges.txt" if model["type"] == "BPE" else "vocab.txt"
    (folder / name).write_text("\n".join(lines) + "\n", "utf-8")


def to_former_names(folder):
    path = folder / "model.safetensors"
    tensors = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): x.clone()
        for name, x in safetensors.torch.load_file(path).items()
    }
    tensors["bert.embeddings.position_ids"] = torch.arange(40)[None]
    safetensors.torch.save_file(tensors, path, {"format": "pt"})


def text_models():
    bert = {**SIZES, "max_position_embeddings": 40}
    classifier = {**bert, **LABELS, **RATES, "classifier_dropout": 0.35}
    save_text("bert_classifier", "BertForSequenceClassification", wordpiece(), **classifier)
    save_text("bert_tagger", "BertForTokenClassification", wordpiece(), shard="3KB", **classifier)
    cased = wordpiece(do_lower_case=False)
    folder = save_text(
        "bert_pretraining",
        "BertForPreTraining",
        cased,
        torch.float16,
        hidden_act="gelu_new",
        **bert,
    )
    to_former_names(folder)
    to_vocabulary_files(folder)
    distilbert = {"dim": 8, "n_layers": 2, "n_heads": 4, "hidden_dim": 12, "dropout": 0.15}
    distilbert |= {"attention_dropout": 0.25, "seq_classif_dropout": 0.35}
    kind = "DistilBertForSequenceClassification"
    tokenizer = wordpiece(model_max_length=24)
    to_vocabulary_files(
        save_text(
            "distilbert_classifier", kind, tokenizer, **distilbert, max_position_embeddings=40
        )
    )
    roberta = {"type_vocab_size": 1, "layer_norm_eps": 1e-2}
    kind = "RobertaForSequenceClassification"
    to_vocabulary_files(
        save_text("roberta_classifier", kind, byte_pairs(), **classifier, **roberta)
    )
    save_text("xlm_roberta", "XLMRobertaForMaskedLM", unigram(), torch.bfloat16, **bert, **roberta)


def sentence_model():
    modules, folder = sentence_transformers.sentence_transformer.modules, CHECKPOINTS / "sentence"
    base = save_text("base", "BertModel", wordpiece(), **SIZES, max_position_embeddings=40)
    steps = [
        modules.Transformer(str(base), max_seq_length=20),
        modules.Pooling(8, modules.Pooling.POOLING_MODES),
        randomized(modules.Dense(48, 6)),
        randomized(modules.Dense(6, 5, False, torch.nn.Identity(), use_residual=True)),
        modules.Normalize(),
    ]
    prompt = {"prompts": {"query": "the cat: "}, "default_prompt_name": "query"}
    model = sentence_transformers.SentenceTransformer(modules=steps, device="cpu", **prompt)
    model.save(str(folder), create_model_card=False)
    shutil.rmtree(base)


def save_image(name, kind, processor, **settings):
    model_class = getattr(transformers, kind)
    model = randomized(model_class(model_class.config_class(**settings)))
    model.save_pretrained(CHECKPOINTS / name)
    processor.save_pretrained(CHECKPOINTS / name)


def save_timm(name, architecture, processing, config, **arguments):
    model = timm.create_model(architecture, pretrained_cfg_overlay=processing, **arguments)
    timm.models._hub.save_for_hf(
        randomized(model), CHECKPOINTS / name, config, arguments, safe_serialization=True
    )


def image_models():
    stats = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.25]}
    processor = transformers.ConvNextImageProcessor(size={"shortest_edge": 30}, **stats)
    resnet = {"embedding_size": 4, "hidden_sizes": [8, 16], "depths": [2, 1]}
    save_image("resnet", "ResNetForImageClassification", processor, **resnet, **LABELS)
    basic = {"layer_type": "basic", "hidden_act": "silu", "downsample_in_first_stage": True}
    save_image(
        "resnet_basic", "ResNetModel", processor, **basic, **resnet | {"hidden_sizes": [4, 6]}
    )
    vit = {**SIZES, "image_size": (16, 24), "patch_size": 8}
    processor = transformers.ViTImageProcessor(size={"height": 16, "width": 24}, **stats)
    save_image("vit", "ViTForImageClassification", processor, **vit, **LABELS, **RATES)
    save_image("vit_bare", "ViTModel", processor, **vit, qkv_bias=False)
    processing = {"input_size": (3, 30, 30), "crop_pct": 0.9}
    small = {"layers": [1, 2, 1, 1], "channels": [4, 4, 6, 6], "num_classes": 3}
    save_timm("timm_resnet", "resnet18", processing, {"label_names": ["x", "y", "z"]}, **small)
    grouped = {"cardinality": 2, "base_width": 32, "stem_width": 4, "drop_rate": 0.3}
    processing |= {"crop_mode": "squash", "interpolation": "bilinear"}
    save_timm("timm_resnext_d", "resnext50d_32x4d", processing, {}, **small, **grouped)


def main():
    if sys.argv[1:] == ["real"]:
        embeddings = oracles.of_texts(REAL_TEXTS, TEXTS)["top"]
        logits = oracles.of_images(REAL_IMAGES, photos(240, 333))["top"]
        np.savez_compressed(CHECKPOINTS.parent / "real.npz", embeddings=embeddings, logits=logits)
        return
    torch.manual_seed(0)
    shutil.rmtree(CHECKPOINTS, ignore_errors=True)
    with torch.no_grad():
        text_models()
        sentence_model()
        image_models()
    for folder in CHECKPOINTS.iterdir():
        if (folder / "tokenizer_config.json").exists():
            expected = oracles.of_texts(str(folder), TEXTS)
            if folder.name.endswith("bert_classifier") or folder.name == "roberta_classifier":
                expected["pairs"] = oracles.of_texts(str(folder), PAIRS)["top"]
        else:
            expected = oracles.of_images(str(folder), photos(45, 62))
            expected["tall_pixels"] = oracles.of_images(str(folder), photos(27, 20))["pixels"]
        np.savez_compressed(folder / "expected.npz", **expected)


if __name__ == "__main__":
    main()
