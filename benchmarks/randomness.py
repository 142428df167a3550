"""Run the bit generator through dieharder, along each of the three ways that users walk it."""

import argparse
import contextlib
import itertools
import subprocess
from collections import Counter
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from keraslite.backend import seeds
from keraslite.backend.contract import bits

CHUNK = 1 << 15
# The Diehard and STS tests that dieharder rates "Good", less the slow 2, 17 and 102.
TESTS = (0, 1, 3, 4, 8, 9, 10, 11, 12, 13, 15, 16, 100, 101)


def words_of(keys: NDArray[np.uint64], index: NDArray[np.uint32]) -> NDArray[np.uint32]:
    scrambled = bits.scramble(keys, np.uint64)
    low, high = scrambled.astype(np.uint32), (scrambled >> np.uint64(32)).astype(np.uint32)
    return bits.hash_indices(index, low, high)


def stream(across: str) -> Iterator[NDArray[np.uint32]]:
    """All elements of one draw; or the first element of consecutive draws, or seeds."""
    key, step = np.array([seeds.key_of(0)], np.uint64), np.uint64(bits.KEY_STEP)
    zero = np.zeros(1, np.uint32)
    for start in itertools.count(0, CHUNK):
        numbers = np.arange(start, start + CHUNK, dtype=np.uint64)
        if across == "elements":
            yield words_of(key, numbers.astype(np.uint32))
        elif across == "calls":
            yield words_of(key + numbers * step, zero)
        else:
            yield words_of(bits.scramble(numbers + step, np.uint64), zero)


def verdicts(across: str, test: int, *options: str) -> list[str]:
    command = ["dieharder", "-g", "200", "-d", str(test), "-D", "assessment", *options]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as process:
        with contextlib.suppress(BrokenPipeError):
            for words in stream(across):
                process.stdin.write(words.tobytes())
        return process.stdout.read().decode().split()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--tests", type=int, nargs="+", default=TESTS, help="dieharder's test numbers"
    )
    tests = parser.parse_args().tests
    for across in ("elements", "calls", "seeds"):
        results = {test: verdicts(across, test) for test in tests}
        print(across, dict(Counter(itertools.chain(*results.values()))), flush=True)
        for test, found in results.items():
            if set(found) != {"PASSED"}:
                # A flaw grows with the sample, and chance does not.
                again = verdicts(across, test, "-m", "10")
                print(f"  test {test}: {found}; with ten times the samples: {again}", flush=True)


if __name__ == "__main__":
    main()
