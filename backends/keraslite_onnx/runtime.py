"""Running a file in ONNX Runtime, without turning on its telemetry.

The runtime reports usage unless told not to before its import, and that holds for the whole
process. So it runs in a process of its own, unless the user has imported it and so has chosen.
"""

import contextlib
import importlib.util
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

from numpy.typing import NDArray

Arrays: TypeAlias = list[NDArray[Any]]
Runner: TypeAlias = Callable[[Arrays], Arrays]

if importlib.util.find_spec("onnxruntime") is None:
    raise ImportError("No module named 'onnxruntime'")


@contextlib.contextmanager
def load(path: Path) -> Iterator[Runner]:
    """A function from the file's inputs to its outputs, which raises whatever the runtime does."""
    if "onnxruntime" in sys.modules or not sys.executable or getattr(sys, "frozen", False):
        yield _runner(str(path))
        return
    settings = {"ORT_DISABLE_TELEMETRY": "1", "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    command, pipe = [sys.executable, "-P", __file__, str(path)], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=os.environ | settings) as child:

        def run(inputs: Arrays) -> Arrays:
            assert child.stdin and child.stdout
            try:
                pickle.dump(inputs, child.stdin)
                child.stdin.flush()
                answer: Arrays | str = pickle.load(child.stdout)
            except (EOFError, OSError):
                answer = f"ONNX Runtime ended with status {child.wait()}."
            if isinstance(answer, str):
                raise RuntimeError(answer)
            return answer

        try:
            yield run
        finally:
            child.kill()


def _runner(path: str) -> Runner:
    import onnxruntime

    sessions: list[onnxruntime.InferenceSession] = []

    def run(inputs: Arrays) -> Arrays:
        if not sessions:
            options = onnxruntime.SessionOptions()
            options.log_severity_level = 4  # Errors come as exceptions.
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
            sessions.append(onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"]))
        feed = {
            # NumPy has no bfloat16, so the file takes float32 in its place.
            declared.name: array.astype("float32") if array.dtype.kind == "V" else array
            for declared, array in zip(sessions[0].get_inputs(), inputs, strict=True)
        }
        outputs: Arrays = sessions[0].run(None, feed)
        return outputs

    return run


def _serve(path: str) -> None:
    """Answer each list of inputs on the standard input, until the parent process ends this one."""
    # Whatever a library prints must not get among the answers.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    run = _runner(path)
    sys.modules["onnxruntime"].disable_telemetry_events()  # Windows ignores the variable.
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        while True:
            inputs = pickle.load(sys.stdin.buffer)
            try:
                pickle.dump(run(inputs), answers)
            except Exception as error:  # The runtime's errors share no other base.
                pickle.dump(str(error), answers)
            answers.flush()


if __name__ == "__main__":
    _serve(sys.argv[1])
