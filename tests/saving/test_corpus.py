"""Files that real releases of Keras wrote predict, and train on, as they did there.

make_corpus.py wrote the files, from the models of corpus_models.py.
"""

import copy
import functools
import io
import json
import pickle
import tarfile
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

import keraslite
from keraslite import layers
from keraslite.backend import tree
from keraslite.models import clone_model, load_model, model_from_json
from keraslite.saving import ModelFileError, custom_object_scope, get_registered_object
from tests.saving.corpus_models import MODELS, ROWS, A, custom_objects
from tests.saving.support import repack

ARCHIVES = {
    path.name.removesuffix(".tar.xz"): path
    for path in sorted(Path(__file__).with_name("corpus").glob("*.tar.xz"))
}
OWN = custom_objects(keraslite)
# Keras 2 stores a Lambda's function as bytecode, so it has to be given under the layer's name.
OWN_AND_LAMBDAS = OWN | {"lambda": get_registered_object("corpus>halved"), "lambda_1": OWN["gelu"]}

# Keras itself cannot open these: it left out the shapes to build for, or the vocabulary.
INCOMPLETE = ("subclassed.h5", "text.h5", "weighted_words.h5")
# Where the loss is Keras's but the step is not, and why.
OTHER_STEP = {
    "Keras 2 saves no state of its older optimizers in `.keras` files": {"2.15": "old_nadam.keras"},
    "Keras counted each accumulated batch as a step": dict.fromkeys(
        ("3.0", "3.3", "3.4"), "accumulated"
    ),
    "Keras's gradient reached scores that are all masked, which the output does not depend on": (
        dict.fromkeys(("3.0", "3.3"), "own_layers")
    ),
}

# The corpus drops masks on purpose.
pytestmark = pytest.mark.filterwarnings("ignore:.*does not support masking")


@functools.cache
def contents(release):
    with tarfile.open(ARCHIVES[release]) as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive}
    return files, json.loads(files.pop("expected.json"))


def stream(release, file):
    return io.BytesIO(contents(release)[0][file])


def opened(release, file):
    return load_model(stream(release, file), OWN_AND_LAMBDAS)


def inputs_of(name):
    data = MODELS[name][1]
    return list(data) if data[1:] else data[0]


def assert_outputs(outputs, expected, tolerance=2e-5):
    for actual, wanted in zip(tree.flatten(outputs), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, tolerance, tolerance, equal_nan=False)


def assert_goes_on(model, release, file):
    name = Path(file).stem
    x, expected = inputs_of(name), contents(release)[1][name]
    tolerance = 4e-3 if "float16" in name else 2e-5
    assert_outputs(before := model.predict_on_batch(x), expected["before"], tolerance)
    if name == "cropped":
        return  # Its training is random.
    logs = model.train_on_batch(x, tree.map_structure(np.ones_like, before), return_dict=True)
    assert logs["loss"] == pytest.approx(expected["loss"], rel=tolerance)
    if not any(file.startswith(files.get(release, ())) for files in OTHER_STEP.values()):
        assert_outputs(model.predict_on_batch(x), expected["after"], tolerance)


def files_that_go_on(release):
    files = contents(release)[0]
    return [file for file in files if file not in INCOMPLETE and "lost_loss" not in file]


@pytest.mark.parametrize(
    ("release", "file"), [(r, file) for r in ARCHIVES for file in files_that_go_on(r)]
)
def test_a_file_predicts_and_trains_as_its_writer_did(release, file):
    assert_goes_on(opened(release, file), release, file)


@pytest.mark.parametrize(
    ("release", "file"), [("3.16", "statistics_over_time.h5"), ("2.15", "added_loss.keras")]
)
def test_each_backend_follows_the_rules(release, file, backend):
    assert_goes_on(opened(release, file), release, file)


def saved_again(model):
    model.save(file := io.BytesIO())
    return load_model(io.BytesIO(file.getvalue()), OWN)


def from_own_config(obj):
    with custom_object_scope(OWN):
        return type(obj).from_config(obj.get_config())


WITHOUT_WEIGHTS = {
    "clone_model": clone_model,
    "from_config": from_own_config,
    "to_json": lambda model: model_from_json(model.to_json(), OWN),
}
# A file for each place where the release has to be kept.
TELLING = [
    ("3.16", "sequential.keras"),
    ("3.16", "wrappers.h5"),
    ("3.8", "own_layers.keras"),
    ("3.12", "subclassed.keras"),
    ("3.3", "products.keras"),
    ("3.3", "activity.keras"),
    ("2.15", "sums.h5"),
    ("2.15", "text.keras"),
    ("2.15", "added_loss.h5"),
    ("2.15", "old_nadam.h5"),
]


@pytest.mark.parametrize(("release", "file"), TELLING)
def test_the_meaning_survives_saving_and_copying(release, file):
    assert_goes_on(copy.deepcopy(saved_again(opened(release, file))), release, file)


def test_the_meaning_survives_pickling():
    model = pickle.loads(pickle.dumps(opened("3.16", "stacked.keras")))
    assert_goes_on(model, "3.16", "stacked.keras")


@pytest.mark.parametrize("how", WITHOUT_WEIGHTS)
@pytest.mark.parametrize(("release", "file"), [pair for pair in TELLING if "text" not in pair[1]])
def test_the_meaning_survives_in_the_architecture_alone(release, file, how):
    name, model = Path(file).stem, opened(release, file)
    twin, x = WITHOUT_WEIGHTS[how](model), inputs_of(name)
    twin(x), model(x)
    twin.set_weights(model.get_weights())
    assert_outputs(twin(x), contents(release)[1][name]["before"])
    assert_outputs(twin.losses, model.losses)


def test_a_layer_keeps_its_rules_in_another_model_and_a_new_layer_has_its_own():
    embedding, first, _ = (model := opened("3.16", "sequential.keras")).layers
    assert from_own_config(first)(embedding(A))._keras_mask is None
    model.pop(), model.pop()
    model.add(layers.LSTM(2, return_sequences=True))
    for variant in (model, saved_again(model)):
        np.testing.assert_array_equal(variant(A)._keras_mask, A > 0)


def test_terms_that_cannot_be_imported_leave_a_model_that_only_predicts():
    with pytest.warns(UserWarning, match="can predict but not train"):
        model = opened("2.15", "lost_loss.h5")
    assert_outputs(model.predict_on_batch(ROWS), contents("2.15")[1]["lost_loss"]["before"])
    outer = keraslite.Sequential([keraslite.Input((2,)), model])
    for variant in (model, saved_again(model), clone_model(model), outer):
        variant.compile("sgd", "mse")
        with pytest.raises(ValueError, match=r"add_loss.*lgamma"):
            variant.fit(ROWS, ROWS, verbose=0)


@pytest.mark.parametrize("release", ["3.3", "3.16"])
@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_the_loss_scale_goes_to_the_model(release, suffix):
    scale = opened(release, f"mixed_float16{suffix}")._keras_engine.loss_scale
    with h5py.File(stream(release, "mixed_float16.h5")) as file:
        saved = file["optimizer_weights/loss_scale_optimizer"]
        expected = [saved["step_counter"][()], saved["dynamic_scale"][()]]
    assert [int(scale.good_steps), float(scale.factor)] == expected != [0, 2**15]


@pytest.mark.parametrize("name", ["sequential", "initial_state"])
@pytest.mark.parametrize("release", ["3.8", "3.15", "3.16"])
def test_json_names_no_release_and_yet_keeps_its_meaning(release, name):
    with zipfile.ZipFile(stream(release, f"{name}.keras")) as archive:
        model = model_from_json(archive.read("config.json").decode())
        model.load_weights(io.BytesIO(archive.read("model.weights.h5")))
    assert_goes_on(model, release, name)


@pytest.mark.parametrize("name", ["nadam", "accumulated", "scaled"])
@pytest.mark.parametrize("release", ["3.8", "3.12"])
def test_a_weights_file_names_no_release_and_yet_its_optimizer_is_restored(release, name):
    model = clone_model(opened(release, f"{name}.keras"))
    with zipfile.ZipFile(stream(release, f"{name}.keras")) as archive:
        model.load_weights(io.BytesIO(archive.read("model.weights.h5")))
    assert_goes_on(model, release, name)


@pytest.mark.parametrize(
    ("file", "named"), [("named_like_an_op.h5", "Normalize"), ("subclassed.h5", "Translator")]
)
def test_a_users_class_that_is_not_given_is_not_taken_for_an_op(file, named):
    with pytest.raises(ModelFileError, match=named):
        load_model(stream("3.8", file))


def lambdas_with(name, path):
    """The file of Lambda layers, with this name for the first one's function."""

    def renamed(members):
        members["config.json"] = members["config.json"].replace(b"gelu", name.encode())

    path.write_bytes(contents("3.8")[0]["lambdas.keras"])
    repack(path, renamed)
    return path


def test_a_lambdas_function_is_not_taken_for_the_layer_of_its_name(tmp_path):
    model = load_model(lambdas_with("relu", tmp_path / "a.keras"))
    assert_outputs(model(ROWS), [np.maximum(model.layers[1](ROWS).numpy(), 0) / 2])


def test_a_lambdas_function_is_not_taken_for_the_op_of_its_name(tmp_path):
    path = lambdas_with("normalize", tmp_path / "a.keras")
    with pytest.raises(ModelFileError, match="normalize"):
        load_model(path)
    assert_goes_on(load_model(path, {"normalize": OWN["gelu"]}), "3.8", "lambdas")


def test_a_file_that_lacks_part_of_its_model_gives_no_predictions():
    for file in INCOMPLETE:
        with pytest.raises(ValueError, match=r"do not match|vocabulary"):
            opened("3.16", file)(inputs_of(Path(file).stem))
