"""Judges from a brain's episodes whether it plays better greedily or by sampling its actions."""

import math

import numpy as np

from simbridge.core.arrays import Doubles
from simbridge.runtime.evaluation import EpisodeResults

_CLEAR, _BEYOND_DOUBT = 1.5, 2.5  # standard errors
_WORTH_BEING_PREDICTABLE, _BADLY = 0.25, 0.5  # standard deviations of an episode's return
_OPPOSED = -0.2  # the correlation of two brains' returns
_FEWEST_OF_AN_OPENING, _FEWEST_FOR_CERTAINTY = 4, 8


def sampling_scores_more(greedy: EpisodeResults, sampled: EpisodeResults) -> bool:
    """Says whether sampling did clearly better on the same seeds, as it does where greedy play gets stuck in a loop."""
    return _is_clear(-_gains(greedy, sampled))


def meets_rivals(sampled: EpisodeResults) -> bool:
    """Says whether a brain has other sides, or whether the other brains tend to gain when it loses."""
    own, others = (returns - returns.mean() for returns in (sampled.returns, sampled.others_returns))
    return sampled.port.side_count > 1 or bool((own * others).mean() < _OPPOSED * own.std() * others.std())


def greedy_is_beaten(greedy: EpisodeResults, sampled: EpisodeResults) -> bool:
    """Says whether greedy play lost to its own sampled self beyond doubt, which shows that the game calls for a mix."""
    return _is_clear(-_gains(greedy, sampled), _BEYOND_DOUBT) and len(greedy.returns) >= _FEWEST_FOR_CERTAINTY


def greedy_is_safe(greedy: EpisodeResults, sampled: EpisodeResults) -> bool:
    """Says whether a brain that has rivals can afford to be predictable. Both ways of acting met its sampled self.

    Where a game calls for a mixed strategy, the mixed actions are all about as good, so picking the favourite gains
    little and lets a rival exploit it. Where the mixing is only left over from exploring, the favourite gains a lot.
    """
    rotations = np.intersect1d(greedy.rotations, sampled.rotations).tolist()
    if any(_an_opening_punishes(greedy, sampled, rotation) for rotation in rotations):
        return False
    is_unbeaten = all(_never_does_badly(greedy, sampled, rotation) for rotation in rotations)
    gains = _gains(greedy, sampled)
    return is_unbeaten or (_is_clear(gains) and gains.mean() > _WORTH_BEING_PREDICTABLE * sampled.returns.std())


def _gains(greedy: EpisodeResults, sampled: EpisodeResults) -> Doubles:
    count = min(len(greedy.returns), len(sampled.returns))
    return greedy.returns[:count] - sampled.returns[:count]


def _is_clear(gains: Doubles, errors: float = _CLEAR) -> bool:
    error = gains.std(ddof=1) / math.sqrt(len(gains)) if len(gains) > 1 else 0.0
    return bool(gains.mean() > errors * error)


def _never_does_badly(greedy: EpisodeResults, sampled: EpisodeResults, rotation: int) -> bool:
    usual = sampled.returns[sampled.rotations == rotation]
    return bool(greedy.returns[greedy.rotations == rotation].min() >= usual.mean() - _BADLY * usual.std())


def _an_opening_punishes(greedy: EpisodeResults, sampled: EpisodeResults, rotation: int) -> bool:
    """Says whether some first move of the rival leaves greedy play worse off than any leaves sampled play."""
    deviation = max(greedy.returns.std(), sampled.returns.std())
    worst = min((returns.mean() for returns in _by_opening(sampled, rotation)), default=-math.inf)
    return any(
        returns.mean() + _BEYOND_DOUBT * deviation / math.sqrt(len(returns)) < worst
        for returns in _by_opening(greedy, rotation)
    )


def _by_opening(results: EpisodeResults, rotation: int) -> list[Doubles]:
    chosen = results.rotations == rotation
    openings, returns = results.openings[chosen], results.returns[chosen]
    groups = (returns[openings == opening] for opening in np.unique(openings))
    return [group for group in groups if len(group) >= _FEWEST_OF_AN_OPENING]
