"""From a checkpoint's name or folder to a model."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from keraslite import arguments, layers
from keraslite.backend.variables import Variable
from keraslite.pretrained import encoders, network, resnet, sentences, timm_resnet, vit
from keraslite.pretrained.model import PretrainedModel
from keraslite.pretrained.network import Head, Network
from keraslite.pretrained.repository import Config, Repository, open_repository
from keraslite.pretrained.tensors import Tensors
from keraslite.pretrained.text_layers import TokenPooling
from keraslite.saving.configs import unallocated_weights
from keraslite.symbolic import KerasTensor

_BUILDERS: dict[str, Callable[[Repository, Config, Tensors], Network]] = {
    **dict.fromkeys(encoders.FAMILIES, encoders.build),
    "resnet": resnet.build,
    "vit": vit.build,
    "timm": timm_resnet.build,
}


def load(
    name_or_folder: str | os.PathLike[str],
    include_top: bool = True,
    pooling: str | None = None,
    revision: str | None = None,
) -> PretrainedModel:
    """A Hugging Face checkpoint as a functional model that takes raw texts or images.

    It reads BERT, DistilBERT, RoBERTa and XLM-RoBERTa, also as sentence-transformers models,
    ResNet from transformers or timm, and ViT. A text model takes a list of strings. An image model
    takes a batch of RGB images of 0 to 255, at any size. Only safetensors files are read, and no
    code of the checkpoint's is run. It needs the extra `keraslite[pretrained]`.

    Args:
        name_or_folder: A name on the hub, such as "google-bert/bert-base-uncased", or a folder.
        include_top: Whether to give a classifier's logits or a sentence model's embedding. Without
            it, and for a bare encoder, the model gives its hidden states or feature map.
        pooling: Turns those into one vector a sample: "avg" or "max" over all but padding, or
            "cls" for the first token.
        revision: A branch, tag or commit on the hub. By default it is the main branch as it was
            first downloaded, so that a model in the cache needs no network.

    Returns:
        The model. Its `class_names` name the logits, and are None if it gives none.
    """
    pooling = arguments.one_of("pooling", pooling, (None, "avg", "max", "cls"))
    repository = open_repository(name_or_folder, revision)
    with _naming(name_or_folder), unallocated_weights(None) as filled:
        inputs, outputs, class_names = _graph(repository, filled, include_top, pooling)
    name = Path(name_or_folder).absolute().name or None
    return PretrainedModel(inputs, outputs, class_names, name=name)


def _graph(
    repository: Repository, filled: set[Variable], include_top: bool, pooling: str | None
) -> tuple[KerasTensor, KerasTensor, list[str] | None]:
    """The inputs, the outputs and the names of the classes. Each weight is added to `filled`."""
    config, sentence = repository.settings("config.json"), None
    # The first sentence models have their encoder's config in a subfolder.
    may_embed = _model_type(config) in (None, *encoders.FAMILIES)
    if may_embed and repository.find(sentences.MODULES):
        sentence = sentences.SentenceModel(repository, filled)
        repository = sentence.encoder
    config = repository.json("config.json")
    kinds = encoders.FAMILIES if sentence else _BUILDERS
    kind = network.supported("architecture (model_type)", _model_type(config) or "unstated", kinds)
    build = _BUILDERS[kind]
    if sentence:
        build = functools.partial(encoders.build, tokenizing=sentence.tokenizing())

    with Tensors(repository, filled, f"{encoders.FAMILIES.get(kind, kind)}.") as tensors:
        inputs, features, head, head_modules = build(repository, config, tensors)
        if sentence and sentence.later:
            head = Head(sentence.embed)
        if head is None or not include_top:
            head = Head(functools.partial(_pooled, pooling=pooling))
        elif pooling:
            raise ValueError(
                f"Its top does its own pooling, so pooling={pooling!r} needs include_top=False."
            )
        outputs = head.build(features)
        tensors.check_all_used(head_modules)
    return inputs, outputs, head.class_names


def _model_type(config: Config) -> str | None:
    is_timm = "architecture" in config and config.get("model_type") in (None, "timm_wrapper")
    return "timm" if is_timm else config.get("model_type")


def _pooled(x: KerasTensor, pooling: str | None) -> KerasTensor:
    if pooling is None:
        return x
    layer: layers.Layer
    if x.ndim == 3:
        layer = TokenPooling("mean" if pooling == "avg" else pooling, name=f"{pooling}_pool")
    elif pooling == "cls":
        raise ValueError('A ResNet has no class token for pooling="cls". Use "avg" or "max".')
    else:
        pool = layers.GlobalAveragePooling2D if pooling == "avg" else layers.GlobalMaxPooling2D
        layer = pool(name=f"{pooling}_pool")
    pooled: KerasTensor = layer(x)
    return pooled


@contextlib.contextmanager
def _naming(checkpoint: str | os.PathLike[str]) -> Iterator[None]:
    """Say in each error which checkpoint it is about."""
    start = f"Cannot load {os.fspath(checkpoint)!r}."
    try:
        yield
    except OSError:
        raise  # Some of the hub's errors are ValueErrors too.
    except ValueError as error:
        raise ValueError(f"{start} {error}") from error
    except KeyError as error:
        raise ValueError(f"{start} A config file of it lacks the entry {error}.") from error
    except (TypeError, AttributeError, IndexError, ArithmeticError) as error:
        raise ValueError(f"{start} A config file of it is damaged: {error}") from error
