"""Keras-style deep learning on NumPy or JAX, with one seed giving one run on both."""

from typing import TYPE_CHECKING

from keraslite import backend, ops, public
from keraslite.backend.compilation import jit
from keraslite.backend.gradients import value_and_grad
from keraslite.backend.tensor import Tensor
from keraslite.backend.variables import Variable
from keraslite.symbolic import KerasTensor

if TYPE_CHECKING:  # These load when first used.
    from keraslite import (
        activations,
        applications,
        callbacks,
        config,
        constraints,
        data,
        datasets,
        distribution,
        initializers,
        layers,
        losses,
        metrics,
        mixed_precision,
        models,
        optimizers,
        preprocessing,
        pretrained,
        random,
        regularizers,
        saving,
        tree,
        utils,
        wrappers,
    )
    from keraslite.initializers import Initializer
    from keraslite.layers import Input, InputSpec, Layer, remat
    from keraslite.losses import Loss
    from keraslite.metrics import Metric
    from keraslite.mixed_precision import DTypePolicy
    from keraslite.models import Model, Sequential
    from keraslite.optimizers import Optimizer
    from keraslite.regularizers import Regularizer

__version__ = "0.1.0"


def version() -> str:
    """keraslite's version."""
    return __version__


# A Variable takes an initializer's name, which must not make every import load the initializers.
backend.operators.OPERATIONS["get_initializer"] = public.get_initializer
public.adopt_loaded(__name__)
