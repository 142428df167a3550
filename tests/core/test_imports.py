"""Imports run one way, and NumPy alone is enough to train."""

import ast

from tests.support import ROOT, run_python

# Each part may import those before it.
ORDER = """arguments columns docstrings figures filesystem hints tree workers public backend
    console symbolic serialization mixed_precision ops config random activations initializers
    regularizers constraints losses metrics optimizers layers summaries saving callbacks prefetching
    training uncertainty exporting models data utils distribution datasets preprocessing
    applications pretrained wrappers __init__ __main__""".split()  # noqa: SIM905


def imports(path):
    """The dotted names that a file imports, but for those that only a type checker reads."""
    pending = [ast.parse(path.read_text("utf-8"))]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
            pending.extend(ast.iter_child_nodes(node))


def all_imports(folder):
    found = [
        (path.relative_to(ROOT / folder).with_suffix("").parts, name.split("."))
        for path in (ROOT / folder).rglob("*.py")
        for name in imports(path)
    ]
    assert found
    return found


def test_every_part_has_its_place():
    parts = {path.relative_to(ROOT).parts[1] for path in (ROOT / "keraslite").rglob("*.py")}
    assert {part.removesuffix(".py") for part in parts} == set(ORDER)


def test_no_part_imports_one_above_it():
    upwards = [
        (source, target)
        for source, target in all_imports("keraslite")
        if target[0] == "keraslite" and target[1:2] and target[1] in ORDER
        if ORDER.index(target[1]) > ORDER.index(source[0])
    ]
    assert upwards == []


def test_the_frontend_imports_no_backend():
    banned = {"jax", "jaxlib", "scipy", "keras", "keraslite_numpy", "keraslite_jax"}
    banned |= {"keraslite_onnx", "onnx", "onnxruntime"}
    assert [pair for pair in all_imports("keraslite") if pair[1][0] in banned] == []


def test_a_backend_imports_only_the_contract():
    strays = [
        (source, target)
        for source, target in all_imports("backends")
        if target[0].startswith("keraslite")
        and target[0] != source[0]
        and target[:3] != ["keraslite", "backend", "contract"]
    ]
    assert strays == []


def test_the_frontend_never_tests_a_backends_name():
    offenders = [
        f"{path}:{node.lineno}"
        for path in (ROOT / "keraslite").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Compare)
        and any(isinstance(x, ast.Constant) and x.value in ("jax", "numpy") for x in ast.walk(node))
    ]
    assert offenders == []


def test_training_on_numpy_imports_neither_jax_nor_scipy():
    code = """
import sys, numpy as np, keraslite as keras
from keraslite.layers import Dense, Dropout
model = keras.Sequential([Dense(4, "gelu"), Dropout(0.5), Dense(2, "softmax")])
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
x, y = np.ones((8, 3)), np.arange(8) % 2
model.fit(x, y, validation_split=0.25, verbose=0)
print(model.predict(x, verbose=0).shape, {"jax", "jaxlib", "scipy", "keras"} & sys.modules.keys())
"""
    assert run_python("-c", code).stdout == "(8, 2) set()\n"
