"""Loads the metrics of a run, or of a group of runs, as arrays."""

import os
from pathlib import Path

import numpy as np

from simbridge.core.arrays import Doubles
from simbridge.core.state import leaves
from simbridge.runs.folder import Run
from simbridge.runtime.statistics import margin_factor


def load_metrics(run: str | os.PathLike[str]) -> dict[str, Doubles]:
    """Returns a run's metrics as arrays with one number for each record, ready to plot.

    The keys are dotted names, such as `brains.cart.mean_return`, and `steps` says when each record was made. A record
    that lacks a metric has NaN there.

    Args:
        run: A run's folder, or a group's from `train_seeds`. For a group each array has a row for each run, and all
            the rows are interpolated to the first run's steps.

    Example:
        ```python
        metrics = simbridge.load_metrics("runs/mine")
        plt.plot(metrics["steps"], metrics["brains.cart.mean_return"])
        ```
    """
    tables = [_table(one) for one in runs_in(run)]
    if Run.is_at(run):
        return tables[0]
    steps, names = tables[0]["steps"], dict.fromkeys(name for table in tables for name in table)
    return {
        name: np.array([_interpolated(steps, table, name, name in tables[0] and tables[0][name]) for table in tables])
        for name in names
    }


def runs_in(path: str | os.PathLike[str]) -> list[Run]:
    """Opens the run at a path, or all the runs of a group in the order of their seeds."""
    members = [] if Run.is_at(path) else [child for child in Path(path).glob("seed-*") if Run.is_at(child)]
    return sorted(map(Run, members or [Path(path)]), key=lambda run: run.config.seed)


def mean_and_margin(values: Doubles) -> tuple[Doubles, Doubles]:
    """Returns each record's mean over the runs that have a value there, and half the width of its 95% interval."""
    known = np.ma.masked_invalid(values)
    factors = list(map(margin_factor, known.count(axis=0).tolist()))
    return known.mean(axis=0).filled(np.nan), (known.std(axis=0, ddof=1) * factors).filled(0)


def _table(run: Run) -> dict[str, Doubles]:
    rows = [
        {path.replace("/", "."): value for path, value in leaves(row) if isinstance(value, int | float)}
        for row in run.rows()
    ]
    names = dict.fromkeys(["steps", *(name for row in rows for name in row)])
    return {name: np.array([row.get(name, np.nan) for row in rows], float) for name in names}


def _interpolated(steps: Doubles, table: dict[str, Doubles], name: str, first: Doubles | bool) -> Doubles:
    """Returns a run's metric at these steps, with NaN outside its own and wherever the `first` run has none.

    Runs make their records at slightly different steps, so a run may reach a little way past its own last.
    """
    known = np.isfinite(table.get(name, np.full(len(table["steps"]), np.nan)))
    if not known.any():
        return np.full(len(steps), np.nan)
    own_steps = table["steps"][known]
    is_covered = (steps >= 0.98 * own_steps[0]) & (steps <= 1.02 * own_steps[-1]) & np.isfinite(first)
    return np.where(is_covered, np.interp(steps, own_steps, table[name][known]), np.nan)
