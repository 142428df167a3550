"""A function keeps the values that the script's names had when a dataset received it."""

import ast
import copy
import functools
import pickle

import numpy as np
import pytest

from keraslite.data import Dataset


def listed(dataset):
    return [int(x) for x in dataset]


def run_script(text):
    names = {"Dataset": Dataset, "listed": listed, "__name__": "__main__"}
    exec(compile(text, "script.py", "exec"), names)
    return names["found"]


def test_each_turn_of_a_loop_keeps_its_own_value():
    labels = Dataset.from_tensor_slices(np.arange(6) % 3)
    classes = [labels.filter(lambda y: y == c) for c in range(3)]  # noqa: B023
    assert list(map(listed, classes)) == [[0, 0], [1, 1], [2, 2]]
    dataset = Dataset.range(2)
    for count in (1, 2):
        dataset = dataset.flat_map(lambda x: Dataset.from_tensors(x).repeat(count))  # noqa: B023
    assert listed(dataset) == [0, 0, 1, 1]


def test_globals_are_held_also_in_the_functions_that_are_called():
    script = """
def added(x, turns=2, *, sign=1):
    return added(x + sign * step, turns - 1) if turns else later(x)
found = []
for step in (10, 100):
    found.append(Dataset.range(2).map(lambda x: added(x)))
def later(x):
    return max(x, 21)
del step
found = list(map(listed, found))
"""
    assert run_script(script) == [[21, 21], [200, 201]]


def test_what_a_function_assigns_stays_shared():
    script = """
table, calls = None, 0
def load():
    global table
    table = [5, 7]
def counted(x):
    global calls
    calls += 1
    return x
def look_up(x):
    load()
    return counted(table[x] * factor)
factor = 2
dataset = Dataset.range(2).map(look_up)
factor = 3
found = listed(dataset), calls
"""
    assert run_script(script) == ([10, 14], 2)
    level, factor = 0, 2

    def advance():
        nonlocal level
        level += 1

    dataset = Dataset.range(2).map(lambda x: (x + level) * factor)
    advance()
    factor = 3
    assert listed(dataset) == [2, 4]


def test_an_open_iterator_is_not_changed_by_a_later_assignment():
    offset = 10
    elements = iter(Dataset.range(3).map(lambda x: x + offset))
    first = next(elements)
    offset = 0
    assert [first, *elements] == [10, 11, 12]


def test_a_mapped_dataset_can_be_pickled():
    dataset = Dataset.from_tensor_slices([1, 2]).map(np.negative)
    assert listed(pickle.loads(pickle.dumps(dataset))) == [-1, -2]


def test_a_copy_keeps_the_values_and_a_pickle_does_not_lose_them():
    class Shifter:
        def shift(self, x, times):
            return x + times * step

    datasets = []
    for step in (1, 2):  # noqa: B007
        shift = functools.partial(Shifter().shift, times=10)
        datasets.append(Dataset.from_tensor_slices([0, 1]).map(shift))
    assert list(map(listed, copy.deepcopy(datasets))) == [[10, 11], [20, 21]]
    with pytest.raises(pickle.PicklingError, match="reassigned"):
        pickle.dumps(datasets[0])


def test_other_functions_keep_their_identity_and_their_module():
    script = """
def helper(x):
    return x * ten
def by_name(x):
    return globals().get("helper")(x) + ten
ten, chosen = 10, {"function": helper}
found = []
for c in (1, 2):
    found.append(Dataset.range(2).map(lambda x: by_name(x) + c * (chosen["function"] is helper)))
found = list(map(listed, found))
"""
    assert run_script(script) == [[11, 21], [12, 22]]


def run_notebook(text):
    """As IPython does, this compiles and runs each statement by itself."""
    names = {"Dataset": Dataset, "listed": listed, "__name__": "__main__"}
    for number, statement in enumerate(ast.parse(text).body):
        exec(compile(ast.Module([statement], []), f"<cell {number}>", "exec"), names)
    return names["found"]


@pytest.mark.parametrize("run", [run_script, run_notebook])
@pytest.mark.parametrize(
    "function",
    [
        "scaled",
        "(lambda fn: lambda x: fn(x))(scaled)",
        "functools.partial(apply, fn=scaled)",
        "functools.partial(lambda fn, x: fn(x), scaled)",
        "lambda x, fn=scaled: fn(x)",
        "lambda x, *, fn=scaled: fn(x)",
    ],
)
def test_a_function_is_held_however_it_is_handed_over(run, function):
    script = f"""
import functools
def scaled(x):
    return x * size
def apply(x, fn):
    return fn(x)
def report():
    global size
    print(size)
found = []
for size in (1, 10):
    found.append(Dataset.range(3).map({function}))
[size := 0 for _ in range(1)]
found = list(map(listed, found))
"""
    assert run(script) == [[0, 1, 2], [0, 10, 20]]


@pytest.mark.parametrize("run", [run_script, run_notebook])
def test_a_class_that_comes_later_may_still_assign_a_global(run):
    script = """
level, factor = 0, 2
dataset = Dataset.range(2).map(lambda x: (x + level) * factor)
factor = 3
found = [listed(dataset)]
class Schedule:
    def advance(self):
        global level
        level += 1
Schedule().advance()
found.append(listed(dataset))
"""
    assert run(script) == [[0, 2], [2, 4]]


def test_another_variable_of_the_same_name_is_not_state():
    def counter():
        c = 0

        def advance():
            nonlocal c
            c += 1

        return advance

    datasets = []
    for c in range(2):
        datasets.append(Dataset.range(2).filter(lambda x: x == c))  # noqa: B023
        counter()()
    assert list(map(listed, datasets)) == [[0], [1]]


def test_an_error_names_the_old_values_that_may_have_caused_it():
    table = None
    dataset = Dataset.range(2).map(lambda x: table[x])
    table = [5, 7]
    with pytest.raises(TypeError, match=r"values that \['table'\] had"):
        listed(dataset)


def test_the_function_that_makes_the_datasets_may_declare_its_names_global():
    script = """
def scaled(x):
    return x * size
def main():
    global size
    for size in (1, 10):
        yield Dataset.range(2).map(scaled)
found = list(map(listed, list(main())))
"""
    assert run_script(script) == [[0, 1], [0, 10]]
