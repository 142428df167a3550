"""The progress bar."""

import shutil
import sys
import time
from typing import Any

import numpy as np

from keraslite import console
from keraslite.callbacks.callback import Callback, Logs

_SECONDS_BETWEEN_DRAWS = 0.05
_BOLD, _GREEN, _GREY, _PLAIN = "\x1b[1m", "\x1b[32m", "\x1b[37m", "\x1b[0m"


class ProgbarLogger(Callback):
    """Prints progress: a moving bar on a terminal or in a notebook, else a line an epoch."""

    _fitting = False

    def on_train_begin(self, logs: Logs = None) -> None:
        self._fitting = True

    def on_train_end(self, logs: Logs = None) -> None:
        self._fitting = False

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        if self.params["verbose"] and self.params["epochs"] > 1:
            console.say(f"Epoch {epoch + 1}/{self.params['epochs']}")
        self._start()

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        self._line.update(batch + 1, logs)

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self._line.finish(logs)

    def on_test_begin(self, logs: Logs = None) -> None:
        if not self._fitting:
            self._start()

    def on_test_batch_end(self, batch: int, logs: Logs = None) -> None:
        if not self._fitting:
            self._line.update(batch + 1, logs)

    def on_test_end(self, logs: Logs = None) -> None:
        if not self._fitting:
            self._line.finish(logs)

    def on_predict_begin(self, logs: Logs = None) -> None:
        self._start()

    def on_predict_batch_end(self, batch: int, logs: Logs = None) -> None:
        self._line.update(batch + 1, None)

    def on_predict_end(self, logs: Logs = None) -> None:
        self._line.finish(None)

    def _start(self) -> None:
        self._line = Line(self.params["steps"], self.params["verbose"])


class Line:
    """The progress of one pass over the data."""

    def __init__(
        self,
        total: int | None,
        verbose: Any,
        width: int = 20,
        interval: float | None = None,
        unit_name: str = "step",
    ) -> None:
        self.width, self.unit_name = width, console.printable(unit_name)
        self.interval = _SECONDS_BETWEEN_DRAWS if interval is None else interval
        self.total, self.silent = total, not verbose
        self.on_terminal = bool(getattr(sys.stdout, "isatty", bool)())
        can_move = self.on_terminal or "ipykernel" in sys.modules
        self.moving = (
            verbose in (1, "auto") and can_move and console.is_interactive_logging_enabled()
        )
        self.started = self.drawn_at = time.perf_counter()
        self.done = self.drawn_length = 0

    def update(self, done: int, logs: Logs) -> None:
        self.done = done
        if not self.moving or (now := time.perf_counter()) - self.drawn_at < self.interval:
            return
        self.drawn_at, elapsed = now, now - self.started
        left = elapsed / max(done, 1) * max(self.total - done, 0) if self.total else elapsed
        # A line that wrapped could not be drawn over.
        room = shutil.get_terminal_size().columns - 1 if self.on_terminal else None
        self._draw(self.total, _duration(left), f"{self._pace(elapsed)}{_metrics(logs)}", room)

    def finish(self, logs: Logs) -> None:
        elapsed = time.perf_counter() - self.started
        total, details = self.total or self.done, f"{self._pace(elapsed)}{_metrics(logs)}"
        if self.moving:
            self._draw(total, f"{elapsed:.0f}s", details, None)
            console.write("\n")
        elif not self.silent:
            console.write(f"{self.done}/{total} - {elapsed:.0f}s - {details}\n")

    def _pace(self, elapsed: float) -> str:
        seconds = elapsed / max(self.done, 1)
        unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
        return f"{seconds * scale:.0f}{unit}/{self.unit_name}"

    def _draw(self, total: int | None, duration: str, details: str, room: int | None) -> None:
        pieces = [(_BOLD, f"{self.done}/Unknown")]
        if total:
            filled = min(self.width * self.done // total, self.width)
            mark = "━" if "utf" in str(getattr(sys.stdout, "encoding", "")).lower() else "="
            pieces = [
                (_BOLD, f"{self.done:{len(str(total))}}/{total} "),
                (_GREEN, mark * filled),
                (_GREY, mark * (self.width - filled)),
            ]
        line, length = "\r", 0
        for style, text in (*pieces, (_BOLD, f" {duration} "), ("", details)):
            text = text if room is None else text[: max(room - length, 0)]
            line, length = f"{line}{style}{text}{_PLAIN}", length + len(text)
        console.write(line + " " * (self.drawn_length - length))
        self.drawn_length = length


def _duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"
    return f"{minutes}:{rest:02}" if minutes else f"{rest}s"


def _metrics(logs: Logs) -> str:
    shown = "".join(f" - {name}: {_number(value)}" for name, value in (logs or {}).items())
    return console.printable(shown)


def _number(value: Any) -> str:
    if np.asarray(value).dtype.kind not in "biuf":
        return str(value)
    mean = float(np.mean(np.asarray(value)))
    return f"{mean:.4f}" if abs(mean) > 1e-3 else f"{mean:.4e}"
