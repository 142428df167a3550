"""Compare every application with Keras's, which takes too long for the test suite.

    python -m tests.applications.compare_with_keras values [NAME ...]
    python -m tests.applications.compare_with_keras record

`values` prints the error of the logits through each kind of file, and rewrites Keras's logits for
the smallest member of each family. `record` rewrites the table of Keras's architectures and
published files. The test suite checks against both. Set KERAS_BACKEND=numpy, which is quickest.
"""

import contextlib
import json
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
from keras.src.utils import file_utils

import keraslite
from tests.applications import oracle

VARIANTS = {
    "MobileNet": [
        {"alpha": 0.25, "input_shape": [128, 128, 3]},
        {"alpha": 0.5, "input_shape": [160, 160, 3]},
        {"alpha": 0.75, "input_shape": [100, 100, 3], "include_top": False, "pooling": "max"},
    ],
    "MobileNetV2": [
        {"alpha": 0.35, "input_shape": [96, 96, 3]},
        {"alpha": 1.4},
        {"alpha": 1, "input_shape": [192, 192, 3], "include_top": False, "pooling": "avg"},
    ],
    **{
        name: [
            {**options, "include_top": top}
            for options in ({"alpha": 0.75}, {"minimalistic": True, "include_preprocessing": False})
            for top in (True, False)
        ]
        for name in ("MobileNetV3Small", "MobileNetV3Large")
    },
}


def compare(name, folder):
    """Keras's logits, and the errors of keraslite's through each kind of file."""
    theirs = oracle.randomize(oracle.small(keras, name))
    x = oracle.images(oracle.small_shape(name))
    expected = np.asarray(theirs(x))
    oracle.save_as_keras2(theirs, folder / "keras2.h5")
    theirs.save_weights(folder / "keras3.weights.h5")
    models = (oracle.small(keraslite, name, folder / f) for f in ("keras2.h5", "keras3.weights.h5"))
    return expected, [oracle.error(ours.predict(x, verbose=0), expected) for ours in models]


def values(folder, names):
    for name in names or oracle.NAMES:
        expected, errors = compare(name, folder)
        print(f"| {name} | {' | '.join(f'{error:.0e}' for error in errors)} |", flush=True)
        if name in oracle.SMALLEST:
            outputs = json.loads(oracle.OUTPUTS.read_text()) | {name: expected.tolist()}
            rows = (f"{json.dumps(key)}: {json.dumps(outputs[key])}" for key in sorted(outputs))
            oracle.OUTPUTS.write_text("{\n" + ",\n".join(rows) + "\n}\n")


def recorded(name, options, url):
    """Keras's model is caught as it asks the stand-in for its weights, which are not there."""
    arguments = {key: tuple(x) if isinstance(x, list) else x for key, x in options.items()}
    with oracle.redirected(file_utils, url) as asked:
        try:
            oracle.unfilled(getattr(keras.applications, name), **arguments)
        except Exception as failure:  # Keras raises no narrower class.
            trace = failure.__traceback__
            while "model" not in trace.tb_frame.f_locals:
                trace = trace.tb_next
            model = trace.tb_frame.f_locals["model"]
    return {"name": name, "options": options, "file": asked[0], "digest": oracle.digest(model)}


def record(folder):
    with oracle.serving(folder) as (url, _), contextlib.redirect_stdout(None):
        rows = [
            recorded(name, options, url)
            for name in oracle.NAMES
            for options in ({}, {"include_top": False, "pooling": "avg"}, *VARIANTS.get(name, ()))
        ]
    oracle.RECORD.write_text("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n")


def main(command, *names):
    with tempfile.TemporaryDirectory() as temporary:
        return record(Path(temporary)) if command == "record" else values(Path(temporary), names)


if __name__ == "__main__":
    main(*sys.argv[1:])
