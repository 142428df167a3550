"""The limits on model files, and the errors for files that cannot be loaded."""

from typing import Any

FORMAT_VERSION = 2
# The release of Keras whose layout our files follow.
KERAS_VERSION = "3.16.0"

MAX_CONFIG_BYTES = 128 << 20
MAX_NESTING = 100
MAX_ENTRIES = 200_000
# A file may unpack to this multiple of its size, plus the allowance.
MAX_EXPANSION, EXPANSION_ALLOWANCE = 100, 64 << 20
# A config may ask for this multiple of the values that its file holds, plus the allowance. That
# leaves room for the slots of an optimizer which was saved before its first step.
MAX_GROWTH, GROWTH_ALLOWANCE = 8, 1 << 24
# For a config that comes without weights.
MAX_VALUES = 1 << 31
# A few changed bytes in a file's directory look just like an outsize or a stray entry.
_OR_DAMAGED = "If it is an ordinary model, the file is damaged."


class ModelFileError(ValueError):
    """A file cannot be loaded. The message says why."""


class MissingFileError(FileNotFoundError, ValueError):
    """Also a ValueError, which is what Keras raises."""


def damaged(cause: object) -> ModelFileError:
    return ModelFileError(f"The file is damaged: {cause}. Restore it from a copy.")


def truncated(cause: object) -> ModelFileError:
    return ModelFileError(
        f"The file is truncated: {cause}. Its download or copy probably stopped early."
    )


def unsafe(feature: str) -> ModelFileError:
    return ModelFileError(
        f"The file has {feature}, and a model file may not reach outside itself. {_OR_DAMAGED}"
    )


def check_limit(what: str, amount: int, limit: int) -> None:
    if amount > limit:
        raise ModelFileError(
            f"The file is too large: {what} is over the limit of {limit:,}. {_OR_DAMAGED}"
        )


def check_unpacked_size(amount: int, file_size: int) -> None:
    limit = MAX_EXPANSION * file_size + EXPANSION_ALLOWANCE
    check_limit(f"its unpacked size, {amount:,} bytes from {file_size:,},", amount, limit)


def check_format_version(version: Any) -> None:
    if version > FORMAT_VERSION:
        raise ModelFileError(
            f"The file is too new: it has format version {version}, and this keraslite reads up "
            f"to version {FORMAT_VERSION}. Upgrade keraslite to a newer release."
        )


def keras_release(version: object) -> tuple[int, ...]:
    """The numbers of a version such as `2.2.4-tf`, refusing those after Keras 3."""
    parts = str(version).partition("-")[0].split(".")[:2]
    if not all(part.isdecimal() for part in parts):
        raise damaged(f"{version!r:.40} is not a version of Keras")
    if int(parts[0]) > 3:
        raise ModelFileError(
            f"The file is too new: Keras version {version!r:.40} wrote it, and this keraslite "
            "reads files up to Keras 3. Upgrade keraslite to a newer release."
        )
    return tuple(map(int, parts))
