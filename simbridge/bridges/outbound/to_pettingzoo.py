"""Presents a compiled game as a PettingZoo `ParallelEnv`."""

from typing import Any

import numpy as np
from pettingzoo import ParallelEnv

from simbridge.bridges import spaces
from simbridge.bridges.outbound.copying import Copyable
from simbridge.bridges.outbound.one_seat import make_legal
from simbridge.bridges.outbound.rendering import Rendering
from simbridge.core.errors import GameError, UsageError, unknown
from simbridge.core.space_codecs import MASK_KEY
from simbridge.engine.brains.brain import brains_of
from simbridge.engine.worlds import Worlds


class GameParallelEnv(Copyable, ParallelEnv):  # type: ignore[misc]
    """Shows one world as a PettingZoo environment, in which each seat is an agent named BRAIN_SEAT.

    PettingZoo lets no agent come back. So a seat that can be filled again lasts the whole episode, and sees zeros while
    it is empty. Those are the seats of a pool with room to spare or, with `respawning`, of every pool.
    """

    _REBUILT = "worlds", "_seats", "_rendering"

    def __init__(self, worlds: Worlds, render_mode: str | None = None, respawning: bool = False) -> None:
        self.worlds, self.render_mode, app = worlds, render_mode, worlds.app
        periods = [port.action_mapper.spec.period for port in worlds.brains.values()]
        self._simulation, self._rendering = worlds, Rendering(worlds, render_mode, min(periods))
        self.metadata = {**self._rendering.metadata, "name": app.title, "is_parallelizable": True}
        self._seats = {
            f"{name}_{seat}": (port, seat) for name, port in worlds.brains.items() for seat in range(port.per_world)
        }
        spare = {name: app.rows(brain.kind) > len(app.entities[brain.kind]) for name, brain in brains_of(app).items()}
        self._lasting = {agent for agent in self._seats if respawning or spare[agent.rpartition("_")[0]]}
        self.possible_agents, self.agents = list(self._seats), list[str]()
        self.observation_spaces = {
            agent: spaces.observation_space(port.encoder.size) for agent, (port, _) in self._seats.items()
        }
        self.action_spaces = {
            agent: spaces.action_space(port.action_mapper.spec) for agent, (port, _) in self._seats.items()
        }
        self._unseen = {agent: np.zeros(space.shape, np.float32) for agent, space in self.observation_spaces.items()}
        self._seen = self._unseen
        self.state_space = spaces.observation_space(len(self.state()))
        self._alive: set[str] = set()
        self._is_seeded = False

    def __setstate__(self, state: Any) -> None:
        """A copy finishes the episode at hand as the original would, and then goes its own way.

        SuperSuit makes its environments by copying one, and does not seed them.
        """
        super().__setstate__(state)
        self._is_seeded = False

    def observation_space(self, agent: str) -> Any:
        """Returns an agent's observation space."""
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Any:
        """Returns an agent's action space."""
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], dict[str, Any]]:
        """Starts an episode, and returns each agent's observation and info."""
        if seed is None and not self._is_seeded:
            seed = int(np.random.default_rng().integers(2**62))
        self.worlds.reset(seed)
        self._ticks = 0
        self.agents, self._is_seeded = list(self.possible_agents), True
        self._alive = {agent for agent, (port, seat) in self._seats.items() if port.deciding[seat]}
        self._rendering.after_reset(np.ones(1, np.bool_))
        self._seen = {agent: self._observation(agent) for agent in self.agents}
        return dict(self._seen), {agent: self._info(agent) for agent in self.agents}

    def step(self, actions: dict[str, Any]) -> tuple[dict[str, Any], ...]:
        """Applies the actions of the agents that must decide, and plays until someone decides again or ends."""
        if not self.agents:
            raise UsageError("The episode is over, or has not begun. Call reset first.")
        illegal = self._take_actions(actions)
        rewards, is_due = dict.fromkeys(self.agents, 0.0), False
        while not is_due:
            self.worlds.step()
            self._ticks += 1
            for agent in self.agents:
                rewards[agent] += self._seats[agent][0].rewards.item(self._seats[agent][1])
            ports = self.worlds.brains.values()
            is_due = self.worlds.ended[0] or any(port.deciding.any() or port.terminated.any() for port in ports)
        is_over, present = bool(self.worlds.ended[0]), self.agents
        timed_out = self._ticks == self.worlds.time_limit
        metrics = {name: values.item() for name, values in self.worlds.metrics.items() if is_over}
        observations, terminations, truncations, infos = {}, {}, {}, {}
        for agent, (port, seat) in self._seats.items():
            life_ended = bool(port.terminated[seat] or port.truncated[seat])
            if port.deciding[seat] and not is_over:
                if agent not in present:
                    raise GameError(f"{agent} came back after it died. Pass respawning=True to parallel_env.")
                self._alive.add(agent)
            if agent in present:
                observations[agent] = (
                    port.final_observations[seat].copy() if life_ended else self._observation(agent, is_over)
                )
                terminations[agent] = (is_over and not timed_out) or bool(
                    port.terminated[seat] and (is_over or agent not in self._lasting)
                )
                truncations[agent] = is_over and not terminations[agent]
                infos[agent] = self._info(agent) | {
                    **metrics,
                    "illegal_action": agent in illegal,
                    "life_ended": life_ended,
                    "won": bool(port.won[seat]),
                }
            if life_ended:
                self._alive.discard(agent)
        self.agents = [agent for agent in present if not (terminations[agent] or truncations[agent])]
        self._seen = self._unseen | observations
        if self.render_mode:
            self._rendering.after_step(self.worlds.ended)
        return observations, rewards, terminations, truncations, infos

    def state(self) -> Any:
        """Returns every possible agent's latest observation, end to end, with zeros for those who are gone."""
        return np.concatenate(list(self._seen.values()))

    def render(self) -> Any:
        """Returns a picture, a list of them or None, as the render mode says."""
        pictures = self._rendering.render(self.worlds.ended)
        return pictures and pictures[0]

    def close(self) -> None:
        """Closes the window of the `human` mode."""
        self._rendering.close()

    def _take_actions(self, actions: dict[str, Any]) -> set[str]:
        """Writes the deciding agents' actions into their ports, and returns the agents whose choice was masked."""
        for agent in actions.keys() - self._seats.keys():
            raise UsageError(unknown("agent", str(agent), self._seats))
        illegal = set()
        for agent in self.agents:
            port, seat = self._seats[agent]
            if port.deciding[seat]:
                if agent not in actions:
                    raise UsageError(f"{agent} must decide now, and was given no action.")
                action, row = actions[agent], slice(seat, seat + 1)
                port.actions[seat] = np.hstack(action) if isinstance(action, tuple) else action
                if (
                    port.masks is not None
                    and make_legal(port.action_mapper.spec, port.actions[row], port.masks[row])[0]
                ):
                    illegal.add(agent)
        return illegal

    def _observation(self, agent: str, is_over: bool = False) -> Any:
        """Returns what an agent saw at its latest decision, or zeros if it is not alive."""
        port, seat = self._seats[agent]
        return (
            port.observations[seat].copy()
            if agent in self._alive and not is_over
            else np.zeros_like(port.observations[seat])
        )

    def _info(self, agent: str) -> dict[str, Any]:
        port, seat = self._seats[agent]
        info = {"deciding": bool(port.deciding[seat] and not self.worlds.ended[0])}
        if port.masks is not None:
            info[MASK_KEY] = spaces.mask_for_space(port.action_mapper.spec, port.masks[seat] | (not info["deciding"]))
        return info
