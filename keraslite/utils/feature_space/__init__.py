"""Encoding a table's columns as a model's input. Saved models name the classes listed here."""

from keraslite.utils.feature_space.features import Cross, Feature
from keraslite.utils.feature_space.missing import FeatureInput, Imputation
from keraslite.utils.feature_space.space import FeatureSpace
