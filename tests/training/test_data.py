import itertools
import os
import threading
import tracemalloc

import h5py
import numpy as np
import pytest

import keraslite as keras
from keraslite import layers
from keraslite.training.data import blocks
from tests.training.support import (
    Recorder,
    assert_same,
    batches,
    classifier,
    data,
    each_step,
    fit,
    numbered,
    regressor,
    state,
)

pd = pytest.importorskip("pandas")

# Whole numbers, which every dtype holds exactly.
X = np.random.default_rng(0).integers(0, 4, (20, 4)).astype("float32")
Y = X[:, :3].argmax(1).astype("int32")


def memory_map(array, folder):
    np.save(folder / f"{array.ndim}.npy", array)
    return np.load(folder / f"{array.ndim}.npy", mmap_mode="r")


def mixed_frame(array, _):
    if array.ndim == 1:
        return pd.Series(array, index=np.arange(len(array))[::-1], dtype="category")
    kinds = {"a": "float64", "b": "Int64", "c": "uint8", "d": "object"}
    return pd.DataFrame(array, columns=list(kinds)).astype(kinds)


FORMS = {
    **{
        dtype: lambda array, _, dtype=dtype: array.astype(dtype)
        for dtype in ("float64", "float16", ">f4", "int64", "uint8", "uint64", "object")
    },
    "strided": lambda array, _: np.repeat(array, 2, 0)[::2],
    "fortran": lambda array, _: np.asfortranarray(array),
    "list": lambda array, _: array.tolist(),
    "list of rows": lambda array, _: list(array),
    "wrapped": lambda array, _: [array],
    "tensor": lambda array, _: keras.ops.convert_to_tensor(array),
    "memory map": memory_map,
    "frame": mixed_frame,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_array_gives_the_same_run(form, tmp_path):
    x, y = (FORMS[form](array, tmp_path) for array in (X, Y))
    model, reference = classifier(), classifier()
    options = {"batch_size": 8, "validation_split": 0.2}
    assert fit(model, x, y, **options) == fit(reference, X, Y, **options)
    assert_same([model.predict(x)], [reference.predict(X)])


def test_hdf5_datasets_and_sparse_matrices(tmp_path):
    expected = fit(classifier(), X, Y, batch_size=8)
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["x"], file["y"] = X, Y
        assert fit(classifier(), file["x"], file["y"], batch_size=8) == expected
    sparse = pytest.importorskip("scipy.sparse")
    assert fit(classifier(), sparse.coo_matrix(X), Y, batch_size=8) == expected


def test_several_inputs_by_position_or_by_name():
    wide, narrow = keras.Input((3,), name="wide"), keras.Input((1,), name="narrow")
    model = keras.Model([wide, narrow], layers.Dense(1)(layers.concatenate([wide, narrow])))
    a, b = X[:, :3], X[:, 3]
    expected = model.predict([a, b[:, None]])
    for x in ((a, b), [a.tolist(), b.tolist()], {"narrow": pd.Series(b), "wide": pd.DataFrame(a)}):
        assert_same([model.predict(x)], [expected])


def test_raw_strings_pass_through_the_host_layers(backend):
    texts = ["good film", "bad film", "very good", "so very bad"] * 4
    vectorize = layers.TextVectorization(output_mode="multi_hot")
    vectorize.adapt(texts)
    model = keras.Sequential([keras.Input((1,), dtype="string"), vectorize, layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.2), "mse")
    fit(model, pd.Series(texts), [1, 0] * 8, batch_size=4, epochs=10)
    assert model.predict(["good film", "so very bad"])[:, 0] == pytest.approx([1, 0], abs=0.1)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.full((20, 4), 2**32 + 1), "cannot hold the value 4294967297"),
        (X.astype(str), "`x` must hold real numbers"),
        (X.astype(complex), "`x` must hold real numbers"),
        (pd.DataFrame(X).assign(kind="cat"), r"`x\['kind'\]` must hold real numbers"),
        ([[1.0, 2.0], [3.0]], "differ in length"),
        (np.ma.masked_equal(X, 0), "masked"),
        (3.0, "one row for each sample"),
        (None, "no data"),
    ],
)
def test_what_is_not_an_array_of_numbers_is_refused(x, message):
    with pytest.raises(ValueError, match=message):
        classifier().predict(x)


def test_float64_is_kept_only_for_a_model_that_uses_it():
    model = Recorder()
    fit(model, np.ones((2, 1)), np.ones(2, "int64"))
    assert [part.dtype for part in model.seen[0]] == ["float32", "int64"]
    exact = keras.Sequential([keras.Input((1,), dtype="float64"), layers.Identity(dtype="float64")])
    assert exact.predict([[1 + 1e-12]]).item() == 1 + 1e-12


@pytest.mark.parametrize("form", ["float64", "fortran", "frame", "generator"])
def test_data_is_never_copied_whole(form, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1 << 17)
    x, y = np.ones((8192, 256), "float32" if form == "fortran" else float), np.ones(8192)
    given = {
        "float64": lambda: (x, y),
        "fortran": lambda: (np.asfortranarray(x), y),
        "frame": lambda: (pd.DataFrame(x).astype({0: "int8"}), y),
        "generator": lambda: ((x[:64].copy(), y[:64]) for _ in range(128)),
    }[form]()
    model = keras.Sequential([keras.Input((256,)), layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.0), "mse")
    fit(model, x[:128], y[:128], batch_size=64)
    tracemalloc.start()
    try:
        fit(model, *(given if isinstance(given, tuple) else [given]), batch_size=64)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert int(model.optimizer.iterations) == 130 and peak < x.size * 4 / 6


def test_a_generator_is_read_no_further_than_the_steps():
    source = (np.full((2, 4), i, "float32") for i in itertools.count())
    model = regressor()
    fit(model, ((x / 100, x[:, 0]) for x in source), steps_per_epoch=7, epochs=3)
    assert next(source)[0, 0] == 21
    assert model.predict(source, steps=3, verbose=0).shape == (6, 1)
    assert next(source)[0, 0] == 25


def test_a_generator_may_reuse_its_buffers_and_change_shape():
    def source():
        buffer = np.empty_like(X)
        for size in (4, 4, 4, 2, 4, 4, 4):
            buffer[:] = np.roll(buffer, 1) if size == 2 else X * size
            yield buffer[:size], Y[:size]
            buffer[:] = 1

    copied = [(x.copy(), y) for x, y in source()]
    model, reference = classifier(), classifier()
    fit(model, source())
    for batch in copied:
        reference.train_on_batch(*batch)
    assert_same(state(model), state(reference))


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_an_error_in_the_source_keeps_the_steps_before_it(error):
    def source():
        yield from batches(*data(80))
        raise error

    model, reference = classifier(), classifier()
    with pytest.raises(error):
        fit(model, source())
    fit(reference, batches(*data(80)))
    assert_same(state(model), state(reference))


def test_a_stop_reads_no_batch_that_it_does_not_use():
    source, model = iter(batches(*data(80))), classifier()
    stop = each_step(lambda step, logs: setattr(model, "stop_training", step == 3))
    fit(model, source, callbacks=[stop])
    assert len(list(source)) == 6


def test_an_iterable_starts_again_and_a_generator_cannot():
    class Loader:
        def __iter__(self):
            return ([part] for part in numbered(8).reshape(4, 2, 1))

    model = Recorder()
    fit(model, Loader(), steps_per_epoch=2, epochs=3)
    assert [rows[0] for rows in model.rows()] == [0, 2, 4, 6, 0, 2]
    with pytest.warns(UserWarning, match="ran out of data in epoch 2"):
        assert len(fit(classifier(), iter(batches(X, Y)), epochs=3)["loss"]) == 1
    with pytest.warns(UserWarning, match="validation input ran out"):
        history = fit(classifier(), X, Y, validation_data=iter(batches(X, Y)), epochs=2)
    assert len(history["val_loss"]) == 1


@pytest.mark.parametrize("options", [{"y": Y}, {"sample_weight": Y}, {"validation_split": 0.5}])
def test_arguments_that_a_stream_cannot_honour_are_refused(options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}`"):
        fit(classifier(), iter(batches(X, Y)), **options)


class Numbers(keras.utils.PyDataset):
    def __init__(self, count=6, **options):
        super().__init__(**options)
        self.count, self.epochs, self.threads = count, 0, set()

    @property
    def num_batches(self):
        return self.count

    def __getitem__(self, index):
        self.threads.add(threading.get_ident())
        return np.array([[index + 100 * self.epochs, os.getpid()]], "float32")

    def on_epoch_end(self):
        self.epochs += 1


@pytest.mark.parametrize("workers", [0, 1, 3])
def test_a_dataset_is_shuffled_alike_by_any_number_of_workers(workers):
    runs = []
    for dataset in (Numbers(workers=0), Numbers(workers=workers)):
        keras.utils.set_random_seed(0)
        model = Recorder()
        fit(model, dataset, epochs=2)
        runs.append(np.ravel(model.rows()).tolist())
    assert runs[0] == runs[1] != sorted(runs[1]) == [*range(6), *range(100, 106)]
    assert bool(dataset.threads - {threading.get_ident()}) == bool(workers)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_dataset_can_load_in_other_processes():
    model = keras.Sequential([layers.Identity()])
    outputs = model.predict(Numbers(workers=2, use_multiprocessing=True), verbose=0)
    assert outputs[:, 0].tolist() == list(range(6)) and os.getpid() not in outputs[:, 1]


def test_a_dataset_with_no_end_needs_steps():
    model = Recorder()
    with pytest.raises(ValueError, match="steps_per_epoch"):
        fit(model, Numbers(None))
    fit(model, Numbers(None), steps_per_epoch=2, epochs=2)
    assert model.rows() == [[0], [1], [102], [103]]


def test_a_failing_dataset_leaves_no_thread_behind():
    class Failing(keras.utils.Sequence):
        def __init__(self):
            pass

        def __len__(self):
            return 50

        def __getitem__(self, index):
            return X[:4], Y[:4] // (index != 5 or None)

    model = classifier()
    with pytest.raises(TypeError, match="NoneType"):
        fit(model, Failing(), shuffle=False)
    assert int(model.optimizer.iterations) == 5
    assert not [thread for thread in threading.enumerate() if "prefetch" in thread.name]


def test_packing_and_unpacking():
    pack, unpack = keras.utils.pack_x_y_sample_weight, keras.utils.unpack_x_y_sample_weight
    for triple in itertools.product([1, (1, 2), {"a": 1}], [None, 2], [None, 3]):
        assert unpack(pack(*triple)) == triple
    with pytest.raises(ValueError, match="4 items"):
        unpack((1, 2, 3, 4))


def test_predict_ignores_the_targets_of_a_stream():
    model = classifier()
    assert_same([model.predict([(X, ["cat"] * 20)], verbose=0)], [model.predict(X)])


def test_lists_of_samples_need_no_declared_input():
    model = Recorder()
    fit(model, list(X), Y.tolist())
    assert [part.shape for part in model.seen[0]] == [(20, 4), (20,)]


def test_validation_data_in_a_list_is_a_pair_or_batches():
    expected = fit(classifier(), X, Y, validation_data=(X, Y))
    for given in ([X, Y], [(X, Y)], [(X, Y)] * 2):
        assert fit(classifier(), X, Y, validation_data=given) == expected
    with pytest.raises(ValueError, match="1 input"):
        classifier().predict([X, X])


def test_a_frame_feeds_the_inputs_named_after_its_columns():
    size, kind = keras.Input((1,), name="size"), keras.Input((1,), dtype="string", name="kind")
    code = layers.StringLookup(vocabulary=["cat", "dog"], output_mode="one_hot")(kind)
    model = keras.Model([size, kind], layers.concatenate([size, code]))
    frame = pd.DataFrame({"kind": ["dog", "cat"], "unused": [0, 0], "size": [9.0, 4.0]})
    assert model.predict(frame).tolist() == [[9, 0, 0, 1], [4, 0, 1, 0]]


def test_a_subclassed_model_takes_strings_too():
    class Scorer(keras.Model):
        def __init__(self):
            super().__init__()
            self.code = layers.StringLookup(vocabulary=["good", "bad"], output_mode="one_hot")
            self.score = layers.Dense(1)

        def call(self, words):
            return self.score(self.code(words))

    model = Scorer()
    model.compile(keras.optimizers.SGD(0.3), "mse")
    fit(model, np.array(["good", "bad"] * 9), [1, 0] * 9, batch_size=4, epochs=4)
    scores = model.predict(["good", "bad"] * 3, batch_size=2, verbose=0)
    assert scores[:, 0] == pytest.approx([1, 0] * 3, abs=0.05)
