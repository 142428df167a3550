"""The Vision Transformer (Dosovitskiy et al., 2021)."""

from keraslite import arguments, layers
from keraslite.applications.blocks import channel_axis
from keraslite.pretrained import image_processors, network, transformer
from keraslite.pretrained.image_layers import PatchSequence
from keraslite.pretrained.network import Head, Network
from keraslite.pretrained.repository import Config, Repository
from keraslite.pretrained.tensors import Tensors
from keraslite.pretrained.text_layers import TokenPooling
from keraslite.pretrained.transformer import BlockModules, Transformer
from keraslite.symbolic import KerasTensor

_DEFAULTS = transformer.DEFAULTS | {
    "image_size": 224,
    "patch_size": 16,
    "num_channels": 3,
    "hidden_dropout_prob": 0.0,
    "attention_probs_dropout_prob": 0.0,
}
_MODULES = BlockModules(
    "encoder.layer",
    "attention.attention.query",
    "attention.attention.key",
    "attention.attention.value",
    "attention.output.dense",
    "layernorm_before",
    "intermediate.dense",
    "output.dense",
    "layernorm_after",
)
# The heads for classifying, and for pretraining on masked patches.
_HEAD_MODULES = ("classifier.", "pooler.", "decoder.", "embeddings.mask_token")


def build(repository: Repository, config: Config, tensors: Tensors) -> Network:
    config = _DEFAULTS | config
    stack = Transformer(config, tensors, _MODULES, norm_first=True)
    preprocessor = image_processors.of_transformers(repository, "ViT")
    sides = arguments.integers("image_size", config["image_size"], 2)
    made = preprocessor.crop or preprocessor.size or sides
    if made != sides:
        raise ValueError(f"Its network takes images of {sides}, but its processor makes {made}.")
    takes = (None, None) if preprocessor.crop or preprocessor.size else sides
    images = image_processors.image_input(network.size(config, "num_channels"), takes)

    patch = config["patch_size"]
    projection = layers.Conv2D(config["hidden_size"], patch, patch, name="patch_embeddings")
    x = tensors.apply(projection, "embeddings.patch_embeddings.projection", preprocessor(images))
    if channel_axis() == 1:
        x = layers.Permute((2, 3, 1), name="channels_last")(x)
    sequence = PatchSequence(name="patch_sequence")
    x = stack.dropout(sequence(x), "embeddings_dropout")
    tensors.fill(sequence.class_token, "embeddings.cls_token")
    tensors.fill(sequence.positions, "embeddings.position_embeddings")
    states = stack.norm(stack.blocks(x), "layernorm", "final_norm")

    def classify(x: KerasTensor) -> KerasTensor:
        dense = layers.Dense(len(names), name="classifier")
        return tensors.apply(dense, "classifier", TokenPooling("cls", name="cls_pool")(x))

    names = network.class_names(config)
    head = (
        Head(classify, names) if network.classifies_images(config, tensors, "classifier") else None
    )
    return Network(images, states, head, _HEAD_MODULES)
