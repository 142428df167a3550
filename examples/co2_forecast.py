"""An LSTM that forecasts next month's CO2 at Mauna Loa from the last two years.

The series is by Pieter Tans (NOAA) and Ralph Keeling (Scripps): github.com/datasets/co2-ppm.
"""

import argparse

import numpy as np

import keraslite as keras
from keraslite import layers

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("csv", help="co2-mm-mlo.csv, whose third column is the monthly mean")
parser.add_argument("--epochs", type=int, default=60)
options = parser.parse_args()

HISTORY, HELD_OUT = 24, 120

# The level never stops rising, so the network sees monthly changes, which stay in one range.
changes = np.diff(
    np.loadtxt(options.csv, delimiter=",", skiprows=1, usecols=2, encoding="utf-8-sig")
)
windows = np.lib.stride_tricks.sliding_window_view(changes, HISTORY + 1)
x, y = windows[:, :-1, None], windows[:, -1]

keras.utils.set_random_seed(0)
model = keras.Sequential(
    [keras.Input((HISTORY, 1)), layers.LSTM(32, recurrent_dropout=0.1), layers.Dense(1)]
)
model.compile(keras.optimizers.Adam(5e-3), "mse", metrics=["mae"])
stop = keras.callbacks.EarlyStopping(patience=10, restore_best_weights=True)
model.fit(
    x[:-HELD_OUT], y[:-HELD_OUT], epochs=options.epochs, validation_split=0.15, callbacks=[stop]
)

_, error = model.evaluate(x[-HELD_OUT:], y[-HELD_OUT:], verbose=0)
last_year = np.abs(x[-HELD_OUT:, -12, 0] - y[-HELD_OUT:]).mean()
print(f"Mean error over the last ten years: {error:.2f} ppm")
print(f"Repeating the change of a year before: {last_year:.2f} ppm")
