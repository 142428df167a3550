"""Keras 2's layers and initializers: their former names, arguments and defaults."""

from typing import Any

from keraslite import ops
from keraslite.saving.guards import ModelFileError
from keraslite.serialization import register_keras_serializable, registry
from keraslite.serialization.reading import KERAS_PACKAGES

_CUDNN = {"activation": "tanh", "recurrent_activation": "sigmoid"}
# A former class: the present one, and the arguments that make it the same.
_CLASSES: dict[str, tuple[str, dict[str, Any]]] = {
    "CuDNNLSTM": ("LSTM", _CUDNN),
    "CuDNNGRU": ("GRU", _CUDNN | {"reset_after": True}),
    "BatchNormalizationV1": ("BatchNormalization", {}),
    "BatchNormalizationV2": ("BatchNormalization", {}),
    "SyncBatchNormalization": ("BatchNormalization", {}),
    "ThresholdedReLU": ("ReLU", {}),
    "Deconvolution2D": ("Conv2DTranspose", {}),
    "AtrousConvolution1D": ("Conv1D", {}),
    "AtrousConvolution2D": ("Conv2D", {}),
    **{f"Convolution{n}D": (f"Conv{n}D", {}) for n in (1, 2, 3)},
}
_MERGE_MODES = {
    "sum": ("Add", {}),
    "mul": ("Multiply", {}),
    "ave": ("Average", {}),
    "max": ("Maximum", {}),
    "concat": ("Concatenate", {"concat_axis": "axis"}),
    "dot": ("Dot", {"dot_axes": "axes"}),
}
_RENAMED = {
    "LeakyReLU": {"alpha": "negative_slope"},
    "ReLU": {"theta": "threshold"},
    "InputLayer": {"batch_input_shape": "batch_shape", "input_dtype": "dtype"},
}
# What a config meant by leaving an argument out, where the default has changed since.
_FORMER_DEFAULTS: dict[str, dict[str, Any]] = {
    "GRU": {"reset_after": False},
    "GRUCell": {"reset_after": False},
    "Flatten": {"data_format": "channels_last"},
}
_KERNEL = ("kernel_initializer", "kernel_regularizer", "kernel_constraint")
# Arguments that never changed a result, by how the class's name starts.
_WITHOUT_EFFECT = {
    "": ("batch_input_shape", "input_dtype", "implementation", "enable_caching_device"),
    "Embedding": ("input_length",),
    "BatchNormalization": ("fused", "renorm_clipping", "renorm_momentum"),
    "MultiHeadAttention": ("query_shape", "key_shape", "value_shape"),
    "DepthwiseConv": (*_KERNEL, "filters"),
    "SeparableConv": _KERNEL,
    "SpatialDropout": ("noise_shape",),
    "LSTM": ("input_dim", "input_length"),
    "GRU": ("input_dim", "input_length"),
    "SimpleRNN": ("input_dim", "input_length"),
}
# Arguments that are gone, and so must have the one value at which they did nothing.
_ONLY_NEUTRAL: dict[str, dict[str, Any]] = {
    "": {"time_major": False, "num_constants": 0, "causal": False},
    "BatchNormalization": {"renorm": False, "virtual_batch_size": None, "adjustment": None},
    "Embedding": {"sparse": False},
    "DepthwiseConv": {"groups": 1},
    "SeparableConv": {"groups": 1},
    **{f"Conv{n}DTranspose": {"groups": 1} for n in (1, 2, 3)},
}
_RECURRENT = ("RNN", "SimpleRNN", "LSTM", "GRU", "Bidirectional")


@register_keras_serializable("keraslite")
def keras2_hard_sigmoid(x: Any) -> Any:
    """0.2 x + 0.5, clipped to [0, 1]. Keras 3's slope is 1/6."""
    return ops.clip(x * 0.2 + 0.5, 0, 1)


_ACTIVATIONS = {"hard_sigmoid": "keraslite>keras2_hard_sigmoid", "softmax_v2": "softmax"}


def safe_name(name: Any) -> Any:
    """Keras 2 allowed slashes in names, as in DenseNet's `conv1/conv`."""
    return name and name.replace("/", "_")


def unsupported(entry: dict[str, Any], feature: str) -> ModelFileError:
    name = entry.get("name") or entry["config"].get("name")
    return ModelFileError(
        f"Layer {name!r} ({entry['class_name']}) uses {feature}, which keraslite cannot import "
        "from Keras 2."
    )


def modernized(entry: dict[str, Any], old_resizing: bool) -> dict[str, Any]:
    """The Keras 3 config of one layer or initializer, whose inner objects are already done."""
    kind, config = entry["class_name"], dict(entry["config"])
    is_layer = "name" in config
    if is_layer:
        config["name"] = safe_name(config["name"])
    for key, value in config.items():
        if key.endswith("activation") and isinstance(value, str):
            config[key] = value if _is_custom(value) else _ACTIVATIONS.get(value, value)
    package = str(entry.get("module", "keras")).partition(".")[0]
    if package not in KERAS_PACKAGES or _is_custom(kind):
        config.pop("batch_input_shape", None)
        return entry | {"config": config}
    if kind == "Merge":
        kind, config = _merge(entry, config)
    kind, implied = _CLASSES.get(kind, (kind, {}))
    config = {_RENAMED.get(kind, {}).get(key, key): value for key, value in config.items()}
    config = _FORMER_DEFAULTS.get(kind, {}) | config | implied
    _drop_former_arguments(entry, kind, config)
    _fix_values(kind, config, is_layer)
    if old_resizing and config.get("interpolation") == "bilinear" and kind == "UpSampling2D":
        raise unsupported(entry, "TensorFlow 1's bilinear `interpolation`")
    # The one name that a layer and an initializer share.
    module = "keras.initializers" if kind == "Identity" and not is_layer else "keras"
    return {"module": module, "class_name": kind, "config": config}


def _is_custom(name: str) -> bool:
    return registry.get_registered_object(name) is not None


def _merge(entry: dict[str, Any], config: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Keras 1's `Merge`, which lived on until Keras 2.1."""
    if "layers" in config or str(config["mode"]) not in _MERGE_MODES:
        raise unsupported(entry, "branches, a function or a `mode` without a plain counterpart")
    kind, renamed = _MERGE_MODES[config["mode"]]
    return kind, {"name": config["name"]} | {new: config[old] for old, new in renamed.items()}


def _drop_former_arguments(entry: dict[str, Any], kind: str, config: dict[str, Any]) -> None:
    for start in filter(kind.startswith, _WITHOUT_EFFECT):
        for key in _WITHOUT_EFFECT[start]:
            config.pop(key, None)
    for start in filter(kind.startswith, _ONLY_NEUTRAL):
        for key, neutral in _ONLY_NEUTRAL[start].items():
            if (value := config.pop(key, None)) not in (neutral, None):
                raise unsupported(entry, f"`{key}={value!r}`")


def _fix_values(kind: str, config: dict[str, Any], is_layer: bool) -> None:
    dtype = config.get("dtype")
    # Until Keras 2.3 a layer's dtype was that of its input; initializers had one for a while.
    of_input = kind != "InputLayer" and isinstance(dtype, str) and "float" not in dtype
    if of_input or not is_layer:
        config.pop("dtype", None)
    if kind == "BatchNormalization" and isinstance(config.get("axis"), list):
        config["axis"] = config["axis"][0] if len(config["axis"]) == 1 else config["axis"]
    elif kind == "VarianceScaling" and config.get("distribution") == "normal":
        config["distribution"] = "truncated_normal"
    elif kind == "Lambda":
        _fix_lambda(config)


def _fix_lambda(config: dict[str, Any]) -> None:
    for key in ("function", "output_shape", "mask"):
        form = config.pop(f"{key}_type", "raw")
        config.pop("module" if key == "function" else f"{key}_module", None)
        if form == "lambda":
            config[key] = {"class_name": "__lambda__", "config": {}}
        elif form == "function":
            config[key] = {"module": None, "class_name": "function", "config": config[key]}


def modernized_call(layer: dict[str, Any], inputs: Any, keywords: dict[str, Any]) -> dict[str, Any]:
    """One call of a layer. Keras 2 listed even a lone input, and recurrent states after it."""
    if isinstance(inputs, list) and len(inputs) > 1 and layer["class_name"] in _RECURRENT:
        inputs, keywords = inputs[0], keywords | {"initial_state": inputs[1:]}
        if keywords.get("constants") is None:
            keywords.pop("constants", None)
    elif isinstance(inputs, list) and len(inputs) == 1:
        inputs = inputs[0]
    return {"args": [inputs], "kwargs": keywords}
