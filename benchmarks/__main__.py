"""Print keraslite's speed and memory beside its peers, all measured in this run.

A ratio is the best peer's figure over ours, so above 1 is a win. Use an idle machine.
BENCHMARK_DEVICE=cuda runs all of them on an NVIDIA GPU.
"""

import argparse
import compileall
import os
import platform
import tempfile
from importlib.metadata import version
from pathlib import Path

from benchmarks import features, full_size, networks, saving, tasks
from benchmarks.contestants import (
    DEVICE,
    KERAS,
    LABELS,
    ON_CPU,
    OURS,
    best_of,
    entrants,
    measure,
    race,
)
from benchmarks.report import column, comparison, table
from benchmarks.runtimes import RUNTIMES
from benchmarks.workloads import SIZES, STANDARD


def workloads(options: argparse.Namespace, size: str) -> None:
    results = {}
    for name in options.only:
        names = [*["torch-compile"] * options.torch_compile, *entrants(name == "convnet")]
        results[name] = race(tasks.workload, names, options.rounds, size, name)
    for key in ("fit", "evaluate", "predict"):
        rows = {name: column(figures, key) for name, figures in results.items()}
        comparison(f"`{key}` at the {size} sizes, ms a batch", rows, 1e3, mean=True)
    costs = {
        "tabular": ("first epoch", "start to the end of the first `tabular` epoch, s"),
        "convnet": ("memory", "peak memory on `convnet`, MB"),
    }
    rows = {
        label: column(results[name], key) for name, (key, label) in costs.items() if name in results
    }
    if size == "standard" and rows:
        comparison("Start-up and memory", rows)


def full_size_training(options: argparse.Namespace) -> None:
    results, second_runs = {}, []
    for name in options.networks:
        names = entrants(name != "encoder")
        results[name] = race(full_size.training, names, options.rounds - 1, name, "float32")
        # The last round leaves its compiled programs behind, for the script's second run.
        with tempfile.TemporaryDirectory() as home:
            last = race(full_size.training, names, 1, name, "float32", home=home)
            again = measure(full_size.training, "jax", name, "float32", home=home)
        results[name] = {x: best_of(results[name][x], last[x]) for x in names}
        starts = [results[name][x]["start"] for x in ("torch", "keras", *OURS)] + [again["start"]]
        second_runs.append([name, *(f"{seconds:.1f}" for seconds in starts)])
    for key, title, unit in (
        ("step", "training, ms a step", 1e3),
        ("memory", "peak memory, MB", 1),
    ):
        rows = {name: column(figures, key) for name, figures in results.items()}
        comparison(f"Full-size {title}", rows, unit, mean=True)
    header = ["", *map(LABELS.get, ("torch", "keras", *OURS)), "keraslite JAX, second run"]
    table("Full-size compiling: the first epoch beyond its steps, s", header, second_runs)


def full_size_mode(options: argparse.Namespace, title: str, cases: list[tuple[str, str]]) -> None:
    rows = {
        f"{name}, {mode}": column(
            race(full_size.training, entrants(name != "encoder"), options.rounds, name, mode),
            "step",
        )
        for name, mode in cases
    }
    comparison(f"{title}, ms a step", rows, 1e3, mean=True)


def fine_tuning(options: argparse.Namespace) -> None:
    cases = [(name, "frozen") for name in options.networks]
    cases += [("encoder", "lora")] * ("encoder" in options.networks)
    full_size_mode(options, "Fine-tuning", cases)


def bfloat16(options: argparse.Namespace) -> None:
    full_size_mode(options, "Mixed precision", [(x, "mixed_bfloat16") for x in options.networks])


def full_size_inference(options: argparse.Namespace) -> None:
    rows, names = {}, (*RUNTIMES * ON_CPU, "torch", "keras", *OURS)
    for name in options.networks:
        with tempfile.TemporaryDirectory() as folder:
            path = os.path.join(folder, "model.onnx")
            if ON_CPU:
                measure(full_size.export, "torch", name, path)
            results = race(full_size.inference, names, options.rounds, name, path)
        rows |= {f"{name}, {count}": column(results, count) for count in results["jax"]}
    comparison("Full-size inference, ms for 1 and 16 rows", rows, 1e3, mean=True)


def small_things(options: argparse.Namespace) -> None:
    figures = column(race(tasks.dropout, ("torch", *OURS), options.rounds), "dropout")
    comparison("Dropout, ns an element", {"2^20 floats": figures}, 1e9)
    ours, numpy = (
        race(tasks.importing, ["numpy"], 7, name)["numpy"]["import"]
        for name in ("keraslite", "numpy")
    )
    table(
        "Import, ms",
        ["keraslite", "NumPy", "times NumPy's"],
        [[f"{ours * 1e3:.0f}", f"{numpy * 1e3:.0f}", f"{ours / numpy:.2f}"]],
    )


def checks(options: argparse.Namespace) -> None:
    rows = [
        [
            LABELS[name],
            *(f"{times[key] * 1e6:.1f}" for key in ("with", "without")),
            f"{times['with'] / times['without'] - 1:.1%}",
        ]
        for name, times in race(tasks.checks, OURS, options.rounds).items()
    ]
    table("Checks on `tabular`, microseconds a step", ["", "with", "without", "cost"], rows)


def beside_keras(options: argparse.Namespace, part: str) -> None:
    rows = {}
    for size in ("small", "large"):
        peers = KERAS if (part, size) == ("families", "small") else KERAS[:1]
        results = race(getattr(features, part), (*peers, *OURS), options.rounds, size)
        rows |= {f"{key}, {size}": column(results, key) for key in results["jax"]}
    comparison(
        f"{part.capitalize()}, ms", dict(sorted(rows.items(), key=lambda row: row[0].lower())), 1e3
    )


def growth(options: argparse.Namespace) -> None:
    rows, keys = [], ("epoch", "compile", "memory")
    for what in ("depth", "sequence length", "data"):
        small, large = (
            race(tasks.growth, OURS, options.rounds, what, factor) for factor in ("1", "10")
        )
        rows += [
            [what, LABELS[name], *(f"{large[name][key] / small[name][key]:.1f}" for key in keys)]
            for name in OURS
        ]
    table(
        "Growth at ten times the work", ["", "", "epoch time", "compile time", "peak memory"], rows
    )


def main() -> None:
    own = {
        "training": full_size_training,
        "fine-tuning": fine_tuning,
        "inference": full_size_inference,
        "bfloat16": bfloat16,
        "small": small_things,
        "checks": checks,
        "growth": growth,
    }
    parts = [*SIZES, *own, "families", "interfaces", "pipelines", "saving"]
    # The others time the host.
    parts = [x for x in parts if ON_CPU or x not in ("small", "pipelines", "saving")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--only", nargs="+", choices=STANDARD, default=STANDARD, help="workloads")
    parser.add_argument("--networks", nargs="+", choices=networks.NAMES, default=networks.DEFAULT)
    parser.add_argument("--rounds", type=int, default=1, help="alternating rounds; the best counts")
    parser.add_argument("--torch-compile", action="store_true", help="also time torch.compile")
    options = parser.parse_args()
    # pip compiled the peers when it installed them, which it does not do for a checkout.
    for folder in ("keraslite", "backends"):
        compileall.compile_dir(Path(__file__).parents[1] / folder, quiet=1)
    versions = ", ".join(f"{name} {version(name)}" for name in ("numpy", "jax", "torch", "keras"))
    print(f"{DEVICE}, {os.cpu_count()} cores; Python {platform.python_version()}, {versions}")
    for part in options.parts:
        if part in SIZES:
            workloads(options, part)
        elif part == "saving":
            print("\n### Saving and loading\n")
            saving.main()
        elif part in own:
            own[part](options)
        else:
            beside_keras(options, part)


if __name__ == "__main__":
    main()
