"""An optimizer's settings take effect whenever they are set, or are refused."""

import numpy as np
import pytest

import keraslite
from keraslite import Variable, optimizers


def mover(optimizer):
    """A function that takes a compiled step with a gradient of 1, and says how far it went."""
    weight = Variable(0.0)
    step = keraslite.jit(lambda: optimizer.apply([1.0], [weight]))

    def moved():
        before = float(weight)
        step()
        return before - float(weight)

    return moved


def test_a_variable_as_the_learning_rate_is_followed(backend):
    first, second = Variable(1.0), Variable(4.0)
    moved = mover(optimizer := optimizers.SGD(first))
    assert moved() == 1
    first.assign(0.5)
    assert moved() == 0.5
    optimizer.learning_rate = second
    assert moved() == 4
    second.assign(2.0)
    assert (moved(), optimizer.get_config()["learning_rate"]) == (2, 2)


def test_a_variable_in_a_schedule_is_followed(backend):
    rate = Variable(1.0)
    moved = mover(optimizers.SGD(optimizers.schedules.ExponentialDecay(rate, 1, 0.5)))
    assert moved() == 1
    rate.assign(8.0)
    assert moved() == 4


def test_another_optimizers_rate_is_copied():
    first = optimizers.SGD(0.5)
    second = optimizers.SGD(first.learning_rate)
    second.learning_rate = second.learning_rate / 2
    assert (float(first.learning_rate), float(second.learning_rate)) == (0.5, 0.25)


def test_later_settings_take_effect(backend):
    moved = mover(optimizer := optimizers.SGD(1.0))
    assert moved() == 1
    optimizer.clipvalue = np.array(0.25)
    assert moved() == 0.25
    optimizer.clipvalue, optimizer.weight_decay = None, 0.5
    assert moved() == 1 - 1.25 / 2


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("beta_1", Variable(0.5), "cannot be a Variable"),
        ("weight_decay", Variable(0.5), "cannot be a Variable"),
        ("amsgrad", Variable(True), "cannot be a Variable"),
        ("amsgrad", "no", "True or False"),
        ("beta_2", 1.0, "below 1"),
        ("clipvalue", 1.0, "only one"),
        ("learning_rate", Variable([0.1, 0.2]), "one float"),
        ("learning_rate", Variable(-1.0), "learning_rate"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_early_or_late(name, value, message):
    with pytest.raises(ValueError, match=message):
        optimizers.Adam(clipnorm=1.0, **{name: value})
    optimizer = optimizers.Adam(clipnorm=1.0)
    before = optimizer.get_config()
    with pytest.raises(ValueError, match=message):
        setattr(optimizer, name, value)
    assert optimizer.get_config() == before


def test_a_first_value_cannot_be_set_once_it_has_been_used():
    mover(optimizer := optimizers.Adagrad())()
    with pytest.raises(ValueError, match="cannot change"):
        optimizer.initial_accumulator_value = 1.0
