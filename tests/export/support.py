"""Exporting a model, and running the file apart from the export's own check."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime

import keraslite
from keraslite.backend import tree


class Exported:
    def __init__(self, path):
        onnx.checker.check_model(path, full_check=True)
        self.graph = onnx.load(path, load_external_data=False).graph
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self.session = onnxruntime.InferenceSession(path, options)
        self.inputs, self.outputs = (
            {x.name: x.shape for x in side}
            for side in (self.session.get_inputs(), self.session.get_outputs())
        )
        self.operators = Counter(node.op_type for node in self.graph.node)

    def __call__(self, inputs):
        return self.session.run(None, dict(zip(self.inputs, tree.flatten(inputs), strict=True)))

    def assert_predicts_like(self, model, *batches, tolerance=2e-5):
        for inputs in batches:
            expected = tree.flatten(model.predict(inputs, verbose=0))
            for actual, wanted in zip(self(inputs), expected, strict=True):
                np.testing.assert_allclose(actual, wanted, 10 * tolerance, tolerance, strict=True)


def exported(model, folder, *signature, **options):
    path = folder / "model.onnx"
    model.export(path, input_signature=list(signature) or None, verbose=False, **options)
    return Exported(path)


def of_function(function):
    class Function(keraslite.Model):
        def call(self, inputs):
            return function(inputs)

    return Function(autocast=False)


def spec(*shape, dtype="float32", name=None):
    return keraslite.InputSpec(dtype, shape, name=name)


def randomized(model):
    """`model` with weights that are all in play. Statistics stay positive, as variances must."""
    rng = np.random.default_rng(0)
    for weight in model.weights:
        spread = 1 / np.sqrt(max(np.prod(weight.shape[:-1]), 4))
        values = rng.normal(0, spread, weight.shape)
        weight.assign(values if weight.trainable else 0.5 + abs(values))
    return model
