"""Several threads load a PyDataset at once, but never so that one overwrites another's batch."""

import itertools
import threading
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import keraslite as keras

X = np.arange(96, dtype="float32").reshape(48, 2)
BATCHES = X.reshape(12, 4, 2)


class Loading(keras.utils.PyDataset):
    def __init__(self, load):
        super().__init__(workers=3)
        self.load, self.calls = load, itertools.count()
        self.data, self.buffer, self.ring = X.copy(), np.zeros((4, 2)), np.zeros((5, 4, 2))
        self.buffers, self.list, self.dict = [np.zeros((4, 2)) for _ in range(5)], [], {}
        self.bytes = bytearray(64)

    def __len__(self):
        return len(BATCHES)

    def __getitem__(self, index):
        return self.load(self, index)


def filled(target, values, key=slice(None)):
    target[key] = values
    time.sleep(0.002)  # Other threads run now.
    return target


def next_in_ring(self, index):
    self.place = next(self.calls) % 5
    filled(self.ring[self.place], BATCHES[index])
    return self.ring[self.place]


def shared_later(view):
    return lambda self, i: filled(view(self), BATCHES[i]) if i > 4 else BATCHES[i].copy()


def overwrites_its_data_later(self, index):
    if index < 5:
        return self.data[index * 4 :][:4]
    return filled(self.data[:4], BATCHES[index])


REUSING = {
    "buffer": lambda self, i: filled(self.buffer, BATCHES[i]),
    "view": lambda self, i: filled(self.buffer, BATCHES[i])[:],
    "copy of a scratch array": lambda self, i: filled(self.buffer, BATCHES[i]).copy(),
    "ring in one array": next_in_ring,
    "ring of arrays": lambda self, i: filled(self.buffers[i % 2], BATCHES[i])[:],
    "list of arrays": lambda self, i: filled(self.list, [BATCHES[i].copy()]),
    "list of views": lambda self, i: filled(self.list, [BATCHES[i]]),
    "list of numbers": lambda self, i: (filled(self.list, BATCHES[i].tolist()),),
    "dict": lambda self, i: filled(self.dict, BATCHES[i].copy(), "x"),
    "foreign memory": lambda self, i: filled(np.ndarray((4, 2), buffer=self.bytes), BATCHES[i]),
    "buffer, later": shared_later(lambda self: self.buffer),
    "view, later": shared_later(lambda self: self.buffer[:]),
    "trusted array, later": overwrites_its_data_later,
}


def predicted(dataset):
    inputs = keras.Input((2,), name="x")
    return keras.Model(inputs, inputs * 1).predict(dataset, verbose=0)


@pytest.mark.parametrize("name", REUSING)
def test_reused_memory_gives_the_right_batches(name):
    assert_array_equal(predicted(Loading(REUSING[name])), X)


FRESH = {
    "arrays": lambda self, i: BATCHES[i].copy(),
    "views of fresh arrays": lambda self, i: BATCHES[i].flatten().reshape(4, 2),
    "lists": lambda self, i: (BATCHES[i].tolist(),),
    "sliced labels": lambda self, i: (BATCHES[i].copy(), self.data[i * 4 :][:4, 0]),
    "tensors": lambda self, i: {"x": keras.ops.convert_to_tensor(BATCHES[i])},
}


@pytest.mark.parametrize("old_data_dropped_at", [0, 9, None])
@pytest.mark.parametrize("name", FRESH)
def test_other_datasets_load_side_by_side_and_once(name, old_data_dropped_at):
    together, loaded, old_data = threading.Barrier(2, timeout=60), [], []

    def load(self, index):
        loaded.append(index)
        if index == old_data_dropped_at:  # Another thread or the collector may free it at any time.
            old_data.clear()
        if index in (10, 11):  # Taking turns, these two would never meet.
            together.wait()
        return FRESH[name](self, index)

    dataset = Loading(load)
    for _ in range(2):
        assert_array_equal(predicted(dataset), X)
        old_data.append(dataset.data)
        dataset.data = dataset.data.copy()  # As shuffling does.
    assert np.bincount(loaded)[1:].tolist() == [2] * 11
