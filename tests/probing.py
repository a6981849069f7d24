"""Makes any of the agents for a probe environment."""

from simbridge import (
    AgentEnvLoop,
    ContinuousActionMapper,
    DqnAgent,
    DqnConfig,
    PpoAgent,
    PpoConfig,
    SacAgent,
    SacConfig,
)

ALGORITHMS = "ppo", "dqn", "sac"


def agent_for(algorithm, env, network=None, seed=0, **settings):
    if algorithm == "ppo":
        kind, config = PpoAgent, PpoConfig(**{"n_steps": 16, **settings})
    else:
        kind, config = (DqnAgent, DqnConfig) if algorithm == "dqn" else (SacAgent, SacConfig)
        config = config(**{"learning_starts": 200, "batch_size": 32, "buffer_size": 20_000, **settings})
    return kind(env.encoder, env.action_mapper, config, seed=seed, network=network, threads=1)


def probes(kind, algorithm, count=8, config=None):
    envs = [kind.build(config, seed) for seed in range(count)]
    for env in envs if algorithm == "sac" and not envs[0].action_mapper.spec.ranges else ():
        env.action_mapper = ContinuousActionMapper((0, 1))
    return envs


def trained_on(kind, algorithm, ticks, network=None, **settings):
    envs = probes(kind, algorithm)
    agent = agent_for(algorithm, envs[0], network, schedule_steps=8 * ticks, **settings)
    loop = AgentEnvLoop(envs, agent)
    for _ in range(ticks):
        loop.tick()
    return agent
