"""Running an ONNX file in the inference runtimes, in float32 and with a thread for each core."""

import importlib.util
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

RUNTIMES = ("openvino", "onnxruntime")


def load(runtime: str, path: Path) -> Callable[[Any], Any]:
    """A function from the model's one input to its first output."""
    if runtime == "openvino":
        if importlib.util.find_spec("openvino_telemetry"):
            raise RuntimeError("OpenVINO would report its use: pip uninstall openvino-telemetry")
        import openvino

        options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": os.cpu_count()}
        compiled = openvino.Core().compile_model(str(path), "CPU", options)
        return lambda x: compiled(x)[0]
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read on import.
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = os.cpu_count()
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda x: session.run(None, {name: x})[0]
