"""Says who drives which seat of a brain, in each world."""

import os
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from simbridge.core.arrays import Indices
from simbridge.core.errors import UsageError
from simbridge.core.port import BrainPort

LEARN, SCRIPT, RANDOM, PAST = KEYWORDS = "learn", "script", "random", "past"
"""These words never name a folder. A run that is called one of them is `./random`, say, or a `Path`."""


def player_name(player: str | os.PathLike[str]) -> str:
    """Returns a player as text, in which a path cannot be taken for a keyword."""
    return player if isinstance(player, str) else os.path.abspath(player)  # noqa: PTH100


def lineups_in(control: str | os.PathLike[str] | Sequence[Any], known: Collection[str] = ()) -> list[list[str]]:
    """Splits each lineup at its commas, but for those inside the name of a folder, or inside a `known` name."""

    def names(lineup: Any) -> list[str]:
        if isinstance(lineup, list):
            return list(map(player_name, lineup))
        pieces, found = player_name(lineup).split(","), []
        while pieces:
            joined = (",".join(pieces[:count]) for count in range(len(pieces), 0, -1))
            folders = (name for text in joined for name in (text, text.strip()) if name in known or os.path.isdir(name))  # noqa: PTH112
            found.append(next(folders, pieces[0].strip()))
            del pieces[: found[-1].count(",") + 1]
        return found

    return list(map(names, [control] if isinstance(control, str | os.PathLike) else control))


def rows_by_player(brain: str, port: BrainPort, lineups: Sequence[Sequence[str]]) -> dict[str, Indices]:
    """Returns the port's rows for each name in the lineups, which take the worlds in turn.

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
