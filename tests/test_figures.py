"""A notebook shows each plot once: as the cell's value, or else among pyplot's open figures."""

import pytest
from matplotlib import pyplot

from keraslite import callbacks, utils


def plot_history(**options):
    history = callbacks.History()
    history.on_epoch_end(0, {"loss": 1.0})
    return history.plot(**options)


def plot_reliability(**options):
    return utils.plot_reliability([0, 1], [0.2, 0.9], **options)


def plot_intervals(**options):
    return utils.plot_intervals([0, 1], [-1, 0], [1, 2], **options)


def plot_on_given_axes():
    return plot_intervals(ax=pyplot.subplots()[1])


@pytest.mark.parametrize(
    "plot", [plot_history, plot_reliability, plot_intervals, plot_on_given_axes]
)
def test_a_plot_stays_with_pyplot_until_a_notebook_has_shown_it(plot, monkeypatch):
    figure = plot()
    for backend in ("agg", "inline"):
        assert pyplot.fignum_exists(figure.number)
        monkeypatch.setattr(pyplot, "get_backend", lambda backend=backend: backend)
        assert figure._repr_mimebundle_(include=None, exclude=None) is None
    assert not pyplot.fignum_exists(figure.number)


def test_a_saved_plot_is_unknown_to_pyplot_and_can_draw_itself(tmp_path):
    before = pyplot.get_fignums()
    figure = plot_intervals(to_file=tmp_path / "intervals.svg")
    assert pyplot.get_fignums() == before
    assert figure._repr_png_().startswith(b"\x89PNG")
