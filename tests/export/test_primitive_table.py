"""Every primitive of the contract, exported alone and held to its answer in plain NumPy."""

import numpy as np
import pytest
from hypothesis import given

import keraslite_onnx
from keraslite.backend import selection
from keraslite.backend.contract import PRIMITIVES, is_float
from keraslite.backend.contract.program import Builder, Program
from keraslite.backend.contract.shapes import ROUTINES, Spec
from keraslite.exporting.sizes import ExportScope
from keraslite_onnx.translations import REFUSALS, TRANSLATIONS
from tests.export.support import Exported
from tests.parity.primitives import TABLE, calls
from tests.parity.test_primitives import assert_answer, reference
from tests.support import examples

# ONNX leaves open what these make of NaN, of integer overflow, and of indices out of range.
WITHOUT_EDGES = {
    "max",
    "min",
    "argmax",
    "argsort",
    "max_pool",
    "sum",
    "take",
    "scatter_add",
    "routine",
}
# The runtime computes these in float32 only.
FLOAT32_ONLY = {"erf", "arccos", "routine", "conv", "conv_transpose"}


def written(name, call, path):
    with ExportScope() as scope:
        builder = Builder(scope, selection.default())
        specs = [Spec(x.shape, x.dtype) for x in call.operands]
        inputs = {f"x{i}": builder.leaf("input", spec) for i, spec in enumerate(specs)}
        output = builder.apply(name, *inputs.values(), **call.params)
        keraslite_onnx.write(Program(name, inputs, {"y": output}, builder), path, None)
    return Exported(path), output.dtype


def test_every_primitive_has_a_translation_or_a_stated_refusal():
    translated = {name.removesuffix("_first") for name in TRANSLATIONS}
    assert {*PRIMITIVES, *ROUTINES} - {"routine"} - translated == REFUSALS.keys()
    assert PRIMITIVES.keys() == TABLE.keys()


@pytest.mark.parametrize("name", TABLE)
def test_values_shapes_and_dtypes(name, tmp_path):
    @examples(8)
    @given(calls(TABLE[name], "ties" if name in WITHOUT_EDGES else "edges"))
    def check(call):
        file, dtype = written(name, call, tmp_path / "model.onnx")
        (result,) = file([x.astype("float32") if x.dtype.kind == "V" else x for x in call.operands])
        with np.errstate(over="ignore"):
            result = result.astype(dtype) if dtype.kind == "V" else result
        if name in FLOAT32_ONLY and is_float(dtype) and dtype.itemsize == 8:
            assert result.dtype == dtype
            np.testing.assert_allclose(result, reference(name, *call), 1e-5, 1e-4)
        else:
            assert_answer(name, result, call)

    check()
