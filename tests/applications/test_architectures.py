"""Every application has the layers, settings, order and published file that Keras's has."""

import inspect
import json
import pickle
import re

import keras
import pytest

import keraslite
from keraslite import applications
from keraslite.applications import published
from tests.applications import oracle

RECORD = json.loads(oracle.RECORD.read_text())


def test_the_record_covers_every_application():
    assert {row["name"] for row in RECORD} == set(oracle.NAMES)
    absent = {name for name in vars(keras.applications) if name[0].isupper()} - set(oracle.NAMES)
    assert absent == {"InceptionResNetV2", "NASNetLarge", "NASNetMobile"}


@pytest.mark.parametrize("row", RECORD, ids=lambda row: f"{row['name']}{row['options']}")
def test_layers_and_published_file_are_those_of_keras(row, host, monkeypatch):
    function, options = getattr(applications, row["name"]), row["options"]
    with oracle.redirected(published.downloads, host.url) as asked:
        with pytest.raises(OSError, match="404"):
            function(**options)
        path, origin, file_hash = asked[0]
        assert [path, origin.replace(host.url, host.real), file_hash] == row["file"]
    # Every member is built with its classifier, and the smallest of a family in the other forms.
    if not options or row["name"] in oracle.SMALLEST:
        monkeypatch.setattr(published.PublishedFile, "fetch", lambda file: file.name)
        monkeypatch.setattr(keraslite.Model, "load_weights", lambda *_: None)
        assert oracle.digest(oracle.unfilled(function, **options)) == row["digest"]


@pytest.mark.parametrize("module", oracle.MODULES)
def test_a_module_has_the_functions_of_keras(module):
    ours, theirs = getattr(applications, module), getattr(keras.applications, module)
    functions = {name: x for name, x in vars(theirs).items() if inspect.isfunction(x)}
    assert {"preprocess_input", "decode_predictions"} <= functions.keys()
    for name, other in functions.items():
        mine = getattr(ours, name)
        defaults = [
            [(p.name, p.default) for p in inspect.signature(f).parameters.values()]
            for f in (mine, other)
        ]
        assert defaults[0] == defaults[1]
        assert pickle.loads(pickle.dumps(mine)) is mine


@pytest.mark.parametrize("name", oracle.NAMES)
def test_help_describes_each_argument(name):
    function = getattr(applications, name)
    described = re.findall(r"^    (\w+): ", function.__doc__, re.M)
    assert described == list(inspect.signature(function).parameters)
    assert function.__name__ == name
