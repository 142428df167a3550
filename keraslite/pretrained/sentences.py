"""The modules that a sentence-transformers model puts after its encoder."""

from keraslite import layers
from keraslite.backend.variables import Variable
from keraslite.pretrained import network
from keraslite.pretrained.repository import Config, Repository
from keraslite.pretrained.tensors import Tensors
from keraslite.pretrained.text_layers import POOLING_MODES, TokenPooling
from keraslite.symbolic import KerasTensor

MODULES = "modules.json"
# Older configs have a flag for each mode. The vectors are joined in this order.
_POOLING_FLAGS = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}
_ACTIVATIONS = {
    "Identity": None,
    **{name: name.lower() for name in ("Tanh", "ReLU", "GELU", "SiLU", "Sigmoid")},
}
# The first releases named the encoder's settings after its family.
_ENCODER_SETTINGS = ("bert", "roberta", "distilbert", "camembert", "xlm-roberta")


class SentenceModel:
    """The list of modules in modules.json, of which the first is the encoder."""

    def __init__(self, repository: Repository, filled: set[Variable]) -> None:
        self._repository, self._filled = repository, filled
        first, *self.later = repository.json(MODULES, list)
        network.supported("first module", _kind(first), ["Transformer"])
        self.encoder = repository.within(first["path"])
        self._settings = repository.settings("config_sentence_transformers.json")
        prompts = self._settings.get("prompts") or {}
        self._prompt = prompts.get(self._settings.get("default_prompt_name")) or ""

    def tokenizing(self) -> Config:
        """The settings that overrule those of the encoder's tokenizer."""
        files = (f"sentence_{family}_config.json" for family in _ENCODER_SETTINGS)
        own: Config = next(map(self.encoder.json, filter(self.encoder.find, files)), {})
        limit = {"model_max_length": own["max_seq_length"]} if own.get("max_seq_length") else {}
        return {"prompt": self._prompt, "lowercase_first": own.get("do_lower_case"), **limit}

    def embed(self, x: KerasTensor) -> KerasTensor:
        """The embedding of each text, from its hidden states."""
        builders = {"Pooling": self._pooled, "Dense": self._dense, "Normalize": self._normalized}
        for number, module in enumerate(self.later, 1):
            kind = network.supported(f"module {number}", _kind(module), builders)
            if (kind == "Pooling") != (x.ndim == 3):
                raise ValueError(f"Its module {number} is {kind}, but only Pooling takes tokens.")
            folder = self._repository.within(module["path"])
            x = builders[kind](x, folder, f"module{number}_{kind.lower()}")
        kept = self._settings.get("truncate_dim")
        return x[:, :kept] if kept else x

    def _pooled(self, x: KerasTensor, folder: Repository, name: str) -> KerasTensor:
        config = folder.json("config.json")
        if self._prompt and not config.get("include_prompt", True):
            raise ValueError("Its pooling leaves out the default prompt, which is not supported.")
        flagged = [
            mode for key, mode in _POOLING_FLAGS.items() if config.get(f"pooling_mode_{key}")
        ]
        modes = config.get("pooling_mode") or flagged or "mean"
        vectors = [
            TokenPooling(network.supported("pooling", mode, POOLING_MODES), name=f"{name}_{mode}")(
                x
            )
            for mode in ([modes] if isinstance(modes, str) else modes)
        ]
        pooled: KerasTensor = layers.Concatenate(name=name)(vectors) if vectors[1:] else vectors[0]
        return pooled

    def _dense(self, x: KerasTensor, folder: Repository, name: str) -> KerasTensor:
        config = folder.json("config.json")
        function = config.get("activation_function", "Tanh").rpartition(".")[2]
        activation = _ACTIVATIONS[network.supported("activation", function, _ACTIVATIONS)]
        units = network.size(config, "out_features")
        with Tensors(folder, self._filled) as tensors:
            dense = layers.Dense(units, activation, config.get("bias", True), name=name)
            output = tensors.apply(dense, "linear", x)
            if config.get("use_residual"):
                if units != x.shape[-1]:
                    shortcut = layers.Dense(units, use_bias=False, name=f"{name}_shortcut")
                    x = tensors.apply(shortcut, "residual", x)
                output = layers.Add(name=f"{name}_add")([output, x])
            tensors.check_all_used()
        return output

    def _normalized(self, x: KerasTensor, folder: Repository, name: str) -> KerasTensor:
        normalized: KerasTensor = layers.UnitNormalization(name=name)(x)
        return normalized


def _kind(module: Config) -> str:
    """The name of a module's class, whose place in the library differs between releases."""
    path = str(module["type"])
    return path.rpartition(".")[2] if path.startswith("sentence_transformers.") else path
