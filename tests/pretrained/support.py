"""Finding, copying and editing the tiny checkpoints."""

import json
import shutil

import numpy as np
import safetensors.numpy

from tests.pretrained.samples import CHECKPOINTS


def expected(name):
    """What the checkpoint's own library computed."""
    with np.load(CHECKPOINTS / name / "expected.npz") as arrays:
        return dict(arrays)


def assert_close(actual, wanted):
    assert np.shape(actual) == np.shape(wanted)
    np.testing.assert_allclose(actual, wanted, rtol=2e-5, atol=2e-5)


def copied(name, folder):
    return shutil.copytree(CHECKPOINTS / name, folder / name)


def edit_json(path, **changes):
    """A value of `...` removes its entry."""
    merged = json.loads(path.read_text("utf-8")) | changes
    path.write_text(json.dumps({key: x for key, x in merged.items() if x is not ...}))


def edit_tensors(folder, changes):
    """A value of None removes its tensor."""
    merged = safetensors.numpy.load_file(folder / "model.safetensors") | changes
    kept = {name: np.array(x) for name, x in merged.items() if x is not None}
    safetensors.numpy.save_file(kept, folder / "model.safetensors")
