"""The numerical ops, draws, losses and metrics on JAX, beside Keras on JAX.

    python -m benchmarks.ops [part of a row's name ...]

Each row is timed eagerly, compiled, and as a compiled gradient. The two libraries take turns in one
process. A cell gives keraslite's milliseconds, and Keras's time over that.
"""

import argparse
import os
import time
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

rng = np.random.default_rng(0)
MODES = ("eager", "compiled", "gradient")


class Row(NamedTuple):
    # It takes the library, and then the arrays.
    run: Callable[..., Any]
    arrays: tuple[Any, ...]
    modes: tuple[str, ...] = MODES


def floats(*shape: int) -> Any:
    return rng.normal(size=shape).astype("float32")


def shares(*shape: int) -> Any:
    return rng.uniform(0.01, 0.99, shape).astype("float32")


def ints(low: int, high: int, *shape: int) -> Any:
    return rng.integers(low, high, shape, "int32")


def inverses(k: ModuleType, x: Any) -> Any:
    o = k.ops
    return o.arcsin(x), o.arctan(x), o.arcsinh(x), o.arctanh(x), o.erfinv(x), o.exp2(x)


def updated(name: str, *options: Any) -> Callable[..., Any]:
    """A metric's result after one more batch."""
    metrics: dict[ModuleType, Any] = {}

    def run(k: ModuleType, *batch: Any) -> Any:
        if k not in metrics:
            metrics[k] = getattr(k.metrics, name)(*options)
        return metrics[k](*batch)

    return run


def rows() -> dict[str, Row]:
    table, images, signals = floats(512, 1024), shares(16, 96, 96, 3), floats(16, 32_000)
    square = floats(16, 96, 96)
    definite = square @ square.mT + 96 * np.eye(96, dtype="float32")
    turns = np.float32([1, 0, 0, 0, 1, 0, 0, 0]) + floats(16, 8) * np.float32([0.2] * 6 + [0, 0])
    heads, logits = floats(8, 128, 8, 32), floats(32, 100, 30)
    frames, labels = ints(80, 101, 32), ints(1, 30, 32, 20)
    flags, plain = ints(0, 2, 4096, 10), MODES[:2]
    return {
        "inverse functions": Row(inverses, (shares(512, 1024),)),
        "NaN reductions": Row(
            lambda k, x: (k.ops.nanmean(x, 1), k.ops.nanmax(x, 1)),
            (np.where(table > 1, np.nan, table),),
        ),
        "cumprod": Row(lambda k, x: k.ops.cumprod(x, 1), (1 + table / 100,)),
        "cross, inner, select": Row(
            lambda k, x, y: (k.ops.cross(x, y), k.ops.inner(x, y[:8]), k.ops.select([x > y], [x])),
            (floats(100_000, 3), floats(100_000, 3)),
        ),
        "searchsorted": Row(
            lambda k, x, y: k.ops.searchsorted(x, y), (np.sort(floats(1000)), table), plain
        ),
        "histogram": Row(lambda k, x: k.ops.histogram(x, 50), (table.ravel(),), plain),
        "isin": Row(
            lambda k, x, y: k.ops.isin(x, y), (ints(0, 5000, 100_000), ints(0, 5000, 500)), plain
        ),
        "quantile": Row(lambda k, x: k.ops.quantile(x, [0.1, 0.9], 1), (table[:64],)),
        "rearranging": Row(
            lambda k, x: k.ops.rot90(
                k.ops.rearrange(k.ops.space_to_depth(x, 2), "n h w c -> h w (n c)")
            ),
            (images,),
        ),
        "segment_max, scatter_update": Row(
            lambda k, x, ids: (
                k.ops.segment_max(x, ids, 64),
                k.ops.scatter_update(x, ids[:, None], -x, "min"),
            ),
            (table, ints(0, 64, 512)),
        ),
        "fft2": Row(lambda k, x, y: k.ops.fft2((x, y)), (floats(16, 128, 128),) * 2),
        "rfft, irfft": Row(lambda k, x: k.ops.irfft(k.ops.rfft(x)), (table,)),
        "stft": Row(lambda k, x: k.ops.stft(x, 400, 160, 512), (signals,)),
        "cholesky, solve_triangular": Row(
            lambda k, a, b: k.ops.solve_triangular(k.ops.cholesky(a), b, True), (definite, square)
        ),
        # One matrix, since Keras's program hangs when it runs several batches on two cores at once.
        "solve, inv, det": Row(
            lambda k, a, b: (k.ops.solve(a, b), k.ops.inv(a), k.ops.det(a)),
            (np.eye(256, dtype="float32") + floats(256, 256) / 50, floats(256, 256)),
        ),
        "eigh": Row(lambda k, a: k.ops.eigh(a), (definite,)),
        "qr": Row(lambda k, a: k.ops.qr(a), (square,)),
        "svd": Row(lambda k, a: k.ops.svd(a, False), (square[:4],)),
        "lstsq": Row(lambda k, a, b: k.ops.lstsq(a, b), (floats(1024, 64), floats(1024, 4))),
        "colour spaces": Row(
            lambda k, x: k.ops.image.hsv_to_rgb(k.ops.image.rgb_to_hsv(x)), (images,)
        ),
        "affine_transform": Row(
            lambda k, x, t: k.ops.image.affine_transform(x, t), (images, turns)
        ),
        "crop, pad, grayscale": Row(
            lambda k, x: k.ops.image.rgb_to_grayscale(
                k.ops.image.pad_images(k.ops.image.crop_images(x, 4, 4, 4, 4), 8, 8, 8, 8)
            ),
            (images,),
        ),
        "map_coordinates": Row(
            lambda k, x, at: k.ops.image.map_coordinates(x, at, 1),
            (table, 500 * shares(2, 100_000)),
        ),
        "psnr, allclose": Row(
            lambda k, x, y: (k.ops.psnr(x, y, 1.0), k.ops.allclose(x, y)),
            (images, images[::-1]),
            plain,
        ),
        "multi_hot": Row(lambda k, x: k.ops.multi_hot(x, 1000), (ints(0, 1000, 256, 20),), plain),
        "tree": Row(
            lambda k, x: k.tree.pack_sequence_as(
                nest := k.tree.map_structure(lambda _: x, [{"a": 0, "b": (0, 0)}] * 100),
                k.tree.flatten(nest),
            )[0],
            (floats(1),),
            ("eager",),
        ),
        "gaussian_blur": Row(lambda k, x: k.ops.image.gaussian_blur(x, (5, 5)), (images,)),
        "ssim": Row(lambda k, x, y: k.ops.image.ssim(x, y), (images[:4], images[4:8])),
        "normalization": Row(
            lambda k, x, g: (k.ops.layer_normalization(x, g, g), k.ops.rms_normalization(x, g)),
            (table, table[0]),
        ),
        "attention": Row(
            lambda k, *x: k.ops.dot_product_attention(*x, is_causal=True), (heads,) * 3
        ),
        "CTC loss": Row(lambda k, x, y: k.losses.ctc(y, x), (logits, labels)),
        "ctc_decode, greedy": Row(lambda k, *x: k.ops.ctc_decode(*x), (logits, frames), plain),
        "ctc_decode, beams": Row(
            lambda k, *x: k.ops.ctc_decode(*x, "beam_search", 8),
            (logits[:4, :30], frames[:4] // 4),
            plain,
        ),
        "Tversky loss": Row(lambda k, x, y: k.losses.tversky(y, x), (images, images[::-1] > 0.5)),
        "random.beta": Row(
            lambda k, a: k.random.beta(a.shape, a, 2.0, seed=1), (3 * shares(8192),), plain
        ),
        "random.binomial": Row(
            lambda k, p: k.random.binomial(p.shape, 100, p, seed=1), (shares(32_768),), plain
        ),
        "PrecisionAtRecall": Row(
            updated("PrecisionAtRecall", 0.5), (flags, shares(4096, 10)), ("eager",)
        ),
        "OneHotMeanIoU": Row(updated("OneHotMeanIoU", 10), (flags, shares(4096, 10)), ("eager",)),
        "PearsonCorrelation": Row(updated("PearsonCorrelation"), (table, table**3), ("eager",)),
    }


def actions(row: Row, mode: str) -> Iterator[Callable[[], Any]]:
    """What to time, for keraslite and then for Keras."""
    import jax
    import keras

    import keraslite

    # A compiled function that held all of `row` would compare its arrays for edits at each call.
    operation = row.run
    for k, jit, grad in (
        (keraslite, keraslite.jit, keraslite.ops.grad),
        (keras, jax.jit, jax.grad),
    ):

        def run(*arrays: Any, k: Any = k) -> Any:
            return operation(k, *arrays)

        def total(*arrays: Any, k: Any = k) -> Any:
            return sum(k.ops.sum(k.ops.tanh(y)) for y in k.tree.flatten(operation(k, *arrays)))

        function = {"eager": run, "compiled": jit(run), "gradient": jit(grad(total))}[mode]
        # Any operation leaves its result in JAX's memory, where a real operand would be.
        arrays = [k.ops.flip(k.ops.flip(k.ops.array(x))) for x in row.arrays]

        def action(function: Any = function, arrays: Any = arrays, k: Any = k) -> None:
            results = k.tree.flatten(function(*arrays))
            jax.block_until_ready([y.raw if k is keraslite else y for y in results])

        yield action


def in_turns(contestants: list[Callable[[], Any]], seconds: float) -> list[float]:
    """The fastest call of each, after a first one that may compile."""
    for action in contestants:
        action()
    times: list[list[float]] = []
    while len(times) < 3 or np.sum(times) < seconds:
        times.append([])
        for action in contestants:
            start = time.perf_counter()
            action()
            times[-1].append(time.perf_counter() - start)
    fastest: list[float] = np.min(times, axis=0).tolist()
    return fastest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--seconds", type=float, default=0.5, help="for each cell")
    options = parser.parse_args()
    os.environ.update(KERAS_BACKEND="jax", KERASLITE_BACKEND="jax")
    print(f"| | {' | '.join(MODES)} |\n|---|---|---|---|")
    for name, row in rows().items():
        if any(part in name for part in options.names):
            cells = dict.fromkeys(MODES, "")
            for mode in row.modes:
                ours, theirs = in_turns(list(actions(row, mode)), options.seconds)
                cells[mode] = f"{ours * 1e3:.2f} ms, {theirs / ours:.2f}x"
            print(f"| {name} | {' | '.join(cells.values())} |", flush=True)


if __name__ == "__main__":
    main()
