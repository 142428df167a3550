"""Running `worker.py` on virtual CPU devices. All traffic stays on 127.0.0.1."""

import os
import pickle
import socket
import subprocess
import sys
from typing import Any, NamedTuple

from numpy.testing import assert_allclose

from tests.support import ROOT


class Ended(NamedTuple):
    code: int
    stdout: str
    stderr: str
    result: Any


def launch(job, folder, processes=1, devices=2, **variables):
    """How each process ended. One that hangs fails the test."""
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    environment |= {"KERASLITE_BACKEND": "jax", "JAX_PLATFORMS": "cpu", **variables}
    environment["JAX_NUM_CPU_DEVICES"] = str(devices)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    started = []
    try:
        for index in range(processes):
            if processes > 1:
                environment |= {
                    "KERAS_DISTRIBUTION_JOB_ADDRESSES": address,
                    "KERAS_DISTRIBUTION_NUM_PROCESSES": str(processes),
                    "KERAS_DISTRIBUTION_PROCESS_ID": str(index),
                }
            command = [sys.executable, "-m", "tests.distribution.worker", job, str(folder)]
            with open(folder / f"out{index}", "w") as out, open(folder / f"err{index}", "w") as err:
                started.append(
                    subprocess.Popen(command, stdout=out, stderr=err, env=environment, cwd=ROOT)
                )
        return [_ended(process, job, folder, index) for index, process in enumerate(started)]
    finally:
        for process in started:
            process.kill()
            process.wait()


def _ended(process, job, folder, index):
    code = process.wait(timeout=200)
    result = None if code else pickle.loads((folder / f"{job}{index}.pickle").read_bytes())
    return Ended(
        code, *((folder / f"{name}{index}").read_text() for name in ("out", "err")), result
    )


def succeed(*args, **kwargs):
    ended = launch(*args, **kwargs)
    assert not any(end.code for end in ended), "\n".join(end.stderr for end in ended)
    return ended


def assert_same(actual, expected):
    for found, wanted in zip(actual, expected, strict=True):
        assert_allclose(found, wanted, rtol=1e-9, atol=1e-11)
