"""Helpers that many tests share."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from keraslite.backend import rows, tree

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
BACKENDS = os.environ.get("KERASLITE_TEST_BACKENDS", "numpy,jax").split(",")
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def examples(count):
    """Hypothesis settings for this many examples, times KERASLITE_TEST_DEPTH."""
    return settings(max_examples=count * int(os.environ.get("KERASLITE_TEST_DEPTH", "1")))


def shared(relative):
    """The path of real data or a real model beside the checkout; skips the test if it is absent."""
    path = SHARED / relative
    if not path.exists():
        pytest.skip(f"needs {relative} in ../shared, which is not part of the repository")
    return path


def run_python(*args, check=True, cwd=ROOT, **environment):
    """Run Python in a new process. A variable given as None is removed from its environment."""
    merged = {**os.environ, **environment}
    result = subprocess.run(
        [sys.executable, *map(str, args)],
        env={name: str(value) for name, value in merged.items() if value is not None},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def footprint(step, data):
    """The row proof's result for the rows that `data` has."""
    count = next(x.shape[0] for x in tree.flatten(data) if x is not None)
    return rows.Prover(step).footprint(data, count)
