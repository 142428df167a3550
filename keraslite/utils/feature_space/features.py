"""What a FeatureSpace does with one column, or with a cross of several."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from keraslite import arguments, layers
from keraslite.backend import dtypes
from keraslite.layers.preprocessing.index_lookup import IndexLookup
from keraslite.serialization import deserialize_keras_object, serialize_keras_object
from keraslite.utils.feature_space.missing import MISSING_INTEGER, MISSING_STRING


class Feature:
    """One column's layer. The class methods of `FeatureSpace` make these.

    Args:
        dtype: What the column holds: "string", or the name of an integer or float dtype.
        preprocessor: The layer that is called on the column, shaped (N, 1).
        output_mode: "one_hot" encodes the layer's integers. "int" and "float" leave its result.
    """

    def __init__(self, dtype: str, preprocessor: layers.Layer, output_mode: str) -> None:
        if not isinstance(preprocessor, layers.Layer):
            raise ValueError(f"`preprocessor` must be a layer; received {preprocessor!r:.80}.")
        self.dtype, self.preprocessor = dtypes.standardize_dtype(dtype), preprocessor
        modes = ("int", "one_hot", "float")
        self.output_mode: str = arguments.one_of("output_mode", output_mode, modes)

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments."""
        config: dict[str, Any] = serialize_keras_object(dict(vars(self)))
        return config

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """The inverse of `get_config`.

        Args:
            config: What `get_config` returned.
        """
        return cls(**deserialize_keras_object(dict(config)))


class Cross:
    """Several categorical features, hashed into one. `FeatureSpace.cross` makes these.

    Args:
        feature_names: The names of two or more features.
        crossing_dim: The number of bins.
        output_mode: "one_hot" or "int".
    """

    def __init__(
        self, feature_names: Iterable[str], crossing_dim: int, output_mode: str = "one_hot"
    ) -> None:
        self.feature_names = () if isinstance(feature_names, str) else tuple(feature_names)
        if len(self.feature_names) < 2:
            raise ValueError(
                f"A cross is a tuple of two or more features' names; received {feature_names!r}."
            )
        self.crossing_dim = arguments.integer("crossing_dim", crossing_dim)
        self.output_mode: str = arguments.one_of("output_mode", output_mode, ("int", "one_hot"))

    @property
    def name(self) -> str:
        """The key of the cross among the outputs, such as "island_X_sex"."""
        return "_X_".join(self.feature_names)

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return dict(vars(self))

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """The inverse of `get_config`.

        Args:
            config: What `get_config` returned.
        """
        return cls(**config)


def input_options(feature: Feature) -> tuple[str, str | int | None]:
    """The dtype of the feature's Input, and the category for its missing values, if any."""
    if feature.dtype == "string":
        return "string", MISSING_STRING
    if "int" in feature.dtype and feature.preprocessor._keras_runs_on_host:
        return "int64", MISSING_INTEGER
    return feature.dtype, None


def must_adapt(layer: layers.Layer) -> bool:
    """Whether the layer learns from data, and was not given what it would learn."""
    layer = getattr(layer, "_lookup_layer", layer)  # That of a TextVectorization.
    if isinstance(layer, IndexLookup):
        return not layer._keras_has_input_vocabulary
    if isinstance(layer, layers.Normalization):
        return layer.input_mean is None
    if isinstance(layer, layers.Discretization):
        return layer.num_bins is not None
    return hasattr(layer, "adapt")


def adapt(feature: Feature, values: NDArray[Any]) -> None:
    """Adapt the feature's layer to a column (N, 1), as its Input has read it."""
    layer: Any = feature.preprocessor
    if not must_adapt(layer):
        return
    layer.adapt(values[~np.isnan(values[:, 0])] if values.dtype.kind == "f" else values)
    if isinstance(layer, layers.Normalization) and np.nanmin(values) == np.nanmax(values):
        # As in a fold that lacks a rare flag. Any other value would be divided by nearly zero.
        layer.adapt_variance.assign(np.ones(layer.adapt_variance.shape))
    if isinstance(layer, IndexLookup) and layer.idf_weights is None:
        # The missing category goes first, so its index does not depend on how common it is.
        tokens, (_, missing) = layer.get_vocabulary(False), input_options(feature)
        if len(tokens) > 1 and missing in tokens:
            layer.set_vocabulary([missing, *(token for token in tokens if token != missing)])


def category_count(layer: layers.Layer) -> int | None:
    """How many different integers the layer gives; None if that is not known."""
    if isinstance(layer, IndexLookup):
        return layer.vocabulary_size()
    if isinstance(layer, layers.Discretization):
        return layer.num_bins or len(layer.bin_boundaries or ()) + 1
    return getattr(layer, "num_bins", None)
