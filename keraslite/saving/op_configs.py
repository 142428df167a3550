"""Nodes of `keraslite.ops` as Keras writes them: an instance of an op class, and a call of it."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from keraslite import activations
from keraslite.backend import dtypes
from keraslite.backend.operators import OPERATIONS
from keraslite.backend.tensor import is_array
from keraslite.ops import lazy
from keraslite.symbolic import Node, Operation, op_class_name, symbolic_leaves

# Keras passes the parameters with these names to the call, and the others to the constructor.
_OPERANDS = """x x1 x2 xs inputs images variable condition target output indices start_indices key
    kernel depthwise_kernel pointwise_kernel constant_values operands a targets predictions b
    values updates data segment_ids weights""".split()  # noqa: SIM905
_OWN_OPERANDS = {
    "full": ["fill_value"],
    "full_like": ["fill_value"],
    "linspace": ["start", "stop"],
    "batch_normalization": ["mean", "variance", "offset", "scale"],
    "affine_transform": ["transform"],
    "ctc_decode": ["sequence_lengths"],
    "ctc_loss": ["target_length", "output_length"],
    "digitize": ["bins"],
    "dot_product_attention": ["query", "value", "bias", "mask", "scale"],
    "isclose": ["rtol", "atol"],
    "layer_normalization": ["gamma", "beta"],
    "map_coordinates": ["coordinates"],
    "quantile": ["q"],
    "rearrange": ["tensor", "pattern"],
    "rms_normalization": ["scale"],
    "rot90": ["array"],
    "searchsorted": ["sorted_sequence"],
    "select": ["condlist", "choicelist", "default"],
    "ssim": ["image1", "image2"],
}
# The module of each op class that is not in `keras.src.ops.numpy`.
_MODULES = {
    "core": "cast scatter scatter_update slice slice_update stop_gradient unstack",
    "image": """affine_transform crop_images extract_patches gaussian_blur hsv_to_rgb
        map_coordinates pad_images resize rgb_to_grayscale rgb_to_hsv ssim""",
    "einops": "rearrange",
    "linalg": "cholesky det eigh inv lstsq norm qr solve solve_triangular svd",
    "math": """erf erfinv extract_sequences fft fft2 ifft2 in_top_k irfft logsumexp rfft rsqrt
        segment_max segment_sum stft top_k""",
    "nn": """average_pool batch_normalization binary_crossentropy categorical_crossentropy celu
        conv conv_transpose depthwise_conv elu gelu glu hard_sigmoid hard_silu hard_tanh leaky_relu
        log_sigmoid log_softmax max_pool moments normalize one_hot relu relu6 selu separable_conv
        sigmoid silu softmax softplus softsign sparse_categorical_crossentropy ctc_decode ctc_loss
        depth_to_space dot_product_attention layer_normalization multi_hot psnr rms_normalization
        space_to_depth""",
}
# The classes whose names Keras does not spell as `op_class_name` does.
_CLASS_NAMES = {
    **{name: name.upper() for name in "fft fft2 ifft2 irfft psnr rfft ssim stft svd".split()},  # noqa: SIM905
    "allclose": "AllClose",
    "ctc_decode": "CTCDecode",
    "ctc_loss": "CTCLoss",
    "hsv_to_rgb": "HSVToRGB",
    "isin": "IsIn",
    "layer_normalization": "LayerNorm",
    "rgb_to_grayscale": "RGBToGrayscale",
    "rgb_to_hsv": "RGBToHSV",
    "rms_normalization": "RMSNorm",
    "searchsorted": "SearchSorted",
}
# Classes that some release of Keras writes for an op that has another name here.
_ALIASES = {
    "Abs": "absolute",
    "Amax": "max",
    "Amin": "min",
    "ConvertToTensor": "array",
    "TrueDivide": "divide",
}
_OWN_MODULE = "keraslite.ops"


def _class_name(op: str) -> str:
    return _CLASS_NAMES.get(op) or op_class_name(op)


def _operands(function: Callable[..., Any]) -> list[str]:
    names = [*_OPERANDS, *_OWN_OPERANDS.get(function.__name__, ())]
    return [name for name in inspect.signature(function).parameters if name in names]


def _locate(function: Callable[..., Any]) -> tuple[str, str] | None:
    """The module and class of a built-in op."""
    if function is activations.relu:
        return "keras.src.activations.activations", "ReLU"
    if OPERATIONS.get(name := function.__name__) is not function:
        return None
    module = next((key for key, names in _MODULES.items() if name in names.split()), "numpy")
    return f"keras.src.ops.{module}", _class_name(name)


def describe(node: Node, name: str) -> dict[str, Any]:
    """The op's entry in a config, and in it its call, with no value serialized yet."""
    function = node.operation.function
    if (location := _locate(function)) is None:
        location, args, kwargs = (_OWN_MODULE, "Function"), list(node.args), node.kwargs
        settings = {"function": function}
    else:
        args, kwargs, settings = _split_arguments(node)
    return {
        "module": location[0],
        "class_name": location[1],
        "config": {"name": name, **settings},
        "registered_name": location[1],
        "name": name,
        "inbound_nodes": [{"args": args, "kwargs": kwargs}],
    }


def _split_arguments(node: Node) -> tuple[list[Any], dict[str, Any], dict[str, Any]]:
    """The call's arguments by position and by name, and the constructor's."""
    function = node.operation.function
    bound = inspect.signature(function).bind(*node.args, **node.kwargs)
    bound.apply_defaults()
    settings = dict(bound.arguments)
    args = [settings.pop(operand) for operand in _operands(function)]
    if function.__name__ == "einsum":
        args, settings = list(args[0]), {"subscripts": settings["subscripts"]}
    elif function.__name__ == "get_item" and isinstance(args[1], list):
        args[1] = [args[1]]  # A list is read as a tuple, with an index for each axis.
    if (count := settings.pop("num_tokens", None)) and settings["num_classes"] is None:
        settings["num_classes"] = count
    if settings.get("dtype") is not None:
        settings["dtype"] = dtypes.standardize_dtype(settings["dtype"])
    kwargs = {key: settings.pop(key) for key in list(settings) if symbolic_leaves(settings[key])}
    kwargs |= settings.pop("axes_lengths", {})
    return args, kwargs, {key: _plain(value) for key, value in settings.items()}


def _plain(value: Any) -> Any:
    return np.asarray(value).tolist() if is_array(value) or isinstance(value, range) else value


def is_op(entry: dict[str, Any]) -> bool:
    prefixes = ("keras.src.ops.", "keras.src.activations.", _OWN_MODULE)
    return str(entry.get("module")).startswith(prefixes)


def revive(entry: dict[str, Any], settings: dict[str, Any]) -> Callable[..., Any]:
    """A function that calls the op which `entry` describes, given what Keras would pass."""
    class_name, name = entry["class_name"], entry["name"]
    if entry["module"] == _OWN_MODULE:
        return Operation(settings["function"], name)
    lazy.load_all()
    built_in = {_class_name(key): function for key, function in OPERATIONS.items()}
    built_in |= {alias: OPERATIONS[key] for alias, key in _ALIASES.items()}
    # As one node, since a graph's depths decide the order of its weights.
    built_in["ReLU"] = activations.relu
    if class_name not in built_in:
        raise ValueError(f"The model uses Keras's op {class_name!r}, which keraslite lacks.")
    function = built_in[class_name]
    known = inspect.signature(function).parameters
    # Keras also writes its own switches, such as `sparse`. One that is on is refused by name.
    settings = {k: v for k, v in settings.items() if k != "name" and (k in known or v)}
    return functools.partial(_call, function, name, settings)


def _call(function: Any, name: str, settings: dict[str, Any], /, *args: Any, **kwargs: Any) -> Any:
    op, given = Operation(function, name), settings | kwargs
    if function.__name__ == "einsum":
        return op(given.pop("subscripts"), *args, **given)
    given |= dict(zip(_operands(function)[: len(args)], args, strict=True))
    if function.__name__ == "get_item" and isinstance(given["key"], list):
        given["key"] = tuple(given["key"])
    bound = inspect.signature(function).bind(**given)
    return op(*bound.args, **bound.kwargs)
