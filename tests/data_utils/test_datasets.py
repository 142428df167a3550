"""The loaders, on small files in the published formats. Only the checksums are replaced."""

import gzip
import hashlib
import io
import pickle
import tarfile
from pathlib import Path

import numpy as np
import pytest

from keraslite import config, datasets
from keraslite.backend import tree
from tests.support import shared

pytestmark = pytest.mark.usefixtures("server")

IMAGES = np.random.default_rng(0).integers(0, 256, (3, 28, 28), "uint8")
LABELS = np.uint8([4, 0, 9])
MNIST = (IMAGES, LABELS), (IMAGES[:2], LABELS[:2])


def checksum(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def assert_same(actual, expected):
    for got, wanted in zip(tree.flatten(actual), tree.flatten(expected), strict=True):
        assert (got.dtype, got.tolist()) == (wanted.dtype, wanted.tolist())


def write_idx(folder, rename=str, pack=gzip.compress):
    for prefix, pair in zip(("train", "t10k"), MNIST, strict=True):
        for kind, array in zip(("images", "labels"), pair, strict=True):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            name = rename(f"{prefix}-{kind}-idx{array.ndim}-ubyte.gz")
            (folder / name).write_bytes(pack(header + array.tobytes()))


def write_npz(path, splits):
    np.savez(
        path, **dict(zip(("x_train", "y_train", "x_test", "y_test"), sum(splits, ()), strict=True))
    )


def keras_loader(name, path, monkeypatch):
    import keras

    module = getattr(keras.src.datasets, name)
    monkeypatch.setattr(module, "get_file", lambda *args, **kwargs: path)
    return module.load_data


def test_digits():
    (x_train, y_train), (x_test, y_test) = datasets.digits.load_data()
    assert (x_train.shape, x_test.shape, x_train.max()) == ((1442, 8, 8), (355, 8, 8), 16)
    means = np.stack([x_train[y_train == digit].mean(0) for digit in range(10)])
    nearest = ((x_test[:, None] - means) ** 2).sum((2, 3)).argmin(1)
    assert (nearest == y_test).mean() > 0.85


def test_real_mnist():
    (x_train, y_train), (x_test, y_test) = datasets.mnist.load_data(folder=shared("data/mnist"))
    assert (x_train.shape, x_test.shape) == ((60000, 28, 28), (10000, 28, 28))
    assert (y_train[:5].tolist(), y_test[:5].tolist()) == ([5, 0, 4, 1, 9], [7, 2, 1, 0, 4])


@pytest.mark.parametrize("module", [datasets.mnist, datasets.fashion_mnist])
@pytest.mark.parametrize(
    ("rename", "pack"),
    [
        (str, gzip.compress),
        (str, bytes),
        (str.upper, gzip.compress),
        (lambda name: name.removesuffix(".gz").replace("-idx", ".idx"), bytes),
    ],
)
def test_idx_files_in_a_folder(tmp_path, module, rename, pack):
    write_idx(tmp_path, rename, pack)
    assert_same(module.load_data(folder=tmp_path), MNIST)
    assert module.load_data(tmp_path)[0][0].flags.writeable


def test_damaged_and_missing_files_are_named(tmp_path):
    write_idx(tmp_path)
    path = tmp_path / "t10k-images-idx3-ubyte.gz"
    for content in (path.read_bytes()[:-40], gzip.decompress(path.read_bytes())[:-1], b"<html>"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=f"{path.name} is damaged"):
            datasets.mnist.load_data(folder=tmp_path)
    path.unlink()
    with pytest.raises(FileNotFoundError, match=f"{path.name} is missing: put it in"):
        datasets.mnist.load_data(folder=tmp_path)


def test_mnist_offline_then_downloaded_then_cached(server, monkeypatch):
    with pytest.raises(OSError) as raised:
        datasets.mnist.load_data()
    assert f"{server.url}mnist.npz" in str(raised.value)
    assert str(server.cache / "mnist.npz") in str(raised.value)
    write_npz(path := server.folder / "mnist.npz", MNIST)
    with pytest.raises(ValueError, match="hash"):
        datasets.mnist.load_data()
    monkeypatch.setattr(datasets.mnist, "CHECKSUM", checksum(path))
    for options in ({}, {}, {"folder": server.folder}, {"path": path}):
        assert_same(datasets.mnist.load_data(**options), MNIST)
    assert len(server.requests) == 3


def test_fashion_mnist_is_cached_where_keras_looks(server, monkeypatch):
    write_idx(server.folder)
    checksums = {path.name: checksum(path) for path in server.folder.iterdir()}
    monkeypatch.setattr(datasets.fashion_mnist, "CHECKSUMS", checksums)
    assert_same(datasets.fashion_mnist.load_data(), MNIST)
    assert {path.name for path in (server.cache / "fashion-mnist").iterdir()} == set(checksums)


@pytest.mark.parametrize(
    ("module", "options", "key", "dtype"),
    [
        (datasets.cifar10, {}, b"labels", "uint8"),
        (datasets.cifar100, {"label_mode": "coarse"}, b"coarse_labels", "int64"),
    ],
)
def test_cifar_downloaded_packed_and_unpacked(server, monkeypatch, module, options, key, dtype):
    names = (*module.SOURCE.train, module.SOURCE.test)
    x = np.random.default_rng(0).integers(0, 256, (len(names), 3, 32, 32), "uint8")
    y = np.arange(len(names), dtype=dtype)[:, None]
    with tarfile.open(path := server.folder / module.SOURCE.archive, "w:gz") as archive:
        for number, name in reversed(list(enumerate(names))):
            content = pickle.dumps({b"data": x[number].reshape(1, -1), key: [number]}, 4)
            member = tarfile.TarInfo(f"batches/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    monkeypatch.setattr(module, "SOURCE", module.SOURCE._replace(checksum=checksum(path)))
    last = x.transpose(0, 2, 3, 1)
    for folder in (None, server.folder):
        assert_same(
            module.load_data(folder=folder, **options), (last[:-1], y[:-1], last[-1:], y[-1:])
        )
    with tarfile.open(path) as archive:
        archive.extractall(server.folder, filter="data")
    path.unlink()
    config.set_image_data_format("channels_first")
    assert_same(module.load_data(folder=server.folder, **options), (x[:-1], y[:-1], x[-1:], y[-1:]))


def test_a_pickle_can_build_only_arrays(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    write_npz(tmp_path / "imdb.npz", [(np.array([Touch()]), LABELS)] * 2)
    with pytest.raises(ValueError, match="asks to run pathlib"):
        datasets.imdb.load_data(folder=tmp_path)
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_words": 20, "skip_top": 5, "maxlen": 8, "seed": 1},
        {"num_words": 25, "start_char": None, "oov_char": None, "index_from": 0},
    ],
)
def test_imdb_equals_keras(tmp_path, monkeypatch, options):
    rng = np.random.default_rng(0)
    reviews = np.array([rng.integers(1, 40, n).tolist() for n in rng.integers(1, 12, 30)], object)
    labels = rng.integers(0, 2, 30)
    write_npz(tmp_path / "imdb.npz", [(reviews[:18], labels[:18]), (reviews[18:], labels[18:])])
    expected = keras_loader("imdb", tmp_path / "imdb.npz", monkeypatch)(**options)
    assert_same(datasets.imdb.load_data(folder=tmp_path, **options), expected)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_words": 20, "skip_top": 5, "maxlen": 8, "seed": 1, "test_split": 0.4},
        {"num_words": 25, "start_char": None, "oov_char": None, "index_from": 0},
    ],
)
def test_reuters_equals_keras(tmp_path, monkeypatch, options):
    rng = np.random.default_rng(0)
    wires = np.array([rng.integers(1, 40, n).tolist() for n in rng.integers(1, 12, 30)], object)
    np.savez(path := tmp_path / "reuters.npz", x=wires, y=rng.integers(0, 46, 30))
    expected = keras_loader("reuters", path, monkeypatch)(**options)
    assert_same(datasets.reuters.load_data(folder=tmp_path, **options), expected)


def test_word_index(tmp_path):
    (tmp_path / "imdb_word_index.json").write_text('{"café": 7}', "utf-8-sig")
    assert datasets.imdb.get_word_index(folder=tmp_path) == {"café": 7}
    (tmp_path / "reuters_word_index.json").write_text('{"said": 5}')
    assert datasets.reuters.get_word_index(folder=tmp_path) == {"said": 5}


@pytest.mark.parametrize("options", [{}, {"version": "small", "test_split": 0.35, "seed": 2}])
def test_california_housing_equals_keras(tmp_path, monkeypatch, options):
    x = np.random.default_rng(0).normal(size=(700, 8)).astype("float32")
    np.savez(path := tmp_path / "california_housing.npz", x=x, y=x.sum(1))
    expected = keras_loader("california_housing", path, monkeypatch)(**options)
    assert_same(datasets.california_housing.load_data(folder=tmp_path, **options), expected)
