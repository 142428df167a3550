"""An edit of a list that a property made is refused, unless the program keeps that list."""

import pytest

import keraslite as keras
from keraslite import layers

LISTS = """layers metrics metrics_names metrics_variables losses weights trainable_weights
    non_trainable_weights variables trainable_variables non_trainable_variables inputs outputs
    output_names operations optimizer.variables layers[-1].weights layers[-1].metrics
    metrics[0].variables""".split()  # noqa: SIM905
EDITS = [
    "{}.pop()", "{}.append(None)", "{}.reverse()", "{}[0] = None", "{}[len(str(1)) - 1] = None",
    "del {}[-1]", "{}[n:] = []", "del {}[:1]", "{}[0] += 1", "last = {}.pop()",
]  # fmt: skip
READS = [
    "assert type({0}) is list and {0}[:-1] + {0}[-1:] == [*{0}]",
    "kept = {0}; kept.append(None); kept[-1] = None; assert len(kept) == len({0}) + 1",
    "table = dict(); table[n] = {0}; table[len({0})] = table[n] = {0}[:1]; {0}.copy().append(1)",
    "own = [0, 0]; own[:n] = {0}; ({0} + [1])[0] = 2; own[0], last = [1, {0}]",
]


def compiled(functional=False):
    stack = [keras.Input((2,)), layers.Dense(1, kernel_regularizer="l2")]
    model = keras.Model(stack[0], stack[1](stack[0])) if functional else keras.Sequential(stack)
    model.compile("sgd", "mse")
    return model


@pytest.mark.parametrize("functional", [False, True])
def test_only_an_edit_that_would_be_lost_is_refused(functional):
    names = {"model": compiled(functional), "n": 1}
    for name in LISTS:
        for edit in EDITS:
            with pytest.raises(TypeError, match="would change nothing"):
                exec(edit.format(f"model.{name}"), names)
        for read in READS[name == "losses" :]:  # Each read of `losses` makes new tensors.
            exec(read.format(f"model.{name}"), names)


def test_the_refusal_holds_in_a_loop_that_python_has_specialized():
    model = compiled()
    for name in ["layers", "weights"] * 50:
        model.layers[0].trainable = True
        with pytest.raises(TypeError, match="`add` and `pop`"):
            model.layers.pop()
        with pytest.raises(TypeError, match=name):
            getattr(model, name).clear()


@pytest.mark.parametrize("functional", [False, True])
def test_the_ends_of_a_graph_cannot_be_assigned(functional):
    model = compiled(functional)
    with pytest.raises(AttributeError, match="fixed by its graph"):
        model.outputs = model.inputs
    model.inputs = model.input  # Subclasses keep their own input under this name.
