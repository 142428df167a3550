"""Choosing, loading and switching the backend."""

import functools
import os
import warnings
from typing import Any, NamedTuple

from keraslite.backend import settings
from keraslite.backend.contract import Backend
from keraslite.backend.imports import keeping_random_states
from keraslite.backend.recording import is_recording, recorder

ENTRY_POINT_GROUP = "keraslite.backends"
DEFAULT = "numpy"
KERAS_ONLY = ("tensorflow", "torch", "openvino", "theano", "cntk", "mlx")


class Choice(NamedTuple):
    name: str
    source: str
    implementation: Backend


_choice: Choice | None = None
# The `distribution.DataParallel` in force, or None.
spread: Any = None


def installed() -> list[str]:
    """The names of the backends that installed packages offer."""
    from importlib.metadata import entry_points

    return sorted({point.name.lower() for point in entry_points(group=ENTRY_POINT_GROUP)})


@functools.cache
def _load(name: str) -> Backend | None:
    from importlib.metadata import entry_points

    for point in entry_points(group=ENTRY_POINT_GROUP):
        if point.name.lower() == name:
            with keeping_random_states():
                implementation = point.load()()
            if not isinstance(implementation, Backend):
                raise TypeError(f"{point.value} is not a keraslite.backend.contract.Backend.")
            return implementation
    return None


def _choose(value: object, source: str) -> Choice:
    name = value.strip().lower() if isinstance(value, str) else ""
    try:
        implementation = _load(name)
    except ImportError as error:
        raise ImportError(
            f"The backend {value!r}, named by {source}, cannot be loaded: {error}. "
            f'Install what it needs, or choose "{DEFAULT}" there.'
        ) from error
    if implementation is None:
        names = ", ".join(installed()) or "none: install keraslite with pip to register them"
        hint = " KERASLITE_BACKEND chooses one without affecting Keras." * (name in KERAS_ONLY)
        raise ValueError(
            f"Unknown backend {value!r}, named by {source}. Choose an installed one: {names}.{hint}"
        )
    return Choice(name, source, implementation)


def _choose_from_environment() -> Choice:
    for variable in ("KERASLITE_BACKEND", "KERAS_BACKEND"):
        if os.environ.get(variable, "").strip():
            return _choose(os.environ[variable], f"the environment variable {variable}")
    value = settings.config_file().get("backend")
    name = value.strip().lower() if isinstance(value, str) else value
    source = f'"backend" in {settings.config_path()}'
    if name in KERAS_ONLY and name not in installed():
        message = (
            f"The backend {value!r} is only in Keras, so keraslite uses {DEFAULT}. "
            "Set KERASLITE_BACKEND to choose."
        )
        # Blamed on the file, the warning is one line, with no Python source quoted under it.
        warnings.warn_explicit(message, UserWarning, str(settings.config_path()), 0)
        return _choose(DEFAULT, f"the default, since only Keras has {value!r} ({source})")
    return _choose(DEFAULT, "the default") if name in (None, "") else _choose(value, source)


def choice() -> Choice:
    """The backend in use, and why it was chosen."""
    global _choice
    if _choice is None:
        _choice = _choose_from_environment()
    return _choice


def is_chosen() -> bool:
    """Whether a backend has been loaded for use."""
    return _choice is not None


def active() -> Backend:
    """What computes now. Under a distribution it is another object, so all state moves to it."""
    if recorder.get() is not None and is_recording():
        recording: Backend = recorder.get()
        return recording
    implementation = (_choice or choice()).implementation
    return implementation if spread is None else spanning(implementation, spread.devices)


def default() -> Backend:
    """The backend that needs nothing more installed, whichever is active."""
    return _choose(DEFAULT, "the default").implementation


@functools.cache
def spanning(implementation: Backend, devices: tuple[str, ...]) -> Backend:
    spanned: Backend = implementation.spanning(devices)
    return spanned


def backend() -> str:
    """The name of the backend in use."""
    return choice().name


class set_backend:
    """Switch backend for the whole process. Existing models follow.

    In a `with` statement, the previous backend comes back at the end of the block.

    Args:
        backend: "numpy", "jax", or the name of another installed backend.

    >>> with set_backend("numpy"):
    ...     backend()
    'numpy'
    """

    def __init__(self, backend: str) -> None:
        global _choice
        self._previous = _choice
        _choice = _choose(backend, "a call to set_backend")

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        global _choice
        _choice = self._previous
