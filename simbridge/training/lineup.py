"""Says who drives which seat of a brain, in each world."""

from collections.abc import Sequence

import numpy as np

from simbridge.core.arrays import Indices
from simbridge.core.errors import UsageError
from simbridge.core.port import BrainPort

LEARN, SCRIPT, RANDOM, PAST = "learn", "script", "random", "past"


def rows_by_player(brain: str, port: BrainPort, lineups: Sequence[Sequence[str]]) -> dict[str, Indices]:
    """The port's rows for each name in the lineups, which take the worlds in turn.

    A lineup names a player for each side, and its last name fills any sides left. Players rotate through the sides
    from world to world, so that each gets to play them all.
    """
    sides = port.side_count
    for lineup in lineups:
        if not 1 <= len(lineup) <= sides:
            raise UsageError(f"The brain {brain!r} has {sides} side(s), so it cannot seat {', '.join(lineup)}.")
    names = list(dict.fromkeys(name for lineup in lineups for name in lineup))
    table = np.array([[names.index(lineup[min(side, len(lineup) - 1)]) for side in range(sides)] for lineup in lineups])
    rotation, lineup_number = np.divmod(np.arange(len(port.actions) // port.per_world), len(lineups))
    players = table[lineup_number[:, None], (np.array(port.sides) - rotation[:, None]) % sides].ravel()
    return {name: rows for number, name in enumerate(names) if len(rows := np.flatnonzero(players == number))}
