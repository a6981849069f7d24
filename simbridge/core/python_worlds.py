"""Makes a batch of worlds that are stepped one by one in ordinary Python, and fill its ports slot by slot."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from numpy.typing import ArrayLike

from simbridge.core import decisions
from simbridge.core.env import Env, Step
from simbridge.core.errors import UsageError
from simbridge.core.port import BrainPort
from simbridge.core.protocols import BatchedEnv
from simbridge.core.python_batch import PythonBatch, write_mask
from simbridge.core.validation import EnvError, MismatchError, as_flag, as_reward, describe

AGENT = "agent"
"""The name of the brain in an environment that has only one."""

AnyEnv = BatchedEnv | Env | Sequence[Env]


def _cell_in_port(name: str) -> property:
    """Returns an attribute that, when it is set, writes the slot's row of the port's array of that name."""

    def write(slot: "Slot", value: Any) -> None:
        getattr(slot.port, name)[slot.row] = value

    return property(fset=write)


class Slot:
    """Lets a Python world ask one agent for decisions. The world adds the agent's rewards to `earned`."""

    closed, rewards, terminated, truncated = map(_cell_in_port, ("closed", "rewards", "terminated", "truncated"))

    def __init__(self, port: BrainPort, row: int) -> None:
        self.port, self.row = port, row
        self.open = False
        self.earned = 0.0

    def action(self) -> Any:
        """Returns the action that was decided, in the form that the world takes."""
        return self.port.action_mapper.decode(self.port.actions[self.row].copy())

    def ask(self, observation: Any, mask: ArrayLike | None = None) -> None:
        """Asks for a decision on this observation before the next step."""
        decisions.settle(self, False, False)
        self._write(self.port.observations, self.port.masks, observation, mask)
        self.port.deciding[self.row] = True

    def end(self, observation: Any, terminated: bool, *, mask: ArrayLike | None = None) -> None:
        """Ends the slot's life. The last observation may be None if the life is terminated, and not truncated."""
        if observation is not None:
            self._write(self.port.final_observations, self.port.final_masks, observation, mask)
        decisions.settle(self, terminated, not terminated)

    def _write(self, observations: Any, masks: Any, observation: Any, mask: ArrayLike | None) -> None:
        encoder = self.port.encoder
        encoder.encode_into(observation, observations[self.row])
        mask = encoder.mask_in(observation) if mask is None else mask
        if masks is not None or mask is not None:
            write_mask(self.port, masks, self.row, mask)


SlotsByBrain = Mapping[str, Sequence[Slot]]


class PythonWorld(Protocol):
    """One world in ordinary Python, which reads its actions from its slots and reports to them."""

    def reset(self, slots: SlotsByBrain, seed: int | None) -> None:
        """Starts an episode, and asks those who decide first."""

    def step(self, slots: SlotsByBrain) -> Mapping[str, float] | None:
        """Advances one tick. If that ends the episode, it ends every life and returns the game's metrics."""


class PythonWorlds(PythonBatch):
    """Steps its worlds one after another, and starts a new episode in each one that ends."""

    def __init__(self, worlds: Sequence[PythonWorld], brains: Mapping[str, BrainPort], first: int = 0) -> None:
        super().__init__(brains, len(worlds), first)
        self.worlds = worlds
        self.slots = [
            {
                name: [Slot(port, world * port.per_world + k) for k in range(port.per_world)]
                for name, port in brains.items()
            }
            for world in range(len(worlds))
        ]

    def reset(self, seed: int | None = None) -> None:
        self._clear()
        with self._random.seeded(seed) as numbers:
            for number in numbers:
                _start(self.worlds[number], self.slots[number], None if seed is None else seed + self._first + number)

    def _step(self) -> None:
        self._clear()
        with self._random as numbers:
            for number in numbers:
                world, slots = self.worlds[number], self.slots[number]
                if (metrics := world.step(slots)) is not None:
                    self.ended[number] = True
                    self._record(number, metrics)
                    _start(world, slots, None)

    def _clear(self) -> None:
        self.ended.fill(False)
        for port in self.brains.values():
            port.clear()


def _start(world: PythonWorld, slots: SlotsByBrain, seed: int | None) -> None:
    for own in slots.values():
        for slot in own:
            slot.open, slot.earned = False, 0.0
    world.reset(slots, seed)


class _EnvWorld:
    """Presents an `Env` as a world with one slot."""

    def __init__(self, env: Env) -> None:
        self._env = env

    def reset(self, slots: SlotsByBrain, seed: int | None) -> None:
        observation = self._env.reset() if seed is None else self._env.reset_with_index(seed)
        self.begin(slots, observation)

    def begin(self, slots: SlotsByBrain, observation: Any) -> None:
        try:
            slots[AGENT][0].ask(observation, self._env.mask())
        except MismatchError as error:
            raise error.from_method(f"{type(self._env).__name__}.reset") from None

    def step(self, slots: SlotsByBrain) -> Mapping[str, float] | None:
        (slot,) = slots[AGENT]
        step = self._env.step(slot.action())
        if not isinstance(step, Step):
            raise EnvError(f"{type(self._env).__name__}.step returned {describe(step)}. Expected a simbridge.Step.")
        try:
            slot.earned += as_reward(step.reward)
            terminated = as_flag(step.terminated, "terminated")
            if terminated or as_flag(step.truncated, "truncated"):
                slot.end(step.observation, terminated, mask=None if terminated else self._env.mask())
                return step.record
            slot.ask(step.observation, self._env.mask())
        except MismatchError as error:
            raise error.from_method(f"{type(self._env).__name__}.step") from None
        return None


def batched(env: AnyEnv, first: int = 0) -> BatchedEnv:
    """Returns a batch as it is, or resets one `Env` or several and makes a batch of them.

    A seed that is later given to the batch's `reset` is the first one's index for `reset_with_index`.
    """
    if isinstance(env, BatchedEnv):
        return env
    envs = list(env) if isinstance(env, Sequence) else [env]
    if not envs or not all(isinstance(one, Env) for one in envs):
        raise UsageError(
            f"Expected Worlds, an Env or a list of them, not {env!r}. simbridge.make_env takes other kinds."
        )
    return batch_of_envs(envs, first)


def batch_of_envs(envs: Sequence[Env], first: int = 0) -> PythonWorlds:
    """Resets the environments, and makes a batch of them."""
    starts, worlds = [one.reset() for one in envs], list(map(_EnvWorld, envs))
    port = BrainPort(envs[0].encoder, envs[0].action_mapper, len(envs), masked=envs[0].mask() is not None)
    batch = PythonWorlds(worlds, {AGENT: port}, first)
    for world, start, slots in zip(worlds, starts, batch.slots, strict=True):
        world.begin(slots, start)
    return batch
