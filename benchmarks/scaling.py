"""Communication against computation in one data-parallel step: calculated, not measured.

Run `python -m benchmarks.scaling`.
"""

import math
from collections.abc import Sequence
from typing import Any

import keraslite
from benchmarks.workloads import STANDARD, Workload, compiled_model

DEVICE_COUNTS = (8, 64, 512)
DEVICES_A_HOST = 8
FLOPS = 20e12
# For each device: bytes a second, and seconds a message.
WITHIN_A_HOST = 200e9, 2e-6
BETWEEN_HOSTS = 25e9, 5e-6


def multiply_adds(layer: Any) -> int:
    """In the matrix products of one sample's forward pass through a layer."""
    kernels = sum(math.prod(weight.shape) for weight in layer.weights if "kernel" in weight.name)
    if isinstance(layer, keraslite.layers.RNN):
        return int(kernels * layer.input.shape[1])
    places = math.prod(layer.output.shape[1:-1])
    if isinstance(layer, keraslite.layers.MultiHeadAttention):
        return int(kernels * places + 2 * places**2 * layer.num_heads * layer.key_dim)
    return int(kernels * places)


def all_reduce_seconds(size: int, devices: int) -> float:
    """Recursive halving, then doubling, of `size` bytes over the slowest link in use."""
    bandwidth, latency = WITHIN_A_HOST if devices <= DEVICES_A_HOST else BETWEEN_HOSTS
    return 2 * (devices - 1) / devices * size / bandwidth + 2 * math.log2(devices) * latency


def _row(name: str, workload: Workload) -> Sequence[str]:
    model = compiled_model(keraslite, workload)
    size = 4 * model.count_params()
    # Two operations a multiply-add, and the backward pass has two products for each forward.
    operations = 6 * workload.batch * sum(map(multiply_adds, model.layers))
    computing = operations / FLOPS
    times = (all_reduce_seconds(size, devices) for devices in DEVICE_COUNTS)
    cells = [f"{time * 1e6:.0f} ({time / computing:,.2f}×)" for time in times]
    return name, f"{size / 1e6:.2f}", f"{operations / 1e9:.3f}", f"{computing * 1e6:.2f}", *cells


def table() -> str:
    head = ["Workload", "Gradients, MB", "GFLOP", "Computation, µs"]
    head += [f"{devices} devices, µs" for devices in DEVICE_COUNTS]
    rows = [head, ["---"] * len(head), *(_row(*item) for item in STANDARD.items())]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    print("Calculated, not measured. In brackets: communication over computation.\n")
    print(table())
