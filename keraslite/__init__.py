"""Keras-style deep learning on NumPy or JAX, with one seed giving one run on both."""

from typing import TYPE_CHECKING

from keraslite import backend as backend, ops as ops, public
from keraslite.backend.compilation import jit as jit
from keraslite.backend.gradients import value_and_grad as value_and_grad
from keraslite.backend.tensor import Tensor as Tensor
from keraslite.backend.variables import Variable as Variable
from keraslite.symbolic import KerasTensor as KerasTensor

if TYPE_CHECKING:  # These load when first used.
    from keraslite import (
        activations as activations,
        applications as applications,
        callbacks as callbacks,
        config as config,
        constraints as constraints,
        data as data,
        datasets as datasets,
        distribution as distribution,
        initializers as initializers,
        layers as layers,
        losses as losses,
        metrics as metrics,
        mixed_precision as mixed_precision,
        models as models,
        optimizers as optimizers,
        preprocessing as preprocessing,
        pretrained as pretrained,
        random as random,
        regularizers as regularizers,
        saving as saving,
        tree as tree,
        utils as utils,
        wrappers as wrappers,
    )
    from keraslite.initializers import Initializer as Initializer
    from keraslite.layers import (
        Input as Input,
        InputSpec as InputSpec,
        Layer as Layer,
        remat as remat,
    )
    from keraslite.losses import Loss as Loss
    from keraslite.metrics import Metric as Metric
    from keraslite.mixed_precision import DTypePolicy as DTypePolicy
    from keraslite.models import Model as Model, Sequential as Sequential
    from keraslite.optimizers import Optimizer as Optimizer
    from keraslite.regularizers import Regularizer as Regularizer

__version__ = "0.1.0"


def version() -> str:
    """keraslite's version."""
    return __version__


# A Variable takes an initializer's name, which must not make every import load the initializers.
backend.operators.OPERATIONS["get_initializer"] = public.get_initializer
public.adopt_loaded(__name__)
