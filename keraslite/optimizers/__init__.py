"""Optimizers: rules that change variables by their gradients.

Common arguments:
    grads: A gradient, or None, for each variable.
    gradient: The gradient of `variable`, after clipping.
    variable: The Variable to change.
    variables, var_list, trainable_variables: The Variables that are trained.
    loss: The scalar that is minimised.
    value: An array of the variable's shape.
    beta_1: The share of the mean of gradients that each step keeps.
    beta_2: The share of the mean of squared gradients that each step keeps.
    epsilon: A small number that keeps the division finite.
    rho: The share of the running means that each step keeps.
"""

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
