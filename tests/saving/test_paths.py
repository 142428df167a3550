"""Remote paths, protected files, and machines that refuse chmod or have no temporary folder."""

import collections
import copy
import os
import stat
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

import keraslite
from keraslite import callbacks, filesystem, layers
from keraslite.models import load_model
from tests.saving.support import X, Y, assert_same, repack, small_model

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("kind", [str, Path])
@pytest.mark.parametrize("root", ["gs://bucket", "s3://bucket", "simplecache::s3://bucket"])
def test_a_url_is_refused_everywhere(root, kind):
    model = small_model()
    for use, name in [
        (model.save, "a.keras"),
        (model.save_weights, "a.weights.h5"),
        (model.load_weights, "a.weights.h5"),
        (load_model, "a.keras"),
        (callbacks.ModelCheckpoint, "{epoch}.keras"),
        (callbacks.BackupAndRestore, "backup"),
        (callbacks.CSVLogger, "log.csv"),
        (callbacks.TensorBoard, "logs"),
        (callbacks.History().plot, "a.png"),
    ]:
        with pytest.raises(ValueError, match="only local paths"):
            use(kind(f"{root}/{name}"))
    assert not os.listdir()


@pytest.mark.parametrize("path", ["C:/runs/a.keras", r"C:\runs\a.keras", "12:30.keras", "./gs:/a"])
def test_drives_and_colons_are_no_urls(path):
    assert filesystem.local_path(path) == path


@posix
def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    model = small_model()
    model.fit(X, Y, callbacks=[callbacks.ModelCheckpoint("~/a.keras")], verbose=0)
    assert os.listdir() == ["home"]
    assert_same(load_model("~/a.keras").weights, model.weights)


@pytest.mark.parametrize("name", ["a.keras", "a.weights.h5", "a.csv"])
def test_a_write_protected_file_stays_and_training_does_not_start(name):
    model, path = small_model(), Path(name)
    path.write_bytes(b"precious")
    path.chmod(0o444)
    if name == "a.csv":
        callback = callbacks.CSVLogger(path)
    else:
        callback = callbacks.ModelCheckpoint(path, save_weights_only=name != "a.keras")
        with pytest.raises(PermissionError, match="write-protected"):
            (model.save if name == "a.keras" else model.save_weights)(path)
    with pytest.raises(PermissionError, match="write-protected"):
        model.fit(X, Y, callbacks=[callback], verbose=0)
    assert (path.read_bytes(), os.listdir()) == (b"precious", [name])
    assert int(model.optimizer.iterations) == 0


@posix
@pytest.mark.parametrize("refused", [False, True])
def test_permissions_follow_the_umask_or_the_earlier_file(refused, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    def mode_after_saving(name):
        small_model().save(name)
        assert load_model(name).built
        return stat.S_IMODE(os.stat(name).st_mode)

    for name, mode in (("private.keras", 0o600), ("shared.keras", 0o664)):
        Path(name).touch()
        Path(name).chmod(mode)
    if refused:
        monkeypatch.setattr(os, "chmod", refuse)
    earlier = os.umask(0o027)
    try:
        modes = [mode_after_saving(f"{name}.keras") for name in ("new", "private", "shared")]
    finally:
        os.umask(earlier)
    assert modes == [0o640, 0o600, 0o640 if refused else 0o664]


class Noted(keraslite.Layer):
    note = ""

    def call(self, x):
        return x

    def save_assets(self, dir_path):
        Path(dir_path, "note.txt").write_text(self.note)

    def load_assets(self, dir_path):
        self.note = Path(dir_path, "note.txt").read_text()


@pytest.fixture
def _no_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))


@pytest.mark.usefixtures("_no_temporary_folder")
@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_stream_with_a_vocabulary_loads_with_no_temporary_folder(compression):
    text = layers.TextVectorization(output_mode="tf_idf")
    text.adapt(["a b", "b c c"])
    model = keraslite.Sequential([keraslite.Input((), dtype="string"), text, layers.Dense(5000)])
    model.save("a.keras")
    repack("a.keras", lambda members: None, compression)
    with open("a.keras", "rb") as stream:
        assert_same(load_model(stream)(np.array(["c b z"])), model(np.array(["c b z"])))


@pytest.mark.usefixtures("_no_temporary_folder")
def test_a_users_assets_and_copies_need_no_temporary_folder():
    model = keraslite.Sequential([keraslite.Input((4,)), noted := Noted()])
    noted.note = "kept"
    model.save("a.keras")
    assert load_model("a.keras", {"Noted": Noted}).layers[0].note == "kept"
    assert os.listdir() == ["a.keras"]
    model = small_model()
    assert_same(copy.deepcopy(model).weights, model.weights)


@pytest.mark.parametrize("container", [set, collections.deque])
def test_layers_in_any_container_are_saved(container):
    def make():
        model = small_model()
        model.spares = container(spares := [layers.Dense(size) for size in range(1, 9)])
        for layer in spares:
            layer.build((None, 2))
        return model, [layer.kernel for layer in spares]

    (model, kernels), (twin, loaded) = make(), make()
    model.save_weights("a.weights.h5")
    twin.load_weights("a.weights.h5")
    assert_same(loaded, kernels)


@pytest.mark.parametrize(
    "name",
    ["_predictor", "_stack", "_symbols", "_graph", "_arguments", "_edits", "_compile_arguments"],
)
def test_layers_under_any_private_name_are_saved(name):
    class Net(keraslite.Model):
        def __init__(self):
            super().__init__()
            setattr(self, name, [layers.Dense(3), layers.Dense(2)])

        def call(self, x):
            first, second = getattr(self, name)
            return second(first(x))

    model, twin = Net(), Net()
    for one in (model, twin):
        one.compile("sgd", "mse")
        one(X)
    model.save_weights("a.weights.h5")
    twin.load_weights("a.weights.h5")
    assert_same(twin(X), model(X))
