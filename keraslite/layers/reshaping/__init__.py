"""Layers that rearrange their input."""

from keraslite.layers.reshaping.flatten import Flatten
