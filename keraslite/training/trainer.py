"""compile, fit, evaluate and predict."""

from typing import Any

import numpy as np

from keraslite import ops, optimizers
from keraslite.backend import seeds
from keraslite.backend.gradients import value_and_grad
from keraslite.layers.layer import Layer
from keraslite.training.batches import blocks
from keraslite.training.runner import Runner


class Trainer(Layer):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._shuffle_seed = seeds.SeedGenerator()

    def compile(self, optimizer: Any, loss: Any) -> None:
        self.optimizer, self.loss = optimizers.get(optimizer), loss
        self._runner = Runner(self.train_step)

    def train_step(self, data: Any) -> Any:
        x, y = data
        weights = self.trainable_weights
        loss, gradients = value_and_grad(
            lambda: ops.mean(self.loss(y, self(x, training=True))), weights
        )()
        self.optimizer.apply(gradients, weights)
        return {"loss": loss}

    def fit(self, x: Any, y: Any, batch_size: int = 32) -> Any:
        order = seeds.host_generator(self._shuffle_seed).permutation(len(x))
        runs = (self._runner.run(block) for block in blocks((x, y), batch_size, order))
        return np.concatenate([logs["loss"] for run in runs for _, logs in run])
