"""Steps PettingZoo environments, parallel or turn-based, as a `BatchedEnv`."""

import re
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from simbridge.bridges.inbound.imported_batch import BrainProperties, ImportedBatch, mask_in_info, port_for
from simbridge.bridges.inbound.legacy_gym import name_of, reset_with_seed
from simbridge.bridges.inbound.pictures import rendered
from simbridge.core.errors import UsageError
from simbridge.core.python_worlds import PythonWorlds, Slot, SlotsByBrain
from simbridge.core.seeds import IMPORTED_SEEDS
from simbridge.core.validation import EnvError, MismatchError, as_flag, as_info, as_reward, describe, metrics_in

Places = Mapping[Any, tuple[str, int]]
"""Each agent's brain and seat."""
Rivals = Mapping[Any, Sequence[Any]]
"""For each agent that has rivals, the agents that it plays against."""


class PettingZooBatch(PythonWorlds, ImportedBatch):
    """Steps copies of a PettingZoo environment in lockstep, with a slot for each of its agents.

    Agents that have the same spaces, and the same name but for a number, share a brain. An agent that has rivals wins
    if it ends the episode with a higher return than all of them.
    """

    def __init__(self, envs: Sequence[Any], first: int, properties: Mapping[str, BrainProperties]) -> None:
        self._envs, env = envs, envs[0]
        if not getattr(env, "possible_agents", None):
            raise UsageError("The environment has no possible_agents, and simbridge must know them before it starts.")
        groups = {name: list(own.agents) for name, own in properties.items() if own.agents} or _agents_by_brain(env)
        own = {name: properties.get(name, BrainProperties()) for name in groups}
        self.observation_spaces = {name: _spaces(env, agents[0])[0] for name, agents in groups.items()}
        ports = {
            name: port_for(*_spaces(env, agents[0]), len(envs), own[name], seats=len(agents), steady=False)
            for name, agents in groups.items()
        }
        self.places = {agent: (name, seat) for name, agents in groups.items() for seat, agent in enumerate(agents)}
        rivals = {
            agent: [
                other
                for other, (brain, place) in self.places.items()
                if brain in own[name].rivals or (brain == name and ports[name].sides[place] != ports[name].sides[seat])
            ]
            for agent, (name, seat) in self.places.items()
        }
        self.takes_turns = hasattr(env, "agent_iter")
        kind = _TurnWorld if self.takes_turns else _ParallelWorld
        super().__init__([kind(one, self.places, rivals) for one in envs], ports, first)
        metadata = getattr(env, "metadata", None) or {}
        self.max_cycles: int = getattr(getattr(env, "unwrapped", env), "max_cycles", None) or 0
        self.tick_rate = metadata.get("render_fps") or self.tick_rate
        self.stated_sides: Mapping[Any, Any] | None = metadata.get("sides")

    def picture(self, world: int) -> Any:
        """Returns what one world's `render` draws, as bytes of [row, column, colour]."""
        return rendered(self._envs[world])


class _World:
    """Wraps one PettingZoo environment, and keeps each agent's return and latest `info` through an episode."""

    def __init__(self, env: Any, places: Places, rivals: Rivals) -> None:
        self._env, self._places, self._rivals, self._name = env, places, rivals, name_of(env)

    def _start(self, slots: SlotsByBrain, seed: int | None) -> Any:
        self._slots = {agent: slots[brain][seat] for agent, (brain, seat) in self._places.items()}
        self._returns = dict.fromkeys(self._places, 0.0)
        self._infos: dict[Any, dict[Any, Any]] = {}
        return reset_with_seed(self._env, seed and seed % IMPORTED_SEEDS)

    def _agents(self) -> Any:
        if (agents := getattr(self._env, "agents", None)) is None:
            raise EnvError(f"{self._name}.reset must set self.agents to a list of the agents that are in play.")
        return agents

    def _slot_of(self, agent: Any) -> Slot:
        if agent not in self._slots:
            raise EnvError(f"{self._name} has the agent {agent!r}, which is not in its possible_agents.")
        return self._slots[agent]

    def _collect(self, agent: Any, reward: Any, info: Any) -> Any:
        """Adds an agent's reward to its open decision and keeps its info. Returns the info's mask, if any."""
        reward, info = as_reward(reward), as_info(info)
        self._slots[agent].earned += reward
        self._returns[agent] += reward
        if info:
            self._infos.setdefault(agent, {}).update(info)
        return mask_in_info(info)

    def _finish(self) -> Mapping[str, float]:
        """Marks the winners, and returns the mean of each metric over the agents that gave it."""
        for agent, slot in self._slots.items():
            is_last = slot.port.terminated[slot.row] or slot.port.truncated[slot.row]
            if is_last and self._rivals[agent]:
                slot.port.won[slot.row] = self._returns[agent] > max(
                    map(self._returns.__getitem__, self._rivals[agent])
                )
        each = list(map(metrics_in, self._infos.values()))
        names = dict.fromkeys(name for own in each for name in own)
        return {name: statistics.fmean(own[name] for own in each if name in own) for name in names}


class _ParallelWorld(_World):
    """Steps an environment of the parallel API, in which all live agents decide at every step."""

    def reset(self, slots: SlotsByBrain, seed: int | None) -> None:
        result = self._start(slots, seed)
        observations, infos = result if isinstance(result, tuple) and len(result) == 2 else (result, None)
        if not (isinstance(observations, Mapping) and isinstance(infos, Mapping | None)):
            raise EnvError(f"{self._name}.reset returned {describe(result)}. Expected two dicts by agent.")
        for agent in self._agents():
            try:
                self._slot_of(agent).ask(
                    _observation_of(agent, observations), mask_in_info(as_info((infos or {}).get(agent)))
                )
            except MismatchError as error:
                raise error.from_method(f"For {agent!r}, {self._name}.reset") from None

    def step(self, slots: SlotsByBrain) -> Mapping[str, float] | None:
        actions = {agent: slot.action() for agent, slot in self._slots.items() if slot.open}
        observations, rewards, terminations, truncations, infos = self._five_dicts(self._env.step(actions))
        live = set(self._agents())
        for agent, slot in self._slots.items():
            try:
                mask = self._collect(agent, rewards.get(agent, 0.0), infos.get(agent))
                terminated = as_flag(terminations.get(agent), "terminated")
                truncated = as_flag(truncations.get(agent), "truncated")
                if agent in live and not (terminated or truncated):
                    slot.ask(_observation_of(agent, observations), mask)
                elif slot.open:
                    has_future = truncated and not terminated and agent in observations
                    slot.end(observations.get(agent), not has_future, mask=mask)
            except MismatchError as error:
                raise error.from_method(f"For {agent!r}, {self._name}.step") from None
        return None if any(slot.open for slot in self._slots.values()) else self._finish()

    def _five_dicts(self, result: Any) -> Any:
        parts = list(result) if isinstance(result, tuple | list) else []
        if len(parts) == 4 and isinstance(parts[3], Mapping) and all(isinstance(i, Mapping) for i in parts[3].values()):
            parts.insert(3, {})  # the older API has `dones` for both kinds of end
        if len(parts) != 5 or not all(isinstance(part, Mapping) for part in parts):
            raise EnvError(
                f"{self._name}.step returned {describe(result)}. "
                "Expected five dicts by agent: observations, rewards, terminations, truncations and infos."
            )
        return parts


class _TurnWorld(_World):
    """Steps an environment of the turn-based (AEC) API, in which one agent decides at a time."""

    def reset(self, slots: SlotsByBrain, seed: int | None) -> None:
        self._start(slots, seed)
        self._ask_the_next()

    def step(self, slots: SlotsByBrain) -> Mapping[str, float] | None:
        if self._env.agents:
            self._env.step(self._slots[self._env.agent_selection].action())
        return None if self._ask_the_next() else self._finish()

    def _ask_the_next(self) -> bool:
        """Asks the next live agent to decide, and ends the lives that are over. Returns whether anyone is left."""
        while self._agents():
            slot = self._slot_of(agent := self._env.agent_selection)
            observation, reward, terminated, truncated, info = self._env.last()
            try:
                mask, terminated = self._collect(agent, reward, info), as_flag(terminated, "terminated")
                if not (terminated or as_flag(truncated, "truncated")):
                    slot.ask(observation, mask)
                    return True
                slot.end(observation, terminated, mask=mask)
            except MismatchError as error:
                method = "observe" if error.args[0].startswith("observation") else "last"
                raise error.from_method(f"For {agent!r}, {self._name}.{method}") from None
            self._env.step(None)
            if agent in self._env.agents:
                raise EnvError(
                    f"{self._name}.step(None) left {agent!r} in `agents` after its end. "
                    "For an agent that has ended, return self._was_dead_step(action)."
                )
        return False


def _observation_of(agent: Any, observations: Mapping[Any, Any]) -> Any:
    if agent not in observations:
        raise MismatchError("observations", describe(observations), "one for each agent in `agents`")
    return observations[agent]


def _spaces(env: Any, agent: Any) -> tuple[Any, Any]:
    """Returns an agent's observation space and action space."""
    found = []
    for name in "observation_space", "action_space":
        if not callable(method := getattr(env, name, None)):
            raise EnvError(f"{name_of(env)}.{name} is {describe(method)}. Expected a method that takes an agent.")
        found.append(method(agent))
    return found[0], found[1]


def _agents_by_brain(env: Any) -> dict[str, list[Any]]:
    """Returns the agents of each brain, by the brain's name."""
    groups: dict[str, list[Any]] = {}
    stems: dict[str, str] = {}
    for agent in env.possible_agents:
        own = re.sub(r"\W", "_", str(agent))
        name = re.sub(r"_?\d+$", "", own) or "agent"
        alike = [
            key
            for key, (first, *_) in groups.items()
            if stems[key] == name and _spaces(env, agent) == _spaces(env, first)
        ]
        key = alike[0] if alike else own if name in groups else name
        stems[key] = name
        groups.setdefault(key, []).append(agent)
    return groups
