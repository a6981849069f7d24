"""A run's metrics as arrays."""

import os
from pathlib import Path

import numpy as np

from simbridge.core.arrays import Doubles
from simbridge.core.state import leaves
from simbridge.runs.folder import Run
from simbridge.runtime.statistics import margin_factor


def load_metrics(run: str | os.PathLike[str]) -> dict[str, Doubles]:
    """By dotted names such as `brains.cart.mean_return`, with NaN where a record lacks one. `steps` says when.

    For a group of runs, each array is [run, record], and all are taken at the first run's steps.
    """
    tables = [_table(one) for one in runs_in(run)]
    if Run.is_at(run):
        return tables[0]
    steps, names = tables[0]["steps"], dict.fromkeys(name for table in tables for name in table)
    return {
        name: np.array([_at(steps, table, name, name in tables[0] and tables[0][name]) for table in tables])
        for name in names
    }


def runs_in(path: str | os.PathLike[str]) -> list[Run]:
    """The run itself, or those of a group."""
    members = [] if Run.is_at(path) else [child for child in Path(path).glob("seed-*") if Run.is_at(child)]
    return sorted(map(Run, members or [Path(path)]), key=lambda run: run.config.seed)


def mean_and_margin(values: Doubles) -> tuple[Doubles, Doubles]:
    """Over the runs that have a value: their mean, and half the width of its 95% interval."""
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


def _at(steps: Doubles, table: dict[str, Doubles], name: str, first: Doubles | bool) -> Doubles:
    """Runs make their records at slightly different steps, so the last may reach a little way past its own."""
    known = np.isfinite(table.get(name, np.full(len(table["steps"]), np.nan)))
    if not known.any():
        return np.full(len(steps), np.nan)
    own_steps = table["steps"][known]
    is_covered = (steps >= 0.98 * own_steps[0]) & (steps <= 1.02 * own_steps[-1]) & np.isfinite(first)
    return np.where(is_covered, np.interp(steps, own_steps, table[name][known]), np.nan)
