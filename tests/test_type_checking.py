"""A type checker accepts users' code, and knows enough of the results to complete after them."""

import importlib
import re

from keraslite import public
from tests.support import ROOT, run_python
from tests.test_docs import python_blocks

# Other libraries are left unread, which takes most of the time.
SETTINGS = """
[mypy]
check_untyped_defs = True
no_implicit_reexport = True
ignore_missing_imports = True
follow_imports = skip
[mypy-keraslite.*,numpy.*]
follow_imports = silent
"""

# Each `reveal_type` must name the type in its comment.
RESULTS = """
import keraslite as keras

class Net(keras.Model):
    def call(self, x):
        return x

model = keras.models.load_model("model.keras")
model.layers[0].kernel, model.encoder, model.predict([1]).items()
loss, accuracy = model.evaluate([1], [1])
output, state = keras.layers.GRU(2, return_state=True)(keras.Input((3, 4)))
reveal_type(model.fit([1], [1]))  # History
reveal_type(model.get_layer("dense").count_params())  # int
reveal_type(Net().predict([1]).ndim)  # int
reveal_type((1 - keras.layers.Dense(2)([[1.0]])).numpy())  # ndarray
reveal_type((keras.ops.relu([1.0]) * 2).numpy())  # ndarray
reveal_type(keras.utils.image_dataset_from_directory("pets").take(1))  # Dataset
"""


def every_public_name():
    yield "import keraslite"
    for name in (*public.MODULES, *public.INNER_MODULES):
        module = importlib.import_module(name)
        for member in dir(module):
            getattr(module, member)  # This loads the names that wait for their first use.
        yield from (name, *(f"{name}.{member}" for member, _ in public.exports(module)))


def test_mypy_accepts_the_readme_the_examples_and_every_public_name(tmp_path):
    files = {
        "mypy.ini": SETTINGS,
        "readme.py": "\n".join(python_blocks(ROOT / "README.md")),
        # The block that needs a download is not run by the tests of the docs, but is checked here.
        "downloading.py": (ROOT / "README.md")
        .read_text("utf-8")
        .split("```")[1]
        .removeprefix("py"),
        "tour.py": "\n".join(python_blocks(ROOT / "docs" / "tour.md")),
        "names.py": "\n".join(every_public_name()),
        "results.py": RESULTS,
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text, "utf-8")
    scripts = [*tmp_path.glob("*.py"), *(ROOT / "examples").glob("*.py")]
    options = ["--config-file", tmp_path / "mypy.ini", "--cache-dir", tmp_path / "cache"]
    printed = run_python("-m", "mypy", *options, *scripts).stdout
    revealed, expected = re.findall('type is "(.*)"', printed), re.findall("# (.*)", RESULTS)
    pairs = zip(expected, revealed, strict=True)
    assert [(name, found) for name, found in pairs if name not in found] == []
