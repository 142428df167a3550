"""Encoding a table's columns as a model's input. Saved models name the classes listed here."""

from keraslite.utils.feature_space.features import Cross as Cross, Feature as Feature
from keraslite.utils.feature_space.missing import (
    FeatureInput as FeatureInput,
    Imputation as Imputation,
)
from keraslite.utils.feature_space.space import FeatureSpace as FeatureSpace
