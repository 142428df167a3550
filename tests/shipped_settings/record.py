"""Trains and runs the networks in a process of its own, and notes which fast paths they took."""

import contextlib
import pickle
import sys
import threading
from pathlib import Path
from unittest import mock

import keraslite as keras
from tests.shipped_settings.networks import LEARNING_RATE, NETWORKS

# Since it was last cleared: each tile that ran, as (tiles, threads that shared them, its thread);
# each thread that called a compiled program; and the options that XLA was given.
used = {"tiles": set(), "callers": set(), "options": []}


def noting_callers(owner):
    call = owner.__call__

    def noting(self, arrays):
        used["callers"].add(threading.current_thread().name)
        return call(self, arrays)

    return mock.patch.object(owner, "__call__", noting)


def numpy_spies():
    from keraslite_numpy import codegen, executor, workers

    def map_tiles(bodies, tiles, *rest):
        def noting(body):
            def run(*arrays):
                used["tiles"].add((tiles, len(bodies), threading.current_thread().name))
                body(*arrays)

            return run

        workers.map_tiles(list(map(noting, bodies)), tiles, *rest)

    return [mock.patch.object(codegen, "map_tiles", map_tiles), noting_callers(executor.Executable)]


def jax_spies():
    from keraslite_jax import compiler, options

    without_refused = options.without_refused

    def noting(wanted):
        used["options"].append(without_refused(wanted))
        return used["options"][-1]

    return [
        mock.patch.object(options, "without_refused", noting),
        noting_callers(compiler._CpuProgram),
    ]


def take_used():
    taken = {name: notes.copy() for name, notes in used.items()}
    for notes in used.values():
        notes.clear()
    return taken


def record(network):
    keras.utils.set_random_seed(0)
    inputs = keras.Input(network.row_shape, dtype=network.dtype)
    model = keras.Model(inputs, network.build(inputs))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(LEARNING_RATE), loss)
    weights, losses = [model.get_weights()], []

    def after_step(_, logs):
        weights.append(model.get_weights())
        losses.append(float(logs["loss"]))

    model.fit(
        *network.data(2 * network.batch_size),
        network.batch_size,
        shuffle=False,
        verbose=0,
        callbacks=[keras.callbacks.LambdaCallback(on_train_batch_end=after_step)],
    )
    found = {"weights": weights, "losses": losses, "training used": take_used()}
    # On a busy machine each dispatch would hold one step, which no two threads can share.
    with mock.patch("time.perf_counter", lambda: 0.0):
        found["predictions"] = model.predict(network.data(network.predicted_rows)[0], verbose=0)
    return found | {"predict used": take_used()}


if __name__ == "__main__":
    with contextlib.ExitStack() as stack:
        for spy in {"numpy": numpy_spies, "jax": jax_spies}[keras.backend.backend()]():
            stack.enter_context(spy)
        results = {name: record(network) for name, network in NETWORKS.items()}
    results["device"] = keras.distribution.list_devices()[0]
    Path(sys.argv[1]).write_bytes(pickle.dumps(results))
