"""The layer that turns a table into a model's input."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from keraslite import arguments, columns, filesystem, layers, ops
from keraslite.backend import tree
from keraslite.backend.compilation import jit
from keraslite.backend.frames import current_frame
from keraslite.backend.interruptions import isolated
from keraslite.backend.user_code import is_built_in
from keraslite.models import Model
from keraslite.models.plan import STAGED
from keraslite.saving import api, exchange
from keraslite.serialization import changes, edits, serialize_keras_object
from keraslite.symbolic import KerasTensor
from keraslite.utils.feature_space import features as specs
from keraslite.utils.feature_space.features import Cross, Feature
from keraslite.utils.feature_space.kinds import FeatureKinds
from keraslite.utils.feature_space.missing import FeatureInput, Imputation, layer_name

_KINDS = (
    "float",
    "float_normalized",
    "float_rescaled",
    "float_discretized",
    "integer_categorical",
    "string_categorical",
    "integer_hashed",
    "string_hashed",
)


class FeatureSpace(FeatureKinds, layers.Layer):
    """Encodes the columns of a pandas, Polars or Arrow table, or of a dict, as numbers.

    A missing number becomes the mean that `adapt` saw. A missing string or integer is a category
    of its own if `adapt` saw one, and otherwise an unknown value. Start a Sequential model with
    the layer, or a functional one with `get_inputs()` and `get_encoded_features()`: the model then
    takes raw tables, and saves all that was learned.

    >>> space = FeatureSpace({"mass": "float", "sex": "string_categorical"})
    >>> space.adapt({"mass": [3.0, 5.0, None], "sex": ["f", None, "f"]})
    >>> space({"mass": [None, 1.0], "sex": ["f", None]}).tolist()
    [[4.0, 0.0, 0.0, 1.0], [1.0, 0.0, 1.0, 0.0]]

    Args:
        features: For each column's name, its kind: the name of a class method, such as
            "float_normalized" or "string_categorical", or what a call of one returns.
        output_mode: "concat" joins the features, in the order of their names, and then the
            crosses into one vector. "dict" returns each under its name.
        crosses: Tuples of features' names, or results of `cross`, whose combinations are features.
        crossing_dim: The number of bins of a cross that is given as a tuple.
        hashing_dim: The number of bins of a hashed feature that is given by its kind's name.
        num_discretization_bins: The number of bins of a feature given as "float_discretized".
        name: The layer's name.
    """

    _keras_converts_inputs = False
    _keras_unwatched = layers.Layer._keras_unwatched | {
        "_keras_inputs",
        "_keras_encoder",
        "_keras_compiled",
    }

    # Set on loading a subclassed model, before this layer's lookups get their vocabularies.
    _keras_adapted = False

    __reduce__, __deepcopy__ = exchange.reduced, exchange.copied

    def __init__(
        self,
        features: Mapping[str, str | Feature],
        output_mode: str = "concat",
        crosses: Iterable[Iterable[str] | Cross] | None = None,
        crossing_dim: int = 32,
        hashing_dim: int = 32,
        num_discretization_bins: int = 32,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name, autocast=False)
        if not isinstance(features, Mapping) or not features:
            raise ValueError(
                f"`features` must map columns' names to kinds; received {features!r:.80}."
            )
        self.output_mode = arguments.one_of("output_mode", output_mode, ("concat", "dict"))
        self.crossing_dim, self.hashing_dim = crossing_dim, hashing_dim
        self.num_discretization_bins = num_discretization_bins
        self.features = {str(key): _feature(self, str(key), x) for key, x in features.items()}
        self.crosses = [
            x if isinstance(x, Cross) else Cross(x, crossing_dim) for x in crosses or ()
        ]
        _check_crosses(self.crosses, self.features)
        self.preprocessors = {key: x.preprocessor for key, x in self.features.items()}
        self.imputers = {
            key: Imputation(name=f"{layer_name(key)}_imputer")
            for key, x in self.features.items()
            if "float" in x.dtype
        }
        self.crossers = {
            x.name: layers.HashedCrossing(x.crossing_dim, name=layer_name(x.name))
            for x in self.crosses
        }
        self._keras_inputs = {
            key: FeatureInput(key, *specs.input_options(x)) for key, x in self.features.items()
        }
        # A functional model of the layers above. There is none until the widths are known.
        self._keras_encoder: Model | None = None
        self._keras_compiled: Callable[[Any], Any] | None = None
        if not any(map(specs.must_adapt, self.preprocessors.values())):
            _connect(self)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _ARGUMENTS and name in vars(self):
            raise AttributeError(
                f"A FeatureSpace has made its layers for its `{name}`. Make another FeatureSpace."
            )
        super().__setattr__(name, value)

    def adapt(self, dataset: Any, verbose: int = 1) -> None:
        """Learn the statistics, bins and vocabularies, in one pass.

        Args:
            dataset: A data frame, a dict of columns, or an iterable of those or of single rows.
                Of `(x, y)` pairs it reads `x`. Columns that are not features are left unread.
            verbose: Has no effect, since nothing is printed.
        """
        for key, values in _gathered(self, dataset).items():
            try:
                if key in self.imputers:
                    self.imputers[key].adapt(values)
                specs.adapt(self.features[key], values)
            except ValueError as error:
                raise ValueError(f"Cannot adapt the feature {key!r}. {error}") from error
        _connect(self)
        self._keras_adapted = True
        changes.note(self, (edits.ADAPTED,))

    def get_inputs(self) -> dict[str, KerasTensor]:
        """For each feature's name, its symbolic Input of shape (None, 1)."""
        return {key: layer.output for key, layer in self._keras_inputs.items()}

    def get_encoded_features(self) -> Any:
        """The symbolic result for `get_inputs()`: one tensor, or with "dict" a dict of them."""
        return tree.map_structure(lambda x: x, _encoder_of(self).output)

    def build(self, input_shape: Any = None) -> None:
        _encoder_of(self)

    def call(self, data: Any) -> Any:
        """Encode a table.

        Args:
            data: A data frame, a dict of columns, or a dict of one row's values, for which the
                result has no batch axis.
        """
        encoder = _encoder_of(self)
        if type(data) is dict and STAGED in data:
            return encoder(data)
        table = _read(self, data)
        if any(values.shape for values in table.values()):
            return _encoded(self, table)
        outputs = _encoded(self, {key: values.reshape((1, 1)) for key, values in table.items()})
        return tree.map_structure(lambda x: ops.squeeze(x, 0), outputs)

    def compute_output_shape(self, input_shape: Any, *others: Any) -> Any:
        return _encoder_of(self).compute_output_shape(input_shape)

    def save(self, filepath: filesystem.FilePath) -> None:
        """Write the layer alone to a file, which `models.load_model` reads.

        Args:
            filepath: A local path that ends in `.keras`.
        """
        api.save_model(self, filepath)

    def get_config(self) -> dict[str, Any]:
        config = {name: getattr(self, name) for name in (*_ARGUMENTS, "name")}
        return {**serialize_keras_object(config), "adapted": self._keras_encoder is not None}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        space = super().from_config({k: v for k, v in config.items() if k != "adapted"})
        if config.get("adapted"):
            # The layers' configs have the widths. What they learned is loaded with the weights.
            _connect(space)
        return space

    # The rest is how a model that holds this layer reads tables, and finds the lookups within.

    @property
    def _keras_column_readers(self) -> dict[str, columns.Reader]:
        return {key: layer.read for key, layer in self._keras_inputs.items()}

    @property
    def _keras_table_inputs(self) -> dict[str, KerasTensor] | None:
        return None if self._keras_encoder is None else self.get_inputs()

    def _keras_host_stage(self) -> Callable[[Any], Any] | None:
        stage = _encoder_of(self)._keras_host_stage()
        return None if stage is None else lambda data: stage(_read(self, data))

    def _keras_symbolic_outputs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return _encoder_of(self)._keras_symbolic_outputs((_read(self, args[0]),), {})


_ARGUMENTS = (
    "features",
    "output_mode",
    "crosses",
    "crossing_dim",
    "hashing_dim",
    "num_discretization_bins",
)


def _feature(space: FeatureSpace, key: str, kind: str | Feature) -> Feature:
    if isinstance(kind, Feature):
        return kind
    if kind not in _KINDS:
        raise ValueError(
            f"The feature {key!r} must be one of {list(_KINDS)}, or the result of a method such as "
            f"FeatureSpace.string_categorical(); received {kind!r:.80}."
        )
    sizes = [space.hashing_dim] if kind.endswith("hashed") else []
    sizes += [space.num_discretization_bins] if kind.endswith("discretized") else []
    feature: Feature = getattr(space, kind)(*sizes, name=key)
    return feature


def _check_crosses(crosses: list[Cross], features: dict[str, Feature]) -> None:
    taken = set(features)
    for cross in crosses:
        for key in cross.feature_names:
            if key not in features:
                raise ValueError(f"A cross names {key!r}, which is not among {list(features)}.")
            if features[key].output_mode == "float":
                raise ValueError(
                    f"The feature {key!r} is a float, and only categories can be crossed. Make it "
                    "'float_discretized'."
                )
        if cross.name in taken:
            raise ValueError(f"Two features or crosses are named {cross.name!r}.")
        taken.add(cross.name)


def _encoder_of(space: FeatureSpace) -> Model:
    if space._keras_encoder is None and space._keras_adapted:
        _connect(space)
    if space._keras_encoder is None:
        raise ValueError(f"Call `adapt` on the FeatureSpace {space.name!r} before you use it.")
    return space._keras_encoder


def _read(space: FeatureSpace, data: Any) -> dict[str, Any]:
    """Each feature's column, as its Input takes it."""
    names = columns.names_of(data)
    if names is None and not isinstance(data, Mapping):
        raise ValueError(
            "A FeatureSpace finds its columns by name, so it takes a data frame or a dict; "
            f"received {data!r:.80}."
        )
    table = data if names is None else columns.select(data, space.features)
    if absent := [key for key in space.features if key not in table]:
        raise ValueError(
            f"The data lacks the columns {absent}. It has {names or list(data)!s:.300}."
        )
    table = {key: layer.read(table[key]) for key, layer in space._keras_inputs.items()}
    rows = {key: x.shape[:1] for key, x in table.items() if isinstance(x, np.ndarray)}
    if len(set(rows.values())) > 1:
        raise ValueError(f"The columns must have one length; received {rows!s:.300}.")
    return table


def _encoded(space: FeatureSpace, table: dict[str, Any]) -> Any:
    """Raw columns take the path of `predict`: the lookups, and then one compiled program."""
    encoder = _encoder_of(space)
    is_raw = all(isinstance(values, np.ndarray) for values in table.values())
    if not is_raw or current_frame.get() is not None or space._keras_compiled is None:
        return encoder(table)
    if (stage := encoder._keras_host_stage()) is not None:
        return space._keras_compiled(stage(table))
    values = encoder._keras_feed(table)
    return space._keras_compiled(tree.pack_sequence_as(encoder.input, values))


def _gathered(space: FeatureSpace, dataset: Any) -> dict[str, NDArray[Any]]:
    """All of each feature's values, shaped (N, 1)."""
    is_stream = isinstance(dataset, Iterable) and not (
        isinstance(dataset, Mapping | str | np.ndarray) or columns.is_frame(dataset)
    )
    pieces: dict[str, list[NDArray[Any]]] = {key: [] for key in space.features}
    for batch in dataset if is_stream else [dataset]:
        table = _read(space, batch[0] if isinstance(batch, list | tuple) and batch else batch)
        for key, values in table.items():
            if values.shape[1:] not in ((), (1,)):
                raise ValueError(
                    f"The feature {key!r} must have one value a row; received {values.shape}."
                )
            # A stream may reuse its buffer.
            pieces[key].append(np.array(values, copy=is_stream or None).reshape(-1, 1))
    if not sum(map(len, next(iter(pieces.values())))):
        raise ValueError("adapt received no rows. A generator can be read only once.")
    return {key: x[0] if len(x) == 1 else np.concatenate(x) for key, x in pieces.items()}


@isolated
def _connect(space: FeatureSpace) -> None:
    """Make the graph from the inputs to the encoded features, for the present vocabularies."""
    inputs, results = space.get_inputs(), {}
    for key in sorted(inputs):
        filled = space.imputers[key](inputs[key]) if key in space.imputers else inputs[key]
        results[key] = space.preprocessors[key](filled)
    modes = {key: feature.output_mode for key, feature in space.features.items()}
    for cross in sorted(space.crosses, key=lambda cross: cross.name):
        results[cross.name] = space.crossers[cross.name]([results[x] for x in cross.feature_names])
        modes[cross.name] = cross.output_mode
    for key, result in results.items():
        if modes[key] == "one_hot":
            results[key] = _one_hot(key, (space.preprocessors | space.crossers)[key], result)
    outputs = results if space.output_mode == "dict" else _joined(results)
    space._keras_encoder = Model(inputs, outputs, name=f"{space.name}_encoder")
    # A user's own layer need not be able to run compiled.
    is_standard = all(
        is_built_in(type(x)) and not isinstance(x, layers.Lambda)
        for x in space._flatten_layers(False)
    )
    space._keras_compiled = jit(space._keras_encoder.__call__) if is_standard else None
    space.built = True
    # Compiled steps that used the earlier graph must be traced again.
    space._keras_record_edit("_keras_encoder", space._keras_encoder)


def _one_hot(key: str, layer: layers.Layer, indices: KerasTensor) -> Any:
    count = specs.category_count(layer)
    if count is None or "int" not in indices.dtype:
        raise ValueError(
            f"The feature {key!r} has output_mode='one_hot', but its layer does not give integers "
            "from a known range, as a lookup, Hashing or Discretization does. Use 'int' or 'float'."
        )
    return layers.CategoryEncoding(count, "one_hot", name=f"{layer_name(key)}_one_hot")(indices)


def _joined(results: dict[str, Any]) -> Any:
    if indices := [key for key, x in results.items() if "float" not in x.dtype]:
        raise ValueError(
            f"The features {indices} are not floats, so they cannot be concatenated. Give them "
            "output_mode='one_hot', or give the FeatureSpace output_mode='dict'."
        )
    parts = list(results.values())
    return layers.Concatenate()(parts) if len(parts) > 1 else parts[0]
