"""The elements of `data.Dataset`: against written values and, where it is installed, `tf.data`."""

import collections
import functools
import gzip
import itertools
import pickle
import random
import threading
import time

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import keraslite
from keraslite import data, layers, utils
from keraslite.backend import tree
from keraslite.data import AUTOTUNE, Dataset, TensorSpec

UNKNOWN = data.UNKNOWN_CARDINALITY


def ragged(D):
    return D.range(1, 5).flat_map(lambda n: D.range(n).batch(9))


def counting(D, stop):
    return D.from_generator(lambda: range(stop), "int64", ())


# A pipeline written for either library's class, its elements, and its cardinality.
PIPELINES = {
    "slices": (lambda D: D.from_tensor_slices([[1, 2], [3, 4]]), [[1, 2], [3, 4]], 2),
    "nested slices": (
        lambda D: D.from_tensor_slices(({"a": [1, 2], "b": [0.5, 1.5]}, np.eye(2))).batch(2),
        [({"a": [1, 2], "b": [0.5, 1.5]}, [[1, 0], [0, 1]])],
        1,
    ),
    "list of arrays": (lambda D: D.from_tensor_slices([np.ones(1), np.zeros(1)]), [[1], [0]], 2),
    "series": (lambda D: D.from_tensor_slices(dict(pd.DataFrame({"a": [7]}))), [{"a": 7}], 1),
    "strings": (lambda D: D.from_tensor_slices(["é", "b"]).batch(2), [["é".encode(), b"b"]], 1),
    "from_tensors": (lambda D: D.from_tensors(([1, 2], 3)).repeat(2), [([1, 2], 3)] * 2, 2),
    "generator": (
        lambda D: D.from_generator(
            lambda n: (([i], 2) for i in range(n)), ("float32", "int32"), ((1,), ()), args=(2,)
        ),
        [([0.0], 2), ([1.0], 2)],
        UNKNOWN,
    ),
    "range": (lambda D: D.range(7, 0, -3, output_type="float32"), [7.0, 4.0, 1.0], 3),
    "zip": (lambda D: D.zip((D.range(9), {"k": D.range(5, 7)})), [(0, {"k": 5}), (1, {"k": 6})], 2),
    "zip of arguments": (lambda D: D.zip(D.range(1).repeat(), D.range(2)), [(0, 0), (0, 1)], 2),
    "map": (
        lambda D: D.range(2).map(lambda x: [x, x + 1]).map(lambda a, b: {"s": a + b}, 2),
        [{"s": 1}, {"s": 3}],
        2,
    ),
    "filter by bytes": (
        lambda D: D.from_tensor_slices(["é", "b"]).filter(lambda x: x == "é".encode()),
        ["é".encode()],
        UNKNOWN,
    ),
    "bytes against text": (
        lambda D: D.from_tensor_slices([b"a", b"b"]).map(lambda x: x != "a"),
        [False, True],
        2,
    ),
    "batch against bytes": (
        lambda D: D.from_tensor_slices(["a", "b"]).batch(2).map(lambda x: (x == b"a", x != "a")),
        [([True, False], [False, True])],
        1,
    ),
    "slices of datasets": (
        lambda D: D.from_tensor_slices([D.range(2), D.range(5, 8)]).interleave(lambda x: x, 2),
        [0, 5, 1, 6, 7],
        UNKNOWN,
    ),
    "filter": (lambda D: D.range(6).filter(lambda x: x % 2 == 1), [1, 3, 5], UNKNOWN),
    "take_while": (lambda D: D.range(4).repeat().take_while(lambda x: x < 2), [0, 1], UNKNOWN),
    "buffer of one": (lambda D: D.range(4).shuffle(1), [0, 1, 2, 3], 4),
    "batch": (lambda D: D.range(5).batch(2), [[0, 1], [2, 3], [4]], 3),
    "dropped": (lambda D: counting(D, 5).batch(2, True), [[0, 1], [2, 3]], UNKNOWN),
    "across passes": (lambda D: D.range(2).repeat().batch(5).take(1), [[0, 1, 0, 1, 0]], 1),
    "padded": (
        lambda D: ragged(D).padded_batch(2),
        [[[0, 0], [0, 1]], [[0, 1, 2, 0], [0, 1, 2, 3]]],
        UNKNOWN,
    ),
    "padded to a shape": (
        lambda D: ragged(D).enumerate().padded_batch(3, ([], [4]), np.int64(-1), True),
        [([0, 1, 2], [[0, -1, -1, -1], [0, 1, -1, -1], [0, 1, 2, -1]])],
        UNKNOWN,
    ),
    "unbatch": (lambda D: ragged(D).take(3).unbatch(), [0, 0, 1, 0, 1, 2], UNKNOWN),
    "rebatch": (lambda D: ragged(D).rebatch(4), [[0, 0, 1, 0], [1, 2, 0, 1], [2, 3]], UNKNOWN),
    "rebatch in turns": (
        lambda D: counting(D, 8).batch(4).rebatch([2, 1], drop_remainder=True),
        [[0, 1], [2], [3, 4], [5], [6, 7]],
        UNKNOWN,
    ),
    "interleave": (
        lambda D: D.range(1, 5).interleave(lambda n: D.from_tensors(n).repeat(n), 2, 2),
        [1, 2, 2, 3, 3, 3, 4, 4, 4, 4],
        UNKNOWN,
    ),
    "parallel interleave": (
        lambda D: D.range(3).interleave(lambda n: D.range(3).map(lambda i: n * 3 + i), 2, 1, 2),
        [0, 3, 1, 4, 2, 5, 6, 7, 8],
        UNKNOWN,
    ),
    "window": (
        lambda D: D.range(7).window(2, 3, 2).flat_map(lambda w: w.batch(2)),
        [[0, 2], [3, 5], [6]],
        UNKNOWN,
    ),
    "whole windows": (
        lambda D: D.range(4).window(3, 1, drop_remainder=True).flat_map(lambda w: w.batch(3)),
        [[0, 1, 2], [1, 2, 3]],
        UNKNOWN,
    ),
    "repeat": (lambda D: counting(D, 2).repeat(2), [0, 1, 0, 1], UNKNOWN),
    "repeated nothing": (lambda D: D.range(0).repeat(), [], 0),
    "take and skip": (lambda D: D.range(9).skip(2).take(3).take(-1), [2, 3, 4], 3),
    "skip all": (lambda D: D.range(3).skip(-1), [], 0),
    "shard": (lambda D: D.range(8).shard(3, 1), [1, 4, 7], 3),
    "concatenate": (lambda D: D.range(2).concatenate(D.range(5, 7)), [0, 1, 5, 6], 4),
    "enumerate": (lambda D: D.range(3, 5).enumerate(start=1), [(1, 3), (2, 4)], 2),
    "ignore_errors": (
        lambda D: ragged(D).map(lambda x: x[2]).ignore_errors(),
        [2, 2],
        UNKNOWN,
    ),
    "cache": (lambda D: counting(D, 3).cache().repeat(2).prefetch(2), [0, 1, 2] * 2, UNKNOWN),
    "apply": (lambda D: D.range(5).apply(lambda d: d.take(1)), [0], 1),
}


def values(dataset):
    def plain(leaf):
        return np.asarray(leaf.numpy()).tolist()

    return [tree.map_structure(plain, element) for element in dataset]


@pytest.mark.parametrize(("make", "expected", "length"), PIPELINES.values(), ids=PIPELINES)
def test_elements(make, expected, length):
    dataset = make(Dataset)
    assert values(dataset) == values(dataset) == expected
    assert dataset.cardinality().numpy() == length


@pytest.mark.parametrize("make", [row[0] for row in PIPELINES.values()], ids=PIPELINES)
def test_against_tensorflow(make):
    tf = pytest.importorskip("tensorflow")
    ours, theirs = make(Dataset), make(tf.data.Dataset)
    assert values(ours) == values(theirs)
    if theirs.cardinality() != UNKNOWN:
        assert ours.cardinality() == theirs.cardinality()
    names = [spec.dtype.name for spec in tree.flatten(theirs.element_spec)]
    assert [spec.dtype for spec in tree.flatten(ours.element_spec)] == names


# A step for a dataset of numbers, and the same for a list.
STEPS = [
    (lambda d: d.map(lambda x: x + 1), lambda v: [x + 1 for x in v]),
    (lambda d: d.filter(lambda x: x % 3), lambda v: [x for x in v if x % 3]),
    (lambda d: d.take(7), lambda v: v[:7]),
    (lambda d: d.skip(2), lambda v: v[2:]),
    (lambda d: d.shard(2, 1), lambda v: v[1::2]),
    (lambda d: d.repeat(2), lambda v: v * 2),
    (lambda d: d.repeat().take(11), lambda v: (v * 11)[:11]),
    (lambda d: d.cache(), list),
    (lambda d: d.prefetch(2), list),
    (lambda d: d.shuffle(1), list),
    (lambda d: d.batch(3).unbatch(), list),
    (lambda d: d.batch(2, True).map(np.sum), lambda v: list(map(sum, zip(v[::2], v[1::2])))),  # noqa: B905
    (lambda d: d.concatenate(Dataset.range(3)), lambda v: [*v, 0, 1, 2]),
    (lambda d: d.enumerate().map(np.add), lambda v: [i + x for i, x in enumerate(v)]),
]


@settings(max_examples=100)
@given(st.integers(0, 12), st.lists(st.sampled_from(STEPS), max_size=5), st.integers(0, 5))
def test_any_chain_is_that_of_a_list_from_wherever_it_is_read(count, steps, start):
    dataset, expected = Dataset.range(count), list(range(count))
    for on_dataset, on_list in steps:
        # Without reading it, nothing can tell that an empty dataset stays so when repeated.
        assume(expected or dataset.cardinality() == 0)
        dataset, expected = on_dataset(dataset), on_list(expected)
    assert values(dataset.skip(start)) == expected[start:]
    assert values(dataset) == expected
    assert [x for batch in values(dataset.batch(4)) for x in batch] == expected
    assert sorted(values(dataset.batch(2).shuffle().unbatch())) == sorted(expected)
    assert dataset.cardinality() in (len(expected), UNKNOWN)


def test_elements_are_numpys_and_answer_numpy():
    rows = np.arange(6.0).reshape(3, 2), [1, 0, 1], [True, False, True], ["a", "b", "c"]
    ((x, y, flags, texts),) = Dataset.from_tensor_slices(rows).batch(3)
    assert type(x.numpy()) is np.ndarray and type(y[0].numpy()) is np.int32
    assert (x / 2)[1].numpy().tolist() == [1, 1.5] and x.sum().numpy() == 15
    assert collections.Counter(y) == {1: 2, 0: 1} and set(flags) == {True, False}
    assert (texts[0], texts[0].numpy(), texts.numpy()[1]) == ("a", b"a", b"b")
    assert pickle.loads(pickle.dumps((x[0], y[0])))[1] == 1
    first = Dataset.from_tensor_slices(rows).as_numpy_iterator().next()
    assert (type(first[0]), type(first[1]), first[3].decode()) == (np.ndarray, np.int32, "a")


def test_specs_lengths_and_single_values():
    pairs = Dataset.from_tensor_slices((np.ones((5, 3), "uint8"), list("abcde")))
    assert pairs.batch(2).map(lambda x, y: (x / np.float32(2), y)).element_spec == (
        TensorSpec((None, 3)),
        TensorSpec((None,), "string"),
    )
    assert pairs.batch(2, True).element_spec[0] == TensorSpec((2, 3), "uint8")
    assert (len(pairs.batch(2).unbatch()), len(pairs.batch(2).rebatch(3))) == (5, 2)
    assert data.experimental.cardinality(pairs.repeat().batch(2)) == data.INFINITE_CARDINALITY
    assert Dataset.range(5).reduce(0, lambda total, x: total + x).numpy() == 10
    assert (pairs[-1][1], pairs.skip(4).get_single_element()[1]) == ("e", "e")


@pytest.mark.parametrize("source", [Dataset.range(200), counting(Dataset, 200)])
def test_a_shuffle_draws_from_its_buffer_and_follows_the_seed(source):
    shuffled = source.shuffle(10, seed=1)
    first, second = values(shuffled), values(shuffled.map(lambda x: x))
    assert first != second and sorted(first) == sorted(second) == list(range(200))
    # An element can come at most 9 places early, and waits 10 steps on average.
    assert max(np.subtract(first, range(200))) == 9 and min(np.subtract(first, range(200))) < -20
    assert values(source.shuffle(10, seed=1)) == first != values(source.shuffle(10, seed=2))
    fixed = values(source.shuffle(reshuffle_each_iteration=False).repeat(2))
    anew = values(source.shuffle().repeat(2))
    assert fixed[:200] == fixed[200:] != list(range(200)) and anew[:200] != anew[200:]


def test_a_shuffled_split_keeps_its_members_but_not_their_order_or_noise():
    noisy = Dataset.range(40).shuffle().map(lambda x: (x, keraslite.random.uniform(())))
    head, tail = noisy.take(30), noisy.skip(30)
    (first, noise), (second, later_noise) = (zip(*values(head), strict=True) for _ in range(2))
    assert first != second and not set(noise) & set(later_noise)
    assert set(first) == set(second) == set(range(40)) - {x for x, _ in values(tail)}


def test_draws_follow_the_seed_whatever_the_threads():
    def run(threads, draw):
        utils.set_random_seed(1)
        noise = layers.GaussianNoise(1.0)

        def noisy(x):
            time.sleep(0.002 * (x % 3))
            return noise(np.zeros(1), training=True) + draw()

        dataset = Dataset.range(8).shuffle().map(noisy, threads).prefetch(threads or 0)
        return [(x, np.random.rand()) for _ in range(2) for (x,) in values(dataset)]

    for draw in (lambda: keraslite.random.uniform(()), np.random.rand, random.random):
        assert (serial := run(None, draw)) == run(4, draw)
        assert len({x for x, _ in serial}) == 16


def test_equal_seeds_stay_aligned_and_one_layer_gives_two_views():
    images = Dataset.from_tensor_slices(np.arange(64.0).reshape(16, 2, 2, 1))
    flip, twin = layers.RandomFlip(seed=3), layers.RandomFlip(seed=3)
    a, b, c = zip(*values(Dataset.zip(*map(images.map, (flip, twin, flip)))), strict=True)
    assert a == b != c


def test_threads_work_ahead_and_at_once():
    together, made = threading.Barrier(3, timeout=60), threading.Event()
    dataset = Dataset.range(8).map(lambda x: (x, bool(x > 1 and together.wait() >= 0)), 3)
    assert values(dataset) == [(x, x > 1) for x in range(8)]
    iterator = iter(Dataset.range(9).map(lambda x: (x, x == 4 and made.set())).prefetch(4))
    next(iterator)
    assert made.wait(60)


@pytest.mark.parametrize("buffers", [[np.zeros(1)], [np.zeros(1), np.zeros(1)], np.zeros((2, 1))])
def test_a_function_that_refills_a_buffer_gets_no_threads(buffers):
    def fill(x):
        buffer = buffers[x % len(buffers)]
        buffer[:] = x
        time.sleep(0.002)
        return buffer

    assert [x.item() for x in Dataset.range(9).map(fill, 3)] == list(range(9))


@pytest.mark.parametrize("threads", [None, 3, AUTOTUNE])
def test_an_error_comes_after_the_elements_before_it(threads):
    dataset = Dataset.range(9).map(lambda x: 6 // (5 - int(x))).map(abs, threads).prefetch(3)
    seen = []
    with pytest.raises(ZeroDivisionError):
        seen.extend(dataset)
    assert seen == [1, 1, 2, 3, 6]
    kept = dataset.cache().batch(3).ignore_errors(log_warning=True)
    assert values(kept) == [[1, 1, 2], [3, 6], [6, 3, 2]]


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize("source", [Dataset.range(5), counting(Dataset, 5)])
def test_a_cache_makes_each_element_once(source, on_disk, tmp_path):
    calls = itertools.count()
    cached = source.map(lambda x: np.full(1, next(calls))).cache(tmp_path / "c" if on_disk else "")
    assert values(cached.take(2)) == [[0], [1]]
    doubled = cached.map(lambda x: np.multiply(x, 2, out=x))
    assert values(doubled) == values(doubled) == [[0], [2], [4], [6], [8]]
    assert not list(tmp_path.iterdir())


def test_a_generator_may_refill_one_array():
    def refilled():
        buffer = np.zeros(1)
        with np.errstate(all="ignore"):
            for _ in range(3):
                yield np.add(buffer, 1, out=buffer)

    assert values(Dataset.from_generator(refilled).batch(3)) == [[[1], [2], [3]]]


def test_files_and_their_lines(tmp_path):
    (tmp_path / "b.txt").write_bytes("\ufeffé\r\n\nlast".encode())
    (tmp_path / "a.txt").write_text("first\n")
    (tmp_path / "c.gz").write_bytes(gzip.compress(b"packed\n"))
    files = Dataset.list_files(tmp_path / "*.txt", shuffle=False)
    assert list(data.TextLineDataset(files)) == ["first", "é", "", "last"]
    assert list(files.interleave(data.TextLineDataset)) == ["first", "é", "", "last"]
    assert list(data.TextLineDataset(tmp_path / "c.gz", "GZIP")) == ["packed"]


def test_sampling_follows_the_weights():
    zeros, ones = Dataset.range(1).repeat(), Dataset.range(1, 2).repeat()
    mixed = Dataset.sample_from_datasets([zeros, ones], [0.2, 0.8], seed=0)
    assert np.mean(values(mixed.take(2000))) == pytest.approx(0.8, abs=0.03)
    both = Dataset.sample_from_datasets([Dataset.range(3), Dataset.range(3, 9)])
    assert sorted(values(both)) == list(range(9))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Dataset.from_tensor_slices(([1, 2], [3])), r"of one size.*\(\[2\], \[1\]\)"),
        (lambda: Dataset.from_tensor_slices(3), "first axis"),
        (lambda: Dataset.from_tensor_slices([[1], [2, 3]]), "differ in length"),
        (lambda: Dataset.from_generator(iter([1])), "without calling it"),
        (lambda: Dataset.from_generator(lambda: [[1]], "int32", (2,)), r"gave the shape \(1,\)"),
        (lambda: Dataset.from_generator(lambda: [1], ("int32", "int32")), "not nested like"),
        (lambda: Dataset.from_generator(lambda: [{"a": 1}, {"b": 1}]).batch(2), "nested alike"),
        (lambda: ragged(Dataset).batch(2), "padded_batch"),
        (lambda: ragged(Dataset).padded_batch(2, [3]), r"cannot hold the shape \[4\]"),
        (lambda: ragged(Dataset).padded_batch(2, None, 0.5), "int64 cannot hold"),
        (lambda: Dataset.range(4).batch(2).filter(lambda x: x > 0), "one boolean"),
        (lambda: Dataset.range(4).flat_map(lambda x: [x]), "must return a Dataset"),
        (lambda: Dataset.range(4).map(lambda x: next(iter(()))), "raised StopIteration"),
        (lambda: Dataset.range(4).batch(0), "`batch_size`"),
        (lambda: Dataset.range(4).repeat().shuffle(), "needs a `buffer_size`"),
        (lambda: len(Dataset.range(4).repeat()), "no end"),
        (lambda: len(counting(Dataset, 1)), "unknown"),
        (lambda: Dataset.zip([1, 2], [3, 4]), "Expected keraslite Datasets"),
        (lambda: Dataset.list_files("no such folder/*"), "No file matches"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises((ValueError, TypeError, RuntimeError, OSError), match=message):
        list(mistake())


def test_narrow_integers_keep_their_dtype_but_do_not_wrap():
    def in_place(x):
        x -= 128
        return x

    pixels = Dataset.from_tensor_slices(np.array([[100, 200]], "uint8"))
    for wraps in (lambda x: (x - 128) / 128, lambda x: x * x, lambda x: -x, in_place):
        with pytest.raises(OverflowError, match="wrap around in uint8"):
            pixels.map(wraps)[0]
    inverted = pixels.map(lambda x: 255 - x)[0]
    assert (inverted.tolist(), inverted.dtype) == ([155, 55], "uint8")
    assert pixels.map(lambda x: in_place(x.astype("int16")))[0].tolist() == [-28, 72]


def test_a_buffer_that_a_parallel_map_starts_to_reuse_late_is_noticed():
    buffer = np.zeros(2)

    def load(i):
        target = buffer if i > 5 else np.zeros(2)
        target[:] = i
        time.sleep(0.002)
        return target

    assert values(Dataset.range(20).map(load, 4)) == [[i, i] for i in range(20)]


def test_a_list_of_plain_numbers_from_map_is_one_array():
    texts = Dataset.from_tensor_slices(["a bb", "", "ccc"])
    ids = texts.map(lambda text: [len(word) for word in text.split()]).padded_batch(3)
    assert values(ids) == [[[1, 2], [0, 0], [3, 0]]] and ids.element_spec.dtype == "int32"
    assert values(texts.take(1).map(lambda text: [0.5, len(text)])) == [(0.5, 4)]


def test_ops_on_strings_point_to_numpy():
    texts = Dataset.from_tensor_slices(["a"]).batch(1)
    with pytest.raises(TypeError, match="To reshape them, use NumPy"):
        list(texts.map(lambda x: keraslite.ops.expand_dims(x, -1)))


def test_dividing_integers_in_place_gives_floats():
    def scale(image):
        image /= 255
        return image

    (image,) = Dataset.from_tensor_slices(np.uint8([[51, 255]])).map(scale)
    assert image.tolist() == [0.2, 1.0]


def test_split_words_are_one_array():
    (words,) = Dataset.from_tensor_slices(["a b", "c", ""]).map(str.split).padded_batch(3)
    assert words.tolist() == [["a", "b"], ["c", ""], ["", ""]]


@pytest.mark.parametrize("batched", [lambda d: d, lambda d: d.batch(8).unbatch()])
def test_a_dataset_that_is_zipped_with_itself_has_two_orders(batched):
    shuffled = Dataset.range(32).shuffle(32, seed=1)
    for left, right in batched(Dataset.zip(shuffled, shuffled)).batch(32):
        assert sorted(left) == sorted(right) == list(range(32))
        assert left.tolist() != right.tolist()
    assert all(a == -b for a, b in Dataset.zip(shuffled, shuffled.map(np.negative)))


def test_a_dataset_that_is_zipped_with_itself_is_augmented_twice():
    views = Dataset.range(4).map(lambda _: keraslite.random.uniform(()))
    assert len(set(np.ravel(list(Dataset.zip(views, views))))) == 8


@pytest.mark.parametrize("then", [lambda d: d, lambda d: d.map(np.abs).prefetch(1).take(9)])
def test_the_examples_of_a_part_move_between_its_batches(then):
    batches = then(Dataset.range(30).shuffle(30, seed=1).batch(4))
    parts, members = (batches.take(5), batches.skip(5)), []
    for part, sizes in zip(parts, ([4] * 5, [4, 4, 2]), strict=True):
        passes = [[frozenset(batch.tolist()) for batch in part] for _ in range(3)]
        assert all(list(map(len, each)) == sizes for each in passes)
        assert len(set(map(frozenset, passes))) == 3
        (same,) = {frozenset().union(*each) for each in passes}
        members += same
    assert sorted(members) == list(range(30))
    assert not list(batches.skip(9))
    assert batches.skip(9).element_spec == batches.element_spec


def test_a_comparison_of_strings_can_be_negated():
    words = Dataset.from_tensor_slices(["a", "b"])
    assert list(words.filter(lambda word: ~(word == "a"))) == ["b"]
    assert list(words.filter(lambda word: ~(word != b"a"))) == ["a"]


def test_text_and_numbers_make_no_batch():
    numbers, words = Dataset.range(1), Dataset.from_tensor_slices(["a"])
    for mixed in (numbers.concatenate(words), words.concatenate(numbers)):
        with pytest.raises(ValueError, match="both text and numbers"):
            list(mixed.batch(2))


def test_a_generator_can_decode_its_strings_and_gets_other_arguments_as_they_are():
    def describe(path, sizes, other):
        yield path.decode(), type(sizes) is list, other is len

    assert list(Dataset.from_generator(describe, args=("x", [1, 2], len))) == [("x", True, True)]


def test_errors_are_ignored_under_the_older_name_too():
    shares = Dataset.range(3).map(lambda n: 2 // int(n))
    assert list(shares.apply(data.experimental.ignore_errors())) == [2, 1]


def test_what_cannot_work_with_tensorflow_is_explained():
    tf = pytest.importorskip("tensorflow")
    with pytest.raises(TypeError, match="`Lambda` layer"):
        tf.data.Dataset.range(3).map(lambda y: keraslite.ops.one_hot(y, 3))
    with pytest.raises(ValueError, match="has no end"):
        keraslite.Sequential([layers.Identity()]).predict(
            tf.data.Dataset.range(3).repeat().batch(2)
        )


def test_the_parts_of_a_dataset_that_is_zipped_with_itself_share_no_example():
    shuffled = Dataset.range(12).shuffle(12, seed=1)
    pairs = Dataset.zip(shuffled, shuffled)
    first, rest = (np.array(list(part.repeat(3))) for part in (pairs.take(8), pairs.skip(8)))
    assert sorted([*set(first.flat), *set(rest.flat)]) == list(range(12))
    assert (first[:, 0] != first[:, 1]).any()
    assert len({tuple(x) for x in np.reshape(list(Dataset.zip(pairs, pairs)), (12, 4)).T}) == 4
    with pytest.raises(ValueError, match="before `zip`"):
        pairs.shuffle(12).skip(8)


def test_parts_of_one_shuffled_dataset_stay_aligned():
    batches = Dataset.range(32).shuffle(32, seed=1).batch(4)
    sides = batches.map(np.abs), batches.enumerate().map(lambda _, x: x)
    for pairs in (Dataset.zip(*(side.take(4) for side in sides)), Dataset.zip(*sides).take(4)):
        passes = np.array([list(pairs) for _ in range(3)])
        assert (passes[:, :, 0] == passes[:, :, 1]).all()
        assert (passes[0] != passes[1]).any()


def numbered(count, is_indexed):
    return Dataset.range(count) if is_indexed else counting(Dataset, count)


@pytest.mark.parametrize(("count", "size"), [(20, 20), (20, 50), (999, 256), (1031, 7), (2500, 7)])
def test_one_seed_shuffles_a_stream_as_it_does_an_array(count, size):
    pairs = Dataset.zip(*(numbered(count, x).shuffle(size, seed=1) for x in (True, False)))
    for _ in range(2):
        left, right = zip(*pairs, strict=True)
        assert left == right
        assert sorted(left) == list(range(count)) != list(left)


def test_a_source_that_keeps_its_first_order_stays_aligned_with_the_others():
    shuffled = Dataset.range(20).shuffle(20)
    parts = [numbered(20, x).shuffle(20, seed=1).take(10) for x in (True, False)]
    others = shuffled.cache(), shuffled.take(10), shuffled.take(15).take(10)
    for sources in (parts, *((other, shuffled.map(int)) for other in others)):
        pairs = Dataset.zip(*sources)
        assert all(left == right for _ in range(3) for left, right in pairs)
    unrelated = shuffled.cache(), Dataset.range(20).shuffle(20)
    for sources in (unrelated, (shuffled.take(10), shuffled.skip(10))):
        pairs = Dataset.zip(*sources)
        assert list(pairs) != list(pairs)


@pytest.mark.parametrize("is_indexed", [True, False])
def test_within_a_function_take_still_splits_and_shuffle_samples(is_indexed):
    pool = numbered(100, is_indexed).shuffle(100)
    train = Dataset.range(3).flat_map(lambda _: pool.take(80))
    assert set(train).isdisjoint(pool.skip(80))
    samples = Dataset.range(8).flat_map(lambda _: pool.shuffle(100).take(1))
    first, second = list(samples), list(samples)
    assert len(set(first)) > 4 and first != second


@pytest.mark.parametrize(("count", "size"), [(30, 100), (100, 30)])
def test_datasets_that_only_share_a_seed_are_reshuffled_in_a_zip(count, size):
    other = Dataset.range(count).shuffle(size, seed=42).take(20)
    pairs = Dataset.zip(Dataset.range(100).shuffle(100, seed=42), other)
    assert len({left for _ in range(10) for left, _ in pairs}) > 60


@pytest.mark.parametrize("is_inside", [True, False])
def test_a_split_within_a_function_never_overlaps(is_inside):
    fixed = Dataset.range(30).shuffle(30, reshuffle_each_iteration=False)

    def members(label):
        chosen = fixed.filter(lambda x: x % 3 == label)
        return chosen.shuffle(30, seed=1) if is_inside else chosen

    train = Dataset.range(3).flat_map(lambda label: members(label).take(7))
    test = Dataset.range(3).flat_map(lambda label: members(label).skip(7))
    for _ in range(2):
        assert sorted([*train, *test]) == list(range(30))


def test_a_cut_before_the_shuffle_does_not_stop_a_zip_from_being_reshuffled():
    sides = Dataset.range(30).take(20), Dataset.range(20)
    pairs = Dataset.zip(*(side.shuffle(20, seed=1) for side in sides))
    first, second = list(pairs), list(pairs)
    assert first != second and all(left == right for left, right in first + second)


KEEPING_THE_FIRST_EIGHT = [
    lambda x: x.map(int),
    lambda x: x.cache(),
    lambda x: x.filter(lambda _: True),
    lambda x: x.batch(4).unbatch(),
    lambda x: x.batch(4).take(2).unbatch(),
    lambda x: x.take(8),
    lambda x: x.take(12),
    lambda x: x.shard(1, 0),
    lambda x: x.enumerate().map(lambda _, y: y),
    lambda x: x.flat_map(Dataset.from_tensors),
    lambda x: x.repeat(),
]


@settings(max_examples=200)
@given(st.tuples(*[st.lists(st.sampled_from(KEEPING_THE_FIRST_EIGHT), max_size=2)] * 2))
def test_any_two_chains_from_one_seed_stay_aligned(chains):
    sides = [Dataset.range(16).shuffle(16, seed=1) for _ in chains]
    pairs = Dataset.zip(*map(functools.partial(functools.reduce, Dataset.apply), chains, sides))
    for _ in range(3):
        assert all(left == right for left, right in itertools.islice(pairs, 8))
