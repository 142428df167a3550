"""Dtype policies: which dtype layers keep their weights in, and which they compute in."""

from typing import Any, Self

from keraslite.backend import dtypes, settings

_MIXED = {"mixed_float16": "float16", "mixed_bfloat16": "bfloat16"}


class DTypePolicy:
    """A dtype's name; or `mixed_bfloat16` or `mixed_float16`, which keep float32 weights."""

    def __init__(self, name: Any = None) -> None:
        if isinstance(name, dict):
            name = name["config"]["name"]
        if isinstance(name, DTypePolicy):
            name = name.name
        mixed = isinstance(name, str) and name in _MIXED
        self.compute_dtype = dtypes.standardize_dtype(_MIXED[name] if mixed else name)
        self.variable_dtype = "float32" if mixed else self.compute_dtype
        self.name: str = name if mixed else self.compute_dtype

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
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
    """Set the policy of layers made from now on. None goes back to floatx."""
    global _global_policy
    _global_policy = None if policy is None else DTypePolicy(policy)


dtype_policy, set_dtype_policy = global_policy, set_global_policy
