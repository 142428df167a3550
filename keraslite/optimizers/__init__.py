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

from keraslite import serialization
from keraslite.optimizers import schedules as schedules
from keraslite.optimizers.adafactor import Adafactor as Adafactor
from keraslite.optimizers.adam import (
    Adam as Adam,
    Adamax as Adamax,
    AdamW as AdamW,
    Lamb as Lamb,
    Nadam as Nadam,
)
from keraslite.optimizers.adaptive import (
    Adadelta as Adadelta,
    Adagrad as Adagrad,
    RMSprop as RMSprop,
)
from keraslite.optimizers.loss_scaling import LossScaleOptimizer as LossScaleOptimizer
from keraslite.optimizers.momentum import SGD as SGD, Lion as Lion
from keraslite.optimizers.muon import Muon as Muon
from keraslite.optimizers.optimizer import Optimizer as Optimizer

get, serialize, deserialize = serialization.lookup_functions("optimizers")
