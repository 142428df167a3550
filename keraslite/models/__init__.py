"""Models."""

from keraslite.models.model import Functional, Model
from keraslite.models.sequential import Sequential
