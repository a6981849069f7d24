"""Sends a run's records to a file, TensorBoard or the terminal.

A recorder is any function that takes a record. If it has a `close`, that is called when training ends.
"""

import os
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from simbridge.core.errors import RunError, require_extra
from simbridge.core.state import leaves
from simbridge.core.text import printable

Record = Mapping[str, Any]
Recorder = Callable[[Record], object]

_SHOWN = {
    "mean_return": "return", "mean_length": "length", "win_rate": "wins", "elo": "Elo", "entropy": "entropy",
    "epsilon": "epsilon",
}  # fmt: skip


class JsonLinesRecorder:
    """Appends each record to a file as one line of JSON, as in a run's metrics.jsonl."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path)

    def __call__(self, record: Record) -> None:
        try:
            with self._path.open("ab") as file:
                file.write(msgspec.json.encode(record, enc_hook=float) + b"\n")
        except OSError as error:
            raise RunError(f"Cannot write {self._path}: {error.strerror}.") from None


class TensorBoardRecorder:
    """Writes each record's numbers to a folder for TensorBoard, under tags such as `brains/cart/mean_return`.

    It needs the `tensorboard` extra.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        require_extra("tensorboard")
        from torch.utils.tensorboard import SummaryWriter

        self._open: Callable[[int], Any] = lambda first_step: SummaryWriter(os.fspath(folder), purge_step=first_step)
        self._writer: Any = None

    def __call__(self, record: Record) -> None:
        self._writer = self._writer or self._open(record["steps"])  # hides what a resumed run does again
        for tag, value in leaves(record):
            if tag != "steps" and not isinstance(value, Mapping):
                self._writer.add_scalar(tag, value, record["steps"])

    def close(self) -> None:
        """Writes out what is still buffered, and closes the file."""
        if self._writer:
            self._writer.close()


class TerminalRecorder:
    """Shows progress on standard error: as a live bar in a terminal, and otherwise as a line every few seconds.

    Args:
        title: The name to show.
        steps: The steps at which the bar is full, or 0.
        seconds: The time at which the bar is full, or 0.
    """

    def __init__(self, title: str = "training", steps: int = 0, seconds: float = 0.0) -> None:
        from rich.console import Console  # rich takes a while to load
        from rich.live import Live

        self._title, self._limits = title, {"steps": steps, "seconds": seconds}
        self._console = Console(stderr=True)
        # No refresh thread: it would take turns with training for the interpreter.
        self._live = Live(console=self._console, auto_refresh=False, redirect_stdout=False, redirect_stderr=False)
        self._latest: dict[str, dict[str, float]] = {}
        self._unshown: Record | None = None
        self._shown_at = time.perf_counter()

    def __call__(self, record: Record) -> None:
        for name, figures in record["brains"].items():
            shown = {label: figures[key] for key, label in _SHOWN.items() if key in figures}
            scores = record.get("eval", {}).get(name)
            evaluated = {"evaluation": scores["mean_return"]} if scores and not scores.get("cut_short") else {}
            self._latest.setdefault(name, {}).update(shown | evaluated)
        self._latest.setdefault("game", {}).update(record["game"])
        self._unshown = record
        if time.perf_counter() - self._shown_at > (0.1 if self._console.is_terminal else 5.0):
            self._show(record)

    def close(self) -> None:
        """Shows the last record, and gives the terminal back."""
        if self._unshown:
            self._show(self._unshown)
        self._live.stop()

    def _show(self, record: Record) -> None:
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.text import Text

        self._shown_at, self._unshown = time.perf_counter(), None
        steps, seconds = record["steps"], record["seconds"]
        heading = printable(
            f"{self._title}: {steps:,} steps in {seconds:.1f} s, {steps / (seconds or 1):,.0f} a second"
        )
        lines = [
            printable(f"{name}: " + "  ".join(f"{label} {value:.4g}" for label, value in figures.items()))
            for name, figures in self._latest.items()
            if figures
        ]
        if self._console.is_terminal:
            done = max((record[key] / limit for key, limit in self._limits.items() if limit), default=0)
            self._live.start()
            self._live.update(
                Group(Text(heading, "bold"), ProgressBar(1, min(done, 1), 60), Text(), *map(Text, lines)), refresh=True
            )
        else:
            self._console.print(Text(" | ".join([heading, *lines])), soft_wrap=True)


class EvaluationProgress:
    """Says on standard error how far a long evaluation has come. A short one prints nothing."""

    def __init__(self, brain: str, episodes: int) -> None:
        self._brain, self._episodes = printable(brain), episodes
        self._in_place = sys.stderr.isatty()
        self._due, self._has_shown = time.perf_counter() + 2.0, False

    def __call__(self, over: int, ticks: int) -> None:
        if (now := time.perf_counter()) > self._due:
            self._due, self._has_shown = now + (0.2 if self._in_place else 5.0), True
            done = f"{min(over, self._episodes):,} of {self._episodes:,} episodes"
            line = f"Evaluating {self._brain}: {done} are over, and the next are at tick {ticks:<9,}"
            print(line, end="\r" if self._in_place else "\n", file=sys.stderr, flush=True)

    def close(self) -> None:
        """Ends the line that was being rewritten in place."""
        if self._has_shown and self._in_place:
            print(file=sys.stderr)
