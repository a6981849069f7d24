"""Provides probes: tiny environments that each expose one fault of a learner which a real game would hide.

Each one's docstring gives the right answer. A state's *value* is the discounted return that follows it.
"""

from typing import Any

import numpy as np

from simbridge.core.encoder import ObservationEncoder
from simbridge.core.env import Env, Step
from simbridge.core.mappers import ActionMapper, ContinuousActionMapper, DiscreteActionMapper


class _Probe(Env):
    """Has one number to observe and two choices. Where the action does not matter, set any `action_mapper`."""

    encoder = ObservationEncoder(1)
    action_mapper: ActionMapper = DiscreteActionMapper(2)
    count = 0

    def reset(self) -> Any:
        """Starts an episode, and returns its first observation."""
        self.count = 0
        return [0.0]


class TestEnv(_Probe):
    """Counts from 0 to its `config`, by default 3, and pays 1 for each step.

    Every episode has that length and that return. The observation is the count.
    """

    __test__ = False

    def step(self, action: Any) -> Step:
        """Counts one further. `info` holds the action, and `record` the count."""
        self.count += 1
        return Step(
            [self.count], 1.0, self.count == (self.config or 3), info={"action": action}, record={"count": self.count}
        )


class ReusedArrayProbe(TestEnv):
    """Checks that an agent copies what it stores. It is a `TestEnv` that writes every observation into one array.

    The stored steps must still go from 0 to 1, from 1 to 2, and from 2 to 3.
    """

    def __init__(self, config: Any = None, seed: int = 0) -> None:
        super().__init__(config, seed)
        self._array = np.zeros(1, np.float32)

    def reset(self) -> Any:
        """Starts an episode, and returns the one array."""
        self._array[:] = super().reset()
        return self._array

    def step(self, action: Any) -> Step:
        """Counts one further, in the one array."""
        step = super().step(action)
        self._array[:] = step.observation
        return Step(self._array, step.reward, step.terminated)


class TimeLimitProbe(_Probe):
    """Checks that a truncated episode bootstraps from its final observation.

    The observation [0] pays 0 and leads to [1], which pays 1 a step until the episode is truncated at step 5. With a
    `gamma` of 0.9, their values are 9 and 10.
    """

    def step(self, action: Any) -> Step:
        """Moves to [1], and pays 1 unless this is the first step."""
        self.count += 1
        return Step([1.0], float(self.count > 1), truncated=self.count == 5)


class BothEndsProbe(_Probe):
    """Checks that a step which is both terminated and truncated does not bootstrap. Its value is its reward, 1."""

    def step(self, action: Any) -> Step:
        """Pays 1, and ends the episode in both ways."""
        return Step([0.0], 1.0, terminated=True, truncated=True)


class BanditProbe(_Probe):
    """Checks that an agent learns at all. An episode is one step, in which action 1 pays 1 and action 0 nothing."""

    def step(self, action: Any) -> Step:
        """Pays the action's number, and ends the episode."""
        return Step([0.0], float(action), terminated=True)


class MemoryProbe(_Probe):
    """Checks that a recurrent network remembers. It shows a cue of -1 or 1, and then only zeros.

    At the last of its `config` steps, by default 8, action 0 pays 1 if the cue was -1, and action 1 does if it was 1.
    The best mean return is 1 with a memory, and 0.5 without.
    """

    def reset(self) -> Any:
        """Draws a cue, and shows it."""
        self.count, self._cue = 0, int(self.random.integers(2))
        return [2.0 * self._cue - 1]

    def step(self, action: Any) -> Step:
        """Shows a zero. The last step pays 1 if the action matches the cue."""
        self.count += 1
        is_last = self.count == (self.config or 8)
        return Step([0.0], float(is_last and action == self._cue), is_last)


class MaskedFutureProbe(_Probe):
    """Checks that a bootstrap leaves out the actions that are masked in the next observation.

    An episode starts at [0] or [1]. [0] pays 0 and leads to [1]. There action 1 pays 10, action 0 pays 1, and the
    episode ends. Action 1 is masked for those who came from [0], so with a `gamma` of 0.9 DQN values [0] at 0.9, and
    not at 9.
    """

    def reset(self) -> Any:
        """Starts at [0] or [1], at random."""
        self.count, self._place = 0, int(self.random.integers(2))
        return [self._place]

    def step(self, action: Any) -> Step:
        """Moves from [0] to [1], or pays at [1] and ends the episode."""
        was_last, self.count, self._place = self._place == 1, 1, 1
        return Step([1.0], (10.0 if action else 1.0) * was_last, was_last)

    def mask(self) -> Any:
        """Allows action 1 only in an episode's first step."""
        return [True, self.count == 0]


class FewLegalProbe(_Probe):
    """Checks that an agent never takes a masked action. At each of 4 steps, only 3 of 210 actions are allowed."""

    action_mapper = DiscreteActionMapper(210)

    def reset(self) -> Any:
        """Starts an episode, and draws the allowed actions."""
        self._allowed = self.random.permutation(210) < 3
        return super().reset()

    def step(self, action: Any) -> Step:
        """Pays more for a higher action, and draws the next allowed ones. A masked one raises an AssertionError."""
        if not self._allowed[action]:
            raise AssertionError(f"The action {action} is masked.")
        self.count, self._allowed = self.count + 1, self.random.permutation(210) < 3
        return Step([self.count], action / 210, self.count == 4)

    def mask(self) -> Any:
        """Returns the flags of the allowed actions."""
        return self._allowed


class ContinuousProbe(_Probe):
    """Checks that continuous actions are scaled to their range. The range is 2 to 6, and the best action is 5."""

    action_mapper = ContinuousActionMapper((2, 6))

    def step(self, action: Any) -> Step:
        """Pays -(action - 5)², and ends the episode. An action outside the range raises an AssertionError."""
        if not 2 <= action <= 6:
            raise AssertionError(f"The action {action} is out of bounds.")
        return Step([0.0], -((action - 5) ** 2), terminated=True)


class ScaleProbe(_Probe):
    """Checks that an agent copes with observations and rewards that are far from 0.

    It shows one number near 1,000. The right action is 1 if that is above 1,000, and otherwise 0.
    """

    def reset(self) -> Any:
        """Draws the number, and shows it."""
        self._number = 1000 + self.random.normal()
        return [self._number]

    def step(self, action: Any) -> Step:
        """Pays 20,000 for the right action and 10,000 for the wrong one, and ends the episode."""
        return Step([self._number], 10_000.0 * (1 + ((action > 0.5) == (self._number > 1000))), terminated=True)


class UnevenProbe(_Probe):
    """Checks that an evaluation does not favour short episodes. The true mean return is 0.5.

    Half of the episodes last 1 step and return 0. The rest are truncated after 100 steps and return 1.
    """

    def reset(self) -> Any:
        """Starts an episode, and draws whether it is a long one."""
        self._is_long = self.random.random() < 0.5
        return super().reset()

    def step(self, action: Any) -> Step:
        """Ends a short episode at once, and a long one at its 100th step, which pays 1."""
        self.count += 1
        return Step([0.0], float(self.count == 100), not self._is_long, self.count == 100)
