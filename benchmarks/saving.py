"""Time and extra memory to save and load 200 MB of weights: `python -m benchmarks.saving`.

Each measurement has a process of its own. Memory is read from /proc, so it needs Linux.
"""

import gc
import importlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

CONTESTANTS = (("keras", "jax"), ("keraslite", "jax"), ("keraslite", "numpy"))
ACTIONS = ("save", "load_model", "save_weights", "load_weights")
WIDTH, DEPTH, REPEATS = 2500, 8, 2


def make(library: Any, width: int) -> Any:
    stack = [library.layers.Dense(width) for _ in range(DEPTH)]
    return library.Sequential([library.Input((width,)), *stack])


def settle(library: Any, model: Any) -> None:
    """Wait until every weight is on the backend."""
    for weight in model.weights:
        float(library.ops.sum(weight[:1]))


def act(library: Any, model: Any, action: str, stem: Path) -> None:
    path = f"{stem}.weights.h5" if "weights" in action else f"{stem}.keras"
    if action == "load_model":
        model = library.models.load_model(path)
    else:
        getattr(model, action)(path)
    settle(library, model)


def megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1000


def measure(name: str, action: str, folder: str) -> tuple[float, float]:
    """Seconds, and the peak of memory above what was in use before, in MB."""
    library = importlib.import_module(name)
    small, model = make(library, 2), make(library, WIDTH)
    for warm_up in ACTIONS:
        act(library, small, warm_up, Path(folder, "small"))
    settle(library, model)
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
    before, start = megabytes("VmRSS"), time.perf_counter()
    act(library, model, action, Path(folder, "large"))
    return time.perf_counter() - start, megabytes("VmHWM") - before


def main() -> None:
    print(f"| {4e-6 * DEPTH * WIDTH * (WIDTH + 1):.0f} MB | {' | '.join(ACTIONS)} |")
    print("|---" * (len(ACTIONS) + 1) + "|")
    for name, backend in CONTESTANTS:
        environment = os.environ | {"KERAS_BACKEND": backend, "KERASLITE_BACKEND": backend}
        cells = []
        with tempfile.TemporaryDirectory() as folder:
            for action in ACTIONS:
                command = [sys.executable, "-m", "benchmarks.saving", name, action, folder]
                runs = (subprocess.check_output(command, env=environment) for _ in range(REPEATS))
                seconds, extra = zip(*map(json.loads, runs), strict=True)
                cells.append(f"{min(seconds):.2f} s, +{max(extra):.0f} MB")
        print(f"| {name} on {backend} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(measure(*sys.argv[1:])))
    else:
        main()
