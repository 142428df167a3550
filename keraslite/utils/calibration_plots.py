"""Pictures of how well probabilities and intervals hold, drawn by Matplotlib.

Common arguments:
    to_file: Where to save the picture, as a .png, .svg or .pdf file. None saves nothing.
    ax: The Matplotlib axes to draw on. By default there is a new figure which, without `to_file`,
        becomes pyplot's current one.
"""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from keraslite import figures, filesystem, metrics
from keraslite.filesystem import FilePath

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def plot_reliability(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    to_file: FilePath | None = None,
    num_bins: int = 15,
    from_logits: bool = False,
    multi_label: bool = False,
    label: str | None = None,
    ax: "Axes | None" = None,
) -> "Figure":
    """A reliability diagram: how often a prediction is right, against how sure it was.

    Calibrated probabilities lie on the diagonal. The bins are those of
    `metrics.ExpectedCalibrationError`, and a point's area grows with the rows in its bin.

    Args:
        y_true: Class numbers, one-hot rows, or 0 and 1.
        y_pred: Probabilities, such as `predict(x)` or `predict_uncertainty(x).mean`.
        num_bins: The number of equal bins from 0 to 1.
        from_logits: Whether `y_pred` holds logits.
        multi_label: Whether each column is a label of its own.
        label: The curve's name in the legend, for several curves on one `ax`.
    """
    error = metrics.ExpectedCalibrationError(num_bins, from_logits, multi_label)
    error.update_state(np.asarray(y_true), np.asarray(y_pred))
    used = error.counts.numpy() > 0
    counts, confidences, outcomes = (variable.numpy()[used] for variable in error.variables)
    points = confidences / counts, outcomes / counts
    ax = ax or figures.new_figure((4.6, 4.6), through_pyplot=to_file is None).subplots()
    name = f"{_literal(label)}: " if label else ""
    (curve,) = ax.plot(*points, linewidth=1.2, label=f"{name}error {float(error.result()):.3f}")
    ax.scatter(*points, 6 + 300 * counts / counts.sum(), color=curve.get_color(), clip_on=False)
    ax.axline((0, 0), (1, 1), color="grey", linestyle="--", linewidth=1, zorder=0)
    ax.set(xlim=(0, 1), ylim=(0, 1), aspect="equal")
    ax.set(xlabel="predicted probability", ylabel="observed frequency")
    ax.legend(loc="upper left")
    return _finished(ax, to_file)


def plot_intervals(
    y_true: ArrayLike,
    lower: ArrayLike,
    upper: ArrayLike,
    to_file: FilePath | None = None,
    x: ArrayLike | None = None,
    ax: "Axes | None" = None,
) -> "Figure":
    """Prediction intervals as a band, with the targets that fall inside it and outside.

    Args:
        y_true: One target for each row.
        lower, upper: The ends that `predict_interval` gave. Of several columns, pass one.
        x: Each row's place along the horizontal axis, such as an input or a date. By default the
            rows are in the order of their intervals' middles.
    """
    given = {"y_true": y_true, "lower": lower, "upper": upper} | ({} if x is None else {"x": x})
    arrays = {name: np.asarray(value) for name, value in given.items()}
    if any(
        a.shape[:1] != (a.size,) or a.size != np.size(y_true) or not a.size for a in arrays.values()
    ):
        shapes = ", ".join(f"{name} has shape {a.shape}" for name, a in arrays.items())
        raise ValueError(
            f"plot_intervals needs one value for each row, but {shapes}. Of several columns, "
            "pass one, as in `lower[:, 0]`."
        )
    y, low, high, *place = (array.ravel() for array in arrays.values())
    order = np.argsort(place[0] if place else low + high, kind="stable")
    y, low, high = y[order], low[order], high[order]
    along = place[0][order] if place else np.arange(len(y))
    inside = (low <= y) & (y <= high)
    ax = ax or figures.new_figure((7, 3.8), through_pyplot=to_file is None).subplots()
    width = f"mean width {np.mean(high - low):.3g}"
    ax.fill_between(along, low, high, alpha=0.3, linewidth=0, label=width)
    for rows, name, style in (inside, "inside", "k."), (~inside, "outside", "rx"):
        ax.plot(along[rows], y[rows], style, markersize=3, label=f"{rows.mean():.1%} {name}")
    ax.set(ylabel="target", xlabel="" if place else "rows, in the order of their predictions")
    spacing = {"borderaxespad": 0, "columnspacing": 1, "handletextpad": 0.3, "handlelength": 1.2}
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False, **spacing)
    return _finished(ax, to_file)


def _literal(text: str) -> str:
    """Matplotlib reads dollars as formulas, and hides a label that starts with an underscore."""
    return " " * text.startswith("_") + text.replace("$", r"\$")


def _finished(ax: "Axes", to_file: FilePath | None) -> "Figure":
    figure: Figure = ax.figure.figure  # The axes may be in a subfigure.
    if to_file is not None:
        figure.savefig(filesystem.local_path(to_file))
    return figures.shown_once(figure)
