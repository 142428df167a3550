"""From sound to a picture of its frequencies."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keraslite import arguments, ops
from keraslite.backend.tensor import Tensor
from keraslite.layers.layer import Layer
from keraslite.layers.preprocessing.options import rechecked
from keraslite.layers.preprocessing.precision import as_output, working_dtype

_FRAME_OPTIONS = ("fft_length", "sequence_stride", "sequence_length", "window")
_BAND_OPTIONS = ("sampling_rate", "num_mel_bins", "min_freq", "max_freq")


@rechecked(*_FRAME_OPTIONS, *_BAND_OPTIONS, "top_db", "mag_exp", "min_power", "ref_power")
class MelSpectrogram(Layer):
    """The power of a signal over time, in bands that are evenly spaced in pitch.

    Signals (..., samples) give (..., num_mel_bins, frames). Frame `t` is centred on the sample
    `t * sequence_stride`, and the bands are triangles on HTK's mel scale.

    >>> MelSpectrogram(64, 16, num_mel_bins=8)(ops.ones((2, 160))).shape
    (2, 8, 11)

    Args:
        fft_length: The number of samples in each Fourier transform.
        sequence_stride: The number of samples from one frame to the next.
        sequence_length: The length of the window, at most `fft_length`, which is its default.
        window: "hann", "hamming", `sequence_length` weights, or None for no window.
        sampling_rate: The samples a second.
        num_mel_bins: The number of bands.
        min_freq: The lower edge of the first band, in hertz.
        max_freq: The upper edge of the last band, in hertz. By default, half the sampling rate.
        power_to_db: Whether to give decibels.
        top_db: How many decibels a value may lie below the largest one in the whole batch. Lower
            ones are raised to that. With None, no signal depends on the others of its batch.
        mag_exp: The exponent of the magnitudes: 1 for amplitude, 2 for power.
        min_power: The least power, which keeps the logarithm finite.
        ref_power: The power that is 0 decibels.
    """

    def __init__(
        self,
        fft_length: int = 2048,
        sequence_stride: int = 512,
        sequence_length: int | None = None,
        window: Any = "hann",
        sampling_rate: float = 16000,
        num_mel_bins: int = 128,
        min_freq: float = 20.0,
        max_freq: float | None = None,
        power_to_db: bool = True,
        top_db: float | None = 80.0,
        mag_exp: float = 2.0,
        min_power: float = 1e-10,
        ref_power: float = 1.0,
        **kwargs: Any,
    ) -> None:
        # Powers span more than half precision holds.
        super().__init__(**{"autocast": False, **kwargs})
        self.fft_length = arguments.integer("fft_length", fft_length, 2)
        self.sequence_stride = arguments.integer("sequence_stride", sequence_stride)
        self.sequence_length = arguments.integer("sequence_length", sequence_length or fft_length)
        if self.sequence_length > self.fft_length:
            raise ValueError(
                f"`fft_length` ({fft_length}) must be at least `sequence_length` "
                f"({sequence_length})."
            )
        is_name = isinstance(window, str)
        self.window = arguments.one_of("window", window, ("hann", "hamming")) if is_name else window
        arguments.number("sampling_rate", sampling_rate, 1)
        self.sampling_rate = sampling_rate
        self.num_mel_bins = arguments.integer("num_mel_bins", num_mel_bins)
        self.min_freq = arguments.number("min_freq", min_freq, 0)
        self.max_freq = arguments.number("max_freq", max_freq or sampling_rate // 2)
        if self.max_freq <= self.min_freq:
            raise ValueError(f"`max_freq` ({self.max_freq}) must exceed `min_freq` ({min_freq}).")
        self.power_to_db = power_to_db
        self.top_db = None if top_db is None else arguments.number("top_db", top_db, 0)
        self.mag_exp = arguments.number("mag_exp", mag_exp, 0)
        self.min_power = arguments.number("min_power", min_power, float(np.finfo("f").tiny))
        self.ref_power = arguments.number("ref_power", ref_power)

    def call(self, inputs: Any) -> Tensor:
        signals = ops.cast(inputs, working_dtype(self.compute_dtype))
        real, imaginary = ops.stft(
            signals, self.sequence_length, self.sequence_stride, self.fft_length, self.window
        )
        power = real * real + imaginary * imaginary
        if self.mag_exp != 2:
            # At silence the slope of a root is infinite, so the root is taken of 1 there.
            heard = power > 0
            power = ops.where(heard, ops.where(heard, power, 1) ** (self.mag_exp / 2), 0)
        bands = ops.matmul(power, ops.cast(_band_weights(self), power.dtype))
        if self.power_to_db:
            # `ops.log10` computes in float64, which takes several times as long.
            reference = math.log(max(abs(self.ref_power), self.min_power))
            bands = (ops.log(ops.maximum(bands, self.min_power)) - reference) * (10 / math.log(10))
            if self.top_db is not None:
                bands = ops.maximum(bands, ops.max(bands) - self.top_db)
        return as_output(ops.swapaxes(bands, -1, -2), self.compute_dtype)


def _mels(hertz: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(1127 * np.log1p(hertz / 700))


def _band_weights(layer: MelSpectrogram) -> NDArray[np.float64]:
    """For each frequency of the transform, its weight in each band."""
    pitches = _mels(np.linspace(0, layer.sampling_rate / 2, layer.fft_length // 2 + 1))
    low, high = _mels(np.array([layer.min_freq, layer.max_freq]))
    edges, spacing = np.linspace(low, high, layer.num_mel_bins + 2, retstep=True)
    return np.asarray(np.maximum(0, 1 - abs(pitches[:, None] - edges[1:-1]) / spacing))
