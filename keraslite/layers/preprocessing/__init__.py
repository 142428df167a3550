"""Layers that turn raw text, categories, numbers and images into model inputs."""

from keraslite.layers.preprocessing.normalization import Normalization, Rescaling
