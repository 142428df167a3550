"""Optimizers: rules that change variables by their gradients."""

from keraslite.optimizers import schedules
from keraslite.optimizers.adafactor import Adafactor
from keraslite.optimizers.adam import Adam, Adamax, AdamW, Lamb, Nadam
from keraslite.optimizers.adaptive import Adadelta, Adagrad, RMSprop
from keraslite.optimizers.loss_scaling import LossScaleOptimizer
from keraslite.optimizers.momentum import SGD, Lion
from keraslite.optimizers.muon import Muon
from keraslite.optimizers.optimizer import Optimizer
from keraslite.serialization import lookup_functions

get, serialize, deserialize = lookup_functions("optimizers")
