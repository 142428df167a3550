"""Whatever goes wrong, a model stays equal to a twin that was given only the good steps."""

import tempfile

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

import keraslite as keras
from tests.support import BACKENDS, examples
from tests.training.support import batches, classifier, data, each_step, fit, state

X, Y = data(32)
STEPS = st.integers(0, 3)


class Life(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.backend = BACKENDS[0]
        self.model, self.twin = classifier(0.3), classifier(0.3)
        self.train()

    def fit(self, x=X, y=Y, **options):
        with keras.config.set_backend(self.backend):
            fit(self.model, x, y, batch_size=8, shuffle=False, **options)

    def follow(self, steps):
        for batch in batches(X, Y)[:steps]:
            self.twin.train_on_batch(*batch)

    @rule()
    def train(self):
        self.fit()
        self.follow(4)

    @rule(step=STEPS, fault=st.sampled_from(["label", "nan"]))
    def train_on_a_fault(self, step, fault):
        x, y = X.copy(), Y.copy()
        x[8 * step, 0], y[8 * step] = (0, 9) if fault == "label" else (np.nan, 0)
        with pytest.raises(ValueError, match=r"range|NaN"):
            self.fit(x, y)
        self.follow(step)

    @rule(last=STEPS)
    def interrupt(self, last):
        def hook(step, logs):
            if step == last:
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            self.fit(callbacks=[each_step(hook)])
        self.follow(last + 1)

    @rule(method=st.sampled_from(["predict", "evaluate", "fit", "train_on_batch"]))
    def call_with_wrong_features(self, method):
        with keras.config.set_backend(self.backend), pytest.raises(ValueError, match="shape"):
            getattr(self.model, method)(X[:, :3], *([] if method == "predict" else [Y]))

    @rule()
    def freeze_or_thaw(self):
        for model in (self.model, self.twin):
            model.layers[0].trainable = not model.layers[0].trainable

    @rule(name=st.sampled_from(BACKENDS))
    def switch_backend(self, name):
        self.backend = name

    @rule()
    def save_and_load(self):
        with tempfile.TemporaryDirectory() as folder:
            self.model.save(f"{folder}/model.keras")
            self.model = keras.models.load_model(f"{folder}/model.keras")

    @invariant()
    def equals_its_twin(self):
        for actual, expected in zip(state(self.model), state(self.twin), strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-5)
        np.testing.assert_allclose(self.model.predict(X), self.twin.predict(X), atol=1e-5)


TestLife = Life.TestCase
TestLife.settings = settings(examples(6), stateful_step_count=15)
