"""Turns a trained brain into an ONNX file or a torch module, for use elsewhere."""

import os
from pathlib import Path
from typing import Any

from simbridge.bridges.outbound.to_torch import PolicyModule, write_onnx
from simbridge.catalog.game_with_run import GameWithRun, names_a_folder
from simbridge.core.errors import UsageError
from simbridge.core.files import require_writable
from simbridge.core.protocols import Acting
from simbridge.rl.policy import Policy, checked_acting
from simbridge.runs.players import load_policy


def export(
    run: str | os.PathLike[str], out: str | os.PathLike[str], *, brain: str | None = None, network: Any = None,
    acting: Acting | None = None,
) -> Path:  # fmt: skip
    """Writes a trained brain as an ONNX file, which runs without simbridge, and returns its path.

    The model takes `observation` and gives `action`. A brain that was trained with masks takes a `mask` too. It needs
    the `onnx` extra.

    Args:
        run: A run's folder, or a game that ships a brain.
        out: The file to write, which ends in `.onnx`.
        brain: Which brain to export, if the run trained several.
        network: The network's factory, in place of the one that the run names.
        acting: `"greedy"` or `"sampled"`, in place of the way of acting that training chose.

    Example:
        ```python
        simbridge.export("runs/mine", "brain.onnx")
        ```
    """
    require_writable(file := Path(out), ".onnx")
    write_onnx(_policy(run, brain, network, acting), file)
    return file


def load_module(
    run: str | os.PathLike[str] | Policy, brain: str | None = None, *, network: Any = None, acting: Acting | None = None
) -> PolicyModule:
    """Returns a trained brain as a `torch.nn.Module`, with the same inputs and outputs as `export` gives it.

    Args:
        run: A run's folder, a game that ships a brain, or a `Policy`.
        brain: Which brain to load, if the run trained several.
        network: The network's factory, in place of the one that the run names.
        acting: `"greedy"` or `"sampled"`, in place of the way of acting that training chose.
    """
    policy = run if isinstance(run, Policy) else _policy(run, brain, network, None)
    return PolicyModule(policy, checked_acting(acting or policy.acting))


def _policy(target: str | os.PathLike[str], brain: str | None, network: Any, acting: Acting | None) -> Policy:
    if not names_a_folder(target):
        shipped = GameWithRun.named(target).run
        if shipped is None:
            raise UsageError(f"{target} ships no trained brain. Give a run folder.")
        target = shipped.path
    return load_policy(target, brain, network=network, acting=acting)
