"""Writes a recorded program as an ONNX file, and runs such a file in ONNX Runtime."""

from keraslite_onnx.runtime import load
from keraslite_onnx.writing import write
