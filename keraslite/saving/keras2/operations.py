"""TensorFlow functions that Keras 2 wrapped as layers, where one of `keraslite.ops` is the same."""

from typing import Any

from keraslite import ops
from keraslite.saving.keras2.layers import safe_name, unsupported
from keraslite.serialization import register_keras_serializable, serialize_keras_object
from keraslite.serialization.writing import entries

MODULE = "keras.src.ops.numpy"
WRAPPERS = ("TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer")

# Keras 3's class: TensorFlow's names for the function and its kernel, and its further arguments.
_OPERATIONS = {
    "Add": ("add add_v2 AddV2 Add", "y"),
    "Subtract": ("subtract Sub", "y"),
    "Multiply": ("multiply Mul", "y"),
    "Divide": ("truediv divide realdiv RealDiv", "y"),
    "Maximum": ("maximum Maximum", "y"),
    "Minimum": ("minimum Minimum", "y"),
    "Power": ("pow Pow", "y"),
    "Equal": ("equal eq", "y"),
    "NotEqual": ("not_equal ne", "y"),
    "Greater": ("greater", "y"),
    "Less": ("less", "y"),
    "Matmul": ("matmul", "b"),
    "Absolute": ("abs Abs", ""),
    "Negative": ("negative Neg", ""),
    "Exp": ("exp Exp", ""),
    "Log": ("log Log", ""),
    "Sqrt": ("sqrt Sqrt", ""),
    "Square": ("square Square", ""),
    "Sin": ("sin Sin", ""),
    "Cos": ("cos Cos", ""),
    "Tanh": ("tanh Tanh", ""),
    "Sigmoid": ("sigmoid Sigmoid", ""),
    "Relu": ("relu Relu", ""),
    "Relu6": ("relu6 Relu6", ""),
    "Silu": ("silu swish", ""),
    "Softplus": ("softplus Softplus", ""),
    "Softmax": ("softmax Softmax", "axis"),
    "Sum": ("reduce_sum Sum", "axis keepdims"),
    "Mean": ("reduce_mean Mean", "axis keepdims"),
    "Max": ("reduce_max Max", "axis keepdims"),
    "Min": ("reduce_min Min", "axis keepdims"),
    "Reshape": ("reshape Reshape", "shape"),
    "Transpose": ("transpose Transpose", "perm"),
    "ExpandDims": ("expand_dims ExpandDims", "axis"),
    "Squeeze": ("squeeze", "axis"),
    "Concatenate": ("concat ConcatV2", "axis"),
    "Stack": ("stack", "axis"),
    "Clip": ("clip_by_value", "clip_value_min clip_value_max"),
    "Cast": ("cast", "dtype"),
    "ConvertToTensor": ("convert_to_tensor", "dtype"),
    "BinaryCrossentropy": ("binary_crossentropy", "output from_logits"),
    "SquaredDifference": ("squared_difference SquaredDifference", "y"),
    "GetItem": ("getitem", "slice_spec"),
}
_BY_NAME = {name: kind for kind, (names, _) in _OPERATIONS.items() for name in names.split()}
# These go to the call. The other arguments are part of the operation's config.
_OPERANDS = ("y", "b", "output", "slice_spec")
_RENAMED = {
    "shape": "newshape",
    "perm": "axes",
    "clip_value_min": "x_min",
    "clip_value_max": "x_max",
}


@register_keras_serializable("keraslite")
def squared_difference(x: Any, y: Any) -> Any:
    """What Keras 2's `mean_squared_error` is made of. Keras 3 has no op for it."""
    return ops.square(ops.subtract(x, y))


def modernized(entry: dict[str, Any], first: Any, keywords: dict[str, Any]) -> dict[str, Any]:
    """The graph node of a wrapped function, given its one call."""
    config = entry["config"]
    function = config["node_def"]["op"] if "node_def" in config else config["function"]
    kind = _BY_NAME.get(function.rpartition(".")[2])
    if kind is None or function.startswith(("sparse.", "ragged.", "image.", "experimental.")):
        raise unsupported(entry, f"the TensorFlow function `{function}`")
    parameters = _OPERATIONS[kind][1].split()
    if "node_def" in config:
        first, keywords = _kernel_arguments(config, first, kind, parameters)
    elif isinstance(first, list) and kind not in ("Concatenate", "Stack") and any(entries(first)):
        [first] = first
    given = {key: value for key, value in keywords.items() if key != "name" and value is not None}
    for key, value in given.items():
        if key not in parameters and value is not False:
            raise unsupported(entry, f"`{function}` with `{key}={value!r}`")
        if key not in _OPERANDS and any(entries(value)):
            raise unsupported(entry, f"`{function}` with a computed `{key}`")
    if kind == "GetItem":
        given["slice_spec"] = _index(keywords["slice_spec"])
    settings = {
        _RENAMED.get(k, k): given[k] for k in parameters if k in given and k not in _OPERANDS
    }
    operands = [given[key] for key in parameters if key in _OPERANDS]
    module = MODULE
    if kind == "SquaredDifference":
        module, kind = "keraslite.ops", "Function"
        settings = {"function": serialize_keras_object(squared_difference)}
    return {
        "module": module,
        "class_name": kind,
        "config": {"name": safe_name(entry["name"])} | settings,
        "inbound_nodes": [{"args": [first, *operands], "kwargs": {}}],
    }


def _kernel_arguments(
    config: dict[str, Any], tensors: list[Any], kind: str, parameters: list[str]
) -> tuple[Any, dict[str, Any]]:
    """A kernel takes its arguments by position, and keeps the constant ones apart."""
    inputs = list(tensors)
    for position in sorted(config["constants"], key=int):
        inputs.insert(int(position), config["constants"][position])
    if kind == "Concatenate":
        inputs = [inputs[:-1], inputs[-1]]
    keywords = dict(zip(parameters, inputs[1:], strict=False))
    if "keepdims" in parameters:
        keywords["keepdims"] = config["node_def"]["attr"].get("keep_dims", {}).get("b", False)
    return inputs[0], keywords


def _index(index: Any) -> Any:
    if isinstance(index, list):
        return tuple(map(_index, index))
    if isinstance(index, dict) and "start" in index:
        return {"class_name": "__slice__", "config": index}
    return index
