"""The public function of each application, with its signature and its `help()`."""

import inspect
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from keraslite.applications.network import Network
from keraslite.models import Model

P = ParamSpec("P")
N = TypeVar("N", bound=Network)

_ARGUMENTS = {
    "include_top": "Whether to end with the classifier, or else with the last feature map.",
    "weights": (
        '"imagenet" for Keras\'s published weights, which are downloaded once; None for\n'
        "        random ones; or the path of a `.weights.h5`, `.keras` or Keras 2 `.h5` file."
    ),
    "input_tensor": "A symbolic batch of images to build on. It overrides `input_shape`.",
    "input_shape": (
        "The shape of one image, at least {min_side} pixels a side, with None for a side\n"
        "        that varies. The ImageNet weights were trained on {side} by {side} RGB images."
    ),
    "pooling": 'Without the classifier, "avg" or "max" gives one vector for each image.',
    "classes": "The number of the classifier's outputs. With ImageNet weights it is 1000.",
    "classifier_activation": "The classifier's activation, or None for logits.",
    "include_preprocessing": "Whether the model scales pixels of 0 to 255 itself.",
    "alpha": "The factor by which the number of channels in each layer is multiplied.",
    "depth_multiplier": "The number of depthwise filters for each channel.",
    "dropout": "The dropout rate in the classifier.",
    "dropout_rate": "The dropout rate in the classifier.",
    "minimalistic": "Whether to use only 3 by 3 kernels and ReLU, with no squeeze-and-excite.",
    "name": "The model's name.",
}


def application(
    title: str, builder: Callable[Concatenate[N, P], Model], network: N, module: str | None = None
) -> Callable[P, Model]:
    """`builder` with `network` as its first argument, as a function called `title`.

    Its docstring is that of the network's class, followed by the arguments that `builder` takes.
    It belongs to `module`, by default that of the network's class.
    """

    def function(*args: P.args, **kwargs: P.kwargs) -> Model:
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{title}() {error}") from None
        return builder(network, *args, **kwargs)

    parameters = [
        each.replace(default=network.name or None) if each.name == "name" else each
        for each in list(inspect.signature(builder).parameters.values())[1:]
    ]
    signature = inspect.Signature(parameters, return_annotation=Model)
    described = "\n".join(f"    {each.name}: {_ARGUMENTS[each.name]}" for each in parameters)
    described = described.format(side=network.side, min_side=network.min_side)
    function.__doc__ = f"{title}: {inspect.getdoc(type(network))}\n\nArgs:\n{described}"
    function.__name__ = function.__qualname__ = title
    function.__module__ = module or type(network).__module__
    vars(function)["__signature__"] = signature
    return function
