"""Models."""

from keraslite.models.cloning import clone_model
from keraslite.models.ensemble import Ensemble
from keraslite.models.model import Functional, Model
from keraslite.models.sequential import Sequential
from keraslite.saving.api import load_model, model_from_json, save_model
