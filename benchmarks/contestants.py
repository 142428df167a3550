"""Who is timed, and how: each contestant in a process of its own."""

import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

# "cpu", or "cuda" for an NVIDIA GPU. JAX and PyTorch both know these names.
DEVICE = os.environ.get("BENCHMARK_DEVICE", "cpu")
ON_CPU = DEVICE == "cpu"
# On a GPU the peers round float32 operands to TensorFloat-32, so keraslite is timed both ways.
OURS = ("jax", "numpy" if ON_CPU else "jax-tf32")
KERAS = ("keras", "keras-32")
PEERS = ("torch", *KERAS)
LABELS = {
    "jax": "keraslite JAX",
    "numpy": "keraslite NumPy",
    "jax-tf32": "keraslite TF32",
    "torch": "PyTorch",
    "torch-compile": "torch.compile",
    "openvino": "OpenVINO",
    "onnxruntime": "ONNX Runtime",
    "keras": "Keras",
    "keras-32": "Keras, 32 steps a call",
}


def library(contestant: str) -> Any:
    """The module that a Keras script would import."""
    return importlib.import_module("keraslite" if contestant in OURS else "keras")


def entrants(convolves: bool) -> tuple[str, ...]:
    """Who trains a model. In a loop on a CPU, Keras's convolutions take five times as long."""
    return *(x for x in PEERS if not (x == "keras-32" and convolves and ON_CPU)), *OURS


def compile_options(contestant: str) -> dict[str, int]:
    return {"steps_per_execution": 32} if contestant == "keras-32" else {}


def best_time(action: Callable[[], Any], repeats: int = 3, at_least: float = 0.3) -> float:
    """The seconds of the fastest call after a first one, which may compile."""
    action()
    times: list[float] = []
    while len(times) < repeats or sum(times) < at_least:
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return min(times)


def measure(
    task: Callable[..., dict[str, float]], contestant: str, *arguments: str, home: str = ""
) -> dict[str, float]:
    """`task(contestant, *arguments)` in a new process. It finds no cache but that of `home`."""
    with tempfile.TemporaryDirectory() as empty:
        environment = {
            **os.environ,
            "KERAS_HOME": home or empty,
            "KERAS_BACKEND": "numpy" if contestant == "numpy" else "jax",
            "KERASLITE_BACKEND": "",
            "JAX_PLATFORMS": DEVICE,
            **({"JAX_DEFAULT_MATMUL_PRECISION": "default"} if contestant == "jax-tf32" else {}),
            "BENCHMARK_STARTED": repr(time.time()),
        }
        command = [
            sys.executable,
            "-m",
            __name__,
            task.__module__,
            task.__name__,
            contestant,
            *arguments,
        ]
        output = subprocess.check_output(command, env=environment, cwd=Path(__file__).parents[1])
    return json.loads(output.splitlines()[-1])


def best_of(earlier: dict[str, float], later: dict[str, float]) -> dict[str, float]:
    return {key: min(value, earlier.get(key, value)) for key, value in later.items()}


def race(
    task: Callable[..., dict[str, float]],
    contestants: Sequence[str],
    rounds: int,
    *arguments: str,
    home: str = "",
) -> dict[str, dict[str, float]]:
    """Each contestant's best figures over alternating rounds."""
    best: dict[str, dict[str, float]] = {name: {} for name in contestants}
    for _ in range(rounds):
        for name in contestants:
            best[name] = best_of(best[name], measure(task, name, *arguments, home=home))
    return best


if __name__ == "__main__":
    module, function, *rest = sys.argv[1:]
    print(json.dumps(getattr(importlib.import_module(module), function)(*rest)))
