import numpy as np
import pytest

import keraslite as keras
from keraslite import datasets, layers, utils

USES = {
    "save_img": lambda url: utils.save_img(f"{url}/a.png", np.ones((1, 1, 1))),
    "load_img": lambda url: utils.load_img(f"{url}/a.png"),
    "plot_model": lambda url: utils.plot_model(keras.Sequential(), f"{url}/a.png"),
    "cache_dir": lambda url: utils.get_file("a", "file:///absent", cache_dir=url),
    "cache_subdir": lambda url: utils.get_file("a", "file:///absent", cache_subdir=url),
    "directory": utils.text_dataset_from_directory,
    "folder": datasets.cifar10.load_data,
    "vocabulary": lambda url: layers.StringLookup(vocabulary=url),
}


@pytest.mark.parametrize("use", USES)
def test_a_remote_path_is_refused(tmp_path, monkeypatch, use):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="only local paths"):
        USES[use]("gs://bucket")
    assert list(tmp_path.iterdir()) == []


def test_a_remote_keras_home_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KERAS_HOME", "s3://bucket")
    with pytest.raises(ValueError, match="only local paths"):
        utils.get_file("a", "file:///absent")


def test_a_write_protected_image_stays(tmp_path):
    (path := tmp_path / "a.png").write_text("kept")
    path.chmod(0o444)
    with pytest.raises(PermissionError):
        utils.save_img(path, np.ones((1, 1, 1)))
    assert path.read_text() == "kept"
