"""Worlds that are stepped one by one in ordinary Python, and write into a batch's ports through seats."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from numpy.typing import ArrayLike

from simbridge.core.env import Env, Step
from simbridge.core.errors import UsageError
from simbridge.core.port import BrainPort
from simbridge.core.protocols import BatchedEnv
from simbridge.core.python_batch import PythonBatch, write_mask
from simbridge.core.validation import EnvError, MismatchError, as_flag, as_reward, describe

AGENT = "agent"
"""The name of the brain in an environment that has only one."""


class Seat:
    """One slot. Its open decision collects rewards until its next decision or its end."""

    def __init__(self, port: BrainPort, row: int) -> None:
        self.port, self.row = port, row
        self.is_open = False
        self.earned = 0.0

    def action(self) -> Any:
        return self.port.action_mapper.decode(self.port.actions[self.row].copy())

    def ask(self, observation: Any, mask: ArrayLike | None = None) -> None:
        """For a decision before the next step."""
        port, row = self.port, self.row
        if self.is_open:
            self._close()
        self._write(port.observations, port.masks, observation, mask)
        port.deciding[row] = self.is_open = True

    def end(self, observation: Any, terminated: bool, *, mask: ArrayLike | None = None) -> None:
        """The observation may be None if the life is terminated."""
        port, row = self.port, self.row
        if observation is not None:
            self._write(port.final_observations, port.final_masks, observation, mask)
        self._close()
        port.terminated[row], port.truncated[row], self.is_open = terminated, not terminated, False

    def _close(self) -> None:
        self.port.closed[self.row], self.port.rewards[self.row], self.earned = self.is_open, self.earned, 0.0

    def _write(self, observations: Any, masks: Any, observation: Any, mask: ArrayLike | None) -> None:
        encoder = self.port.encoder
        encoder.encode_into(observation, observations[self.row])
        mask = encoder.mask_in(observation) if mask is None else mask
        if masks is not None or mask is not None:
            write_mask(self.port, masks, self.row, mask)


Seats = Mapping[str, Sequence[Seat]]


class SeatedWorld(Protocol):
    def reset(self, seats: Seats, seed: int | None) -> None:
        """Starts an episode, and asks those who decide first."""

    def step(self, seats: Seats) -> Mapping[str, float] | None:
        """If the episode has ended, it ends every life, and returns the game's metrics."""


class SeatedBatch(PythonBatch):
    def __init__(self, worlds: Sequence[SeatedWorld], brains: Mapping[str, BrainPort], first: int = 0) -> None:
        super().__init__(brains, len(worlds), first)
        self.worlds = worlds
        self.seats = [
            {
                name: [Seat(port, world * port.per_world + k) for k in range(port.per_world)]
                for name, port in brains.items()
            }
            for world in range(len(worlds))
        ]

    def reset(self, seed: int | None = None) -> None:
        self._clear()
        with self._random.seeded(seed) as numbers:
            for number in numbers:
                _start(self.worlds[number], self.seats[number], None if seed is None else seed + self._first + number)

    def _step(self) -> None:
        self._clear()
        with self._random as numbers:
            for number in numbers:
                world, seats = self.worlds[number], self.seats[number]
                if (metrics := world.step(seats)) is not None:
                    self.ended[number] = True
                    self._record(number, metrics)
                    _start(world, seats, None)

    def _clear(self) -> None:
        self.ended.fill(False)
        for port in self.brains.values():
            port.clear()


def _start(world: SeatedWorld, seats: Seats, seed: int | None) -> None:
    for own in seats.values():
        for seat in own:
            seat.is_open, seat.earned = False, 0.0
    world.reset(seats, seed)


class _EnvWorld:
    def __init__(self, env: Env) -> None:
        self._env = env

    def reset(self, seats: Seats, seed: int | None) -> None:
        observation = self._env.reset() if seed is None else self._env.reset_with_index(seed)
        self.begin(seats, observation)

    def begin(self, seats: Seats, observation: Any) -> None:
        try:
            seats[AGENT][0].ask(observation, self._env.mask())
        except MismatchError as error:
            raise error.from_method(f"{type(self._env).__name__}.reset") from None

    def step(self, seats: Seats) -> Mapping[str, float] | None:
        (seat,) = seats[AGENT]
        step = self._env.step(seat.action())
        if not isinstance(step, Step):
            raise EnvError(f"{type(self._env).__name__}.step returned {describe(step)}. Expected a simbridge.Step.")
        try:
            seat.earned += as_reward(step.reward)
            terminated = as_flag(step.terminated, "terminated")
            if terminated or as_flag(step.truncated, "truncated"):
                seat.end(step.observation, terminated, mask=None if terminated else self._env.mask())
                return step.record
            seat.ask(step.observation, self._env.mask())
        except MismatchError as error:
            raise error.from_method(f"{type(self._env).__name__}.step") from None
        return None


def batched(env: BatchedEnv | Env | Sequence[Env], first: int = 0) -> BatchedEnv:
    """One `Env` is a batch of one. Envs are reset, and a seed then given to `reset` is the first one's index."""
    if isinstance(env, BatchedEnv):
        return env
    envs = list(env) if isinstance(env, Sequence) else [env]
    if not envs or not all(isinstance(one, Env) for one in envs):
        raise UsageError(
            f"Expected Worlds, an Env or a list of them, not {env!r}. simbridge.make_env takes other kinds."
        )
    return batch_of_envs(envs, first)


def batch_of_envs(envs: Sequence[Env], first: int = 0) -> SeatedBatch:
    """Resets the environments, and makes a batch of them."""
    starts, worlds = [one.reset() for one in envs], list(map(_EnvWorld, envs))
    port = BrainPort(envs[0].encoder, envs[0].action_mapper, len(envs), masked=envs[0].mask() is not None)
    batch = SeatedBatch(worlds, {AGENT: port}, first)
    for world, start, seats in zip(worlds, starts, batch.seats, strict=True):
        world.begin(seats, start)
    return batch
