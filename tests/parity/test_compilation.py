"""`jit` over stateful code."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from keraslite import Variable, jit, layers, ops
from keraslite import backend as K
from keraslite.backend import checks
from keraslite.backend.tensor import TracingError

pytestmark = pytest.mark.usefixtures("backend")


def test_variables_are_found_read_afresh_and_assigned():
    rate, total = Variable(1.0), Variable(0.0)
    step = jit(lambda x: total.assign_add(rate * x))
    step(2.0)
    rate.assign(10.0)
    assert (float(step(3.0)), float(total), step.compilations) == (32, 32, 1)


def test_arguments_and_results_may_be_nested_or_plain():
    @jit
    def function(batch, variable, *, power):
        variable.assign(batch["a"][0] ** power)
        return {"sum": batch["a"][0] + batch["b"], "label": "kept", "none": None, "power": power}

    first, second = Variable(0.0), Variable(0.0)
    result = function({"b": 1.0, "a": [np.float32(3)]}, first, power=2)
    assert result == {"sum": 4, "label": "kept", "none": None, "power": 2}
    assert function({"b": 1.0, "a": [np.float32(3)]}, second, power=1)["power"] == 1
    assert function({"b": 1.0, "a": [np.float32(3)]}, second, power=True)["power"] is True
    assert (float(first), float(second)) == (9, 3)
    with pytest.raises(TypeError, match=r"cannot take \{1\}"):
        function({1}, first, power=1)


def test_new_shapes_phases_and_attributes_trace_again_and_old_ones_are_remembered():
    layer = layers.Activation("linear")
    function = jit(lambda x: layer(x) + K.learning_phase())
    x = np.float32([-1])
    assert function(x).tolist() == function(x + 0).tolist() == [-1]
    assert function(np.float32([-1, 2])).tolist() == [-1, 2]
    with K.learning_phase_scope(1):
        assert function(x).tolist() == [0]
    assert (function(x).tolist(), function.compilations) == ([-1], 3)
    layer.activation = ops.relu
    assert function(x).tolist() == [0]


def test_it_compiles_methods_and_nests():
    class Counter:
        def __init__(self):
            self.count = Variable(0)

        @jit
        def tick(self):
            return self.count.assign_add(1)

    a, b = Counter(), Counter()
    jit(lambda: (a.tick(), a.tick(), b.tick()))()
    assert (int(a.tick()), int(b.tick())) == (3, 2)


def test_masks_and_logits_cross_the_boundary():
    x = ops.array([[-30.0, 0.0]]).with_mask(ops.array([False]))
    same, probabilities = jit(lambda x: (x, ops.softmax(x)))(x)
    assert same._keras_mask.tolist() == [False]
    assert ops.sparse_categorical_crossentropy([0], probabilities).item() == pytest.approx(30)


def test_a_failed_check_raises_its_own_error_and_changes_nothing():
    total = Variable(0.0)

    @jit
    def step(x):
        total.assign_add(x)
        checks.require(x > 0, lambda: ArithmeticError(f"{float(x)} is not positive"))

    step(1.0)
    with pytest.raises(ArithmeticError, match=r"-2\.0 is not positive"):
        step(-2.0)
    step(4.0)
    assert float(total) == 5


def test_nan_is_in_no_range():
    def check(x):
        checks.require_in_range(x, 0, 3, "{} is outside".format)

    for function in (check, jit(check)):
        with pytest.raises(ValueError, match="nan is outside"):
            function(ops.array([1, np.nan]))


def test_a_check_is_kept_although_its_result_is_unused():
    with pytest.raises(IndexError, match="Index 5"):
        jit(lambda i: (ops.take(np.ones(2), i), 0)[1])(np.int32(5))


@pytest.mark.parametrize("peek", [bool, float, np.asarray])
def test_python_cannot_read_a_traced_value(peek):
    variable = Variable(1.0)
    for function in (lambda x: peek(x), lambda x: peek(variable)):
        with pytest.raises(TracingError, match=r"ops\.cond"):
            jit(function)(1.0)


def test_a_variable_made_on_each_call_is_refused():
    with pytest.raises(RuntimeError, match="Create layers and variables once"):
        jit(lambda: Variable(1.0) * 2)()


def test_a_layer_builds_once_inside_compiled_code():
    layer = layers.Dense(2, kernel_initializer="ones")
    assert jit(layer)(np.float32([[1, 2]])).tolist() == [[3, 3]]
    assert layer.kernel.tolist() == [[1, 1], [1, 1]]


def test_threads_share_a_function_but_neither_buffers_nor_the_phase():
    weights = Variable(np.eye(200, dtype="float32"))
    function = jit(lambda x: K.in_train_phase(-1.0, 1.0) * (ops.relu(x @ weights + 1) @ weights))

    def work(index):
        with K.learning_phase_scope(index % 2):
            return np.unique(function(np.full((200, 200), index, "float32")).numpy()).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(40))) == [[(i + 1) * (-1) ** i] for i in range(40)]
    assert function.compilations == 2
