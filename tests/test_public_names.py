"""The public names: present, lazy where rare, and with Keras's signatures."""

import functools
import importlib
import inspect
import re

import keras
import pytest

import keraslite
from keraslite import public
from tests.support import run_python, shared

DATASETS = "california_housing cifar10 cifar100 fashion_mnist imdb mnist reuters"
MODULES = [*public.MODULES, *(f"keraslite.datasets.{name}" for name in DATASETS.split())]
NOT_IN_KERAS = ("keraslite.data", "keraslite.pretrained")
METHODS = """compile fit evaluate predict train_on_batch test_on_batch predict_on_batch summary save
    save_weights load_weights get_layer add pop add_weight adapt apply apply_gradients"""
# One function serves all families, while Keras names its first parameter after each.
SHARED_FIRST_PARAMETER = ("serialize", "deserialize")


def counterparts(module_name):
    """Each public callable and main method that Keras has too, with Keras's."""
    ours = importlib.import_module(module_name)
    theirs = functools.reduce(getattr, module_name.split(".")[1:], keras)
    for name, mine in vars(ours).items():
        other = getattr(theirs, name, None)
        if name.startswith("_") or not callable(mine) or not callable(other):
            continue
        if not inspect.isclass(other) or not inspect.isclass(mine):
            yield name, mine, other
            continue
        for method in ("__init__", *METHODS.split()):
            if hasattr(mine, method) and inspect.isfunction(getattr(other, method, None)):
                yield f"{name}.{method}", getattr(mine, method), getattr(other, method)


def plain(default):
    return list(default) if isinstance(default, tuple) else default


def differences(label, mine, other):
    """Keras's parameters that a call written for Keras would not reach in the same way here."""
    ours, theirs = (inspect.signature(function).parameters for function in (mine, other))
    takes_any = any(p.kind is p.VAR_KEYWORD for p in ours.values())
    positional = [name for name, p in ours.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
    for position, (name, p) in enumerate(theirs.items()):
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) or name == "self":
            continue
        if position == 0 and label in SHARED_FIRST_PARAMETER:
            continue
        if name not in ours:
            if not (takes_any and p.kind is p.KEYWORD_ONLY):
                yield f"{name} is absent"
        elif p.kind is p.POSITIONAL_OR_KEYWORD and positional[position : position + 1] != [name]:
            yield f"{name} is not at position {position}"
        elif p.default is not p.empty and plain(ours[name].default) != plain(p.default):
            yield f"{name} defaults to {ours[name].default!r}, not {p.default!r}"


@pytest.mark.parametrize("module", [name for name in MODULES if name not in NOT_IN_KERAS])
def test_signatures_and_defaults_are_those_of_keras(module):
    found = {name: list(differences(name, *pair)) for name, *pair in counterparts(module)}
    assert found or module == "keraslite.datasets"
    assert not {name: problems for name, problems in found.items() if problems}


@pytest.mark.parametrize("names_file", ["KERAS_NAMES.md", "MORE_NAMES.md"])
def test_every_promised_name_exists_with_its_keras_aliases(names_file):
    missing = []
    for section in re.split(r"^## ", shared(names_file).read_text(), flags=re.M)[1:]:
        module, *names = section.split()
        ours, theirs = (
            functools.reduce(getattr, module.split(".")[1:], k) for k in (keraslite, keras)
        )
        promised = {id(getattr(theirs, name)) for name in names if hasattr(theirs, name)}
        names += [name for name, item in vars(theirs).items() if id(item) in promised]
        missing += [f"{module}.{name}" for name in set(names) if not hasattr(ours, name)]
    assert not missing


@pytest.mark.parametrize("module", public.MODULES)
def test_a_name_that_is_lacking_is_explained(module):
    with pytest.raises(AttributeError, match=f"{module} has no 'TFSMLayer'. If Keras has it"):
        _ = importlib.import_module(module).TFSMLayer


def test_rare_modules_and_libraries_load_when_first_used():
    code = """
import sys, keraslite as keras
from keraslite.layers import Dense
rare = {"jax", "scipy", "h5py", "rich", "matplotlib", "tensorboardX", "graphviz", "pandas", "PIL"}
rare |= {"keraslite.datasets", "keraslite.distribution"}
print(sorted(rare & sys.modules.keys()), "datasets" in dir(keras), keras.datasets.mnist.__name__)
"""
    assert run_python("-c", code).stdout == "[] True keraslite.datasets.mnist\n"
