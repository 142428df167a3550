"""Images of more than 8 bits. Pillow cannot write most, so they are written byte by byte."""

import struct
import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from keraslite import config, utils

PIXELS = np.random.default_rng(0).integers(0, 65536, (2, 4, 4)).astype("uint16")
PIXELS[0, :, 0] = 0, 0, 65535, 65535


def png(x):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + zlib.crc32(kind + data).to_bytes(4)

    height, width, channels = x.shape
    header = struct.pack(">IIBBBBB", width, height, 16, (0, 4, 2, 6)[channels - 1], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in x))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    )


def pnm(x):
    header = f"P{5 if x.shape[2] == 1 else 6} {x.shape[1]} {x.shape[0]} 65535\n"
    return header.encode() + x.astype(">u2").tobytes()


def tiff(x, order="<", deflate=False):
    height, width, channels = x.shape
    data = x.astype(x.dtype.newbyteorder(order)).tobytes()
    data = zlib.compress(data) if deflate else data
    data += b"\0" * (len(data) % 2)
    tags = {256: width, 257: height, 258: 8 * x.itemsize, 259: 8 if deflate else 1}
    tags |= {262: 1 if channels == 1 else 2, 273: 8, 277: channels, 278: height, 279: len(data)}
    tags |= {338: 2} if channels == 4 else {}
    tags |= {339: "uif".index(x.dtype.kind) + 1}
    entries = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, n, 0) for tag, n in tags.items())
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(data))
    return start + data + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


FORMATS = {
    "a.png": png,
    "a.ppm": pnm,
    "a.tif": tiff,
    "big-endian.tiff": lambda x: tiff(x, ">"),
    "deflated.tif": lambda x: tiff(x, deflate=True),
}


def from_folder(folder, color_mode, size=(2, 4), **options):
    return utils.image_dataset_from_directory(
        folder, None, color_mode=color_mode, image_size=size, verbose=False, **options
    )[0][0]


@pytest.mark.parametrize("name", FORMATS)
def test_grey_of_sixteen_bits(tmp_path, name):
    x = PIXELS[..., :1]
    (path := tmp_path / name).write_bytes(FORMATS[name](x))
    assert_array_equal(utils.img_to_array(utils.load_img(path, "grayscale")), x)
    assert_array_equal(utils.img_to_array(utils.load_img(path)), (x >> 8).repeat(3, 2))
    halved = utils.load_img(path, "grayscale", (2, 2), "box")
    assert_allclose(np.asarray(halved), x.reshape(2, 2, 2).mean(2), atol=0.5)
    assert_allclose(from_folder(tmp_path, "grayscale") * 257, x, rtol=1e-6)
    assert_allclose(from_folder(tmp_path, "rgb") * 257, x.repeat(3, 2), rtol=1e-6)
    cropped = from_folder(tmp_path, "rgba", (1, 1), crop_to_aspect_ratio=True)
    assert_allclose(cropped[0, 0], [x[:, 1:3].mean() / 257] * 3 + [255], rtol=1e-6)


def test_a_filter_that_overshoots_stays_within_sixteen_bits(tmp_path):
    (path := tmp_path / "a.png").write_bytes(png(PIXELS[:1, :, :1]))
    row = np.asarray(utils.load_img(path, "grayscale", (1, 8), "bicubic"))[0].tolist()
    assert (row[:3], row[-3:]) == ([0] * 3, [65535] * 3)


@pytest.mark.parametrize(
    ("name", "channels"),
    [*((name, 3) for name in FORMATS), ("a.png", 4), ("a.tif", 4), ("a.png", 2)],
)
def test_colour_of_sixteen_bits(tmp_path, name, channels):
    (path := tmp_path / name).write_bytes(FORMATS[name](PIXELS[..., :channels]))
    rgba = PIXELS[..., [0, 0, 0, 1]] if channels == 2 else PIXELS.copy()
    if channels == 3:
        rgba[..., 3] = 65535
    assert_allclose(from_folder(tmp_path, "rgba") * 257, rgba, rtol=1e-6)
    luma = rgba[..., :3] @ [[0.299], [0.587], [0.114]]
    assert_allclose(from_folder(tmp_path, "grayscale") * 257, luma, rtol=1e-6)
    assert_allclose(utils.img_to_array(utils.load_img(path, "rgba")), rgba / 257, atol=1)


@pytest.mark.parametrize(
    "values",
    [np.int16([-1000, 3000]), np.int32([-5, 70000]), np.uint32([7, 2**31]), np.float32([0.25, 1])],
    ids=lambda values: values.dtype.name,
)
def test_values_with_no_fixed_range_stay_or_are_refused(tmp_path, values):
    x = values.reshape(1, 2, 1)
    (path := tmp_path / "a.tif").write_bytes(tiff(x))
    assert_array_equal(utils.img_to_array(utils.load_img(path, "grayscale")), x)
    assert_array_equal(from_folder(tmp_path, "rgb", (1, 2)), x.repeat(3, 2))
    with pytest.raises(ValueError, match="color_mode='grayscale'"):
        utils.load_img(path)
    path.write_bytes(tiff(np.array([[[0], [255]]], values.dtype)))
    assert np.asarray(utils.load_img(path)).tolist() == [[[0] * 3, [255] * 3]]


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_sixteen_bits_are_saved_whole(tmp_path, suffix):
    utils.save_img(path := tmp_path / f"a.{suffix}", PIXELS[..., :1], scale=False)
    assert_array_equal(np.asarray(utils.load_img(path, "grayscale")), PIXELS[..., 0])
    assert_array_equal(np.asarray(utils.load_img(path))[..., 0], PIXELS[..., 0] >> 8)


def test_a_format_that_is_too_shallow_is_refused(tmp_path):
    x = np.int32([[[2**24 + 1]]])
    with pytest.raises(ValueError, match="PNG format cannot hold the grey value 16777217"):
        utils.save_img(tmp_path / "a.png", x, scale=False)
    utils.save_img(tmp_path / "a.tif", x, scale=False)
    assert np.asarray(utils.load_img(tmp_path / "a.tif", "grayscale")).item() == 2**24 + 1


def test_conversions_neither_wrap_nor_overflow():
    with pytest.raises(ValueError, match="65535 does not fit uint8"):
        utils.img_to_array(PIXELS, dtype="uint8")
    colour = np.int16([[[-20, 140, 300]]])
    assert np.ravel(utils.array_to_img(colour, None, False, "uint8")).tolist() == [0, 140, 255]
    assert np.asarray(utils.array_to_img(np.uint32([[[2**32 - 1]]]), scale=False)) == 2**31 - 1
    config.set_floatx("float16")
    assert_array_equal(utils.img_to_array(PIXELS), PIXELS)
    assert np.asarray(utils.array_to_img(PIXELS[:1, :, :1])).tolist() == [[0, 0, 255, 255]]
