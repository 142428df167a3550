"""Layers that rearrange, pad, crop or enlarge their input."""

from keraslite.layers.reshaping.borders import (
    Cropping1D,
    Cropping2D,
    Cropping3D,
    ZeroPadding1D,
    ZeroPadding2D,
    ZeroPadding3D,
)
from keraslite.layers.reshaping.rearranging import Flatten, Permute, RepeatVector, Reshape
from keraslite.layers.reshaping.upsampling import UpSampling1D, UpSampling2D, UpSampling3D
