"""What is refused, what happens to the file, and the command that converts."""

import threading

import numpy as np
import pytest

import keraslite
from keraslite import Input, Model, Sequential, layers, ops
from keraslite.__main__ import main
from keraslite.backend.contract.program import ExportError
from keraslite_onnx import translations, writing
from tests.export.support import Exported, exported, of_function, spec
from tests.layer_table import floats
from tests.saving.test_real_files import FILES
from tests.support import run_python, shared


def dense():
    return Sequential([Input((20,)), layers.Dense(30, "tanh"), layers.Dense(20)])


def swallowing(x):
    try:
        return x * len(x)
    except Exception:
        return x


def counting(x):
    count = 0
    while count < x.shape[0]:
        count += 1
    return x * count


def around(function):
    return Sequential([Input((2,)), layers.Lambda(function, output_shape=(2,), name="mine")])


def on_text(layer):
    return Sequential([Input((1,), dtype="string"), layer])


REFUSED = {
    r"'mine' \(Lambda\) needs the size `batch` as a Python number.*x \* len\(x\)": lambda: around(
        swallowing
    ),
    r"'mine' \(Lambda\) compares the sizes \['batch'\] too often": lambda: around(counting),
    r"(?s)needs the values of its tensors.*'mine'": lambda: around(lambda x: x * float(x[0, 0])),
    r"'memory' \(GRU\) is stateful.*initial_state": lambda: Sequential(
        [Input((3, 2), batch_size=2), layers.GRU(2, stateful=True, name="memory")]
    ),
    r"'words' \(TextVectorization\) computes in Python.*outputs on": lambda: on_text(
        layers.TextVectorization(vocabulary=["a"], name="words")
    ),
    r"\(Hashing\) computes in Python": lambda: on_text(layers.Hashing(3)),
    r"'mine' \(Lambda\) computes eigenvalues.*two models": lambda: around(
        lambda x: ops.linalg.eigh(x[:, None] * x[..., None])[0]
    ),
    "num_oov_indices=1": lambda: on_text(layers.StringLookup(None, 2, vocabulary=["a"])),
    "output 'mine' differs from what `predict` gives": lambda: around(
        lambda x: x + np.random.default_rng().random(2) * 100
    ),
}


@pytest.mark.parametrize("message", REFUSED, ids=range(len(REFUSED)))
def test_a_refusal_names_the_cause_and_keeps_the_old_file(message, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(b"old")
    with pytest.raises(ExportError, match=message):
        REFUSED[message]().export(path)
    assert [x.read_bytes() for x in tmp_path.iterdir()] == [b"old"]


def test_a_size_that_python_needs_can_be_fixed(tmp_path):
    model = around(swallowing)
    exported(model, tmp_path, spec(4, 2)).assert_predicts_like(model, floats(4, 2))
    inputs = Input((2,), batch_size=3, name="x")
    assert exported(Model(inputs, model(inputs)), tmp_path).inputs == {"x": [3, 2]}


def test_the_check_catches_a_wrong_translation(tmp_path, monkeypatch):
    monkeypatch.setitem(translations.TRANSLATIONS, "tanh", translations.TRANSLATIONS["erf"])
    with pytest.raises(ExportError, match="differs from what `predict` gives"):
        exported(dense(), tmp_path)
    assert not list(tmp_path.iterdir())


def test_examples_stand_in_where_made_up_inputs_are_refused(tmp_path):
    model = of_function(lambda x: ops.take(floats(3), x - 500))
    with pytest.raises(ExportError, match="Pass example arrays"):
        exported(model, tmp_path, spec(None, dtype="int32"))
    file = exported(model, tmp_path, np.int32([500, 502]))
    file.assert_predicts_like(model, np.int32([501, 499, 500]))


def test_made_up_inputs_stay_in_the_models_domain(tmp_path, monkeypatch):
    """Negative ones give NaN, which the runtime's LSTM swallows, and which hides any fault."""
    model = Sequential([Input((None, 3)), layers.Lambda(ops.sqrt), layers.LSTM(2)])
    exported(model, tmp_path).assert_predicts_like(model, abs(floats(2, 4, 3)))
    monkeypatch.setitem(translations.TRANSLATIONS, "log", translations.TRANSLATIONS["sqrt"])
    with pytest.raises(ExportError, match="differs from"):
        exported(of_function(lambda x: ops.sum(ops.log(x), 1)), tmp_path, spec(None, 50))


def test_a_model_of_long_inputs_is_checked_on_long_ones(tmp_path):
    model = Sequential([Input((None, 1)), layers.Conv1D(1, 4, 200), layers.Conv1D(1, 40)])
    exported(model, tmp_path).assert_predicts_like(model, floats(2, 9000, 1))


def test_rounding_may_tip_a_few_decisions(tmp_path, monkeypatch):
    keraslite.config.set_dtype_policy("mixed_bfloat16")
    best = layers.Lambda(lambda x: ops.argmax(x, -1))
    model = Sequential([Input((500, 8)), layers.Dense(20, "tanh"), best])
    (classes,) = exported(model, tmp_path)(x := floats(2, 500, 8))
    assert 0 < (classes != model.predict(x, verbose=0)).mean() < 0.05
    monkeypatch.setitem(translations.TRANSLATIONS, "tanh", translations.TRANSLATIONS["sin"])
    model.layers[0].kernel.assign(3 * model.layers[0].kernel)
    with pytest.raises(ExportError, match="differs from"):
        exported(model, tmp_path)


def test_a_saved_model_is_not_exported_over(tmp_path):
    (model := dense()).save(path := tmp_path / "model.keras")
    with pytest.raises(ValueError, match=r"End it in \.onnx"):
        model.export(path)
    with pytest.raises(IsADirectoryError):
        model.export(f"{tmp_path}/serving/")
    main(["convert", str(path), str(tmp_path / "MODEL.ONNX")])
    assert sorted(x.name for x in tmp_path.iterdir()) == ["MODEL.ONNX", "model.keras"]


def test_arguments_as_people_give_them(tmp_path):
    table = pytest.importorskip("pandas").DataFrame(floats(3, 20))
    for given in (table, spec(-1, 20)):
        file = exported(dense(), tmp_path, given, format="ONNX", opset_version=np.int64(18))
        assert list(file.inputs.values()) == [["batch", 20]]


def test_bad_arguments(tmp_path):
    for options, message in [
        ({"format": "tf_saved_model"}, "onnx"),
        ({"opset_version": 9}, "from 17 to"),
        ({"input_signature": [spec(None, 20)] * 2}, "has 1 input"),
        ({"input_signature": [(None, 20)]}, "needs a shape"),
        ({"input_signature": [spec(None, 7)]}, "expects shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            dense().export(tmp_path / "model.onnx", **options)
    with pytest.raises(FileNotFoundError, match="missing folder"):
        dense().export(tmp_path / "absent" / "model.onnx")


def test_large_weights_go_into_a_file_beside_it(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "MOST_INTERNAL_BYTES", 4000)
    exported(model := dense(), tmp_path).assert_predicts_like(model, floats(2, 20))
    sizes = {x.name: x.stat().st_size for x in tmp_path.iterdir()}
    assert sizes.pop("model.onnx.data") == 2 * 20 * 30 * 4 > sizes.pop("model.onnx")
    assert not sizes


def test_other_threads_keep_computing(tmp_path):
    results = []

    def meanwhile(x):
        thread = threading.Thread(target=lambda: results.append(float(keraslite.jit(ops.exp)(0.0))))
        thread.start()
        thread.join()
        return x + 1

    exported(of_function(meanwhile), tmp_path, spec(None, 2))
    assert set(results) == {1}


def test_the_command_needs_no_jax_and_leaves_the_runtime_out_of_the_process(tmp_path):
    (model := dense()).save(tmp_path / "model.keras")
    code = """
import sys
sys.modules["jax"] = None
from keraslite.__main__ import main
main(["convert", "model.keras", "model.onnx"])
print("onnxruntime" in sys.modules)
"""
    assert run_python("-c", code, cwd=tmp_path).stdout.splitlines()[-1] == "False"
    Exported(tmp_path / "model.onnx").assert_predicts_like(model, floats(2, 20))


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [("absent.h5", "model.onnx", "not found"), ("absent.h5", "model.pb", "must end in")],
)
def test_the_command_explains_its_failures(source, target, message):
    with pytest.raises(SystemExit, match=message):
        main(["convert", source, target])


@pytest.mark.parametrize("name", FILES)
def test_real_files_convert(name, tmp_path):
    source = shared(f"models/{name}")
    for target in ("model.onnx", "model.keras"):
        main(["convert", str(source), str(tmp_path / target)])
    model = keraslite.models.load_model(tmp_path / "model.keras")
    with np.load(source.with_suffix(".expected.npz")) as expected:
        x, y = expected["x0"].astype(model.inputs[0].dtype), expected["y0"]
    np.testing.assert_allclose(Exported(tmp_path / "model.onnx")(x)[0], y, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(model.predict(x, verbose=0), y, rtol=1e-4, atol=1e-5)
