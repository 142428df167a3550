"""Dtype policies: which dtype layers keep their weights in, and which they compute in."""

from typing import TYPE_CHECKING, Any, Self

from keraslite.backend import dtypes, settings
from keraslite.backend.contract import is_float
from keraslite.backend.tensor import as_tensor, is_array

if TYPE_CHECKING:  # It loads when first used.
    from keraslite.optimizers import LossScaleOptimizer as LossScaleOptimizer

_MIXED = {"mixed_float16": "float16", "mixed_bfloat16": "bfloat16"}


class DTypePolicy:
    """The dtype of a layer's weights, `variable_dtype`, and of its arithmetic, `compute_dtype`.

    Args:
        name: A dtype for both; or "mixed_bfloat16" or "mixed_float16", which keep float32 weights.
            By default, the global policy.

    >>> DTypePolicy("mixed_float16").compute_dtype
    'float16'
    """

    # Layers written for Keras ask for it. Nothing is ever quantized here.
    quantization_mode = None

    def __init__(self, name: Any = None) -> None:
        name = global_policy() if name is None else name
        if isinstance(name, dict):
            name = name["config"]["name"]
        if isinstance(name, DTypePolicy):
            name = name.name
        mixed = isinstance(name, str) and name in _MIXED
        self.compute_dtype = dtypes.standardize_dtype(_MIXED[name] if mixed else name)
        self.variable_dtype = "float32" if mixed else self.compute_dtype
        self.name: str = name if mixed else self.compute_dtype

    def convert_input(self, x: Any, autocast: bool, dtype: Any) -> Any:
        """An array as a tensor. Anything else, such as a symbolic tensor or None, is left as it is.

        Args:
            x: One input of a layer.
            autocast: Whether floats are cast.
            dtype: What they are cast to.
        """
        if not is_array(x):
            return x
        casts = autocast and is_float(dtypes.as_dtype(x.dtype))
        return as_tensor(x, dtype if casts else None)

    def get_config(self) -> dict[str, Any]:
        """The arguments that make an equal policy."""
        return {"name": self.name}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """The inverse of `get_config`.

        Args:
            config: What `get_config` gave.
        """
        return cls(config["name"])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DTypePolicy) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f'<DTypePolicy "{self.name}">'


Policy = DTypePolicy

_global_policy: DTypePolicy | None = None


def global_policy() -> DTypePolicy:
    """The policy of layers that are given no `dtype`: floatx unless one was set."""
    return _global_policy or DTypePolicy(settings.floatx())


def set_global_policy(policy: str | DTypePolicy | None) -> None:
    """Set the policy of layers made from now on.

    Args:
        policy: A `DTypePolicy` or its name. None goes back to floatx.
    """
    global _global_policy
    _global_policy = None if policy is None else DTypePolicy(policy)


dtype_policy, set_dtype_policy = global_policy, set_global_policy
