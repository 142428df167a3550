"""Public models, written by Keras 2.0 to 3.12."""

import numpy as np
import pytest

import keraslite
from tests.saving.support import assert_same
from tests.support import shared

# Each file, and whether it has the state of an optimizer.
FILES = {
    "auth_masking_lstm.keras": True,
    "auth_nested_autoencoder.keras": True,
    "census_embedding_lstm.h5": True,
    "flownet_mlp.keras": True,
    "fraud_autoencoder.h5": True,
    "hand_keypoint_mlp.hdf5": False,
    "malaria_gru.keras": True,
    "malaria_transformer.keras": True,
    "mlperf_resnet8.h5": True,
    "mnist_cnn.keras": True,
    "mnist_mlp_keras3.h5": True,
    "traffic_gru.h5": True,
    "vae_decoder_bn.keras": False,
}


def load(name):
    path = shared(f"models/{name}")
    with np.load(path.with_suffix(".expected.npz")) as expected:
        return keraslite.models.load_model(path), expected["x0"], expected["y0"]


@pytest.mark.parametrize("name", FILES)
def test_predicts_what_it_did(name, backend):
    model, x, y = load(name)
    np.testing.assert_allclose(model.predict(x, verbose=0), y, rtol=1e-4, atol=1e-5)
    assert model.compiled == FILES[name]
    assert not model.compiled or np.asarray(model.optimizer.variables[-1]).any()


def test_an_imported_model_keeps_its_meaning_when_saved_again(tmp_path):
    model, x, _ = load("traffic_gru.h5")
    model.save(tmp_path / "again.keras")
    assert_same(keraslite.models.load_model(tmp_path / "again.keras")(x), model(x))


def test_dropout_is_on_in_training_although_early_keras_3_recorded_training_false():
    model, x, _ = load("malaria_transformer.keras")
    assert not np.allclose(model(x, training=True), model(x))
