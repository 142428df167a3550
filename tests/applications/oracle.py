"""Keras's applications with random weights, and a stand-in for the host of the real ones."""

import contextlib
import functools
import hashlib
import http.server
import inspect
import json
import math
import re
import threading
from pathlib import Path
from unittest import mock

import h5py
import keras
import numpy as np
from keras.src.legacy.saving import legacy_h5_format

import keraslite
from keraslite.backend.variables import stand_in

NAMES = sorted(name for name in vars(keraslite.applications) if name[0].isupper())
_ABSENT = ("inception_resnet_v2", "nasnet")
MODULES = [
    name
    for name, item in vars(keras.applications).items()
    if inspect.ismodule(item) and name not in _ABSENT
]
SMALLEST = """ConvNeXtTiny DenseNet121 EfficientNetB0 EfficientNetV2B0 InceptionV3 MobileNet
    MobileNetV2 MobileNetV3Small ResNet50 ResNet50V2 VGG16 Xception""".split()  # noqa: SIM905
OUTPUTS = Path(__file__).with_name("keras_outputs.json")
RECORD = Path(__file__).with_name("keras_record.json")


def small_shape(name):
    """An odd height and an even width, both small, so that each kind of padding is met."""
    return (79, 76, 3) if name in ("Xception", "InceptionV3") else (45, 38, 3)


def small(library, name, weights=None):
    """The application for small images, with 10 logits."""
    options = {"input_shape": small_shape(name), "classes": 10, "classifier_activation": None}
    function = getattr(library.applications, name)
    return (
        function(weights=weights, **options)
        if weights
        else unfilled(function, weights=None, **options)
    )


def images(shape):
    rng = np.random.default_rng(1)
    return np.stack([rng.uniform(0, top, shape) for top in (255, 60)]).astype("float32")


def unfilled(function, *args, **kwargs):
    """A model of either library, made quickly because its kernels are not drawn."""
    keras.backend.clear_session(free_memory=False)
    keraslite.utils.clear_session(free_memory=False)

    def zeros(_, shape, dtype=None):
        return np.zeros(shape, dtype)

    token = stand_in.set(lambda _, __, shape, dtype: np.broadcast_to(np.zeros((), dtype), shape))
    try:
        with mock.patch.object(keras.initializers.VarianceScaling, "__call__", zeros):
            return function(*args, **kwargs)
    finally:
        stand_in.reset(token)


def _innermost(layer):
    parts = getattr(layer, "layers", None)
    return [layer] if parts is None else [x for part in parts for x in _innermost(part)]


def randomize(model):
    """Give every weight and statistic its own values, at a scale that lets the signal through."""
    rng = np.random.default_rng(0)
    for layer in _innermost(model):
        for weight in layer.weights:
            shape = tuple(weight.shape)
            if not shape:
                continue
            value = rng.random(shape, "float32") * 2 - 1
            if len(shape) > 1:
                depthwise = "Depthwise" in type(layer).__name__ or "depthwise" in weight.name
                value *= math.sqrt(4.5 / math.prod(shape[: 2 if depthwise else -1]))
                # The signal would fade in these layers of EfficientNets and MobileNets.
                if re.match(r"block\da_(dwconv|project)|conv_dw|expanded.*depthwise", layer.name):
                    value *= 1.7
                # In these networks it would grow, until rounding decided the outputs.
                grows = re.match("efficientnet(b7|v2)", model.name)
                if grows and re.match(r"block\d[^a]_project", layer.name):
                    value *= 0.3
            elif weight.name in ("bias", "beta", "mean", "moving_mean"):
                value *= 0.1
            else:
                value = 1 + 0.3 * value
            weight.assign(value)
        # Keras's layer computes with copies of its statistics, which this call renews.
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()
    return model


def save_as_keras2(model, path):
    """Write Keras's model in the layout of the published files."""
    with h5py.File(path, "w") as file:
        legacy_h5_format.save_weights_to_hdf5_group(file, model)


def error(actual, expected):
    """The largest error, as a share of the largest difference between the two images' outputs."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    return float(np.abs(actual - expected).max() / np.abs(expected[0] - expected[1]).max())


SETTINGS = """activation padding strides kernel_size pool_size groups momentum epsilon rate
    noise_shape max_value scale offset use_bias keepdims"""


def outline(model):
    """Each layer in order: its name, class, inputs, settings, initializers and weights' shapes."""
    rows = [[model.name, model.input_shape, model.output_shape]]
    by_name = {layer.name: layer for layer in model.layers}
    for entry in model.get_config()["layers"]:
        if entry["name"] not in by_name:
            continue
        layer, config = by_name[entry["name"]], entry["config"]
        settings = {key: config[key] for key in SETTINGS.split() if key in config}
        for key in ("kernel_initializer", "depthwise_initializer"):
            if key in config:
                settings[key] = [config[key]["class_name"], config[key]["config"].get("scale")]
        calls = entry["inbound_nodes"]
        sources = [x["config"]["keras_history"][0] for x in _tensors(calls)]
        shapes = [tuple(weight.shape) for weight in layer.weights]
        inner = [part.name for part in getattr(layer, "layers", ())]
        rows.append([layer.name, entry["class_name"], sources, settings, shapes, inner])
    rows.append([layer.name for layer in model.layers])
    return json.loads(json.dumps(rows), parse_float=_rounded, parse_int=_rounded)


def _rounded(text):
    return round(float(text), 7)


def _tensors(item):
    if isinstance(item, dict) and item.get("class_name") == "__keras_tensor__":
        yield item
    elif isinstance(item, dict | list | tuple):
        for part in item.values() if isinstance(item, dict) else item:
            yield from _tensors(part)


def digest(model):
    return hashlib.sha256(json.dumps(outline(model), sort_keys=True).encode()).hexdigest()[:16]


@contextlib.contextmanager
def serving(folder):
    """Serve `folder` on loopback. Gives its URL, and the list of the paths that are asked for."""
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            super().do_GET()

        def log_message(self, *_):
            pass

    handler = functools.partial(Handler, directory=folder)
    with (
        http.server.HTTPServer(("127.0.0.1", 0), handler) as server,
        mock.patch.dict("os.environ", no_proxy="127.0.0.1"),
    ):
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()
            thread.join()


@contextlib.contextmanager
def redirected(module, url):
    """Send `module.get_file` to `url`, with no hash. Gives the list of what was asked for."""
    asked, get_file = [], module.get_file

    def from_stand_in(fname, origin, cache_subdir, file_hash=None):
        asked.append([f"{cache_subdir}/{fname}", origin, file_hash])

        return get_file(fname, f"{url}/{fname}", cache_subdir=cache_subdir)

    with mock.patch.object(module, "get_file", from_stand_in):
        yield asked
