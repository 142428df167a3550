import copy
import pickle

import jax
import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keraslite
from keraslite import Variable, ops, optimizers
from keraslite.optimizers import schedules
from tests.optimization import oracle
from tests.optimization.oracle import arguments, assert_close
from tests.support import examples

MOMENTS = {"beta_1": [0.7, 0.9], "beta_2": [0.8, 0.99], "epsilon": [1e-2, 1e-7]}
TABLE = {
    "SGD": {"momentum": [0.8, 0.0], "nesterov": [True, False]},
    "RMSprop": {"rho": [0.7], "momentum": [0.5, 0.0], "epsilon": [1e-2], "centered": [True, False]},
    "Adagrad": {"initial_accumulator_value": [0.3], "epsilon": [1e-2]},
    "Adadelta": {"rho": [0.7], "epsilon": [1e-2]},
    "Adam": {**MOMENTS, "amsgrad": [True, False]},
    "AdamW": {**MOMENTS, "amsgrad": [True, False], "weight_decay": [0.2]},
    "Adamax": MOMENTS,
    "Nadam": MOMENTS,
    "Lamb": MOMENTS,
    "Lion": {"beta_1": [0.7], "beta_2": [0.8]},
    "Adafactor": {
        "beta_2_decay": [-0.5],
        "epsilon_1": [1e-2, 1e-30],
        "epsilon_2": [0.9, 1e-3],
        "clip_threshold": [0.7, 2.0],
        "relative_step": [False, True],
    },
    "Muon": {
        "adam_beta_1": [0.7],
        "adam_beta_2": [0.8],
        "adam_weight_decay": [0.1, None],
        "adam_lr_ratio": [0.5],
        "exclude_layers": [["other"], ["ker"]],
        "momentum": [0.6],
        "ns_steps": [2],
        "nesterov": [True, False],
        "rms_rate": [0.3, None],
    },
}
SHARED = {
    "weight_decay": [0.3, None],
    "use_ema": [True, False],
    "ema_momentum": [0.6],
    "ema_overwrite_frequency": [3, None],
    "loss_scale_factor": [2.0, None],
    "gradient_accumulation_steps": [2, None],
}
CLIPPING = [{"clipnorm": 0.7}, {"global_clipnorm": 0.9}, {"clipvalue": 0.4}, {}]
SCHEDULES = {
    "ExponentialDecay": {"decay_steps": [4], "decay_rate": [0.7], "staircase": [True, False]},
    "InverseTimeDecay": {"decay_steps": [4], "decay_rate": [0.7], "staircase": [True, False]},
    "PolynomialDecay": {
        "decay_steps": [8],
        "end_learning_rate": [0.01],
        "power": [0.5, 2.0],
        "cycle": [True, False],
    },
    "CosineDecay": {
        "decay_steps": [9],
        "alpha": [0.1],
        "warmup_target": [0.9],
        "warmup_steps": [5, 0],
    },
    "CosineDecayRestarts": {
        "first_decay_steps": [4],
        "t_mul": [1.7, 1.0, 2.0],
        "m_mul": [0.8],
        "alpha": [0.1],
    },
    "PiecewiseConstantDecay": {"boundaries": [[3, 10]], "values": [[1.0, 0.5, 0.1]]},
}


def first(choices):
    return {key: values[0] for key, values in choices.items()}


def ones(*shapes, dtype="float32"):
    return [Variable(np.ones(shape, dtype)) for shape in shapes]


def values(variables):
    return [variable.numpy() for variable in variables]


def test_every_optimizer_and_schedule_has_a_row():
    # The wrapper has no rule of its own, and is compared in test_loss_scale_optimizer.py.
    assert oracle.public(optimizers, optimizers.Optimizer) == {*TABLE, "LossScaleOptimizer"}
    assert oracle.public(schedules, schedules.LearningRateSchedule) == set(SCHEDULES)


def prepare(library, name, options, scheduled, weights):
    rate = library.optimizers.schedules.ExponentialDecay(0.1, 2, 0.5) if scheduled else 0.1
    optimizer = getattr(library.optimizers, name)(rate, **options)
    names = ("kernel", "bias")
    variables = [library.Variable(x, name=n) for x, n in zip(weights, names, strict=True)]
    variables[0].constraint = library.constraints.MaxNorm(1.5)
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    optimizer.build(variables)
    return optimizer, variables


@pytest.mark.parametrize("name", TABLE)
@examples(3)
@given(st.data(), oracle.seeds, st.sampled_from(CLIPPING), st.booleans())
def test_steps_and_state_equal_those_of_keras(name, data, rng, clipping, scheduled):
    options = data.draw(arguments(**SHARED | TABLE[name])) | clipping
    weights, *steps = [
        [rng.normal(size=x).astype("float32") for x in ((3, 2), (2,))] for _ in range(8)
    ]
    theirs, _ = prepare(keras, name, options, scheduled, weights)
    expected, step = (weights, values(theirs.variables)), jax.jit(theirs.stateless_apply)
    for gradients in steps:
        expected = step(expected[1], gradients, expected[0])
    for backend in oracle.each_backend():
        optimizer, variables = prepare(keraslite, name, options, scheduled, weights)
        step = keraslite.jit(optimizer.apply)
        for index, gradients in enumerate(steps):
            (optimizer.apply if backend == "numpy" and index % 3 == 1 else step)(gradients)
        assert_close((variables, optimizer.variables), expected)
        assert step.compilations == 1


@pytest.mark.parametrize("name", TABLE)
@pytest.mark.parametrize("rate", [0.25, schedules.CosineDecay(0.1, 10)])
def test_config_makes_the_round_trip_through_keras(name, rate):
    optimizer = getattr(optimizers, name)(rate, clipnorm=0.5, **first(SHARED | TABLE[name]))
    oracle.assert_round_trip(optimizer, optimizers, keras.optimizers)


@pytest.mark.parametrize("name", SCHEDULES)
@examples(3)
@given(st.data())
def test_schedule_equals_that_of_keras(name, data):
    options = data.draw(arguments(**SCHEDULES[name]))
    options |= {} if "values" in options else {"initial_learning_rate": 0.3}
    steps = np.arange(30, dtype="int32")
    expected = jax.jit(jax.vmap(getattr(keras.optimizers.schedules, name)(**options)))(steps)
    schedule = getattr(schedules, name)(**options)
    assert_close(schedule(7), expected[7])
    for _ in oracle.each_backend():
        assert_close(keraslite.jit(schedule.__call__)(steps), expected)
    oracle.assert_round_trip(schedule, schedules, keras.optimizers.schedules)


@pytest.mark.parametrize("rate", [0.1, schedules.ExponentialDecay(0.1, 5, 1.0), lambda: 0.1])
def test_float64_variables_get_float64_updates(backend, rate):
    optimizer, (w,) = optimizers.Adam(rate, weight_decay=0.1), ones((), dtype="float64")
    step = keraslite.jit(lambda: optimizer.apply([w * 2], [w]))
    expected, m, v = 1.0, 0.0, 0.0
    for t in range(1, 6):
        step()
        m, v = 0.9 * m + 0.1 * 2 * expected, 0.999 * v + 0.001 * (2 * expected) ** 2
        size = 0.1 * (1 - 0.999**t) ** 0.5 / (1 - 0.9**t)
        expected = expected * 0.99 - size * m / (v**0.5 + 1e-7)
    assert_close(w, expected, rtol=1e-13, atol=0)


def test_changes_take_effect_in_compiled_code(backend):
    optimizer, (w,) = optimizers.SGD(1.0), ones(())
    step = keraslite.jit(lambda: optimizer.apply([1.0], [w]))

    def moved():
        before = float(w)
        step()
        return before - float(w)

    assert moved() == 1
    optimizer.learning_rate = 0.5
    assert moved() == 0.5
    optimizer.lr.assign(0.25)
    assert (moved(), step.compilations) == (0.25, 1)
    optimizer.learning_rate = schedules.PiecewiseConstantDecay([3], [2.0, 4.0])
    assert (moved(), moved(), len(optimizer.variables)) == (2, 4, 1)
    optimizer.momentum = 0.5
    assert (moved(), moved(), len(optimizer.variables)) == (4, 6, 2)
    with pytest.raises(TypeError, match="follows a schedule"):
        optimizer.learning_rate = 0.1


class Heavy(optimizers.Optimizer):
    """Momentum, written as Keras's guide writes an optimizer."""

    def __init__(self, learning_rate=0.1, friction=0.5, **kwargs):
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.friction, self.speeds = friction, []

    def build(self, var_list):
        if self.built:
            return
        super().build(var_list)
        for variable in var_list:
            self.speeds.append(self.add_variable_from_reference(variable, name="speed"))
        self.calls = Variable(0, trainable=False)

    def update_step(self, gradient, variable, learning_rate):
        speed = self.speeds[self._get_variable_index(variable)]
        self.assign(
            speed, speed * self.friction + gradient * ops.cast(learning_rate, variable.dtype)
        )
        self.assign_sub(variable, speed)
        self.assign_add(self.calls, 1)

    def get_config(self):
        return {**super().get_config(), "friction": self.friction}


def test_a_subclass_takes_in_unfrozen_variables(backend):
    optimizer = Heavy.from_config(Heavy(1.0, clipvalue=1.0).get_config())
    early, late = ones((2,), (3,))

    @keraslite.jit
    def step(*variables):
        optimizer.apply_gradients((5 * ops.ones_like(x), x) for x in variables)

    step(late)
    step(early, late)
    assert (early.tolist(), late.tolist()) == ([0, 0], [-1.5] * 3)
    assert [x.tolist() for x in optimizer.variables] == [2, 1, [1, 1], [1.5] * 3, 3]


@pytest.mark.parametrize("name", ["Adam", "RMSprop", "Nadam"])
def test_variables_for_a_list_have_the_layout_of_keras(name):
    options = first(SHARED | TABLE[name])
    optimizer, variables = getattr(optimizers, name)(**options), ones((1,), (2,), (3,))
    optimizer.apply([np.ones(3)], variables[2:])
    before = optimizer.variables
    for chosen in (variables, variables[1:], variables[::-1]):
        theirs = getattr(keras.optimizers, name)(**options)
        theirs.build([keras.Variable(x.numpy()) for x in chosen])
        ours = optimizer.variables_for(chosen)
        assert [x.shape for x in ours] == [x.shape for x in theirs.variables]
        assert set(before) <= set(ours) <= set(optimizer.variables)


def test_averages_leave_frozen_variables_alone_and_start_from_late_ones():
    optimizer, (a, b) = optimizers.SGD(1.0, use_ema=True, ema_momentum=0.5), ones((), ())
    optimizer.build([a])
    a.assign(4.0)
    optimizer.finalize_variable_values([a])
    optimizer.apply([1.0], [a])
    optimizer.apply([1.0], [b])
    optimizer.finalize_variable_values([a, b])
    assert (float(a), float(b)) == (3, 0.5)


def test_a_subclass_may_scale_the_rate_of_one_variable():
    class Uneven(optimizers.Adam):
        def update_step(self, gradient, variable, learning_rate):
            super().update_step(gradient, variable, learning_rate * variable.size)

    variables = ones((1,), (2,))
    Uneven(0.25).apply([np.ones(1), np.ones(2)], variables)
    assert_close(variables, [np.full(1, 0.75), np.full(2, 0.5)])


def test_a_failed_step_changes_nothing():
    optimizer, variables = optimizers.Adam(weight_decay=0.1), ones((2,), (2,))
    optimizer.build(variables)
    before = values(variables + optimizer.variables)
    variables[1].constraint = lambda w: w[:1]
    with pytest.raises(ValueError, match="cannot take a value"):
        optimizer.apply([np.ones(2)] * 2)
    assert_close(variables + optimizer.variables, before, 0, 0)


def test_a_missing_gradient_is_reported():
    optimizer, variables = optimizers.SGD(1.0), ones((), ())
    with pytest.warns(UserWarning, match="Gradients do not exist"):
        optimizer.apply([None, 1.0], variables)
    assert values(variables) == [1, 0]


@pytest.mark.parametrize(
    ("gradients", "message"),
    [([None], "No gradients"), ([1.0, 1.0], "2 gradients for 1"), ([np.ones(1)], r"shape \(1,\)")],
)
def test_wrong_gradients_are_refused(gradients, message):
    with pytest.raises(ValueError, match=message):
        optimizers.SGD().apply(gradients, ones((2,)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lr": 0.1}, "Write `learning_rate`"),
        ({"decay": 0.1}, "InverseTimeDecay"),
        ({"learning_rate": -0.1}, "learning_rate"),
        ({"learning_rate": float("nan")}, "learning_rate"),
        ({"learning_rate": "0.1"}, "learning_rate"),
        ({"beta_2": 1}, "beta_2"),
        ({"clipnorm": 1, "clipvalue": 1}, "only one"),
        ({"gradient_accumulation_steps": 1}, "gradient_accumulation_steps"),
    ],
)
def test_wrong_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        optimizers.Adam(**options)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_continues_by_itself(duplicate):
    optimizer, variables = optimizers.Adam(0.1), ones((2,))
    optimizer.apply([np.ones(2)], variables)
    other, other_variables = duplicate((optimizer, variables))
    optimizer.apply([np.arange(2.0)], variables)
    other.apply([np.arange(2.0)], other_variables)
    assert_close([other_variables, other.variables], [variables, optimizer.variables], 0, 0)


def test_muon_orthogonalizes_a_large_matrix_in_blocks():
    gradient = np.random.default_rng(0).normal(size=(300, 257))
    left, values, right = np.linalg.svd(gradient, full_matrices=False)
    values /= np.linalg.norm(values)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    weight = Variable(np.zeros_like(gradient))
    optimizers.Muon(1.0, rms_rate=None).apply([gradient], [weight])
    assert_close(weight, -(left * values) @ right)


@pytest.mark.parametrize("size", [3e4, 1e10])
def test_adafactor_takes_a_row_without_gradient_beside_a_large_one(backend, size):
    variable = keraslite.Variable(np.ones((2, 1), "float32"))
    optimizers.Adafactor().apply([ops.array([[size], [0.0]])], [variable])
    np.testing.assert_allclose(variable, [[0.999], [1]], 1e-6)
