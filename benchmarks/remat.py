"""The memory and time of a training step, with and without `remat`: `python -m benchmarks.remat`.

Each measurement has a process of its own. Memory is read from /proc, so it needs Linux.
"""

import functools
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.contestants import LABELS, OURS, library, measure
from benchmarks.saving import megabytes

BLOCKS, BATCH = 8, 64


def _convolutional(keras: Any) -> Any:
    layers, stack = keras.layers, []
    for _ in range(3):
        stack += [layers.Conv1D(64, 3, padding="same"), layers.BatchNormalization(), layers.ELU()]
    return keras.Sequential(stack)


def _transformer(keras: Any) -> Any:
    layers, x = keras.layers, keras.Input((256, 64))
    normal = layers.LayerNormalization()(x)
    y = x + layers.MultiHeadAttention(4, 16)(normal, normal)
    wide = layers.Dense(256, "gelu")(layers.LayerNormalization()(y))
    return keras.Model(x, y + layers.Dense(64)(wide))


MODELS = {"convolutions with BatchNormalization": _convolutional, "transformer": _transformer}


def step(contestant: str, name: str, way: str) -> dict[str, float]:
    """The peak of memory in a step above what was in use before the first, and a step's time."""
    keras = library(contestant)
    wrap = keras.remat if way == "remat" else lambda block: block
    blocks = [wrap(MODELS[name](keras)) for _ in range(BLOCKS)]
    model = keras.Sequential([keras.Input((256, 64)), *blocks])
    model.compile("sgd", "mse")
    x = np.random.default_rng(0).normal(size=(BATCH, 256, 64)).astype("float32")
    train = functools.partial(model.train_on_batch, x, x)
    before = megabytes("VmRSS")
    train()
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak of compiling.
    start = time.perf_counter()
    train()
    return {"seconds": time.perf_counter() - start, "megabytes": megabytes("VmHWM") - before}


def main() -> None:
    print(f"| {BLOCKS} blocks | Backend | Plain | With `remat` |\n|---|---|---|---|")
    for name in MODELS:
        for contestant in OURS:
            found = [measure(step, contestant, name, way) for way in ("plain", "remat")]
            cells = [f"+{x['megabytes']:.0f} MB, {x['seconds']:.2f} s" for x in found]
            print(f"| {name} | {LABELS[contestant]} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    from benchmarks import remat

    remat.main()
