"""Choosing a backend, and `keras.json`."""

import json
import os

import numpy as np
import pytest

import keraslite
from keraslite import backend as K
from keraslite import config
from keraslite.backend import selection, settings
from tests.support import run_python

UNSET = {"KERASLITE_BACKEND": None, "KERAS_BACKEND": None}


@pytest.fixture
def start(tmp_path, monkeypatch):
    """`start(file, **environment)` makes this process choose again, as a new one would."""

    def forget():
        settings.config_file.cache_clear()
        settings.current.cache_clear()

    def start(file=None, **environment):
        if file is not None:
            content = file if isinstance(file, bytes) else json.dumps(file).encode()
            (tmp_path / "keras.json").write_bytes(content)
        for name, value in {**UNSET, "KERAS_HOME": str(tmp_path), **environment}.items():
            monkeypatch.delenv(name, raising=False)
            if value is not None:
                monkeypatch.setenv(name, value)
        monkeypatch.setattr(selection, "_choice", None)
        forget()
        return K.backend(), K.floatx(), K.epsilon()

    yield start
    monkeypatch.undo()
    forget()


@pytest.mark.parametrize(
    ("file", "environment", "expected"),
    [
        (None, {}, "numpy"),
        ({}, {}, "numpy"),
        ({"backend": "jax"}, {}, "jax"),
        ({"backend": "jax"}, {"KERAS_BACKEND": "numpy"}, "numpy"),
        ({"backend": "jax"}, {"KERAS_BACKEND": " "}, "jax"),
        ({"backend": "tensorflow"}, {"KERAS_BACKEND": " JAX\r"}, "jax"),
        (None, {"KERAS_BACKEND": "torch", "KERASLITE_BACKEND": "jax"}, "jax"),
    ],
)
def test_the_order_of_sources(start, file, environment, expected):
    assert start(file, **environment)[0] == expected


def test_the_file_is_in_the_home_folder_by_default(start, tmp_path):
    (tmp_path / ".keras").mkdir()
    (tmp_path / ".keras" / "keras.json").write_text('{"backend": "jax"}')
    assert start(KERAS_HOME=None, HOME=str(tmp_path), USERPROFILE=str(tmp_path))[0] == "jax"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it(start, encoding):
    text = (
        '\r\n{"Backend ": " JAX ",\r\n"floatx": "Float64", "epsilon": 1E-5, "nnx_enabled": 0}\r\n'
    )
    assert start(text.encode(encoding)) == ("jax", "float64", 1e-5)
    assert keraslite.layers.Dense(1).dtype == "float64"


def test_the_file_is_never_written(start, tmp_path):
    start()
    with config.set_backend("jax"):
        config.set_floatx("float64")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (b'{"backend": jax}', "not valid JSON.*line 1.*jax.*Correct it"),
        (b"", "not valid JSON"),
        (b'{"backend": "\xe9"}', "not valid JSON"),
        (b"[" * 100_000, "not valid JSON"),
        (b" " * (2**20 + 1), "larger than the limit"),
        (["jax"], r"holds \['jax'\], not a JSON object"),
        ({"backend": "jaxx"}, "Unknown backend 'jaxx'.*jax, numpy"),
        ({"backend": ["jax"]}, r"Unknown backend \['jax'\]"),
        ({"floatx": "float8"}, "'float8'; use one of"),
        ({"epsilon": "small"}, "'small'; use a small positive number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_value_and_a_remedy(start, tmp_path, file, message):
    with pytest.raises(ValueError, match=message) as raised:
        start(file)
    assert str(tmp_path / "keras.json") in str(raised.value)


def test_a_keras_backend_asked_for_in_the_environment_is_an_error(start):
    with pytest.raises(ValueError, match=r"'torch'.*variable KERAS_BACKEND.*KERASLITE_BACKEND"):
        start(KERAS_BACKEND="torch")


def test_switching_moves_existing_models_and_comes_back():
    model = keraslite.Sequential([keraslite.Input((2,)), keraslite.layers.Dense(3)])
    x = np.ones((1, 2), "float32")
    before = model(x)
    with config.set_backend(" Jax "):
        assert K.backend() == "jax"
        assert type(model(x).raw).__module__.startswith("jax")
        model.weights[1].assign_add(np.ones(3))
        with pytest.raises(ValueError, match="'nope', named by a call to set_backend"):
            config.set_backend("nope")
        assert K.backend() == "jax"
    assert K.backend() == "numpy"
    np.testing.assert_allclose(model(x), before + 1, 1e-6)


def test_the_report_and_the_one_line_warning(tmp_path):
    (tmp_path / "keras.json").write_text('{"backend": "tensorflow"}')
    result = run_python("-m", "keraslite", KERAS_HOME=tmp_path, **UNSET)
    report = dict(line.split(": ", 1) for line in result.stdout.splitlines())
    assert (report["backend"], report["devices"]) == ("numpy", "cpu:0")
    assert str(tmp_path) in report["chosen by"] and f"numpy {np.__version__}" in report["versions"]
    (warning,) = result.stderr.splitlines()
    assert "'tensorflow'" in warning and "keras.json" in warning


def test_a_missing_jax_is_one_clear_line():
    code = "import sys; sys.modules['jax'] = None; from keraslite.__main__ import main; main()"
    result = run_python("-c", code, check=False, KERASLITE_BACKEND="jax")
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and not result.stdout
    assert "'jax'" in line and "KERASLITE_BACKEND" in line and "pip install jax" in line


THIRD_BACKEND = """
from keraslite_numpy import NumpyBackend

class Counting(NumpyBackend):
    drops = 0

    def dropout(self, *operands, noise_shape):
        Counting.drops += 1
        return super().dropout(*operands, noise_shape=noise_shape)
"""
TRAINING = """
import sys, numpy as np, keraslite as keras, counting
model = keras.Sequential([keras.layers.Dropout(0.1), keras.layers.Dense(1)])
model.compile(keras.optimizers.SGD(0.1), "mse")
x = np.linspace(-1, 1, 64, dtype="float32").reshape(32, 2)
losses = model.fit(x, x.sum(1) + 3, epochs=20, verbose=0).history["loss"]
print(keras.backend.backend(), counting.Counting.drops > 0, losses[-1] < losses[0] / 4)
"""


def test_a_third_backend_is_found_by_its_entry_point(tmp_path):
    (tmp_path / "counting.py").write_text(THIRD_BACKEND)
    record = tmp_path / "counting-1.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: counting\nVersion: 1.0\n")
    (record / "entry_points.txt").write_text("[keraslite.backends]\nthird = counting:Counting\n")
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    result = run_python("-c", TRAINING, PYTHONPATH=path, KERASLITE_BACKEND="third")
    assert result.stdout == "third True True\n"
