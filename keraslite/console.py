"""Printing text that users chose, such as names, without letting it act on a terminal."""

import sys

from keraslite.backend import processes

# True while a progress bar holds the last line.
_mid_line = False
_is_interactive = True


def enable_interactive_logging() -> None:
    """Print progress, summaries and the messages of callbacks, as by default."""
    global _is_interactive
    _is_interactive = True


def disable_interactive_logging() -> None:
    """Send all that would be printed to the logger "keraslite", as whole lines at level INFO."""
    global _is_interactive
    _is_interactive = False


def is_interactive_logging_enabled() -> bool:
    """Whether progress, summaries and messages are printed, and not logged."""
    return _is_interactive


def printable(text: object) -> str:
    """`text` with line breaks, escape codes and other control characters spelled out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def encodable(text: str) -> str:
    """`text` with the characters that the console's encoding lacks spelled out."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def can_show(text: str) -> bool:
    """Whether the console's encoding has all these characters."""
    return encodable(text) == text


def legible(text: object) -> str:
    """`text` as `say` would print it, for laying out in a table."""
    return encodable(printable(text))


def write(text: str) -> None:
    """Print at once, whatever the console's encoding. Without a console, do nothing."""
    global _mid_line
    if processes.index():  # One process prints for all.
        return
    if not _is_interactive:
        import logging

        if text.strip():
            logging.getLogger("keraslite").info("%s", text.strip("\n"))
        return
    _mid_line = not text.endswith("\n")
    print(encodable(text), end="", flush=True)


def say(line: str) -> None:
    """Print `line` on a line of its own."""
    write("\n" * _mid_line + printable(line) + "\n")
