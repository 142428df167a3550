"""Printing figures as Markdown tables."""

import statistics
from collections.abc import Iterable, Sequence

from benchmarks.contestants import LABELS, OURS

Figures = dict[str, float]


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |", flush=True)


def comparison(title: str, rows: dict[str, Figures], unit: float = 1, mean: bool = False) -> None:
    """Each contestant's figure, then the ratio for each of our backends."""
    present = {name for figures in rows.values() for name in figures}
    names = [name for name in (*(x for x in LABELS if x not in OURS), *OURS) if name in present]
    lines, ratios = [], []
    for label, figures in rows.items():
        best = min((value for name, value in figures.items() if name not in OURS), default=None)
        ratios.append([best / figures[x] if best and x in figures else 0.0 for x in OURS])
        cells = [
            f"{float(f'{figures[name] * unit:.3g}'):g}" if name in figures else "" for name in names
        ]
        lines.append([label, *cells, *(f"{ratio:.2f}x" if ratio else "" for ratio in ratios[-1])])
    if mean:
        means = [
            f"**{statistics.geometric_mean(column):.2f}x**" for column in zip(*ratios, strict=True)
        ]
        lines.append(["geometric mean", *[""] * len(names), *means])
    ours = [f"{LABELS[name].removeprefix('keraslite ')} ratio" for name in OURS]
    table(title, ["", *map(LABELS.get, names), *ours], lines)


def column(results: dict[str, Figures], key: str) -> Figures:
    return {name: figures[key] for name, figures in results.items() if key in figures}
