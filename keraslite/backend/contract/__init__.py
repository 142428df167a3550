"""Everything a backend may import: the abstract class, the shape rules and the random bits."""

from keraslite.backend.contract import bits, shapes
from keraslite.backend.contract.base import ESCAPED, Array, Arrays, Backend, Body
from keraslite.backend.contract.inference import InferenceLimits
from keraslite.backend.contract.shapes import PRIMITIVES, DType, Shape, Spec, is_float
