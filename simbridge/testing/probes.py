"""Each probe lays bare one fault that is silent in a real game. Its docstring gives the right answer."""

from typing import Any

import numpy as np

from simbridge.core.encoder import ObservationEncoder
from simbridge.core.env import Env, Step
from simbridge.core.mappers import ActionMapper, ContinuousActionMapper, DiscreteActionMapper


class _Probe(Env):
    """Where the action does not matter, set `action_mapper` to any that the agent needs."""

    encoder = ObservationEncoder(1)
    action_mapper: ActionMapper = DiscreteActionMapper(2)
    count = 0

    def reset(self) -> Any:
        self.count = 0
        return [0.0]


class TestEnv(_Probe):
    """Counts from 0 to its config, by default 3, and pays 1 a step. Every episode has that length and that return."""

    __test__ = False

    def step(self, action: Any) -> Step:
        self.count += 1
        return Step(
            [self.count], 1.0, self.count == (self.config or 3), info={"action": action}, record={"count": self.count}
        )


class ReusedArrayProbe(TestEnv):
    """The same, but it writes every observation into one array. What an agent stores is still 0→1, 1→2 and 2→3."""

    def __init__(self, config: Any = None, seed: int = 0) -> None:
        super().__init__(config, seed)
        self._array = np.zeros(1, np.float32)

    def reset(self) -> Any:
        self._array[:] = super().reset()
        return self._array

    def step(self, action: Any) -> Step:
        step = super().step(action)
        self._array[:] = step.observation
        return Step(self._array, step.reward, step.terminated)


class TimeLimitProbe(_Probe):
    """[0] pays 0 and leads to [1], which pays 1 until a time-out at step 5. With γ 0.9 they are worth 9 and 10."""

    def step(self, action: Any) -> Step:
        self.count += 1
        return Step([1.0], float(self.count > 1), truncated=self.count == 5)


class BothEndsProbe(_Probe):
    """One step pays 1, and is both terminated and truncated. It is worth 1."""

    def step(self, action: Any) -> Step:
        return Step([0.0], 1.0, terminated=True, truncated=True)


class BanditProbe(_Probe):
    """One step, in which action 1 pays 1 and action 0 pays nothing."""

    def step(self, action: Any) -> Step:
        return Step([0.0], float(action), terminated=True)


class MemoryProbe(_Probe):
    """Shows -1 or 1, and then zeros. After its config's steps, by default 8, the action for that cue pays 1.

    With no memory, the best return is 0.5.
    """

    def reset(self) -> Any:
        self.count, self._cue = 0, int(self.random.integers(2))
        return [2.0 * self._cue - 1]

    def step(self, action: Any) -> Step:
        self.count += 1
        is_last = self.count == (self.config or 8)
        return Step([0.0], float(is_last and action == self._cue), is_last)


class MaskedFutureProbe(_Probe):
    """Starts at [0] or [1]. [0] pays 0 and leads to [1]; there action 1 pays 10 and action 0 pays 1, and it ends.

    Action 1 is masked for those who came from [0], so with γ 0.9 DQN values [0] at 0.9, and not at 9.
    """

    def reset(self) -> Any:
        self.count, self._place = 0, int(self.random.integers(2))
        return [self._place]

    def step(self, action: Any) -> Step:
        was_last, self.count, self._place = self._place == 1, 1, 1
        return Step([1.0], (10.0 if action else 1.0) * was_last, was_last)

    def mask(self) -> Any:
        return [True, self.count == 0]


class FewLegalProbe(_Probe):
    """3 of 210 actions are allowed at each of 4 steps, and any other raises an AssertionError."""

    action_mapper = DiscreteActionMapper(210)

    def reset(self) -> Any:
        self._allowed = self.random.permutation(210) < 3
        return super().reset()

    def step(self, action: Any) -> Step:
        if not self._allowed[action]:
            raise AssertionError(f"The action {action} is masked.")
        self.count, self._allowed = self.count + 1, self.random.permutation(210) < 3
        return Step([self.count], action / 210, self.count == 4)

    def mask(self) -> Any:
        return self._allowed


class ContinuousProbe(_Probe):
    """One action from 2 to 6, which pays -(action - 5)². Any outside raises an AssertionError. The best is 5."""

    action_mapper = ContinuousActionMapper((2, 6))

    def step(self, action: Any) -> Step:
        if not 2 <= action <= 6:
            raise AssertionError(f"The action {action} is out of bounds.")
        return Step([0.0], -((action - 5) ** 2), terminated=True)


class ScaleProbe(_Probe):
    """One number near 1,000. It pays 20,000 for saying whether that is above 1,000, and otherwise 10,000."""

    def reset(self) -> Any:
        self._number = 1000 + self.random.normal()
        return [self._number]

    def step(self, action: Any) -> Step:
        return Step([self._number], 10_000.0 * (1 + ((action > 0.5) == (self._number > 1000))), terminated=True)


class UnevenProbe(_Probe):
    """Half the episodes last 1 step and return 0. The rest time out after 100 and return 1. The mean return is 0.5."""

    def reset(self) -> Any:
        self._is_long = self.random.random() < 0.5
        return super().reset()

    def step(self, action: Any) -> Step:
        self.count += 1
        return Step([0.0], float(self.count == 100), not self._is_long, self.count == 100)
