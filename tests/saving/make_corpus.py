"""Has the installed Keras write its part of the corpus, `corpus/<release>.tar.xz`.

Run it once for each release, in an environment with that release and tensorflow-cpu:

    python tests/saving/make_corpus.py [MODEL ...]

Given the names of models, it writes only those, and keeps the rest.
Each model of corpus_models.py trains for three steps and is saved as `.keras` and `.h5`.
`expected.json` holds what it then predicts, the loss of a further step, and what it predicts after
that step. A model that the release cannot make, run or save is left out, and printed.
"""

import json
import os
import shutil
import sys
import tarfile
import tempfile
import warnings
from pathlib import Path

os.environ["KERAS_BACKEND"] = "tensorflow"

import keras
import numpy as np
import tensorflow as tf
from corpus_models import MODELS, custom_objects

RELEASE = ".".join(keras.__version__.split(".")[:2])
if RELEASE.startswith("2."):
    # Run eagerly, Keras 2 counts the first step's loss twice.
    del MODELS["losses_over_time"], MODELS["activity_over_time"]


def flat(outputs):
    return [np.asarray(x, "float32").tolist() for x in tf.nest.flatten(outputs)]


def made(name, own):
    make, data = MODELS[name]
    # Keras 3.4 to 3.11 can join masks only at a fixed batch size.
    size = len(data[0]) if name.startswith("join") else None
    dtypes = [x.dtype.name.replace("object", "string") for x in data]
    inputs = [keras.Input(x.shape[1:], size, dtype=dtypes[i]) for i, x in enumerate(data)]
    model = make(keras, own, *inputs)
    model, setup = model if isinstance(model, tuple) else (model, {})
    if not isinstance(model, keras.Model):
        model = keras.Model(inputs if data[1:] else inputs[0], model)
    x = [tf.constant(array) for array in data]
    x = x if data[1:] else x[0]
    y = tf.nest.map_structure(lambda output: np.ones(output.shape, "float32"), model(x))
    rng = np.random.default_rng(0)
    for weight in model.trainable_weights:
        weight.assign(rng.normal(0, 0.6, weight.shape).astype("float32"))
    losses = tf.nest.map_structure(lambda _: "mse", y)
    setup = {"optimizer": keras.optimizers.SGD(0.05, momentum=0.5), "loss": losses} | setup
    model.compile(**setup, run_eagerly=True, jit_compile=False)
    return model, x, y


def write(name, own, folder):
    model, x, y = made(name, own)
    for _ in range(3):
        model.train_on_batch(x, y)
    for suffix in (".keras", ".h5"):
        try:
            model.save(str(folder / f"{name}{suffix}"))
        except Exception as error:
            (folder / f"{name}{suffix}").unlink(missing_ok=True)
            print(f"{RELEASE} cannot save {name}{suffix}: {error!r:.150}")
    before = flat(model.predict_on_batch(x))
    model.reset_metrics()
    loss = float(model.train_on_batch(x, y, return_dict=True)["loss"])
    return {"before": before, "loss": loss, "after": flat(model.predict_on_batch(x))}


def main(names):
    warnings.simplefilter("ignore")
    own, target = custom_objects(keras), Path(__file__).with_name("corpus") / f"{RELEASE}.tar.xz"
    with tempfile.TemporaryDirectory() as temporary:
        folder, expected = Path(temporary), {}
        if names:
            shutil.unpack_archive(target, folder)
            expected = json.loads((folder / "expected.json").read_text())
        for name in filter(MODELS.__contains__, names or MODELS):
            keras.backend.clear_session()
            keras.mixed_precision.set_global_policy("float32")
            try:
                expected[name] = write(name, own, folder)
            except Exception as error:
                print(f"{RELEASE} cannot run {name}: {error!r:.150}")
        (folder / "expected.json").write_text(json.dumps(expected))
        with tarfile.open(target, "w:xz") as archive:
            for path in sorted(folder.iterdir()):
                archive.add(path, path.name)


if __name__ == "__main__":
    main(sys.argv[1:])
