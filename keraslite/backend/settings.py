"""Process-wide settings, and the `keras.json` file that gives their starting values."""

import functools
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

FLOAT_NAMES = ("float16", "bfloat16", "float32", "float64")
DATA_FORMATS = ("channels_last", "channels_first")
MAX_FILE_BYTES = 1 << 20

_DEFAULT_HOME = "~/.keras"
_DEFAULTS = {"floatx": "float32", "epsilon": 1e-7, "image_data_format": "channels_last"}


def named_home() -> str:
    """`$KERAS_HOME`, or "" if it is not set."""
    return os.environ.get("KERAS_HOME", "").strip()


def keras_home() -> Path | None:
    """The folder shared with Keras: `$KERAS_HOME`, else `~/.keras`. None if there is no home."""
    try:
        return Path(named_home() or _DEFAULT_HOME).expanduser()
    except RuntimeError:
        return None


def config_path() -> Path:
    return (keras_home() or Path(_DEFAULT_HOME)) / "keras.json"


@functools.cache
def config_file() -> dict[str, Any]:
    """The entries of `keras.json`, under lower-case keys. Nothing ever writes the file."""
    path = config_path()
    # This is also false in a home that cannot be entered, as for services and in containers.
    if keras_home() is None or not os.path.exists(path):
        return {}
    remedy = 'Correct it or delete it; a valid file is {"backend": "numpy"}.'
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ValueError(f"Cannot read {path}: {error.strerror}. {remedy}") from None
    if len(content) > MAX_FILE_BYTES:
        raise ValueError(f"{path} is larger than the limit of 1 MiB. {remedy}")
    try:
        entries = json.loads(content)
    except json.JSONDecodeError as error:
        near = error.doc[max(error.pos - 30, 0) : error.pos + 30]
        raise ValueError(f"{path} is not valid JSON: {error}, near {near!r}. {remedy}") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}. {remedy}") from None
    if not isinstance(entries, dict):
        raise ValueError(f"{path} holds {entries!r:.80}, not a JSON object. {remedy}")
    return {key.strip().lower(): value for key, value in entries.items()}


def _choice(value: object, options: Sequence[str], source: str) -> str:
    name = value.strip().lower() if isinstance(value, str) else value
    if name not in options:
        raise ValueError(f"{source} is {value!r}; use one of {', '.join(options)}.")
    return str(name)


def _checked(key: str, value: Any, source: str) -> str | float:
    if key != "epsilon":
        return _choice(value, FLOAT_NAMES if key == "floatx" else DATA_FORMATS, source)
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1:
        raise ValueError(f"{source} is {value!r}; use a small positive number such as 1e-07.")
    return float(value)


@functools.cache
def current() -> dict[str, Any]:
    return {
        key: _checked(key, config_file().get(key, default), f'"{key}" in {config_path()}')
        for key, default in _DEFAULTS.items()
    }


def floatx() -> str:
    """The default float dtype."""
    name: str = current()["floatx"]
    return name


def set_floatx(value: str) -> None:
    """Set the default float dtype of layers and tensors made from now on.

    Args:
        value: "float16", "bfloat16", "float32" or "float64".
    """
    current()["floatx"] = _checked("floatx", value, "floatx")


def epsilon() -> float:
    """The small number that keeps divisions and logarithms finite."""
    value: float = current()["epsilon"]
    return value


def set_epsilon(value: float) -> None:
    """Set the value that `epsilon()` returns.

    Args:
        value: A number from 0 to below 1.
    """
    current()["epsilon"] = _checked("epsilon", value, "epsilon")


def image_data_format() -> str:
    """Where images keep their channels by default: `channels_last` or `channels_first`."""
    name: str = current()["image_data_format"]
    return name


def set_image_data_format(data_format: str) -> None:
    """Set the default data format of layers made from now on.

    Args:
        data_format: "channels_last" or "channels_first".
    """
    current()["image_data_format"] = standardize_data_format(data_format)


def standardize_data_format(data_format: str | None) -> str:
    if data_format is None:
        return image_data_format()
    return _choice(data_format, DATA_FORMATS, "data_format")
