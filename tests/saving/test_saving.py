"""Saving, loading, copying and pickling, within keraslite."""

import copy
import io
import os
import pickle
import stat
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import keraslite
from keraslite import layers, ops, saving
from keraslite.models import load_model, model_from_json
from tests.saving.support import (
    X,
    Y,
    assert_same,
    edit_json,
    resumable_model,
    small_model,
    trained_model,
)
from tests.support import BACKENDS, run_python


class Scale(keraslite.Layer):
    def __init__(self, factor, **kwargs):
        super().__init__(**kwargs)
        self.factor = factor

    def build(self, input_shape):
        self.weight = self.add_weight(input_shape[-1:])

    def call(self, x):
        return x * self.weight * self.factor


@saving.register_keras_serializable("tests")
def cube(x):
    return x**3


def halve(x):
    return x / 2


def own_loss(y_true, y_pred):
    return ops.mean(abs(y_true - y_pred), axis=-1)


def stack(*inner):
    return keraslite.Sequential([keraslite.Input((4,)), *inner])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.keras"


def test_a_file_from_one_backend_trains_on_on_the_other(backend, path):
    model = trained_model()
    model.save(path)
    with keraslite.config.set_backend(BACKENDS[BACKENDS.index(backend) - 1]):
        twin = load_model(path)
        assert_same(twin.weights, model.weights)
        assert_same(twin.optimizer.variables, model.optimizer.variables)
        loss = twin.train_on_batch(X, Y)
    assert loss == pytest.approx(model.train_on_batch(X, Y), rel=1e-5)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "mixed_float16"])
def test_dtypes_are_kept_for_small_and_large_weights(dtype, path):
    model = stack(layers.Dense(9000, dtype=dtype))
    model.save(path)
    twin = load_model(path)
    assert twin.layers[0].dtype_policy == model.layers[0].dtype_policy
    for a, b in zip(twin.get_weights(), model.get_weights(), strict=True):
        assert (a.dtype, a.tobytes()) == (b.dtype, b.tobytes())


def test_custom_objects_are_registered_or_given(path):
    model = stack(Scale(3.0), layers.Lambda(cube), layers.Dense(2, activation=halve))
    model.save(path)
    with pytest.raises(ValueError, match=r"'Scale'.*custom_objects"):
        load_model(path)
    known = {"Scale": Scale, "halve": halve}
    assert_same(load_model(path, known)(X), model(X))
    with saving.custom_object_scope(known):
        assert model_from_json(model.to_json()).layers[0].factor == 3.0


def test_a_users_class_is_never_taken_for_the_built_in_of_its_name(path):
    stack(type("ReLU", (keraslite.Layer,), {"call": lambda self, x: -x})()).save(path)
    with pytest.raises(ValueError, match="not part of keraslite"):
        load_model(path)


def scaled_by(factor):
    def scaled(x):
        return x * factor

    return scaled


@pytest.mark.parametrize(
    "make",
    [
        lambda: [layers.Lambda(lambda x: x)],
        lambda: [layers.Lambda(halve)],
        lambda: [layers.Dense(2, activation=lambda x: x)],
        lambda: [layers.Activation(scaled_by(2)), layers.Activation(scaled_by(3))],
    ],
)
def test_a_function_without_a_name_to_load_it_by_is_refused_but_can_be_copied(make, path):
    model = stack(*make())
    with pytest.raises(ValueError, match="register_keras_serializable"):
        model.save(path)
    assert [x.name for x in path.parent.iterdir()] == ["model.keras.weights.h5"]
    assert_same(copy.deepcopy(model)(X), model(X))


def test_a_training_setup_that_cannot_be_saved_or_loaded_costs_only_a_warning(path):
    model = small_model()
    model.compile("sgd", own_loss)
    model.train_on_batch(X, Y)
    model.save(path)
    assert load_model(path, {"own_loss": own_loss}).compiled
    assert not load_model(path, compile=False).compiled
    with pytest.warns(UserWarning, match="not compiled.*own_loss"):
        assert_same(load_model(path)(X), model(X))
    model.compile("sgd", lambda a, b: a - b)
    with pytest.warns(UserWarning, match="without its training setup"):
        model.save(path)
    assert not load_model(path).compiled


def test_the_optimizer_can_be_left_out_or_unbuilt(path):
    trained_model().save(path, include_optimizer=False)
    assert not load_model(path).compiled
    small_model(optimizer=keraslite.optimizers.Adagrad(0.5, 0.25), units=2000).save(path)
    optimizer = load_model(path).optimizer
    assert float(optimizer.learning_rate) == 0.5
    assert (np.asarray(optimizer.variables[2]) == 0.25).all()


def test_freezing_after_training_keeps_the_other_slots(path):
    model = trained_model()
    model.layers[0].trainable = False
    model.save(path)
    twin = load_model(path)
    for one in (model, twin):
        one.train_on_batch(X, Y)
    assert_same(twin.weights, model.weights)


def test_a_layer_that_nested_models_share_stays_shared(path):
    dense, inputs = layers.Dense(4), keraslite.Input((4,))
    model = keraslite.Model(inputs, stack(dense)(stack(dense, layers.Dense(4))(inputs)))
    model.save(path)
    twin = load_model(path)
    assert len(twin.weights) == 4
    assert_same(twin(X), model(X))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_trains_like_its_original_and_apart_from_it(duplicate):
    model = stack(Scale(2.0), layers.Dropout(0.5), layers.Dense(2))
    model.compile("adam", own_loss)
    model.fit(X, Y, batch_size=8, verbose=0)
    twin, before = duplicate(model), model.get_weights()
    twin.fit(X, Y, batch_size=8, verbose=0)
    assert_same(model.weights, before)
    model.fit(X, Y, batch_size=8, verbose=0)
    assert_same(twin.weights, model.weights)


def test_vocabularies_travel_as_assets(path):
    text = layers.TextVectorization(output_mode="tf_idf")
    text.adapt(["a b", "b c c"])
    model = keraslite.Sequential([keraslite.Input((), dtype="string"), text, layers.Dense(2)])
    model.save(path)
    for twin in (load_model(path), copy.deepcopy(model)):
        assert_same(twin(np.array(["c b z"])), model(np.array(["c b z"])))


class Counting(Scale):
    count = 0

    def save_own_variables(self, store):
        super().save_own_variables(store)
        store["count"] = self.count

    def load_own_variables(self, store):
        self.weight.assign(store["0"])
        self.count = int(store["count"])
        if self.count < 0:
            raise ValueError("A count is never negative.")


def test_a_layer_can_store_its_own_values_and_is_rolled_back_if_it_fails(tmp_path):
    path, (model, twin) = tmp_path / "a.weights.h5", (stack(Counting(1), Scale(1)) for _ in "ab")
    model.layers[0].count, before = -1, twin.get_weights()
    model.save_weights(path)
    with pytest.raises(ValueError, match="never negative"):
        twin.load_weights(path)
    assert_same([twin.layers[0].count, twin.weights], [0, before])
    model.layers[0].count = 7
    model.save_weights(path)
    twin.load_weights(path)
    assert_same([twin.layers[0].count, twin.weights], [7, model.weights])


@pytest.mark.parametrize("name", ["a.weights.h5", "a.keras"])
def test_load_weights_lists_every_mismatch_and_changes_nothing(name, tmp_path):
    model = stack(layers.Dense(3), layers.Dense(5), layers.Dense(2), layers.PReLU())
    (model.save if name == "a.keras" else model.save_weights)(tmp_path / name)
    other = stack(layers.Dense(3), layers.Dense(6, name="wide"), layers.Dense(2, name="last"))
    before = other.get_weights()
    listing = r"(?s)'wide'.*\(3, 6\).*\(3, 5\).*'last'.*layers/p_re_lu"
    with pytest.raises(ValueError, match=listing):
        other.load_weights(tmp_path / name)
    assert_same(other.weights, before)
    with pytest.warns(UserWarning, match=listing):
        other.load_weights(tmp_path / name, skip_mismatch=True)
    assert_same(other.weights, model.weights[:2] + before[2:])


def test_objects_to_skip(tmp_path):
    model, twin, path = small_model(), small_model(), tmp_path / "a.weights.h5"
    before = twin.get_weights()
    model.save_weights(path)
    twin.load_weights(path, objects_to_skip=[twin.layers[0]])
    assert_same(twin.weights, before[:2] + model.weights[2:])


def test_wrong_arguments_are_refused(path):
    model = small_model()
    for call, message in [
        (lambda: model.save(path.with_suffix(".h5")), "must end in `.keras`"),
        (lambda: model.save_weights(path), "must end in `.weights.h5`"),
        (lambda: keraslite.Sequential([layers.Dense(1)]).load_weights(path), "not built"),
        (lambda: load_model(path, safe_mode=False), "never runs code"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(FileNotFoundError, match="missing folder"):
        model.save(path.parent / "absent" / path.name)
    path.write_bytes(b"precious")
    with pytest.raises(FileExistsError):
        model.save(path, overwrite=False)
    assert path.read_bytes() == b"precious"


def test_saving_keeps_links_and_permissions(path):
    real = path.with_name("real.keras")
    real.touch(0o600)
    path.symlink_to(real)
    small_model().save(path)
    assert path.is_symlink() and stat.S_IMODE(real.stat().st_mode) == 0o600
    assert load_model(real).built


FAILING_SAVES = """
import os, resource, signal, sys
import keraslite
model = keraslite.Sequential([keraslite.Input((300,)), keraslite.layers.Dense(300)])
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
limits = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
for save, name in ((model.save, "model.keras"), (model.save_weights, "a.weights.h5")):
    try:
        save(name)
    except OSError as error:
        print(error.strerror, sorted(os.listdir()), flush=True)
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
model.save("model.keras")
"""


@pytest.mark.skipif(os.name != "posix", reason="needs resource limits")
def test_a_full_disk_or_a_kill_leaves_the_previous_file(path):
    model = small_model()
    model.save(path)
    model.save_weights(path.with_name("a.weights.h5"))
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    result = run_python("-c", FAILING_SAVES, cwd=path.parent, check=False)
    assert result.stdout == "File too large ['a.weights.h5', 'model.keras']\n" * 2, result.stderr
    assert result.returncode == -9
    assert {file: file.read_bytes() for file in before} == before


def test_saving_copies_no_weights_and_loading_holds_one_copy(path):
    model = stack(layers.Dense(1000), layers.Dense(5000, kernel_initializer="ones"))
    size = 4 * model.count_params()
    small_model().save(stream := io.BytesIO())
    load_model(stream)
    for action, limit in ((lambda: model.save(path), 0.2), (lambda: load_model(path), 1.2)):
        tracemalloc.start()
        action()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < limit * size


def test_model_from_json_initializes_large_weights():
    model = model_from_json(stack(layers.Dense(5000)).to_json())
    assert np.std(model.get_weights()[0]) > 0.01


def test_a_file_from_a_later_keras_3_still_opens(path):
    (model := small_model()).save(path)
    edit_json(path, lambda data: data.update(keras_version="3.99.0"), "metadata.json")
    assert_same(load_model(path).weights, model.weights)
    edit_json(path, lambda data: data["config"]["layers"][1]["config"].update(novelty=1))
    with pytest.raises(ValueError, match=r"too new.*novelty"):
        load_model(path)


@pytest.mark.parametrize("number", range(1, saving.guards.FORMAT_VERSION + 1))
def test_files_of_every_format_version_open(number):
    """These files are never made again: they stand for what users have saved."""
    version = Path(__file__).parent / f"format_{number}"
    with np.load(version / "expected.npz") as file:
        expected = dict(file)
    model = load_model(version / "model.keras")
    np.testing.assert_allclose(model.predict(X, verbose=0), expected["predicted"], atol=1e-5)
    twin = resumable_model()
    twin.optimizer.build(twin.trainable_variables)
    twin.load_weights(version / "model.weights.h5")
    for one in (model, twin):
        state = [*one.variables, *one.optimizer.variables]
        assert_same(state, [expected[f"arr_{index}"] for index in range(len(expected) - 2)])
    text = load_model(version / "text.keras")
    np.testing.assert_allclose(np.asarray(text(np.array(["c b z"]))), expected["text"], atol=1e-5)


def test_what_format_version_2_added_opens():
    version = Path(__file__).parent / "format_2"
    with np.load(version / "additions.npz") as file:
        expected = dict(file)
    model = load_model(version / "training_state.keras")
    optimizer, scale = model.optimizer, model._keras_engine.loss_scale
    # Four of these are the slots of a frozen layer.
    assert_same(optimizer.variables, [expected[f"arr_{index}"] for index in range(10)])
    assert_same([scale.factor, scale.good_steps], list(expected["loss_scale"]))
    assert list(map(optimizer._use_weight_decay, model.weights)) == [True, False, False, False]
    assert optimizer.beta_1 == 0.5
    predicted = load_model(version / "keras_release.keras")(expected["ids"])
    np.testing.assert_allclose(np.asarray(predicted), expected["predicted"], atol=1e-5)


class Autoencoder(keraslite.Model):
    """Has no `call`, so it is never marked as built."""

    def __init__(self, network, **kwargs):
        super().__init__(**kwargs)
        self.network = network

    def train_step(self, x):
        weights = self.trainable_weights
        loss, gradients = keraslite.value_and_grad(lambda: ops.mean(self.network(x)), weights)()
        self.optimizer.apply(gradients, weights)
        return {"loss": loss}


def test_a_model_that_only_has_a_train_step_resumes(path):
    model = Autoencoder(stack(layers.Dense(4, activation=ops.sin)))
    model.compile("adam")
    model.fit(X, verbose=0)
    model.save(path)
    twin = load_model(path, {"Autoencoder": Autoencoder})
    for one in (model, twin):
        one.fit(X, verbose=0)
    assert_same(twin.weights, model.weights)
