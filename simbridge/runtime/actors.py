"""Provides the player that acts at random."""

import math
from typing import Any

import numpy as np
from numba.np.random.distributions import random_standard_normal
from numba.np.random.generator_core import next_double
from numba.np.random.random_methods import buffered_bounded_lemire_uint32
from numpy.typing import ArrayLike

from simbridge.core.arrays import Doubles, Floats, Indices, shared_arange
from simbridge.core.errors import UsageError
from simbridge.core.experience import Experiences
from simbridge.core.protocols import ActMode
from simbridge.core.seeds import seed_words
from simbridge.core.selection import NO_MASKS, Requests, SlotRows, selected
from simbridge.core.specs import ActionSpec
from simbridge.core.state import State
from simbridge.jit.tasks import Task, TaskKernel

_NO_OBSERVATIONS = np.zeros((0, 0), np.float32)


class RandomActor:
    """Plays uniformly at random among the legal choices and in each range. In an endless range it draws normally.

    Args:
        spec: the brain's actions, which are `port.action_mapper.spec`.
        seed: picks the random stream.

    Example:
        ```python
        env = simbridge.make_env("cartpole", 8)
        steps = simbridge.AgentEnvLoop(env, simbridge.RandomActor(env.port().action_mapper.spec)).run_steps(100)
        ```
    """

    def __init__(self, spec: ActionSpec, seed: int = 0) -> None:
        self._spec = spec
        self._choice_counts = np.array([len(branch.labels) for branch in spec.branches], np.int64)
        self._bounds = np.array([(span.low, span.high) for span in spec.ranges], np.float64).reshape(-1, 2)
        self._random = np.random.PCG64(0)
        self.reseed(seed)

    def reseed(self, seed: int) -> None:
        """Starts the random stream again, from this seed."""
        self._random.state = np.random.PCG64(seed_words(seed, "random actor", 4)).state  # in place, for the tasks

    def act_batch(
        self, observations: ArrayLike, mode: ActMode, *, slots: ArrayLike | None = None, masks: ArrayLike | None = None
    ) -> Floats:
        """Returns a random encoded action for each row of `observations`, within that row of `masks`."""
        count = len(np.asarray(observations))
        actions = np.empty((count, self._spec.width), np.float32)
        allowed = NO_MASKS if masks is None else np.ascontiguousarray(masks, np.bool_)
        (task,) = self.act_tasks(
            Requests(SlotRows.of_slots(shared_arange(count)), _NO_OBSERVATIONS, allowed, actions), mode
        )
        task()
        return actions

    def act_tasks(self, requests: Requests, mode: ActMode) -> list[Task]:
        """Returns the task that writes random actions for the requested slots."""
        (rows, width), masks, spec = requests.actions.shape, requests.masks, self._spec
        if width != spec.width:
            raise UsageError(f"The random player's actions have {spec.width} number(s), and the game's have {width}.")
        if spec.branches and masks is not NO_MASKS and masks.shape != (rows, spec.choices):
            raise UsageError(f"Expected masks of shape {(rows, spec.choices)}, but got {masks.shape}.")
        requests = requests._replace(masks=masks if spec.branches else NO_MASKS)
        return [_draw_actions.task(lambda: (self._random, self._choice_counts, self._bounds, requests))]

    def observe_tasks(self, selection: SlotRows, experiences: Experiences) -> list[Task]:
        """Returns no tasks, since random play learns nothing."""
        return []

    def state(self) -> State:
        """Returns the position of the random stream."""
        return dict(self._random.state)

    def restore(self, state: State) -> None:
        """Puts the random stream back to where `state` found it."""
        self._random.state = state  # type: ignore[assignment]


def random_below(random: Any, count: int) -> int:
    """Draws what `Generator.integers(count)` would from a NumPy bit generator. Only compiled code calls this."""
    return np.int64(buffered_bounded_lemire_uint32(random, count - 1)) if count > 1 else 0  # type: ignore[return-value]


@TaskKernel
def _draw_actions(random: Any, choice_counts: Indices, bounds: Doubles, requests: Requests) -> int:
    _, rows = selected(requests.selection)
    masks, actions, first_choice = requests.masks, requests.actions, 0
    for column, count in enumerate(choice_counts):
        for row in rows:
            if masks.shape[1] == 0:
                actions[row, column] = random_below(random, count)
                continue
            highest = -1.0
            for choice in range(count):  # every choice draws a lot, and a legal one's is raised by 1
                lot = masks[row, first_choice + choice] + next_double(random)
                if lot > highest:
                    highest, actions[row, column] = lot, choice
        first_choice += count
    for number in range(len(bounds)):
        low, high, column = bounds[number, 0], bounds[number, 1], len(choice_counts) + number
        for row in rows:
            if high - low < math.inf:
                actions[row, column] = low + (high - low) * next_double(random)
            else:
                actions[row, column] = min(max(random_standard_normal(random), low), high)
    return 0
