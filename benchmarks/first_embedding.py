"""From starting Python to the first MiniLM embedding: `python -m benchmarks.first_embedding`.

The model is in the cache, and each measurement has a process of its own. sentence-transformers
runs in offline mode, so that it does not wait for the hub. Memory is read from /proc, so it needs
Linux. Use an idle machine.
"""

import argparse
import compileall
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
MODEL, TEXT = "sentence-transformers/all-MiniLM-L6-v2", "A first sentence to embed."
OURS, PEER = "keraslite on NumPy", "sentence-transformers"
PROGRAMS = {
    OURS: f"""
import keraslite
embedding = keraslite.pretrained.load({MODEL!r}).predict([{TEXT!r}], verbose=0)[0]
""",
    PEER: f"""
from sentence_transformers import SentenceTransformer
embedding = SentenceTransformer({MODEL!r}, device="cpu").encode([{TEXT!r}])[0]
""",
}
REPORT = """
import json, re
peak = int(re.findall(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[0]) / 1000
print(json.dumps([peak, embedding.tolist()]), flush=True)
"""


def measure(name: str, **settings: str) -> tuple[float, float, list[float]]:
    """The seconds until the embedding is there, the peak memory in MB, and the embedding."""
    environment = os.environ | settings | {"KERASLITE_BACKEND": "numpy"}
    environment |= {"HF_HUB_DISABLE_TELEMETRY": "1", "USE_HUB_KERNELS": "0"}
    environment |= {"HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    command, start = [sys.executable, "-c", PROGRAMS[name] + REPORT], time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment, text=True) as process:
        line = process.stdout.readline()
        seconds = time.perf_counter() - start
    if process.returncode:
        sys.exit(f"{name} failed.")
    return seconds, *json.loads(line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--peer-path", help="a folder that sentence-transformers is installed in")
    options = parser.parse_args()
    peer_path = {"PYTHONPATH": options.peer_path} if options.peer_path else {}
    # An installed package has its bytecode. The first runs fill the hub's cache and the disk's.
    for package in ("keraslite", "backends"):
        compileall.compile_dir(ROOT / package, quiet=1)
    ours, theirs = measure(OURS)[2], measure(PEER, **peer_path)[2]
    settings = {OURS: {}, PEER: peer_path | {"HF_HUB_OFFLINE": "1"}}
    rounds = [{x: measure(x, **settings[x]) for x in PROGRAMS} for _ in range(options.rounds)]
    seconds, memory = (
        {name: statistics.median(one[name][column] for one in rounds) for name in PROGRAMS}
        for column in (0, 1)
    )
    print("| | Seconds | Peak memory, MB |\n|---|---|---|")
    for name in PROGRAMS:
        print(f"| {name} | {seconds[name]:.2f} | {memory[name]:.0f} |")
    print(f"| ratio | {seconds[PEER] / seconds[OURS]:.1f}x | {memory[PEER] / memory[OURS]:.1f}x |")
    difference = max(abs(a - b) for a, b in zip(ours, theirs, strict=True))
    print(f"\nThe embeddings differ by at most {difference:.1e}.")


if __name__ == "__main__":
    main()
