"""Writes one self-contained HTML page that compares some runs."""

import base64
import io
import os
import tempfile
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from simbridge.api.watch import watch
from simbridge.core.arrays import Doubles
from simbridge.core.errors import SimbridgeError, UsageError, require_extra
from simbridge.core.files import require_writable, write_atomically
from simbridge.core.state import leaves
from simbridge.core.text import printable
from simbridge.runs.config import as_table
from simbridge.runs.metrics import load_metrics, mean_and_margin, runs_in

_COLOURS = "#2a7de1", "#e8772e", "#1f9e6e", "#c24fa6", "#8a6fdf", "#b59a12", "#d6454f", "#4b9aa8"
_CLIP_SECONDS, _CLIP_WIDTH = 8, 420
MAX_RUNS = 32


def report(*runs: str | os.PathLike[str], out: str | os.PathLike[str] = "report.html") -> Path:
    """Writes an HTML page with some runs' curves, the settings that differ and a clip of each, and returns its path.

    It needs the `report` extra.

    Args:
        *runs: Runs' folders, or groups from `train_seeds`. A group is drawn as its mean, with a 95% band.
        out: The page to write. It needs no other file.

    Example:
        ```python
        simbridge.report("runs/small", "runs/large", out="sizes.html")
        ```
    """
    require_extra("matplotlib", "report")
    import jinja2

    file = Path(out)
    if not 1 <= len(runs) <= MAX_RUNS:
        raise UsageError(f"A report takes 1 to {MAX_RUNS} runs or groups, not {len(runs)}.")
    require_writable(file, ".html", ".htm")
    tables = [{name: np.atleast_2d(values) for name, values in load_metrics(run).items()} for run in runs]
    entries = [
        _entry(run, table, _COLOURS[k % len(_COLOURS)]) for k, (run, table) in enumerate(zip(runs, tables, strict=True))
    ]
    names = sorted({name for table in tables for name in table} - {"steps"}, key=_importance)
    keys = dict.fromkeys(key for entry in entries for key in entry["settings"])
    differing = [key for key in keys if len({entry["settings"].get(key) for entry in entries}) > 1]
    charts = {name: _chart(name, tables, [entry["colour"] for entry in entries]) for name in names}
    environment = jinja2.Environment(
        autoescape=True, finalize=lambda value: value if hasattr(value, "__html__") else printable(str(value))
    )
    page = environment.from_string((files(__package__) / "report.html.template").read_text("utf-8"))
    write_atomically(
        file, page.render(entries=entries, charts=charts, differing=differing, keys=keys).encode(errors="replace")
    )
    return file


def _entry(path: str | os.PathLike[str], table: Mapping[str, Doubles], colour: str) -> dict[str, Any]:
    """Gathers what the page says of one run or group."""
    members = runs_in(path)
    settings = {"game": members[0].game} | {
        key.replace("/", "."): str(value) for key, value in leaves(as_table(members[0].config)) if value != {}
    }
    settings["seed"] = ", ".join(str(run.config.seed) for run in members)
    scores = {}
    for name in (name for name in table if name.startswith("eval.") and name.endswith(".mean_return")):
        mean, margin = mean_and_margin(table[name])
        if len(known := np.isfinite(mean).nonzero()[0]):
            scores[name.split(".")[1]] = f"{mean[known[-1]]:.4g}" + f" ± {margin[known[-1]]:.2g}" * (len(members) > 1)
    totals = {name: np.nanmax(table.get(name, [0]), initial=0) for name in ("steps", "seconds")}
    return {
        "name": os.fspath(path),
        "colour": colour,
        "count": len(members),
        "settings": settings,
        "scores": scores,
        **totals,
        **_clip(members[0].path),
    }


def _clip(run: Path) -> dict[str, str]:
    """Films the run as a GIF in base 64, or says why that failed."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            watch(run, out=(film := Path(folder) / "clip.gif"), seconds=_CLIP_SECONDS, width=_CLIP_WIDTH, seed=0)
        except SimbridgeError as error:
            return {"why_no_clip": str(error)}
        except (Exception, SystemExit) as error:  # a game's own code may raise anything, or exit as it is imported
            return {"why_no_clip": f"{type(error).__name__}: {error}"}
        return {"clip": base64.b64encode(film.read_bytes()).decode()}


def _importance(name: str) -> tuple[bool, bool, bool, str]:
    """Returns the key by which charts are sorted: returns first, then wins and the game's own metrics."""
    measure = name.rpartition(".")[2]
    return (
        measure != "mean_return",
        measure != "win_rate" and not name.startswith("game."),
        name.startswith("eval."),
        name,
    )


def _chart(name: str, tables: Sequence[Mapping[str, Doubles]], colours: Sequence[str]) -> str:
    """Draws one metric of all the runs as SVG. It holds only numbers, since the page gives the names."""
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter, MaxNLocator

    with matplotlib.rc_context(
        {
            "svg.fonttype": "none",
            "font.size": 9,
            "axes.edgecolor": "#c5cad6",
            "xtick.color": "#5b6275",
            "ytick.color": "#5b6275",
        }
    ):
        figure = Figure(figsize=(4.2, 2.4))
        axes = figure.add_axes((0.15, 0.12, 0.81, 0.8))
        for table, colour in zip(tables, colours, strict=True):
            if name in table:
                mean, margin = mean_and_margin(table[name])
                steps, mean, margin = (values[np.isfinite(mean)] for values in (table["steps"][0], mean, margin))
                axes.plot(steps, mean, color=colour, linewidth=1.5, marker="o" if len(steps) < 15 else "", markersize=3)
                if len(table[name]) > 1:
                    axes.fill_between(
                        steps, mean - margin, mean + margin, color=colour, alpha=0.2, linewidth=0, gid="band"
                    )
        axes.xaxis.set(major_formatter=EngFormatter(sep=" "), major_locator=MaxNLocator(5))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", color="#eceef3")
        figure.savefig(
            text := io.StringIO(), format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
        )
    return text.getvalue()[text.getvalue().index("<svg") :]
