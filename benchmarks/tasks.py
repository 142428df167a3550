"""What one contestant does in its process. Times are in seconds, and memory in megabytes."""

import dataclasses
import functools
import os
import resource
import sys
import time
from typing import Any

from benchmarks.contestants import OURS, best_time, compile_options, library


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e3
    )


def _model(contestant: str, spec: Any, x: Any) -> Any:
    if contestant.startswith("torch"):
        from benchmarks.torch_peer import TorchModel, small_network

        return TorchModel(small_network(spec, x[:2]), compiled=contestant == "torch-compile")
    from benchmarks.workloads import compiled_model

    return compiled_model(library(contestant), spec, **compile_options(contestant))


def workload(contestant: str, size: str, name: str) -> dict[str, float]:
    """Start-up, then the time a batch of fit, evaluate and predict."""
    from benchmarks.workloads import SIZES

    spec = SIZES[size][name]
    x, y = spec.data()
    model, options = _model(contestant, spec, x), {"batch_size": spec.batch, "verbose": 0}
    first_epoch: list[float] = []

    def fit() -> None:
        model.fit(x, y, **options)
        first_epoch.append(time.time() - float(os.environ["BENCHMARK_STARTED"]))

    return {
        # Equally long for all: a shared machine's speed shifts every few seconds.
        "fit": best_time(fit, repeats=2, at_least=3) / spec.steps,
        "first epoch": first_epoch[0],
        "memory": peak_megabytes(),
        "evaluate": best_time(lambda: model.evaluate(x, y, **options), repeats=2) / spec.steps,
        "predict": best_time(lambda: model.predict(x, **options), repeats=2) / spec.steps,
    }


def dropout(contestant: str) -> dict[str, float]:
    """One element of a dropout of 2**20 floats."""
    import numpy as np

    x = np.random.default_rng(0).random(2**20, "float32")
    if contestant == "torch":
        import torch

        tensor = torch.from_numpy(x)
        return {"dropout": best_time(lambda: torch.nn.functional.dropout(tensor, 0.5)) / x.size}
    import keraslite

    variable = keraslite.Variable(x)
    return {"dropout": best_time(lambda: keraslite.backend.dropout(variable, 0.5).host()) / x.size}


def importing(contestant: str, module: str) -> dict[str, float]:
    start = time.perf_counter()
    __import__(module)
    return {"import": time.perf_counter() - start}


def growth(contestant: str, what: str, factor: str) -> dict[str, float]:
    """A model with `factor` times the depth, sequence length or data."""
    from benchmarks.workloads import Workload

    assert contestant in OURS
    scale = int(factor)
    stack = Workload("tabular", (128,), 64, 64, (128,) * 4)
    spec = {
        "depth": dataclasses.replace(stack, widths=stack.widths * scale),
        "data": dataclasses.replace(stack, steps=512 * scale),
        "sequence length": Workload("lstm", (40 * scale,), 32, 8, (32, 64), vocabulary=500),
    }[what]
    x, y = spec.data()
    fit = functools.partial(_model(contestant, spec, x).fit, x, y, spec.batch, verbose=0)
    start = time.perf_counter()
    fit()
    first, epoch = time.perf_counter() - start, best_time(fit, at_least=2)
    return {"epoch": epoch, "compile": first - epoch, "memory": peak_megabytes()}


def checks(contestant: str) -> dict[str, float]:
    """A `tabular` step as it is, and traced with every check on values left out."""
    from unittest import mock

    from benchmarks.workloads import STANDARD

    spec = STANDARD["tabular"]
    x, y = spec.data()
    fits = {
        name: functools.partial(_model(contestant, spec, x).fit, x, y, spec.batch, verbose=0)
        for name in ("with", "without")
    }
    with mock.patch("keraslite.backend.checks.require"):
        fits["without"]()
    rounds = [{name: best_time(fit, 1, 0) for name, fit in fits.items()} for _ in range(15)]
    return {name: min(times[name] for times in rounds) / spec.steps for name in fits}
