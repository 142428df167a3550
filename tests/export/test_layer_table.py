"""Every layer of the table, exported with each size unknown that it can do without."""

import itertools

import numpy as np
import pytest

import keraslite
from keraslite.backend import tree
from keraslite.backend.contract.program import ExportError
from tests.export.support import exported, randomized
from tests.layer_table import rows, varied_cases

ROWS = rows()


class Masked(keraslite.Layer):
    def call(self, inputs, kept):
        return inputs.with_mask(kept)


def arrays_of(case):
    return [x for x in tree.flatten((case.inputs, case.call, case.mask)) if type(x) is np.ndarray]


def model_of(case, free):
    """The case as a model, with unknown sizes on the `free` axes."""

    def symbol(leaf):
        if type(leaf) is not np.ndarray:
            return leaf
        shape = [None if axis in free else size for axis, size in enumerate(leaf.shape)]
        return keraslite.Input(shape[1:], dtype=leaf.dtype.name)

    inputs, call, mask = symbols = tree.map_structure(symbol, (case.inputs, case.call, case.mask))
    if mask is not None:
        inputs = tree.map_structure(lambda x, m: x if m is None else Masked()(x, m), inputs, mask)
    outputs = tree.flatten(case.make(keraslite)(inputs, **call))
    given = [x for x in tree.flatten(symbols) if isinstance(x, keraslite.KerasTensor)]
    return randomized(keraslite.Model(given, outputs))


def resized(x, free):
    """`x` with three times the rows, and twice the length on its `free` axes."""
    for axis in (0, *(axis for axis in free if axis < x.ndim)):
        x = np.concatenate([x, np.flip(x, axis), x][: 2 if axis else 3], axis)
    return x


def most_dynamic(case):
    """The model with the most unknown sizes for which `predict` takes longer inputs too."""
    arrays = arrays_of(case)
    rank = arrays[0].ndim
    for free in (range(1, rank - 1), range(2, rank), range(1, min(rank, 2))):
        try:
            model = model_of(case, free)
            longer = model.predict([resized(x, free) for x in arrays], verbose=0)
        except (ValueError, TypeError):
            continue
        # One-hot encoding drops an axis of size 1, which a file cannot do with an unknown one.
        outputs = zip(*map(tree.flatten, (longer, model.predict(arrays, verbose=0))), strict=True)
        if free and all(a.ndim == b.ndim for a, b in outputs):
            return model, free
    return model_of(case, ()), ()


@pytest.mark.filterwarnings("ignore:.*does not support masking")
@pytest.mark.parametrize("name", ROWS)
def test_the_file_predicts_like_the_layer(name, tmp_path):
    for case in varied_cases(ROWS[name], checks=1):
        print(case)  # Shown if it fails.
        # In a larger image, the table's RandomCrop would have room to choose at random.
        model, free = (model_of(case, ()), ()) if name == "RandomCrop" else most_dynamic(case)
        if name == "SpectralNormalization" and case.call.get("training"):
            with pytest.raises(ExportError, match="is stateful"):
                exported(model, tmp_path)
            continue
        before = model.get_weights()
        file, arrays = exported(model, tmp_path), arrays_of(case)
        # A BatchNormalization that is called with `training=True` moves its averages in `predict`.
        np.testing.assert_equal(model.get_weights(), before)
        for shape, axis in itertools.product(file.inputs.values(), (0, *free)):
            assert axis >= len(shape) or isinstance(shape[axis], str)
        file.assert_predicts_like(model, arrays, [resized(x, free) for x in arrays])
