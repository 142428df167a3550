"""The NumPy backend: a small compiler that traces, differentiates and replays with `out=` calls."""

from keraslite_numpy.backend import NumpyBackend as NumpyBackend
