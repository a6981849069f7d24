"""PettingZoo's environments, parallel and turn-based, as a `BatchedEnv`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from simbridge.bridges import spaces
from simbridge.core.errors import UsageError
from simbridge.core.forms import MASK_KEY, flat_mask
from simbridge.core.port import BrainPort
from simbridge.core.seats import Seat, SeatedBatch, Seats
from simbridge.core.seeds import IMPORTED_SEEDS

Places = Mapping[Any, tuple[str, int]]
"""Each agent's brain and seat."""


class PettingZooBatch(SeatedBatch):
    """Agents that have the same spaces, and the same name but for a number, share a brain.

    In a game of turns each is a side of its own, and wins if its last reward is above 0.
    """

    def __init__(self, envs: Sequence[Any], first: int = 0) -> None:
        self._envs, env = envs, envs[0]
        if not getattr(env, "possible_agents", None):
            raise UsageError("The environment has no possible_agents, and simbridge must know them before it starts.")
        in_turns = hasattr(env, "agent_iter")
        has_sides = in_turns and not env.metadata.get("is_parallelizable")
        groups = _groups(env)
        started = env.reset(seed=0)
        infos = env.infos if in_turns else started[1]
        ports = {}
        for name, agents in groups.items():
            encoder, mapper = (
                spaces.encoder_of(env.observation_space(agents[0])),
                spaces.mapper_of(env.action_space(agents[0])),
            )
            has_masks = (encoder.spec.form and encoder.spec.form.has_mask) or any(
                MASK_KEY in infos.get(a, ()) for a in agents
            )
            sides = tuple(range(len(agents))) if has_sides else (0,) * len(agents)
            ports[name] = BrainPort(
                encoder, mapper, len(envs), sides=sides, masked=bool(has_masks and mapper.spec.branches), steady=False
            )
        places = {agent: (name, seat) for name, agents in groups.items() for seat, agent in enumerate(agents)}
        worlds = [_TurnWorld(one, places, has_sides) if in_turns else _ParallelWorld(one, places) for one in envs]
        super().__init__(worlds, ports, first)
        self.takes_turns = in_turns
        self.max_cycles: int = getattr(getattr(env, "unwrapped", env), "max_cycles", None) or 0
        self.tick_rate = env.metadata.get("render_fps") or self.tick_rate

    def picture(self, world: int) -> Any:
        return self._envs[world].render()

    def close(self) -> None:
        for env in self._envs:
            env.close()


class _ParallelWorld:
    def __init__(self, env: Any, places: Places) -> None:
        self._env, self._places = env, places

    def reset(self, seats: Seats, seed: int | None) -> None:
        self._seats = _by_agent(seats, self._places)
        observations, infos = self._env.reset(seed=seed and seed % IMPORTED_SEEDS)
        for agent in self._env.agents:
            self._seats[agent].ask(observations[agent], _mask(infos.get(agent)))

    def step(self, seats: Seats) -> Mapping[str, float] | None:
        actions = {agent: seat.action() for agent, seat in self._seats.items() if seat.is_open}
        observations, rewards, terminated, truncated, infos = self._env.step(actions)
        live = set(self._env.agents)
        for agent, seat in self._seats.items():
            seat.earned += rewards.get(agent, 0.0)
            if agent in live and not (terminated.get(agent) or truncated.get(agent)):
                seat.ask(observations[agent], _mask(infos.get(agent)))
            elif seat.is_open:
                has_future = truncated.get(agent) and not terminated.get(agent) and agent in observations
                seat.end(observations.get(agent), not has_future, mask=_mask(infos.get(agent)))
        return None if any(seat.is_open for seat in self._seats.values()) else {}


class _TurnWorld:
    def __init__(self, env: Any, places: Places, has_sides: bool) -> None:
        self._env, self._places, self._has_sides = env, places, has_sides

    def reset(self, seats: Seats, seed: int | None) -> None:
        self._seats = _by_agent(seats, self._places)
        self._env.reset(seed=seed and seed % IMPORTED_SEEDS)
        self._ask_the_next()

    def step(self, seats: Seats) -> Mapping[str, float] | None:
        if self._env.agents:
            self._env.step(self._seats[self._env.agent_selection].action())
        return None if self._ask_the_next() else {}

    def _ask_the_next(self) -> bool:
        """Ends the lives that are over on the way. Returns whether anyone is left."""
        while self._env.agents:
            seat, (observation, reward, terminated, truncated, info) = (
                self._seats[self._env.agent_selection],
                self._env.last(),
            )
            seat.earned += reward
            if not (terminated or truncated):
                seat.ask(observation, _mask(info))
                return True
            seat.end(
                observation, bool(terminated), won=bool(self._has_sides and terminated and reward > 0), mask=_mask(info)
            )
            self._env.step(None)
        return False


def _groups(env: Any) -> dict[str, list[Any]]:
    groups: dict[str, list[Any]] = {}
    stems: dict[str, str] = {}
    for agent in env.possible_agents:
        own = re.sub(r"\W", "_", str(agent))
        name = re.sub(r"_?\d+$", "", own) or "agent"
        kin = [key for key, (first, *_) in groups.items() if stems[key] == name and _are_alike(env, agent, first)]
        key = kin[0] if kin else own if name in groups else name
        stems[key] = name
        groups.setdefault(key, []).append(agent)
    return groups


def _are_alike(env: Any, first: Any, second: Any) -> bool:
    return all(space_of(first) == space_of(second) for space_of in (env.observation_space, env.action_space))


def _by_agent(seats: Seats, places: Places) -> dict[Any, Seat]:
    return {agent: seats[brain][seat] for agent, (brain, seat) in places.items()}


def _mask(info: Mapping[str, Any] | None) -> Any:
    return flat_mask(info[MASK_KEY]) if info and MASK_KEY in info else None
