"""Layers.

Common arguments:
    inputs: The tensor to compute on.
    input_shape: The shape of the input, batch axis included, with None for sizes that may vary.
    training: Whether to behave as in training. By default, as the enclosing call does.
    mask: Booleans that are true for the real steps of the input. By default, the mask that it
        carries.
    seed: An integer that fixes the layer's random draws. By default they follow the global seed.
    data_format: "channels_last" or "channels_first". By default, `config.image_data_format()`.
    activation: The function that is applied to the output, or its name. None applies none.
    use_bias: Whether to add a learned bias.
    kernel_initializer: What makes the kernel's first value: an initializer or its name.
    bias_initializer: What makes the bias's first value.
    kernel_regularizer: A penalty on the kernel, which is added to the loss.
    bias_regularizer: A penalty on the bias.
    kernel_constraint: A function that is applied to the kernel after each update.
    bias_constraint: A function that is applied to the bias after each update.
    lora_rank: If given, the main weight is frozen and an update of this rank trains in its place.
        See `enable_lora`.
    lora_alpha: The update is scaled by `lora_alpha / lora_rank`. By default the scale is 1.
    quantization_config: Not supported.
    dir_path: The layer's own folder within a saved model, for what is neither config nor weights.
"""

from keraslite.layers.attention import *
from keraslite.layers.configs import deserialize as deserialize, serialize as serialize
from keraslite.layers.convolutional import *
from keraslite.layers.core import *
from keraslite.layers.input import Input as Input, InputLayer as InputLayer
from keraslite.layers.input_spec import InputSpec as InputSpec
from keraslite.layers.layer import Layer as Layer
from keraslite.layers.normalization import *
from keraslite.layers.preprocessing import *
from keraslite.layers.recomputing import Remat as Remat, remat as remat
from keraslite.layers.recurrent import *
from keraslite.layers.regularization import *
from keraslite.layers.reshaping import *
