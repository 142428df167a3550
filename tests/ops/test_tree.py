"""`keraslite.tree` against `keras.tree`."""

from collections import OrderedDict, defaultdict, deque, namedtuple

import keras
import pytest

from keraslite import tree

Point = namedtuple("Point", "y x")
STRUCTURES = [
    "leaf",
    None,
    [],
    [1, (2, None), {"b": 3, "a": [4, {5}]}],
    (1, [2, None], {"a": [4, {5}], "b": 3}),
    Point(1, deque([2, 3], 5)),
    (1, deque([2, 3])),
    OrderedDict(b=1, a=2),
    defaultdict(list, b=1, a=2),
    {"a": 1, "b": 2},
    {"a": 1, "b": [2]},
    {"z": 1, 3: 2, "a": 3},
]


@pytest.mark.parametrize("structure", STRUCTURES, ids=str)
def test_results_equal_those_of_keras(structure):
    def results(module):
        count = len(module.flatten(structure))
        return [
            module.is_nested(structure),
            module.flatten(structure),
            module.flatten_with_path(structure),
            module.pack_sequence_as(structure, range(count)),
            module.map_structure(lambda *x: x, structure, structure),
            module.map_structure(str, structure, none_is_leaf=False),
        ]

    assert repr(results(tree)) == repr(results(keras.tree))


def test_the_same_pairs_match_as_in_keras():
    def matches(module, a, b):
        try:
            module.assert_same_structure(a, b)
        except ValueError:
            return False
        return module.map_structure(lambda *x: x, a, b)

    for a in STRUCTURES:
        for b in STRUCTURES:
            assert matches(tree, a, b) == matches(keras.tree, a, b)


def test_errors_name_the_place():
    with pytest.raises(ValueError, match=r"at \[0\]\['a'\]: one has a leaf, and another a list"):
        tree.map_structure(max, [{"a": 1}], [{"a": [1]}])
    with pytest.raises(ValueError, match="Too few leaves"):
        tree.pack_sequence_as([1, 2], [1])
