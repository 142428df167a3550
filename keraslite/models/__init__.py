"""Models."""

from keraslite.models.cloning import clone_model as clone_model
from keraslite.models.ensemble import Ensemble as Ensemble
from keraslite.models.model import Functional as Functional, Model as Model
from keraslite.models.sequential import Sequential as Sequential
from keraslite.saving.api import (
    load_model as load_model,
    model_from_json as model_from_json,
    save_model as save_model,
)
