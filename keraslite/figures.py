"""Matplotlib figures that a notebook shows exactly once."""

import functools
import io
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def new_figure(size: tuple[float, float], through_pyplot: bool) -> "Figure":
    """An empty figure. `pyplot.show` sees one made through pyplot, which keeps it until closed."""
    try:
        from matplotlib import figure, pyplot
    except ImportError as error:
        raise ImportError("Plotting needs Matplotlib: pip install 'keraslite[plot]'.") from error
    make: Any = pyplot.figure if through_pyplot else figure.Figure
    return shown_once(make(figsize=size, layout="constrained"))


def shown_once(figure: "Figure") -> "Figure":
    """`figure`, with the hooks that a notebook calls to show it as a cell's value."""
    vars(figure)["_repr_mimebundle_"] = functools.partial(_before_display, figure)
    # A notebook learns to draw figures only when pyplot makes its first one.
    vars(figure)["_repr_png_"] = functools.partial(_png, figure)
    return figure


def _before_display(figure: "Figure", **_: object) -> None:
    """Close the figure, or the notebook would show it again with pyplot's others at the end."""
    from matplotlib import pyplot

    if pyplot.get_backend().endswith("inline"):
        pyplot.close(figure)


def _png(figure: "Figure") -> bytes:
    figure.savefig(stream := io.BytesIO(), format="png")
    return stream.getvalue()
