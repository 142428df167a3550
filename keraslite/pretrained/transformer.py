"""The Transformer block that text encoders and ViT share (Vaswani et al., 2017)."""

from dataclasses import dataclass
from typing import NamedTuple

from keraslite import layers
from keraslite.pretrained import network
from keraslite.pretrained.repository import Config
from keraslite.pretrained.tensors import Tensors
from keraslite.symbolic import KerasTensor

# What transformers takes for a setting that a config leaves out.
DEFAULTS: Config = {
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "hidden_act": "gelu",
    "layer_norm_eps": 1e-12,
}


class BlockModules(NamedTuple):
    """The names that a family gives to the modules of a block."""

    blocks: str
    query: str
    key: str
    value: str
    attention_output: str
    attention_norm: str
    expand: str
    project: str
    feed_forward_norm: str


@dataclass(frozen=True)
class Transformer:
    """A stack of blocks. `config` has BERT's names for the settings."""

    config: Config
    tensors: Tensors
    modules: BlockModules
    # Whether each branch starts with its normalization, instead of the sum ending with it.
    norm_first: bool = False
    drops_attention_output: bool = True

    def __post_init__(self) -> None:
        network.activation(self.config["hidden_act"])
        width, heads = (
            network.size(self.config, x) for x in ("hidden_size", "num_attention_heads")
        )
        if width % heads:
            raise ValueError(f"Its {width} features cannot be divided among {heads} heads.")
        if self.config.get("pruned_heads"):
            raise ValueError("Its config has `pruned_heads`, which are not supported.")

    def norm(self, x: KerasTensor, module: str, name: str) -> KerasTensor:
        layer = layers.LayerNormalization(epsilon=self.config["layer_norm_eps"], name=name)
        return self.tensors.apply(layer, module, x)

    def dropout(self, x: KerasTensor, name: str) -> KerasTensor:
        dropped: KerasTensor = layers.Dropout(self.config["hidden_dropout_prob"], name=name)(x)
        return dropped

    def blocks(self, x: KerasTensor) -> KerasTensor:
        branches = (
            ("attention", self._attention, self.modules.attention_norm),
            ("feed_forward", self._feed_forward, self.modules.feed_forward_norm),
        )
        for index in range(network.size(self.config, "num_hidden_layers")):
            block = f"{self.modules.blocks}.{index}"
            for role, branch, norm_module in branches:
                name = f"block{index}_{role}"
                norm = (f"{block}.{norm_module}", f"{name}_norm")
                change = branch(self.norm(x, *norm) if self.norm_first else x, block, name)
                x = layers.Add(name=f"{name}_add")([x, change])
                x = x if self.norm_first else self.norm(x, *norm)
        return x

    def _attention(self, x: KerasTensor, block: str, name: str) -> KerasTensor:
        heads, modules = self.config["num_attention_heads"], self.modules
        rate = self.config["attention_probs_dropout_prob"]
        layer = layers.MultiHeadAttention(heads, x.shape[-1] // heads, dropout=rate, name=name)
        x = layer(x, x)
        projections = (layer.query_dense, layer.key_dense, layer.value_dense)
        for dense, module in zip(
            projections, (modules.query, modules.key, modules.value), strict=True
        ):
            if self.config.get("qkv_bias", True):
                self.tensors.fill_linear(dense, f"{block}.{module}")
            else:
                # The layer has biases in all projections or in none, so these start at zero.
                self.tensors.fill(
                    dense.kernel, f"{block}.{module}.weight", x.shape[-1:] * 2, (1, 0)
                )
        self.tensors.fill_linear(layer.output_dense, f"{block}.{modules.attention_output}", 2)
        return self.dropout(x, f"{name}_output_dropout") if self.drops_attention_output else x

    def _feed_forward(self, x: KerasTensor, block: str, name: str) -> KerasTensor:
        activation = network.activation(self.config["hidden_act"])
        units = network.size(self.config, "intermediate_size")
        expand = layers.Dense(units, activation, name=f"{name}_expand")
        project = layers.Dense(x.shape[-1], name=f"{name}_project")
        x = self.tensors.apply(expand, f"{block}.{self.modules.expand}", x)
        x = self.tensors.apply(project, f"{block}.{self.modules.project}", x)
        return self.dropout(x, f"{name}_dropout")
