"""Small models, and ways to alter their files."""

import io
import json
import zipfile

import h5py
import numpy as np

import keraslite
from keraslite import layers
from keraslite.backend import tree
from tests.layer_table import floats

X, Y = floats(24, 4), floats(24, 2)


def small_model(library=keraslite, optimizer="adam", units=3):
    model = library.Sequential(
        [
            library.Input((4,)),
            library.layers.Dense(units, activation="tanh", name="hidden"),
            library.layers.BatchNormalization(name="norm"),
            library.layers.Dense(2, name="head"),
        ]
    )
    if optimizer:
        model.compile(optimizer, "mse", metrics=["mae"])
    return model


def trained_model():
    model = small_model()
    model.fit(X, Y, batch_size=8, verbose=0)
    return model


def resumable_model():
    """Has every kind of state that exact resume depends on."""
    stack = [layers.Dense(8), layers.BatchNormalization(), layers.Dropout(0.3), layers.Dense(2)]
    model = keraslite.Sequential([keraslite.Input((4,)), *stack])
    schedule = keraslite.optimizers.schedules.CosineDecay(0.05, 30)
    model.compile(keraslite.optimizers.Adam(schedule), "mse", metrics=["mae"])
    return model


def assert_same(actual, expected):
    """Bit for bit, for nested arrays, tensors or variables."""
    for a, b in zip(tree.flatten(actual), tree.flatten(expected), strict=True):
        np.testing.assert_array_equal(np.asarray(a), np.asarray(b))


def repack(path, change, compression=zipfile.ZIP_STORED):
    """Write the archive again, with valid checksums, after `change` has edited its members."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def edit_json(path, change, member="config.json"):
    def edit(members):
        change(data := json.loads(members[member]))
        members[member] = json.dumps(data)

    repack(path, edit)


def edit_weights(path, change):
    """`change` is given the open HDF5 file of a `.keras` or `.h5` file."""

    def edit(members):
        with h5py.File(stream := io.BytesIO(members["model.weights.h5"]), "r+") as file:
            change(file)
        members["model.weights.h5"] = stream.getvalue()

    if path.suffix == ".keras":
        repack(path, edit)
    else:
        with h5py.File(path, "r+") as file:
            change(file)
