"""Printing text that users chose, such as names, without letting it act on a terminal."""

import sys

from keraslite.backend import processes

# True while a progress bar holds the last line.
_mid_line = False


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
    _mid_line = not text.endswith("\n")
    print(encodable(text), end="", flush=True)


def say(line: str) -> None:
    """Print `line` on a line of its own."""
    write("\n" * _mid_line + printable(line) + "\n")
