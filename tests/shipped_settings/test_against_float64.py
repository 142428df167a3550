"""What users run, with XLA's optimizations and all threads on, agrees with plain float64 NumPy.

conftest.py turns those off for the other tests, so these networks run in a new process.
"""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from keraslite_numpy.workers import MOST_WORKERS
from tests.shipped_settings import networks
from tests.shipped_settings.networks import LEARNING_RATE, NETWORKS
from tests.support import BACKENDS, CORES, run_python

pytestmark = [
    pytest.mark.skipif(CORES < 2, reason="needs two cores"),
    pytest.mark.parametrize("name", NETWORKS),
]


@pytest.fixture(scope="module", params=[x for x in BACKENDS if x in ("numpy", "jax")])
def recorded(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("shipped") / "results.pickle"
    run_python(
        "-m",
        "tests.shipped_settings.record",
        path,
        KERASLITE_BACKEND=request.param,
        JAX_DISABLE_MOST_OPTIMIZATIONS=None,
        XLA_FLAGS=None,
        # On more cores than this, tiles are not shared among threads.
        OPENBLAS_NUM_THREADS=None if CORES <= MOST_WORKERS else MOST_WORKERS,
    )
    return {"backend": request.param, **pickle.loads(path.read_bytes())}


def widened(arrays):
    return [x.astype("float64") if x.dtype.kind == "f" else x for x in arrays]


def step_losses(network):
    """For each of the two steps, its loss as a function of the weights."""
    size, dropout = network.batch_size, networks.dropout()
    x, y = widened(network.data(2 * size))

    def loss_of(rows):
        mask = dropout(np.ones((size, networks.DROPPED_UNITS)), training=True).numpy()

        def loss(weights):
            chances = networks.softmax(network.forward(weights, x[rows], mask))
            return -np.log(chances[np.arange(size), y[rows]]).mean()

        return loss

    return loss_of(slice(size)), loss_of(slice(size, None))


def test_the_logged_losses_are_those_of_the_weights(recorded, name):
    weights, losses = recorded[name]["weights"], step_losses(NETWORKS[name])
    first, second = (loss(widened(own)) for loss, own in zip(losses, weights, strict=False))
    assert_allclose(recorded[name]["losses"], [first, (first + second) / 2], rtol=1e-5)


def test_a_step_moves_each_weight_down_its_gradient(recorded, name):
    _, before, after = map(widened, recorded[name]["weights"])
    loss, generator = step_losses(NETWORKS[name])[1], np.random.default_rng(1)
    moving_statistics = {4, 5} if name == "convolutional" else set()
    for index in set(range(len(before))) - moving_statistics:
        gradient = (before[index] - after[index]) / LEARNING_RATE
        # Along a direction of unit variance, an error in the gradient shows at about its own norm.
        direction, reach = generator.normal(size=gradient.shape), 1e-7
        ahead, behind = (
            loss([*before[:index], before[index] + step * direction, *before[index + 1 :]])
            for step in (reach, -reach)
        )
        # The weights were rounded to float32, and the two losses to float64.
        rounding = 2e-7 * np.linalg.norm(before[index]) + 2e-8
        assert np.vdot(gradient, direction) == pytest.approx(
            (ahead - behind) / (2 * reach), abs=1e-4 * np.linalg.norm(gradient) + rounding
        ), f"weight {index}"


def test_predictions_are_those_of_the_weights(recorded, name):
    network = NETWORKS[name]
    x = widened(network.data(network.predicted_rows))[0]
    expected = network.forward(widened(recorded[name]["weights"][-1]), x, None)
    assert_allclose(recorded[name]["predictions"], expected, atol=1e-5 * np.abs(expected).max())


def test_the_fast_paths_were_taken(recorded, name):
    if not recorded["device"].startswith("cpu"):
        pytest.skip("these paths are the CPU's")
    training, predict = recorded[name]["training used"], recorded[name]["predict used"]
    if recorded["backend"] == "numpy":
        for used in (training, predict):
            assert used["tiles"]
            for tiles, threads, thread_name in used["tiles"]:
                assert min(tiles, threads) > 1
                assert thread_name.startswith("keraslite")
        assert len(predict["callers"]) == (2 if name == "recurrent" else 1)
    else:
        for used in (training, predict):
            assert {options["xla_backend_optimization_level"] for options in used["options"]} == {2}
            assert any("parallel" not in x["xla_disable_hlo_passes"] for x in used["options"])
        assert len(predict["callers"]) > 1
