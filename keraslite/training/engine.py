"""All of a model's private training state."""

from typing import Any

from keraslite.backend import seeds
from keraslite.training.loss_scaling import LossScale


class Engine:
    """Held by the model as `_keras_engine`."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self.shuffle_seed = seeds.SeedGenerator()
        # For each input, the columns of the frame that it was trained on, or None.
        self.input_columns: list[list[str] | None] | None = None
        # Whether a training step draws from the global generator, which resuming must restore.
        self.draws_globally = False
        self.loss_scale: LossScale | None = None
        # A callback sets this epoch and step in `on_train_begin` to resume a run.
        self.resume_at: tuple[int, int] | None = None

    def build_for_training(self) -> None:
        self._model._build_for_training()
