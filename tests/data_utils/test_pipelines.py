"""The datasets made from folders and from series."""

import functools
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from keraslite import layers, ops, utils

image_dataset = functools.partial(utils.image_dataset_from_directory, verbose=False)
text_dataset = functools.partial(utils.text_dataset_from_directory, verbose=False)
PIXELS = np.random.default_rng(0).integers(0, 256, (12, 18, 3), "uint8")


@pytest.fixture
def texts(tmp_path):
    """Ten files that hold their own names, in two classes."""
    for number in range(10):
        path = tmp_path / "ab"[number // 5] / f"{number}.txt"
        path.parent.mkdir(exist_ok=True)
        path.write_text(str(number))
    return tmp_path


def contents(dataset):
    return [int(text) for batch, _ in dataset for text in batch]


def test_an_untidy_folder_of_images(tmp_path, capsys):
    for folder in ("b/deep", "a/.thumbnails", ".git", "__MACOSX"):
        (tmp_path / folder).mkdir(parents=True)
    for junk in ("a/._1.png", "a/.thumbnails/1.png", "a/notes.txt", "b/Thumbs.db"):
        (tmp_path / junk).write_text("junk")
    (tmp_path / "b/deep/loop").symlink_to(tmp_path / "b")
    grey = Image.new("L", (5, 7), 51)
    kinds = {
        "a/1.PNG": "LA",
        "a/2.JPG": "L",
        "a/3.gif": "P",
        "b/4.bmp": "RGB",
        "b/deep/5.png": "RGBA",
    }
    for name, mode in kinds.items():
        grey.convert(mode).save(tmp_path / name)
    grey.convert("P").save(tmp_path / "b/6.png", transparency=bytes([128] * 256))
    for color_mode, channels in (("rgb", 3), ("grayscale", 1), ("rgba", 4)):
        dataset = utils.image_dataset_from_directory(
            tmp_path, color_mode=color_mode, image_size=(4, 6), shuffle=False, follow_links=True
        )
        ((x, y),) = dataset
        assert (x.shape, x.dtype, y.dtype) == ((6, 4, 6, channels), "float32", "int32")
        np.testing.assert_allclose(x[..., :3], 51, atol=1e-4)
    assert (dataset.class_names, y.tolist()) == (["a", "b"], [0, 0, 0, 1, 1, 1])
    assert [Path(path).stem for path in dataset.file_paths] == list("123465")
    assert "Found 6 files belonging to 2 classes." in capsys.readouterr().out


@pytest.mark.parametrize("method", ops.image.INTERPOLATIONS)
@pytest.mark.parametrize("crop", [False, True])
def test_images_are_resized_as_the_layer_resizes_them(tmp_path, method, crop):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    options = {
        "interpolation": method,
        "crop_to_aspect_ratio": crop,
        "data_format": "channels_first",
    }
    (x,) = image_dataset(tmp_path, None, image_size=(17, 7), batch_size=None, **options)
    expected = layers.Resizing(17, 7, **options)(PIXELS.astype("float32").transpose(2, 0, 1))
    np.testing.assert_allclose(x, expected, atol=1e-3)


def test_area_averages_and_padding_centres(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    (x,) = image_dataset(
        tmp_path, None, image_size=6, interpolation="area", pad_to_aspect_ratio=True
    )
    means = PIXELS.reshape(4, 3, 6, 3, 3).mean((1, 3))
    np.testing.assert_allclose(x[0], np.pad(means, ((1, 1), (0, 0), (0, 0))), atol=1e-3)


def test_damaged_files_are_named(tmp_path):
    Image.fromarray(PIXELS).save(path := tmp_path / "cut.png")
    path.write_bytes(path.read_bytes()[:200])
    (tmp_path / "latin.txt").write_bytes(b"caf\xe9 noir")
    with pytest.raises(ValueError, match=r"cut\.png"):
        list(image_dataset(tmp_path, None))
    with pytest.raises(ValueError, match=r"latin\.txt is not UTF-8"):
        list(text_dataset(tmp_path, None))


@pytest.mark.parametrize(
    ("suffix", "mode", "options"),
    [
        ("jpg", "RGB", {}),
        ("jpg", "L", {"progressive": True}),
        ("jpg", "CMYK", {}),
        ("png", "RGB", {}),
        ("png", "RGBA", {}),
        ("png", "L", {"transparency": 7}),
        ("png", "P", {}),
    ],
)
def test_files_that_share_a_header_keep_their_own_pixels(tmp_path, suffix, mode, options):
    # Noise of this size fills several chunks of a PNG.
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (3, 160, 150, 3))):
        image = Image.fromarray(pixels.astype("uint8")).convert(mode)
        image.save(tmp_path / f"{number}.{suffix}", **options)
    options = {"color_mode": "rgba", "image_size": (160, 150), "shuffle": False}
    dataset = image_dataset(tmp_path, None, **options)
    expected = [np.asarray(utils.load_img(path, "rgba")) for path in dataset.file_paths]
    np.testing.assert_array_equal(dataset[0], expected)
    path = tmp_path / f"1.{suffix}"
    path.write_bytes(path.read_bytes()[:-3000])
    with pytest.raises(ValueError, match=rf"1\.{suffix}"):
        list(dataset)
    np.testing.assert_array_equal(dataset.ignore_errors()[0], expected[::2])


def test_large_batches_of_mixed_sizes_keep_their_order(tmp_path):
    for number in range(70):
        Image.new("L", (3 + number % 3, 4), number).save(tmp_path / f"{number:02}.png")
    dataset = image_dataset(tmp_path, list(range(70)), image_size=2, batch_size=40)
    assert [len(y) for _, y in dataset] == [40, 30]
    for x, y in dataset:
        np.testing.assert_allclose(x[:, 0, 0, 0], y, atol=1e-4)


def test_a_bom_and_crlf_make_no_difference(tmp_path):
    (tmp_path / "a.TXT").write_bytes("\ufeff世界\r\nмир!".encode())
    assert list(text_dataset(tmp_path, None, batch_size=None, max_length=6)) == ["世界\nмир"]


def test_label_modes(texts):
    def labels(**options):
        return text_dataset(texts, shuffle=False, **options)[0][1][4:6].tolist()

    assert labels(class_names=["b", "a"], label_mode="binary") == [[0], [1]]
    assert labels(label_mode="categorical") == [[1, 0], [0, 1]]
    assert labels(labels=list(range(10, 20))) == [14, 15]
    assert contents(text_dataset(texts, class_names=["b"], shuffle=False)) == [5, 6, 7, 8, 9]


def test_the_split_is_keras_and_each_epoch_has_a_new_order(texts):
    options = {"validation_split": 0.3, "seed": 7, "batch_size": 4}
    training, validation = text_dataset(texts, subset="both", **options)
    order = list(range(10))
    np.random.RandomState(7).shuffle(order)
    first, second = contents(training), contents(training)
    assert first == order[:7] != second
    assert sorted(first) == sorted(second)
    assert contents(validation) == contents(validation) == order[7:]
    assert contents(text_dataset(texts, subset="validation", **options)) == order[7:]
    assert all(
        int(text) // 5 == label for x, y in training for text, label in zip(x, y, strict=True)
    )


def test_a_split_that_leaves_out_a_class_warns(texts):
    with pytest.warns(UserWarning, match=r"labels \[1\] out of training"):
        text_dataset(texts, shuffle=False, validation_split=0.5, subset="training")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"validation_split": 0.2, "subset": "training"}, "seed"),
        ({"validation_split": 0.2, "seed": 1}, "subset"),
        ({"subset": "training", "seed": 1}, "validation_split"),
        ({"validation_split": 0.01, "subset": "both", "seed": 1}, "0 for validation"),
        ({"labels": [0, 1]}, "2 `labels` for 10 files"),
        ({"labels": [1, 2] * 5, "label_mode": "categorical"}, "0 to 1"),
        ({"class_names": ["a", "c"]}, "class_names"),
        ({"class_names": ["a"], "label_mode": "binary"}, "exactly 2"),
    ],
)
def test_mistakes(texts, options, message):
    with pytest.raises(ValueError, match=message):
        text_dataset(texts, **options)


def test_files_outside_class_folders_suggest_no_labels(texts):
    with pytest.raises(ValueError, match="labels=None"):
        text_dataset(texts / "a")


def test_take_and_skip_never_overlap(texts):
    dataset = text_dataset(texts, batch_size=2)
    head, tail = dataset.take(2), dataset.skip(2)
    assert (len(head), len(tail), len(dataset.take(99))) == (2, 3, 5)
    contents(head)
    assert sorted(contents(head) + contents(tail)) == list(range(10))


def test_map_cache_shuffle_and_batch(texts):
    seen = []

    def double(text, label):
        seen.append(text)
        return text * 2, label

    singles = text_dataset(texts, batch_size=None).map(double).cache()
    dataset = singles.shuffle(100, seed=1).batch(4).prefetch(2)
    first, second = contents(dataset), contents(dataset)
    assert first != second
    assert sorted(first) == sorted(second) == list(range(0, 100, 11))
    assert (len(seen), len(dataset), dataset.class_names) == (10, 3, ["a", "b"])


def test_windows_and_their_targets():
    data = np.arange(40).reshape(20, 2)
    options = {"sequence_stride": 3, "sampling_rate": 2, "start_index": 1, "batch_size": 4}
    dataset = utils.timeseries_dataset_from_array(data, -np.arange(14), 3, shuffle=True, **options)
    for _ in range(2):
        x, y = map(np.concatenate, zip(*dataset, strict=True))
        assert sorted(-y) == [1, 4, 7, 10, 13]
        np.testing.assert_array_equal(x, [data[start : start + 5 : 2] for start in -y])
    (last,) = utils.timeseries_dataset_from_array(data, None, 3, start_index=17, end_index=20)
    np.testing.assert_array_equal(last, [data[17:]])
    with pytest.raises(ValueError, match="span 21 steps, and there are 20"):
        utils.timeseries_dataset_from_array(data, None, 21)


def test_functions_that_work_in_place_or_reuse_a_buffer():
    buffer = np.empty(1)
    windows = utils.timeseries_dataset_from_array(np.arange(3.0), None, 1, batch_size=None)
    doubled = windows.map(lambda x: np.multiply(x, 2, out=buffer))
    assert doubled.batch(3)[0].tolist() == [[0], [2], [4]]
    shifted = doubled.cache().map(lambda x: np.add(x, 1, out=x))
    for _ in range(2):
        assert [x.item() for x in shifted] == [1, 3, 5]
