"""Remembers how this process was started: when, and in which place among torchrun's ranks."""

import os
import time

_command_began: list[float] = []
_leader = [0]


def mark_command_start() -> None:
    """Notes the time at which the command began. The command line calls it before it imports anything slow."""
    _command_began[:] = [time.perf_counter()]


def take_start_time() -> float:
    """Returns the time at which the command began if this is its first run, and otherwise the present."""
    return _command_began.pop() if _command_began else time.perf_counter()


def set_leader_rank(rank: int) -> None:
    """Notes which rank leads the job. Until this is called, it is rank 0."""
    _leader[0] = rank


def is_first_rank() -> bool:
    """Says whether this process leads its job, and so writes the run and prints the result."""
    return int(os.environ.get("RANK", 0)) == _leader[0] or "WORLD_SIZE" not in os.environ
