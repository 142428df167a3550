"""Training and inference of the full-size networks, in seconds and megabytes."""

import functools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks import networks, runtimes
from benchmarks.contestants import ON_CPU, best_time, library
from benchmarks.networks import BATCH, INFERENCE_SIDE, TRAINING_SIDE
from benchmarks.tasks import peak_megabytes

# Steps in a timed epoch.
STEPS = 3 if ON_CPU else 32
LORA_RANK = 8
# The ways to train. "lora" adapts the encoder's feed-forward layers, and freezes the others.
MODES = ("float32", "frozen", "lora", "mixed_bfloat16")


def _trainable(contestant: str, name: str, mode: str) -> Any:
    if contestant == "torch":
        from benchmarks import torch_networks

        return torch_networks.trainable(name, mode, LORA_RANK)
    keras = library(contestant)
    if mode == "mixed_bfloat16":
        keras.mixed_precision.set_global_policy(mode)
    model = networks.network(keras, name, TRAINING_SIDE, frozen=mode in ("frozen", "lora"))
    for layer in model.layers[:-1] if mode == "lora" else []:
        if isinstance(layer, keras.layers.Dense):
            layer.trainable = True
            layer.enable_lora(LORA_RANK)
    # On a CPU an epoch is shorter than the 32 steps of such a call, so one call runs all of it.
    options = {"steps_per_execution": STEPS} if contestant == "keras-32" else {}
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"], **options)
    return model


def training(contestant: str, name: str, mode: str) -> dict[str, float]:
    """A step of `fit`, what the first epoch takes beyond its steps, and the peak memory."""
    x, y = networks.data(name, STEPS * BATCH, TRAINING_SIDE)
    model = _trainable(contestant, name, mode)
    ends = [time.perf_counter()]

    def fit() -> None:
        model.fit(x, y, batch_size=BATCH, verbose=0)
        ends.append(time.perf_counter())

    epoch = best_time(fit, repeats=2)
    start = max(ends[1] - ends[0] - epoch, 0.0)
    return {"step": epoch / STEPS, "start": start, "memory": peak_megabytes()}


def export(contestant: str, name: str, path: str) -> dict[str, float]:
    """Write PyTorch's export, which the runtimes then load."""
    from benchmarks import torch_networks

    example = torch_networks.channels_first(networks.data(name, 2, INFERENCE_SIDE)[0])
    torch_networks.export(torch_networks.network(name), example, Path(path))
    return {}


def _predictor(contestant: str, name: str, path: str) -> Callable[[Any], Any]:
    if contestant in runtimes.RUNTIMES:
        return runtimes.load(contestant, Path(path))
    if contestant == "torch":
        from benchmarks import torch_networks

        model = torch_networks.trainable(name, "float32", LORA_RANK)
        return functools.partial(model.predict, batch_size=BATCH, verbose=0)
    return networks.network(library(contestant), name, INFERENCE_SIDE).predict_on_batch


def inference(contestant: str, name: str, path: str) -> dict[str, float]:
    """One call on 1 row and on a batch, by the number of rows."""
    predict, x = _predictor(contestant, name, path), networks.data(name, BATCH, INFERENCE_SIDE)[0]
    if contestant in runtimes.RUNTIMES and x.ndim == 4:
        x = x.transpose(0, 3, 1, 2).copy()
    return {str(n): best_time(functools.partial(predict, x[:n]), at_least=1) for n in (1, BATCH)}
