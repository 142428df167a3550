"""keraslite's ONNX export against PyTorch's, in the same runtimes: `python -m benchmarks.export`.

The files are written first, into `--folder` if it is given, where later runs find them. Each pair
is then timed in a process of its own, by turns. `--serving` times a first prediction with NumPy
alone instead. Use an idle machine.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks import networks, runtimes, workloads

NAMES = (*networks.STANDARD, "lstm")
SIDES = ("keraslite", "torch")
BATCHES = (1, networks.BATCH)
# A runtime's threads spin for a while after a call, which would slow the next contestant.
PAUSE, TURN = 0.03, 0.1

SERVING = """
import keraslite, numpy as np
model = keraslite.models.load_model({path!r}, compile=False)
model.predict(np.zeros((1, 28, 28, 1), "float32"), verbose=0)
print(flush=True)
"""


def example(name: str, rows: int, side: str) -> Any:
    if name == "lstm":
        return workloads.STANDARD[name].data()[0][:rows]
    x = networks.data(name, rows, networks.INFERENCE_SIDE)[0]
    return x.transpose(0, 3, 1, 2).copy() if side == "torch" and x.ndim == 4 else x


def write_ours(name: str, path: Path) -> None:
    import keraslite

    if name == "lstm":
        model = workloads.compiled_model(keraslite, workloads.STANDARD[name])
    else:
        model = networks.network(keraslite, name, networks.INFERENCE_SIDE)
    # A trained model has no biases of zero, which the export would leave out.
    for weight in model.trainable_weights:
        if weight.name in ("bias", "beta", "gamma"):
            weight.assign_add(0.01)
    # New BatchNormalization layers let the values fade, down to subnormal floats, which are slow.
    x = example(name, 2, "keraslite")
    if norms := [layer for layer in model.layers if hasattr(layer, "moving_mean")]:
        for layer in norms:
            layer.momentum = 0.0
        model(x, training=True)
    model.export(path, verbose=False)


def write_theirs(name: str, path: Path) -> None:
    import torch

    from benchmarks import torch_networks, torch_peer

    x = example(name, 2, "torch")
    if name == "lstm":
        module = torch_peer.small_network(workloads.STANDARD[name], x)
        del module[1]  # The dropout, whose code fixes the batch size.
    else:
        module = torch_networks.network(name)
    for part in module.modules():
        if isinstance(part, torch.nn.BatchNorm2d):
            part.momentum = 1.0
    module(torch.from_numpy(x))
    torch_networks.export(module, x, path)


def compare(name: str, runtime: str, folder: Path, rounds: int) -> None:
    """Print a row for each batch size: the median time of each side, and their ratio."""
    runs = {side: runtimes.load(runtime, folder / f"{name}_{side}.onnx") for side in SIDES}
    for rows in BATCHES:
        inputs = {side: example(name, rows, side) for side in SIDES}
        times: dict[str, list[float]] = {side: [] for side in SIDES}
        for turn in range(rounds + 1):
            for side in SIDES[:: -1 if turn % 2 else 1]:
                time.sleep(PAUSE)
                end = time.perf_counter() + TURN
                while (start := time.perf_counter()) < end:
                    runs[side](inputs[side])
                    times[side] += [time.perf_counter() - start] if turn else []
        ours, theirs = (1000 * statistics.median(times[side]) for side in SIDES)
        cells = name, runtime, rows, f"{ours:.3g}", f"{theirs:.3g}", f"{ours / theirs:.2f}"
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def serving(folder: Path, python: str) -> None:
    """Print the time from starting `python` to the first prediction of a saved convnet."""
    import keraslite

    path = folder / "convnet.keras"
    workloads.compiled_model(keraslite, workloads.STANDARD["convnet"]).save(path)
    command, times = [python, "-c", SERVING.format(path=str(path))], []
    environment = os.environ | {"KERASLITE_BACKEND": "numpy"}
    for _ in range(10):
        start = time.perf_counter()
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, cwd=folder, env=environment
        ) as child:
            assert child.stdout.readline(), "the prediction failed"
            times.append(time.perf_counter() - start)
    print(f"First prediction: {statistics.median(times[1:]):.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, help=f"of {[*networks.NAMES, 'lstm']}")
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--rounds", type=int, default=7, help="0 only writes the files")
    parser.add_argument("--serving", nargs="?", const=sys.executable, metavar="PYTHON")
    parser.add_argument("--runtime", choices=runtimes.RUNTIMES, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.runtime:
        return compare(*options.names, options.runtime, options.folder, options.rounds)
    with tempfile.TemporaryDirectory() as scratch:
        (folder := options.folder or Path(scratch)).mkdir(exist_ok=True)
        if options.serving:
            return serving(folder.resolve(), options.serving)
        for name in options.names:
            for side, write in zip(SIDES, (write_ours, write_theirs), strict=True):
                if not (path := folder / f"{name}_{side}.onnx").exists():
                    write(name, path)
        if not options.rounds:
            return None
        print("| Network | Runtime | Batch | keraslite, ms | PyTorch, ms | Ratio |")
        print("|---|---|---|---|---|---|", flush=True)
        for name in options.names:
            for runtime in runtimes.RUNTIMES:
                arguments = (
                    name,
                    "--runtime",
                    runtime,
                    "--folder",
                    folder,
                    "--rounds",
                    options.rounds,
                )
                command = [sys.executable, "-m", "benchmarks.export", *map(str, arguments)]
                subprocess.run(command, check=True)


if __name__ == "__main__":
    main()
