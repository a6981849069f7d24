"""Works out which agents are rivals, from their returns in random play, given as [episode, agent]."""

import numpy as np

from simbridge.core.arrays import Doubles

_USUAL_DECISIONS = 2_000
_ENOUGH_EPISODES, _MOST_EPISODES = 12, 200


def is_conclusive(returns: Doubles, decisions: int) -> bool:
    """Says whether more play is unlikely to change the sides. Only episodes with a reward tell anything."""
    telling = int(returns.any(axis=1).sum())
    if telling >= _MOST_EPISODES:
        return True
    if decisions >= _USUAL_DECISIONS:
        return telling >= _ENOUGH_EPISODES or _sum_to_zero(returns)
    return telling >= _ENOUGH_EPISODES and _sum_to_zero(returns)


def sides_in(returns: Doubles) -> list[int]:
    """Numbers each agent's side. Agents whose returns move together share one, and without rivalry all of them do."""
    first_of_side: list[int] = []
    sides = []
    for agent, own in enumerate(returns.T):
        mates = [side for side, first in enumerate(first_of_side) if _move_together(own, returns[:, first])]
        sides.append(mates[0] if mates else len(first_of_side))
        first_of_side += [] if mates else [agent]
    return sides if _sum_to_zero(returns) or _are_rivals(returns[:, first_of_side]) else [0] * len(sides)


def _sum_to_zero(returns: Doubles) -> bool:
    return bool(returns.any() and (np.abs(returns.sum(axis=1)) <= 1e-4 * np.abs(returns).sum(axis=1)).all())


def _are_rivals(returns: Doubles) -> bool:
    """Says whether one side's gain is another's loss, given each side's returns.

    It is if the returns sum to zero, or if their sum varies less than it would by chance. Two sides are also rivals if
    one always ends above zero and the other below, as when one wins every game.
    """
    if returns.shape[1] < 2:
        return False
    has_loser = (returns.max(axis=1) > 0) & (returns.min(axis=1) < 0)
    if _sum_to_zero(returns) or (returns.shape[1] == 2 and len(returns) >= _ENOUGH_EPISODES and has_loser.all()):
        return True
    share_by_chance = min(0.8, 1 - 2.5 / np.sqrt(len(returns)))
    return bool(returns.sum(axis=1).var() < share_by_chance * returns.var(axis=0).sum() - 1e-9 * np.mean(returns**2))


def _move_together(first: Doubles, second: Doubles) -> bool:
    if len(first) >= _ENOUGH_EPISODES and np.ptp(first) and np.ptp(second):
        return bool(np.corrcoef(first, second)[0, 1] > 0.9)
    return np.array_equal(first, second)
