"""Several models that predict together."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from keraslite import ops
from keraslite.backend import tree
from keraslite.backend.interruptions import isolated
from keraslite.backend.phase import member_turn
from keraslite.backend.tensor import Tensor
from keraslite.models.model import Model
from keraslite.models.plan import STAGED
from keraslite.serialization import (
    custom_object_scope,
    deserialize_keras_object,
    serialize_keras_object,
)
from keraslite.serialization.writing import recording
from keraslite.uncertainty.heads import units_of
from keraslite.uncertainty.sampling import turns_of


class Ensemble(Model):
    """Predicts the mean of its members' outputs, and takes their disagreement as uncertainty.

    In `predict_samples` the members take turns, each with its own dropout on, if it has any.
    `predict_uncertainty`, `calibrate`, `predict_interval` and `predict_set` rest on those samples.
    It starts out compiled with the first member's loss. See Lakshminarayanan et al., "Simple and
    Scalable Predictive Uncertainty Estimation using Deep Ensembles", 2017.

    Args:
        members: Two or more models with the same inputs and outputs, and different weights.
        **kwargs: `name`, `dtype` and `trainable`, as for any layer.

    >>> members = [keraslite.Sequential([keraslite.layers.Dense(1)]) for _ in range(3)]
    >>> Ensemble(members).predict_samples(np.ones((5, 2)), samples=3).shape
    (3, 5, 1)
    """

    supports_masking = True
    # The ensemble's training settings, as they were when its members got copies of them.
    _keras_handed_down: Any = None
    _keras_unwatched = Model._keras_unwatched | {"_keras_handed_down"}

    def __init__(self, members: Sequence[Model], **kwargs: Any) -> None:
        super().__init__(**{"autocast": False, **kwargs})
        given = list(members) if isinstance(members, list | tuple) else []
        if (
            len(set(given)) != len(given)
            or len(given) < 2
            or not all(isinstance(x, Model) for x in given)
        ):
            raise ValueError(
                f"`members` must be a list of two or more different models; received {members!r}."
            )
        if len({units_of(x.loss) for x in given} - {None}) > 1:
            raise ValueError(
                "The members' outputs cannot be averaged: by their losses they hold different "
                "things, such as logits and probabilities, or other quantiles."
            )
        # Each member converts the inputs to the dtypes that it needs.
        self.members, self._keras_converts_inputs = given, False
        if given[0].loss is not None:
            weights = given[0]._keras_engine.objective.arguments.get("loss_weights")
            super().compile(None, given[0].loss, weights)

    @property
    def _keras_first_member(self) -> Model:
        """An export takes its Inputs for the ensemble's."""
        first: Model = self.members[0]
        return first

    @property
    def output_names(self) -> list[str]:
        """Those of the first member, by which a dict of losses or targets may name the outputs."""
        names: list[str] = self.members[0].output_names
        return names

    def call(self, inputs: Any, training: Any = None, mask: Any = None) -> Any:
        """The mean of the members' outputs."""
        is_staged = type(inputs) is dict and STAGED in inputs
        each = inputs[STAGED] if is_staged else [inputs] * len(self.members)
        if (turn := member_turn.get()) is not None:
            inner_turn, index = divmod(turn, len(self.members))
            return _in_turn(self.members[index], each[index], training, inner_turn)
        pairs = zip(self.members, each, strict=True)
        outputs = [member(x, training=training) for member, x in pairs]
        shapes = [tree.map_structure(lambda y: str(y.shape[1:]), x) for x in outputs]
        if any(shape != shapes[0] for shape in shapes):
            raise ValueError(
                f"The members must have the same outputs, but their rows are {shapes}."
            )
        return tree.map_structure(_mean, *outputs)

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Compile the ensemble, and each member with its own copy of the optimizer and metrics.

        Args:
            *args, **kwargs: Those of `Model.compile`.
        """
        super().compile(*args, **kwargs)
        given = self._keras_engine.objective.arguments | {"run_eagerly": self.run_eagerly}
        with recording() as custom_objects:
            stateful = serialize_keras_object(
                {name: given[name] for name in ("metrics", "weighted_metrics")}
                | {"optimizer": self.optimizer}
            )
        for member in self.members:
            with custom_object_scope(custom_objects):
                member.compile(**given | deserialize_keras_object(stateful))
        self._keras_handed_down = self._keras_settings()

    def _keras_settings(self) -> Any:
        with recording():
            return self.get_compile_config()

    def compile_from_config(self, config: dict[str, Any]) -> None:
        """Compile the ensemble alone, since its members were saved with configs of their own.

        Args:
            config: What `get_compile_config` gave.
        """
        super().compile(**deserialize_keras_object(config))
        self._keras_engine.build_for_training()
        self._keras_handed_down = self._keras_settings()

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        """Train each member on its own, and return a list of their histories.

        Args:
            *args, **kwargs: Those of `Model.fit`. The data must be readable more than once.
                Callbacks see one member at a time, so `ModelCheckpoint` saves a member.
        """
        if self._keras_handed_down and self._keras_handed_down != self._keras_settings():
            raise ValueError(
                "The ensemble's optimizer or loss has changed since `compile`, but its members "
                "train with copies. Call `compile` again, or change those of each of `members`."
            )
        if any(spared := getattr(self.optimizer, "_keras_undecayed", ())):
            for member in self.members:
                member.optimizer.exclude_from_weight_decay(*spared)
        return [member.fit(*args, **kwargs) for member in self.members]

    @property
    def _keras_turns(self) -> int:
        return len(self.members) * math.lcm(*map(turns_of, self.members))

    def _keras_host_stage(self) -> Callable[[Any], Any] | None:
        stages = [member._keras_host_stage() for member in self.members]
        if not any(stages):
            return None
        return lambda inputs: {STAGED: [stage(inputs) if stage else inputs for stage in stages]}


@isolated
def _in_turn(member: Model, inputs: Any, training: Any, turn: int) -> Any:
    """One member's outputs. Any ensembles within it take `turn`."""
    member_turn.set(turn)
    return member(inputs, training=training)


def _mean(*outputs: Tensor) -> Tensor:
    """The mean of probabilities remembers exact logits, as each member's output does."""
    first, stacked = outputs[0], ops.stack(outputs)
    mean: Tensor = ops.mean(stacked, 0).with_mask(first._keras_mask)
    kinds = {y.logits and y.logits[:2] for y in outputs}
    if first.logits and len(kinds) == 1:
        name, axis, _ = first.logits
        logits = [y.logits[2] for y in outputs if y.logits]
        if name == "softmax":
            mixed = ops.logsumexp(ops.stack([ops.log_softmax(z, axis) for z in logits]), 0)
        else:
            z = ops.stack(logits)
            mixed = ops.logsumexp(ops.log_sigmoid(z), 0) - ops.logsumexp(ops.log_sigmoid(-z), 0)
        mean.logits = name, axis, mixed
    return mean
