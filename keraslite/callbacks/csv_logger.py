"""Each epoch's logs as a row of a CSV file."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from keraslite import filesystem
from keraslite.callbacks.callback import Callback, Logs

_MISSING = "NA"


class CSVLogger(Callback):
    """Writes a row an epoch: the epoch, then the metrics in name order. `NA` is a missing value.

    With `append`, rows follow the columns that the file has. A metric that first appears later
    gets a new column. Text that a spreadsheet would run as a formula starts with an apostrophe.

    Args:
        filename: The local path of the file.
        separator: The character between cells.
        append: Whether to add to a file that exists, instead of replacing it.
    """

    _first_process_only = True

    def __init__(self, filename: Any, separator: str = ",", append: bool = False) -> None:
        if not isinstance(separator, str) or len(separator) != 1:
            raise ValueError(f"`separator` must be one character; received {separator!r}.")
        self.filename, self.sep, self.append = filesystem.local_path(filename), separator, append
        self._columns: list[str] = []

    def on_train_begin(self, logs: Logs = None) -> None:
        # Opened now, so that a path that cannot be written fails before any training.
        self._write(self.filename, "a" if self.append else "w", [])
        self._columns = next(iter(self._read()), [])
        if self._columns and "epoch" not in self._columns:
            raise ValueError(
                f"Cannot append to {self.filename!r}: with the separator {self.sep!r} its header "
                f"reads as {self._columns!r:.200}, which has no column 'epoch'."
            )
        if self._columns and not Path(self.filename).read_bytes().endswith((b"\n", b"\r")):
            self._write(self.filename, "a", [[]])

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        logs = logs or {}
        names = sorted(logs)
        if not self._columns and not any(name.startswith("val_") for name in names):
            names += [f"val_{name}" for name in names]
        wanted = dict.fromkeys(map(_cell, ["epoch", *names]))
        if added := [name for name in wanted if name not in self._columns]:
            self._add_columns(added)
        cells = {_cell(name): _cell(value) for name, value in {"epoch": epoch, **logs}.items()}
        self._write(self.filename, "a", [[cells.get(name, _MISSING) for name in self._columns]])

    def _add_columns(self, added: list[str]) -> None:
        self._columns += added
        rows = [[*row, *[_MISSING] * len(added)] for row in self._read()[1:]]
        if not rows:
            self._write(self.filename, "w", [self._columns])
            return
        # Through a second file, so that an interruption cannot lose the earlier rows.
        path = os.path.realpath(filesystem.writable_path(self.filename))
        self._write(widened := f"{path}.{os.getpid()}.tmp", "x", [self._columns, *rows])
        os.replace(widened, path)

    def _read(self) -> list[list[str]]:
        import csv

        if not os.path.isfile(self.filename):  # Reading a pipe or a terminal would wait forever.
            return []
        with open(self.filename, newline="", encoding="utf-8-sig") as file:
            return [row for row in csv.reader(file, delimiter=self.sep) if row]

    def _write(self, path: str, mode: str, rows: Iterable[list[str]]) -> None:
        import csv

        with open(filesystem.writable_path(path), mode, newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter=self.sep).writerows(rows)


def _cell(value: Any) -> str:
    if isinstance(value, Iterable) and np.ndim(np.asarray(value)):
        return f'"[{", ".join(map(str, np.asarray(value)))}]"'
    text = str(value)
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if is_formula and np.asarray(value).dtype.kind not in "iuf" else text
