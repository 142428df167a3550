"""train.py and each example, at a small size."""

import re
import runpy
import sys

import pytest

from tests.support import BACKENDS, ROOT, run_python, shared

SMALL = ["--epochs", "2", "--images", "512"]
EXAMPLES = {
    "mnist_convnet": ("data/mnist", SMALL),
    "character_transformer": (
        "data/tinyshakespeare.txt",
        ["--epochs", "2", "--characters", "4600"],
    ),
    "co2_forecast": ("data/co2-mm-mlo.csv", ["--epochs", "2"]),
    "vae": ("data/mnist", SMALL),
}


@pytest.fixture
def run_example(monkeypatch, tmp_path, capsys):
    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        namespace = runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
        if "plt" in namespace:
            namespace["plt"].close("all")
        return namespace, capsys.readouterr().out

    return run


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_lowers_its_loss(backend, run_example, name):
    data, arguments = EXAMPLES[name]
    namespace, _ = run_example(name, shared(data), *arguments)
    first, second = namespace["model"].history.history["loss"]
    assert second < first


def test_the_gan_learns_to_tell_real_from_fake(backend, run_example, tmp_path):
    namespace, _ = run_example("gan", shared("data/mnist"), *SMALL)
    assert namespace["gan"].history.history["distance"][-1] > 1
    assert (tmp_path / "gan.png").exists()


def test_uncertainty_is_larger_far_from_the_data(run_example):
    namespace, _ = run_example("uncertainty", "--epochs", "40")
    distance, spread = abs(namespace["grid"]), namespace["spread"]
    assert spread[distance > 6].mean() > 1.5 * spread[(distance > 1) & (distance < 3)].mean()


def test_calibrating_repairs_the_coverage_of_a_band(run_example):
    namespace, _ = run_example("calibration", "--epochs", "10")
    y = namespace["y"][namespace["test"], 0]
    raw, calibrated = (
        ((lower.ravel() <= y) & (y <= upper.ravel())).mean()
        for lower, upper in (namespace["raw"], namespace["calibrated"])
    )
    assert raw < 0.7 and calibrated == pytest.approx(0.9, abs=0.06)


def test_the_uci_table_has_a_row_for_a_set(run_example):
    arguments = ["--sets", "energy", "--splits", "2", "--effort", "0.03"]
    namespace, printed = run_example("uci_uncertainty", shared("data/uci"), *arguments)
    rmse, _, coverage, *_ = namespace["results"].mean(0)
    assert rmse < namespace["y"].std() / 2 and coverage == pytest.approx(90, abs=10)
    assert f"| energy | {rmse:.2f} +/- " in printed


def test_the_papers_four_networks_learn(run_example):
    arguments = ["--epochs", "30", "--images", "1000", "--width", "64"]
    _, printed = run_example("dropout_paper", shared("data/mnist"), *arguments)
    errors = [float(error) for error in re.findall(r"([\d.]+)% error", printed)]
    assert len(errors) == 4 and max(errors) < 60
    assert "by samples averaged" in printed


@pytest.mark.parametrize("name", BACKENDS)
def test_train_py_learns_the_digits(name):
    printed = run_python("train.py", KERAS_BACKEND=name, KERASLITE_BACKEND=None).stdout
    assert f"Backend: {name}" in printed
    assert float(re.search(r"Test accuracy: ([\d.]+)", printed)[1]) > 0.93
