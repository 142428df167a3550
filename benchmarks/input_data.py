"""Input pipelines beside `tf.data`, and folders of images beside a plain loop.

Run `python -m benchmarks.input_data`. The column of `tf.data` needs TensorFlow to be installed.
"""

import importlib
import importlib.util
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import keraslite

ROUNDS = 3
rng = np.random.default_rng(0)
X, Y = rng.normal(size=(20_000, 784)).astype("float32"), rng.integers(0, 10, 20_000)
TEXTS = [rng.integers(1, 99, length).astype("int32") for length in rng.integers(5, 50, 2000)]

# Each takes the class of either library.
PIPELINES: dict[str, Callable[[Any], Any]] = {
    "shuffle, batch": lambda D: D.from_tensor_slices((X, Y)).shuffle(1024).batch(32).prefetch(-1),
    "batch, map": lambda D: D.from_tensor_slices((X, Y)).batch(32).map(lambda x, y: (x / 255, y)),
    "map, batch": lambda D: D.from_tensor_slices((X, Y)).map(lambda x, y: (x / 255, y)).batch(32),
    "map, cache, shuffle, batch": lambda D: (
        D.from_tensor_slices((X, Y)).map(lambda x, y: (x / 255, y)).cache().shuffle(1024).batch(32)
    ),
    "filter, batch": lambda D: D.from_tensor_slices((X, Y)).filter(lambda x, y: y < 5).batch(32),
    "generator, padded_batch": lambda D: D.from_generator(
        lambda: TEXTS, "int32", (None,)
    ).padded_batch(32),
}
# The number of files, their height and width, their suffix, and the size to read them at.
FOLDERS = {
    "512 JPEGs, 96x96 to 64x64": (512, (96, 96), "jpg", 64),
    "128 JPEGs, 375x500 to 180x180": (128, (375, 500), "jpg", 180),
    "1,024 PNGs, 32x32": (1024, (32, 32), "png", 32),
}


def report(name: str, ours: Iterable[Any], others: dict[str, Iterable[Any]]) -> None:
    """Print the best time of a pass over each. They take turns, after a pass to warm up."""
    passes = {"keraslite": ours, **others}
    times: dict[str, list[float]] = {label: [] for label in passes}
    for _ in range(ROUNDS + 1):
        for label, elements in passes.items():
            start = time.perf_counter()
            for _ in elements:
                pass
            times[label].append(time.perf_counter() - start)
    best = {label: min(seconds[1:]) * 1000 for label, seconds in times.items()}
    cells = [f"{label} {ms:.0f} ms ({ms / best['keraslite']:.2f}x)" for label, ms in best.items()]
    print(f"{name}: {', '.join(cells)}", flush=True)


class PlainLoop:
    def __init__(self, folder: str, size: int) -> None:
        self.paths, self.size = sorted(Path(folder).glob("*/*")), size

    def __iter__(self) -> Any:
        for path in self.paths:
            image = keraslite.utils.load_img(path, "rgb", (self.size, self.size), "bilinear")
            yield keraslite.utils.img_to_array(image)


def write_photos(folder: str, count: int, shape: tuple[int, int], suffix: str) -> None:
    """Smooth colours with a little noise, which take as long to decode as photographs."""
    for index in range(count):
        coarse = rng.integers(8, 248, (shape[0] // 12, shape[1] // 12, 3), "uint8")
        smooth = np.asarray(Image.fromarray(coarse).resize(shape[::-1], Image.Resampling.BILINEAR))
        path = Path(folder, str(index % 2), f"{index}.{suffix}")
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(smooth + rng.integers(0, 8, smooth.shape, "uint8")).save(path)


def main() -> None:
    tf = importlib.util.find_spec("tensorflow") and importlib.import_module("tensorflow")
    for name, make in PIPELINES.items():
        report(name, make(keraslite.data.Dataset), {"tf.data": make(tf.data.Dataset)} if tf else {})
    for name, (count, shape, suffix, size) in FOLDERS.items():
        with tempfile.TemporaryDirectory() as folder:
            write_photos(folder, count, shape, suffix)
            options: dict[str, Any] = {"image_size": (size, size), "verbose": False}
            others: dict[str, Iterable[Any]] = {"plain loop": PlainLoop(folder, size)}
            if tf:
                others["tf.data"] = tf.keras.utils.image_dataset_from_directory(folder, **options)
            report(name, keraslite.utils.image_dataset_from_directory(folder, **options), others)


if __name__ == "__main__":
    main()
