"""Ctrl-C, signal handlers and other threads find a whole step at any moment."""

import contextlib
import contextvars
import io
import signal
import sys
import threading
import warnings
from inspect import CO_GENERATOR

import numpy as np
import pytest

import keraslite
from keraslite import callbacks, layers
from keraslite.backend.tensor import TracingError
from keraslite.models import load_model
from tests.saving.support import X, Y, assert_same, small_model
from tests.support import ROOT

FIT = {"batch_size": 12, "shuffle": False, "verbose": 0}
# The files in which state changes. Lines of other files are sampled more thinly.
STATEFUL = ("variables.py", "frames.py", "state.py")


@keraslite.saving.register_keras_serializable("tests")
class Lazy(keraslite.Model):
    """Gets its weights during its first `fit`."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.hidden, self.drop, self.head = layers.Dense(3), layers.Dropout(0.5), layers.Dense(2)

    def call(self, x):
        return self.head(self.drop(self.hidden(x)))


def make(kind):
    keraslite.utils.set_random_seed(0)
    stack = [layers.Dense(3), layers.Dropout(0.5), layers.Dense(2)]
    if kind == "subclass":
        model = Lazy()
    else:
        model = keraslite.Sequential(stack if kind == "lazy" else [keraslite.Input((4,)), *stack])
    model.compile("adam", "mse", run_eagerly=kind == "eager")
    return model


@contextlib.contextmanager
def tracing(visit):
    """Calls `visit(place)` at each function entry and line of keraslite, in this thread."""
    package, earlier = str(ROOT / "keraslite"), sys.gettrace()

    def trace(frame, event, _):
        if not frame.f_code.co_filename.startswith(package):
            return None
        # Python swallows an error in a generator that it is closing, which looks like a call.
        if event == "line" or (event == "call" and not frame.f_code.co_flags & CO_GENERATOR):
            visit((frame.f_code.co_filename, frame.f_lineno, event))
        return trace

    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(earlier)


def moments(action, count):
    """A spread of `(place, visit)`: the first and the last time that `action` passes a line."""
    visits = {}
    with tracing(lambda place: visits.update({place: visits.get(place, 0) + 1})):
        action()
    everywhere = sorted({(place, n) for place, last in visits.items() for n in (1, last)})
    stateful = [moment for moment in everywhere if moment[0][0].endswith(STATEFUL)]
    return [
        x for group in (everywhere, stateful) for x in group[:: max(2 * len(group) // count, 1)]
    ]


def at(moments, interruption):
    visits, wanted = {}, set(moments)

    def visit(place):
        visits[place] = visits.get(place, 0) + 1
        if (place, visits[place]) in wanted:
            interruption()

    return tracing(visit)


def ctrl_c():
    raise KeyboardInterrupt


def state(model):
    return model.get_weights(), [variable.numpy() for variable in model.optimizer.variables]


def whole_steps(kind, epochs=1):
    """The state after each step of an undisturbed run."""
    model, states = make(kind), []
    record = callbacks.LambdaCallback(
        on_train_begin=lambda _: states.append(state(model)),
        on_train_batch_end=lambda *_: states.append(state(model)),
    )
    model.fit(X, Y, epochs=epochs, callbacks=[record], **FIT)
    return states


def assert_whole(model, states):
    if step := int(model.optimizer.iterations):
        assert_same(state(model), states[step])


def assert_context_is_clean():
    left = {x.name for x, value in contextvars.copy_context().items() if value not in (None, False)}
    assert not left


@pytest.mark.parametrize("kind", ["built", "eager", "lazy", "subclass"])
def test_after_ctrl_c_in_the_first_fit_training_goes_on(kind):
    states = whole_steps(kind)

    def trial(moment):
        model = make(kind)
        with contextlib.suppress(KeyboardInterrupt), at([moment], ctrl_c):
            model.fit(X, Y, **FIT)
        assert_context_is_clean()
        assert_whole(model, states)
        before = int(model.optimizer.iterations)
        model.fit(X, Y, **FIT)
        model.save(stream := io.BytesIO())
        assert int(model.optimizer.iterations) == before + 2
        assert len(model.optimizer.variables) == 10
        assert_same(state(load_model(stream)), state(model))

    first = make(kind)
    for moment in moments(lambda: first.fit(X, Y, **FIT), 12):
        contextvars.Context().run(trial, moment)


def own_step(model):
    weights = model.trainable_weights
    loss = keraslite.value_and_grad(lambda: (model(X, training=True) ** 2).mean(), weights)
    model.optimizer.apply(loss()[1], weights)


ACTIONS = {
    "own step": own_step,
    "compiled step": lambda model: keraslite.jit(lambda: own_step(model))(),
    "set_weights": lambda model: model.set_weights([x + 1 for x in model.get_weights()]),
}


@pytest.mark.parametrize("name", ACTIONS)
def test_ctrl_c_outside_fit_changes_all_weights_or_none(name):
    def trial(moment):
        model = make("built")
        with contextlib.suppress(KeyboardInterrupt), at([moment], ctrl_c):
            ACTIONS[name](model)
        assert_context_is_clean()
        unchanged = np.array_equal(model.get_weights()[0], before[0])
        assert_same(model.weights, before if unchanged else first.weights)

    before = (first := make("built")).get_weights()
    for moment in moments(lambda: ACTIONS[name](first), 40):
        contextvars.Context().run(trial, moment)


@pytest.mark.skipif(not hasattr(signal, "SIGUSR1"), reason="needs POSIX signals")
@pytest.mark.parametrize("kind", ["eager", "lazy", "subclass"])
def test_a_signal_handler_saves_a_whole_step(kind):
    check_handlers_saves(kind)


@pytest.mark.skipif(not hasattr(signal, "SIGUSR1"), reason="needs POSIX signals")
def test_a_signal_handler_saves_while_the_backend_compiles(backend):
    check_handlers_saves("built")


def check_handlers_saves(kind, count=16):
    states, first, saved = whole_steps(kind), make(kind), []
    chosen = moments(lambda: first.fit(X, Y, **FIT), count)
    model = make(kind)

    def handler(*_):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*is not built")
            model.save(stream := io.BytesIO())
        saved.append((stream, int(model.optimizer.iterations), model.get_weights()))

    earlier = signal.signal(signal.SIGUSR1, handler)
    try:
        with at(chosen, lambda: signal.raise_signal(signal.SIGUSR1)):
            model.fit(X, Y, **FIT)
    finally:
        signal.signal(signal.SIGUSR1, earlier)
    assert_same(state(model), states[-1])
    assert len(saved) > count // 2
    for stream, step, weights in saved:
        with warnings.catch_warnings():
            if not step:  # The signal may have come while a layer was being built.
                warnings.filterwarnings("ignore", "Skipped weights")
            twin = load_model(stream)
        assert int(twin.optimizer.iterations) == step
        assert_whole(twin, states)
        if step:
            assert_same(weights, states[step][0])


@keraslite.saving.register_keras_serializable("tests")
class SavesWhileBuilding(keraslite.Layer):
    save = None

    def build(self, input_shape):
        self.first = self.add_weight(())
        if self.save:
            self.save()
        self.second = self.add_weight(())

    def call(self, x):
        return x * self.first + self.second


@pytest.mark.filterwarnings("ignore:.*is not built", "ignore:Skipped weights")
def test_a_model_saved_in_the_middle_of_its_build_opens_and_trains():
    layer, stream = SavesWhileBuilding(), io.BytesIO()
    model = keraslite.Sequential([layers.Dense(2), layer])
    model.compile("adam", "mse")
    layer.save = lambda: model.save(stream)
    model.fit(X, Y, **FIT)
    twin = load_model(stream)
    twin.fit(X, Y, **FIT)
    assert [x.shape for x in twin.weights] == [(4, 2), (2,), (), ()]


def test_reading_weights_in_a_compiled_step_is_still_an_error():
    model = small_model()
    for read in (model.get_weights, model.weights[0].numpy, lambda: model.save(io.BytesIO())):
        with pytest.raises(TracingError):
            keraslite.jit(read)()


def in_another_thread(action):
    def run():
        (thread := threading.Thread(target=action)).start()
        thread.join()

    return run


def test_a_save_is_whole_while_another_thread_trains():
    model = make("built")
    model.fit(X, Y, **FIT)
    chosen = moments(lambda: model.save(io.BytesIO()), 30)
    states = whole_steps("built", epochs=len(chosen) + 1)
    with at(chosen, in_another_thread(lambda: model.fit(X, Y, **FIT))):
        model.save(stream := io.BytesIO())
    twin = load_model(stream)
    assert 2 < int(twin.optimizer.iterations) < int(model.optimizer.iterations)
    assert_whole(twin, states)


def test_set_weights_holds_whenever_it_comes_during_predict(backend):
    stack = [layers.Dense(4, use_bias=False) for _ in range(2)]
    model = keraslite.Sequential([keraslite.Input((4,)), *stack])
    x, old, new = np.ones((1, 4)), [np.eye(4)] * 2, [2 * np.eye(4)] * 2
    model.predict(x)
    model.set_weights(old)
    for moment in moments(lambda: model.predict(x), 200):
        model.set_weights(old)
        with at([moment], in_another_thread(lambda: model.set_weights(new))):
            predicted = model.predict(x)
        assert predicted[0, 0] in (1, 4)
        assert_same(model.weights, new)
