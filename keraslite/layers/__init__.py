"""Layers."""

from keraslite.layers.attention import *
from keraslite.layers.configs import deserialize, serialize
from keraslite.layers.convolutional import *
from keraslite.layers.core import *
from keraslite.layers.input import Input, InputLayer
from keraslite.layers.input_spec import InputSpec
from keraslite.layers.layer import Layer
from keraslite.layers.normalization import *
from keraslite.layers.preprocessing import *
from keraslite.layers.recomputing import Remat, remat
from keraslite.layers.recurrent import *
from keraslite.layers.regularization import *
from keraslite.layers.reshaping import *
