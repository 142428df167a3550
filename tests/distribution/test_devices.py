"""Four devices in one process give what one device gives."""

import pytest

import keraslite
from benchmarks import scaling
from keraslite import distribution
from tests.distribution import scenarios
from tests.distribution.launching import assert_same, succeed
from tests.support import ROOT


@pytest.fixture(scope="module")
def four(tmp_path_factory):
    return succeed("four_devices", tmp_path_factory.mktemp("four"), devices=4)[0].result


@pytest.mark.parametrize("name", ["arrays", "streams", "custom_step", "every_family"])
def test_results_equal_one_device(four, name):
    assert_same(four[name], getattr(scenarios, name)())


def test_each_device_takes_a_quarter_of_the_rows(four):
    assert four["pieces"] == {(4, 0.25)}


def test_only_sums_pass_between_devices(four):
    assert four["collectives"] == {"all-reduce"}


def test_the_manual_has_the_calculated_table():
    assert scaling.table() in (ROOT / "docs" / "scaling.md").read_text("utf-8")


def test_a_bad_row_is_named_and_the_steps_before_it_are_kept(four):
    message, steps = four["nan"]
    assert "`x` is NaN at row 21, column 2" in message
    assert steps == 2


def test_a_model_follows_the_distribution(four):
    results, places = four["changing"]
    assert places == [[0], [0, 1, 2, 3], [1, 3], [0]]
    model = scenarios.classifier()
    for _ in places:
        model.fit(scenarios.X[:40], scenarios.Y[:40], 8, verbose=0)
    assert_same(results, scenarios.outcome(model))


def test_numpy_names_the_jax_backend():
    assert distribution.list_devices() == distribution.list_devices("CPU") == ["cpu:0"]
    assert distribution.list_devices("gpu") == []
    with pytest.raises(NotImplementedError, match="JAX backend"):
        distribution.DataParallel()
    with pytest.raises(NotImplementedError, match="JAX backend"):
        distribution.initialize("127.0.0.1:1", 2, 0)
    with keraslite.config.set_backend("jax"):
        parallel = distribution.DataParallel()
    with pytest.raises(NotImplementedError, match="JAX backend"):
        distribution.set_distribution(parallel)
    assert distribution.distribution() is None


def test_a_scope_restores_the_distribution_and_can_run_eagerly():
    def run():
        model = scenarios.classifier(run_eagerly=True)
        return [model.test_on_batch(scenarios.X[:8], scenarios.Y[:8])]

    with keraslite.config.set_backend("jax"):
        parallel = distribution.DataParallel(devices=[" CPU:0"])
        with parallel.scope():
            assert distribution.distribution() is parallel
            results = run()
    assert distribution.distribution() is None
    assert_same(results, run())


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda: distribution.DataParallel(devices=["cpu:99"]), ValueError, "cpu:99"),
        (lambda: distribution.DataParallel(devices=["cpu:0"] * 2), ValueError, "each once"),
        (lambda: distribution.DataParallel(devices=[]), ValueError, "must name devices"),
        (lambda: distribution.DataParallel(object()), NotImplementedError, "device_mesh"),
        (lambda: distribution.set_distribution("all"), TypeError, "DataParallel"),
        (lambda: distribution.list_devices("abacus"), ValueError, "device_type"),
        (lambda: distribution.initialize(), ValueError, "KERAS_DISTRIBUTION_JOB_ADDRESSES"),
        (lambda: distribution.initialize("127.0.0.1", 2, 0), ValueError, "host:port"),
        (lambda: distribution.initialize(":1", 2, 0), ValueError, "host:port"),
        (lambda: distribution.initialize("127.0.0.1:1", 2, 2), ValueError, "from 0 to 1"),
        (lambda: distribution.initialize("127.0.0.1:1,127.0.0.1:2", 3, 0), ValueError, "2 jobs"),
        (lambda: distribution.initialize("127.0.0.1:1", 2, 0), RuntimeError, "at the start"),
    ],
)
def test_mistakes_are_named(mistake, error, words):
    with keraslite.config.set_backend("jax"):
        assert distribution.get_device_count() >= 1
        with pytest.raises(error, match=words):
            mistake()
