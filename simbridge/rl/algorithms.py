"""The agents by name."""

import functools

import numpy as np

from simbridge.algorithms.dqn import DqnAgent
from simbridge.algorithms.ppo import PpoAgent
from simbridge.algorithms.sac import SacAgent
from simbridge.core.encoder import ObservationEncoder
from simbridge.core.experience import Experience
from simbridge.core.mappers import ActionMapper, ContinuousActionMapper, DiscreteActionMapper
from simbridge.core.protocols import ActMode
from simbridge.nn.config import NetworkConfig
from simbridge.rl.agent import Agent
from simbridge.rl.configs import AgentConfig, DqnConfig, PpoConfig, SacConfig


def new_agent(
    encoder: ObservationEncoder, mapper: ActionMapper, config: AgentConfig, network: NetworkConfig, *, seed: int = 0,
    device: str = "cpu", threads: int | None = None, slots: int = 1,
) -> Agent:  # fmt: skip
    """Of the algorithm that the config is for."""
    if isinstance(config, DqnConfig):
        return DqnAgent(encoder, mapper, config, device, seed, network=network, threads=threads)
    if isinstance(config, SacConfig):
        return SacAgent(encoder, mapper, config, device, seed, network=network, threads=threads)
    assert isinstance(config, PpoConfig)
    return PpoAgent(encoder, mapper, config, device, seed, network=network, threads=threads, slots=slots)


@functools.cache
def compile_kernels(algorithm: str) -> None:
    """Takes a tiny agent through an update, so that compiling is neither timed as training nor felt in a window."""
    quick = {"buffer_size": 1, "learning_starts": 0}
    config = {"ppo": PpoConfig(n_steps=1), "dqn": DqnConfig(**quick), "sac": SacConfig(**quick)}[algorithm]  # type: ignore[arg-type]
    mapper: ActionMapper = ContinuousActionMapper((0, 1)) if algorithm == "sac" else DiscreteActionMapper(2)
    agent = new_agent(ObservationEncoder(1), mapper, config, NetworkConfig(hidden=()), threads=1)
    agent.act([0.0], ActMode.EXPLORE, mask=np.ones(mapper.spec.choices))
    agent.observe(Experience(0.0, [0.0], terminated=True))
    agent.act([0.0], ActMode.EXPLORE)
    agent.observe(Experience(0.0, [0.0], terminated=True))
