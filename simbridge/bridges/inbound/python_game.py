"""Gives learning NPCs to a game made of ordinary classes."""

import inspect
import os
import random
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from simbridge.bridges.inbound.pictures import NoPictureError, drawing_with
from simbridge.core.encoder import ObservationEncoder
from simbridge.core.errors import GameError, UsageError
from simbridge.core.mappers import ActionMapper, Choices, DiscreteActionMapper
from simbridge.core.port import BrainPort
from simbridge.core.python_worlds import PythonWorlds, Slot, SlotsByBrain
from simbridge.core.validation import MismatchError, as_reward

if TYPE_CHECKING:
    from simbridge.bridges.inbound.live import LiveBrain

NPC = "npc"


@dataclass(frozen=True, kw_only=True)
class PythonGame:
    """Describes an existing Python game, so that its NPCs can be trained without rewriting it.

    All the NPCs share one brain, which is called `npc`. They may come and go: one is alive while `npcs` lists it. Pass
    the description to `simbridge.train` as the game, and then use `live` in the game's own loop.

    Example:
        ```python
        def see(game, guard) -> tuple[float, float]:
            return game.player.x - guard.x, game.player.y - guard.y


        guards = PythonGame(
            make=Castle,
            step=Castle.update,
            end=lambda game: game.is_over,
            npcs=lambda game: game.guards,
            observe=see,
            actions=["left", "right", "up", "down"],
            act=lambda game, guard, way: guard.walk(way),
            reward=lambda game, guard: float(guard.touches(game.player)),
        )
        run = simbridge.train(guards)
        ```
    """

    make: Callable[..., Any]
    """Makes a new game. It gets the `game.*` settings and, if it has such a parameter, a `seed`."""
    step: Callable[[Any], object]
    """Advances a game one frame, without drawing or waiting."""
    npcs: Callable[[Any], Iterable[Any]]
    """Lists the NPCs that are alive in a game."""
    observe: Callable[[Any, Any], Any]
    """Returns the numbers that an NPC sees, given the game and the NPC.

    Its return annotation says how many there are, unless `observation_size` does.
    """
    actions: Choices | Mapping[str, Choices] | ActionMapper
    """What an NPC can do: choices as `DiscreteActionMapper` takes them, or any action mapper."""
    act: Callable[[Any, Any, Any], object]
    """Applies an action, given the game, the NPC and its action. It is called before every frame."""
    reward: Callable[[Any, Any], float]
    """Returns what an NPC earned in the frame just stepped. An NPC that the frame removed is asked too."""
    end: Callable[[Any], bool]
    """Says whether a game is over."""
    observation_size: int = 0
    """How many numbers `observe` returns. With 0, its annotation says."""
    capacity: int = 16
    """The most NPCs that are alive at once."""
    period: int = 1
    """The number of frames from one decision to the next."""
    time_limit: int = 3600
    """The number of frames after which training breaks off a game."""
    draw: Callable[[Any, Any], object] | None = None
    """Draws a game on a surface of `window_size`, for `watch`."""
    window_size: tuple[int, int] = (800, 600)
    """The width and height of the surface that `draw` gets, in pixels."""
    frame_rate: float = 60
    """The frames a second at which `watch` shows the game."""
    title: str = "game"
    """The game's name, for windows and run folders."""
    training: Mapping[str, Any] = field(default_factory=dict)
    """Training settings that suit this game, which replace the defaults."""

    def __post_init__(self) -> None:
        if min(self.capacity, self.period, self.time_limit) < 1:
            raise UsageError("A PythonGame's capacity, period and time_limit must be 1 or more.")

    def live(
        self, run: str | os.PathLike[str] | None = None, *, learn: bool = False, seed: int = 0, algo: Any = None
    ) -> "LiveBrain":
        """Returns a brain for the game's own loop. Call its `drive(game)` just before each step of the game.

        Args:
            run: The run whose brain to start from. Without one, the brain is untrained.
            learn: Whether it goes on learning from that play. Its `save(folder)` then writes a new run.
            seed: The seed of its random choices.
            algo: The algorithm, as `simbridge.train` takes it. A run's own is named again to trust its file.
        """
        from simbridge.bridges.inbound.live import LiveBrain  # a game that is only declared loads no learner

        return LiveBrain(_LiveNpcs(self), run, learn, seed, algo)

    def port(self, num_envs: int) -> BrainPort:
        """Makes the arrays through which the NPCs of this many games meet their brain."""
        encoder = ObservationEncoder(self.observation_size or ObservationEncoder.from_function(self.observe).spec)
        mapper: Any = self.actions if hasattr(self.actions, "decode") else DiscreteActionMapper(self.actions)
        return BrainPort(encoder, mapper, num_envs, sides=(0,) * self.capacity, steady=False)


class NpcRoster:
    """Keeps track of one game's NPCs, and gives each a slot for as long as it lives."""

    def __init__(self, rules: PythonGame, game: Any, slots: Iterable[Slot]) -> None:
        self._rules, self.game, self._free = rules, game, list(slots)[::-1]
        self._living: dict[int, tuple[Any, Slot]] = {}  # holding an NPC keeps its id from being used again
        self._actions: list[tuple[Any, Any]] | None = None
        self.frames = 0

    def request_decisions(self) -> None:
        """Gives each new NPC a slot, and asks every NPC for a decision."""
        for npc in self._rules.npcs(self.game):
            if id(npc) not in self._living:
                if not self._free:
                    raise GameError(f"More than {self._rules.capacity} NPCs are alive at once. Raise the capacity.")
                self._living[id(npc)] = npc, self._free.pop()
            self._living[id(npc)][1].ask(self._rules.observe(self.game, npc))
        self._actions = None

    def apply_actions(self) -> None:
        """Applies each living NPC's latest action to the game. Call it before every frame."""
        if self._actions is None:
            self._actions = [(npc, slot.action()) for npc, slot in self._living.values()]
        for npc, action in self._actions:
            if id(npc) in self._living:
                self._rules.act(self.game, npc, action)

    def collect_rewards(self) -> None:
        """Collects the rewards of the frame just stepped, and ends the lives of the NPCs that have gone."""
        self.frames += 1
        alive = set(map(id, self._rules.npcs(self.game)))
        for key, (npc, slot) in list(self._living.items()):
            try:
                slot.earned += as_reward(self._rules.reward(self.game, npc))
            except MismatchError as error:
                raise error.from_method("A PythonGame's `reward`") from None
            if key not in alive:
                slot.end(None, terminated=True)
                self._free.append(self._living.pop(key)[1])

    def end_lives(self, terminated: bool) -> None:
        """Ends every NPC's life, as terminated if the game is over and otherwise as truncated."""
        for npc, slot in self._living.values():
            slot.end(None if terminated else self._rules.observe(self.game, npc), terminated)
            self._free.append(slot)
        self._living.clear()


class _LiveNpcs:
    """Follows the NPCs of a game that runs its own loop, from one game object to the next, for a `LiveBrain`."""

    def __init__(self, rules: PythonGame) -> None:
        self._rules, self.title, self.brain, self.port = rules, rules.title, NPC, rules.port(1)
        self._slots = [Slot(self.port, row) for row in range(rules.capacity)]
        self._roster: NpcRoster | None = None

    def drive(self, game: Any, decide: Callable[[], None]) -> None:
        roster, is_over = self._roster, self._rules.end(game)
        if roster:
            roster.collect_rewards()
            if is_over or roster.game is not game:
                roster.end_lives(bool(self._rules.end(roster.game)))
                decide()
                roster = self._roster = None
        if not is_over:
            roster = self._roster = roster or NpcRoster(self._rules, game, self._slots)
            if roster.frames % self._rules.period == 0:
                roster.request_decisions()
                decide()
            roster.apply_actions()


class PythonGameBatch(PythonWorlds):
    """Steps copies of a `PythonGame`. A tick is a whole decision period, or one frame if it is to be watched."""

    def __init__(self, rules: PythonGame, count: int, first: int, settings: Mapping[str, Any], drawing: bool) -> None:
        self._games = [_World(rules, settings, 1 if drawing else rules.period) for _ in range(count)]
        super().__init__(self._games, {NPC: rules.port(count)}, first)
        self.rules, self.time_limit, self.tick_rate = rules, rules.time_limit, rules.frame_rate
        self.window_size = rules.window_size

    def paint(self, world: int, surface: Any) -> None:
        """Draws one world on a surface, with the game's own `draw`."""
        if self.rules.draw is None:
            raise NoPictureError(f"{self.rules.title} draws nothing. Give its PythonGame a `draw` function.")
        with drawing_with(f"{self.rules.title}'s `draw`"):
            self.rules.draw(self._games[world].roster.game, surface)


class _World:
    """Steps one copy of a `PythonGame`, and makes a new game object for each episode."""

    def __init__(self, rules: PythonGame, settings: Mapping[str, Any], frames_a_step: int) -> None:
        self._rules, self._settings, self._frames_a_step = rules, settings, frames_a_step
        self._takes_seed = "seed" in inspect.signature(rules.make).parameters
        self._seeds = random.Random()

    def reset(self, slots: SlotsByBrain, seed: int | None) -> None:
        if seed is not None:
            self._seeds.seed(seed)
        seeded = {"seed": self._seeds.getrandbits(31)} if self._takes_seed else {}
        self.roster = NpcRoster(self._rules, self._rules.make(**self._settings, **seeded), slots[NPC])
        self.roster.request_decisions()

    def step(self, slots: SlotsByBrain) -> Mapping[str, float] | None:
        rules, roster = self._rules, self.roster
        for _ in range(self._frames_a_step):
            roster.apply_actions()
            rules.step(roster.game)
            roster.collect_rewards()
            if (is_over := bool(rules.end(roster.game))) or roster.frames >= rules.time_limit:
                roster.end_lives(is_over)
                return {}
        if roster.frames % rules.period == 0:
            roster.request_decisions()
        return None
