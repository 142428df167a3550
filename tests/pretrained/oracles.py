"""What transformers, timm and sentence-transformers compute. No test imports this."""

import contextlib
import os

# Read on import. Without the second, transformers may fetch kernels from the hub and run them.
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", USE_HUB_KERNELS="0")

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from PIL import Image

# Beside the CPU build of PyTorch, torchvision imports only once these two operators exist.
for _name in ("nms", "qnms"):
    with contextlib.suppress(RuntimeError):
        torch.library.define(f"torchvision::{_name}", "(Tensor a, Tensor b, float c) -> Tensor")

import sentence_transformers  # noqa: E402
import timm  # noqa: E402
import transformers  # noqa: E402


def _has(checkpoint, file):
    if os.path.isdir(checkpoint):
        return os.path.exists(os.path.join(checkpoint, file))
    with contextlib.suppress(OSError):
        return bool(hf_hub_download(checkpoint, file))
    return False


def _of_transformers(checkpoint, inputs):
    """The hidden states, and the logits if it is a classifier."""
    kind = transformers.AutoConfig.from_pretrained(checkpoint).architectures[0]
    model = getattr(transformers, kind).from_pretrained(checkpoint, dtype=torch.float32).eval()
    found = {"states": model.base_model(**inputs).last_hidden_state}
    return found | ({"top": model(**inputs).logits} if kind.endswith("Classification") else {})


@torch.no_grad()
def of_texts(checkpoint, texts):
    if _has(checkpoint, "modules.json"):
        model = sentence_transformers.SentenceTransformer(checkpoint, device="cpu")
        return {"top": model.encode(texts)}
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint)
    config = transformers.AutoConfig.from_pretrained(checkpoint)
    room = config.max_position_embeddings - 2 * ("roberta" in config.model_type)
    limit = min(room, tokenizer.model_max_length)
    tokens = tokenizer(texts, padding=True, truncation=True, max_length=limit, return_tensors="pt")
    if config.model_type == "distilbert":
        tokens.pop("token_type_ids", None)
    return {key: x.numpy() for key, x in {**tokens, **_of_transformers(checkpoint, tokens)}.items()}


@torch.no_grad()
def of_images(checkpoint, images):
    """The results have their channels last."""
    images = [Image.fromarray(image) for image in images]
    if _has(checkpoint, "preprocessor_config.json"):
        processor = transformers.AutoImageProcessor.from_pretrained(checkpoint)
        pixels = processor(images, return_tensors="pt")["pixel_values"]
        found = _of_transformers(checkpoint, {"pixel_values": pixels})
    else:
        source = "local-dir" if os.path.isdir(checkpoint) else "hf-hub"
        model = timm.create_model(f"{source}:{checkpoint}", pretrained=True).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        pixels = torch.stack([transform(image) for image in images])
        found = {"states": model.forward_features(pixels), "top": model(pixels)}
    found["pixels"] = pixels
    return {
        k: np.moveaxis(x.numpy(), 1, -1) if x.ndim == 4 else x.numpy() for k, x in found.items()
    }
