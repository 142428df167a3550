"""The kinds of feature, as the class methods that a FeatureSpace inherits."""

import builtins
from collections.abc import Iterable, Sequence

from keraslite import layers
from keraslite.utils.feature_space.features import Cross, Feature
from keraslite.utils.feature_space.missing import layer_name


def _named(name: str | None) -> str | None:
    return name and f"{layer_name(name)}_preprocessor"


class FeatureKinds:
    """Describes features and crosses.

    Common arguments:
        name: The start of the name of the feature's layer.
        output_mode: "one_hot" for a vector, or "int" for the index itself, as an Embedding takes.
        max_tokens: The most indices to use, with those for unknown values. The commonest values
            are kept. None keeps all.
        num_oov_indices: How many indices the values that `adapt` did not see share. With 0, such
            a value is an error. Several need the `hashing` extra for strings.
        num_bins: The number of bins.
    """

    @classmethod
    def cross(
        cls, feature_names: Iterable[str], crossing_dim: int, output_mode: str = "one_hot"
    ) -> Cross:
        """The combination of several features, hashed into bins.

        Args:
            feature_names: Two or more features that are categorical, hashed or discretized.
            crossing_dim: The number of bins.
        """
        return Cross(feature_names, crossing_dim, output_mode)

    @classmethod
    def feature(cls, dtype: str, preprocessor: layers.Layer, output_mode: str) -> Feature:
        """A column that a layer of your choice encodes. `adapt` adapts that too, if it can.

        Args:
            dtype: What the column holds: "string", or the name of an integer or float dtype.
            preprocessor: The layer that is called on the column, shaped (N, 1).
            output_mode: "one_hot" encodes the layer's integers. "int" and "float" leave its result.
        """
        return Feature(dtype, preprocessor, output_mode)

    @classmethod
    def float(cls, name: str | None = None) -> Feature:
        """Numbers, as they are."""
        return Feature("float32", layers.Identity(name=_named(name)), "float")

    @classmethod
    def float_rescaled(
        cls, scale: builtins.float = 1.0, offset: builtins.float = 0.0, name: str | None = None
    ) -> Feature:
        """Numbers, as `x * scale + offset`.

        Args:
            scale: What each number is multiplied by.
            offset: What is then added.
        """
        return Feature("float32", layers.Rescaling(scale, offset, name=_named(name)), "float")

    @classmethod
    def float_normalized(cls, name: str | None = None) -> Feature:
        """Numbers, shifted and scaled to mean 0 and variance 1."""
        return Feature("float32", layers.Normalization(name=_named(name)), "float")

    @classmethod
    def float_discretized(
        cls,
        num_bins: int | None,
        bin_boundaries: Sequence[builtins.float] | None = None,
        output_mode: str = "one_hot",
        name: str | None = None,
    ) -> Feature:
        """Numbers, as the bins that they fall in.

        Args:
            num_bins: How many bins share the data equally. With `bin_boundaries`, it is None or
                one more than their number.
            bin_boundaries: The edges between the bins, in rising order, to use instead.
        """
        if bin_boundaries is not None and num_bins == len(bin_boundaries) + 1:
            num_bins = None
        layer = layers.Discretization(bin_boundaries, num_bins, name=_named(name))
        return Feature("float32", layer, output_mode)

    @classmethod
    def integer_categorical(
        cls,
        max_tokens: int | None = None,
        num_oov_indices: int = 1,
        output_mode: str = "one_hot",
        name: str | None = None,
    ) -> Feature:
        """Integers or booleans that stand for categories, numbered by a vocabulary."""
        layer = layers.IntegerLookup(max_tokens, num_oov_indices, name=_named(name), dtype="int64")
        return Feature("int64", layer, output_mode)

    @classmethod
    def string_categorical(
        cls,
        max_tokens: int | None = None,
        num_oov_indices: int = 1,
        output_mode: str = "one_hot",
        name: str | None = None,
    ) -> Feature:
        """Strings that stand for categories, numbered by a vocabulary."""
        layer = layers.StringLookup(max_tokens, num_oov_indices, name=_named(name))
        return Feature("string", layer, output_mode)

    @classmethod
    def string_hashed(
        cls, num_bins: int, output_mode: str = "one_hot", name: str | None = None
    ) -> Feature:
        """Strings, hashed into bins. This needs the `hashing` extra."""
        return Feature("string", layers.Hashing(num_bins, name=_named(name)), output_mode)

    @classmethod
    def integer_hashed(
        cls, num_bins: int, output_mode: str = "one_hot", name: str | None = None
    ) -> Feature:
        """Integers, hashed into bins. This needs the `hashing` extra."""
        return Feature("int64", layers.Hashing(num_bins, name=_named(name)), output_mode)
