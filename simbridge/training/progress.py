"""Shows a run's progress on standard error: a live bar in a terminal, and now and then a line elsewhere."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from simbridge.training.config import TrainConfig
from simbridge.training.session import Recorder

_SHOWN = {"mean_return": "return", "mean_length": "length", "win_rate": "wins", "elo": "Elo", "entropy": "entropy"}


@contextmanager
def showing_progress(title: str, config: TrainConfig) -> Iterator[Recorder]:
    console = Console(stderr=True)
    pause = 0.1 if console.is_terminal else 5.0
    latest: dict[str, dict[str, float]] = {}
    shown_at = time.perf_counter()

    def record(row: Mapping[str, Any]) -> None:
        nonlocal shown_at
        for name, figures in {**row["brains"], "game": row["game"]}.items():
            labelled = figures if name == "game" else {_SHOWN[key]: figures[key] for key in _SHOWN if key in figures}
            latest.setdefault(name, {}).update(labelled)
        done = max(row[key] / limit for key, limit in (("steps", config.steps), ("seconds", config.seconds)) if limit)
        if time.perf_counter() - shown_at < pause and done < 1:
            return
        shown_at = time.perf_counter()
        heading = (
            f"{title}: {row['steps']:,} steps in {row['seconds']:.1f} s, {row['steps'] / row['seconds']:,.0f} a second"
        )
        lines = [
            f"{name}: " + "  ".join(f"{label} {value:.4g}" for label, value in figures.items())
            for name, figures in latest.items()
            if figures
        ]
        if console.is_terminal:
            live.update(
                Group(Text(heading, "bold"), ProgressBar(1, min(done, 1), 60), Text(), *map(Text, lines)), refresh=True
            )
        else:
            console.print(Text(" | ".join([heading, *lines])), soft_wrap=True)

    # No refresh thread: it would take turns with training for the interpreter.
    live = Live(console=console, auto_refresh=False, redirect_stdout=False, redirect_stderr=False)
    if console.is_terminal:
        live.start()
    try:
        yield record
    finally:
        live.stop()
