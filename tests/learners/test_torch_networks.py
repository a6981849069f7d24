import json

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from torch import nn

import simbridge
from probing import ALGORITHMS, agent_for, probes, trained_on
from simbridge import (
    ActMode,
    AgentEnvLoop,
    Evaluator,
    Experience,
    NetworkConfig,
    ObservationEncoder,
    ObservationSpec,
    Part,
    Step,
    UsageError,
    testing,
)

RECURRENT = NetworkConfig(kind="recurrent", hidden=(16,), memory=16)
torch.set_num_threads(1)


class Dot(testing.BanditProbe):
    """Is the dot in the upper half of the picture?"""

    encoder = ObservationEncoder(ObservationSpec((Part("picture", (1, 6, 7)), Part("noise", (2,)))))

    def reset(self):
        picture, self.row = np.zeros((6, 7)), self.random.integers(6)
        picture[self.row, self.random.integers(7)] = 1
        return [*picture.ravel(), *self.random.random(2)]

    def step(self, action):
        return Step(np.zeros(44), float((action > 0.5) == (self.row < 3)), terminated=True)


class Linear(nn.Module):
    def __init__(self, spec, outputs):
        super().__init__()
        self.heads = nn.ModuleDict({name: nn.Linear(spec.size, size) for name, size in outputs.items()})
        self.pulled = nn.Parameter(torch.zeros(()))

    def forward(self, parts):
        self.seen = parts
        return {
            name: head(torch.cat([part.flatten(1) for part in parts.values()], 1)) for name, head in self.heads.items()
        }

    def own_loss(self):
        return (self.pulled - 1) ** 2, {"pulled": self.pulled}


def score(agent, envs):
    return Evaluator(envs, episodes=200)({"agent": agent})["agent"]["mean_return"]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_convolutional_network_learns_from_a_picture(algorithm):
    agent = trained_on(Dot, algorithm, 450, NetworkConfig(kind="conv", channels=(4,), hidden=(16,)), learning_rate=4e-3)
    assert score(agent, probes(Dot, algorithm)) > 0.95


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_network_of_ones_own_gets_whole_parts_and_adds_its_loss(algorithm):
    agent = trained_on(Dot, algorithm, 48, Linear)
    module = agent.policy.network.module.networks[0]
    assert {name: part.shape[1:] for name, part in module.seen.items()} == {"picture": (1, 6, 7), "noise": (2,)}
    assert 0 < agent.episode_extras()["pulled"] < module.pulled.item()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_mlp_learns_the_same_through_torch(algorithm):
    """torch copies to "cpu:0" as it would to a GPU, so this takes the path of another device."""
    envs = [probes(testing.ScaleProbe, algorithm) for _ in range(2)]
    compiled = agent_for(algorithm, envs[0][0])
    moved = type(compiled)(envs[0][0].encoder, envs[0][0].action_mapper, compiled.config, "cpu:0")
    start = compiled.policy.network.parameters.copy()
    for agent, own in zip((compiled, moved), envs, strict=True):
        AgentEnvLoop(own, agent).run_steps(256)
    assert abs(compiled.policy.network.parameters - start).max() > 1e-3
    np.testing.assert_allclose(moved.policy.network.parameters, compiled.policy.network.parameters, atol=1e-4)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_missing_gpu_is_named():
    with pytest.raises(UsageError, match="finds no device 'cuda'"):
        simbridge.PpoAgent(Dot.encoder, Dot.action_mapper, device="cuda")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_network_learns_on_a_gpu():
    agent = simbridge.PpoAgent(
        Dot.encoder, Dot.action_mapper, simbridge.PpoConfig(n_steps=16), "cuda", network=NetworkConfig(kind="conv")
    )
    AgentEnvLoop(probes(Dot, "ppo"), agent).run_steps(8000)
    assert score(agent, probes(Dot, "ppo")) > 0.95


def test_a_recurrent_network_remembers_what_the_mlp_cannot():
    agents = [
        trained_on(testing.MemoryProbe, "ppo", 1600, network, n_steps=20, learning_rate=5e-3)
        for network in (RECURRENT, None)
    ]
    assert [score(agent, probes(testing.MemoryProbe, "ppo")) for agent in agents] == pytest.approx([1, 0.5], abs=0.08)


def test_memory_crosses_a_rollouts_end_but_not_an_episodes():
    agent, values = (
        agent_for(
            "ppo", testing.TestEnv(), NetworkConfig(kind="recurrent", normalize=False), n_steps=2, learning_rate=0.0
        ),
        [],
    )
    for tick in range(9):
        agent.act([1], ActMode.EXPLORE)
        agent.act([5], ActMode.EXPLOIT)
        values.append(agent.buffer.open.observations[0, 1:-1].copy())
        agent.observe(Experience(0, [1], terminated=tick == 2, truncated=tick == 5))
    assert agent.updates == 4
    assert not values[0].any()
    assert len({memory.tobytes() for memory in values[:3]}) == 3
    np.testing.assert_array_equal(values, values[:3] * 3)


def test_a_recurrent_update_sees_the_same_sequences_and_masks_as_the_actor_did():
    agent = trained_on(
        testing.FewLegalProbe, "ppo", 22, RECURRENT, n_steps=11, sequence_length=3, batch_size=20, learning_rate=0.0
    )
    extras = agent.episode_extras()
    assert (extras["approx_kl"], extras["clip_fraction"]) == pytest.approx((0, 0), abs=1e-7)
    assert extras["entropy"] == pytest.approx(np.log(3), abs=0.01)


def test_a_frozen_recurrent_policy_forgets_at_each_episodes_end():
    policy = agent_for("ppo", probes(testing.TestEnv, "sac")[0], RECURRENT).policy
    episodes = AgentEnvLoop(probes(testing.TestEnv, "sac", 1), policy, ActMode.EXPLOIT).run_episodes(2)
    first, second = ([step.action.item() for step in episode.steps] for episode in episodes)
    assert first == second


@pytest.mark.parametrize(
    ("algorithm", "network", "message"),
    [
        ("dqn", RECURRENT, "recurrent network needs an algorithm that learns from rollouts"),
        ("ppo", NetworkConfig(kind="conv"), "needs a grid"),
        ("ppo", lambda spec, outputs: None, "must return a torch.nn.Module"),
        ("ppo", lambda spec, outputs: Linear(spec, {"policy": 2}), "must return the outputs {'policy': 2, 'value': 1}"),
        ("ppo", NetworkConfig(factory="nowhere:make"), "no module 'nowhere'"),
    ],
)
def test_a_network_that_does_not_fit_is_refused(algorithm, network, message):
    with pytest.raises(UsageError, match=message):
        trained_on(testing.TestEnv, algorithm, 1, network)


NETWORK = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, spec, outputs):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(spec.size, 8), nn.LayerNorm(8), nn.Linear(8, sum(outputs.values())))

    def forward(self, parts):
        return self.layers(torch.cat(list(parts.values()), 1))
"""


def test_a_named_network_trains_evaluates_and_resumes_in_new_processes(cli, tmp_path):
    (tmp_path / "nets.py").write_text(NETWORK)
    options = "--set", "network.factory=nets:Net", "--set", "ppo.schedule=constant", "--set", "eval.episodes=0"
    cli("train", "cartpole", "--steps", 2000, "--out", "run", *options)
    stranger = {"SIMBRIDGE_DATA": str(tmp_path / "another user")}
    for command in (
        ("eval", "run", "--set", "network.factory="),
        ("train", "--resume", "run"),
        ("train", "cartpole", "--config", "run/config.toml"),
    ):
        refusal = cli(*command, check=False, **stranger)
        assert refusal.returncode == 1
        assert f"--set network.factory={tmp_path}/nets.py:Net" in refusal.stderr
    assert json.loads(cli("eval", "run", "--episodes", 5, "--json", *options[:2], **stranger).stdout)["mean_return"] > 8
    cli("train", "--resume", "run", "--steps", 4000, **stranger)

    overrides = {"network.factory": f"{tmp_path}/nets.py:Net", "ppo.schedule": "constant", "eval.episodes": 0}
    whole = simbridge.train("cartpole", steps=4000, overrides=overrides, out=tmp_path / "whole", progress=False)
    torch.set_num_threads(1)
    weights = [simbridge.load_policy(run).network.parameters for run in (whole, tmp_path / "run")]
    assert np.array_equal(*weights)


def test_a_run_does_not_depend_on_the_threads_that_torch_had_before(tmp_path):
    def weights_after(threads_before):
        torch.set_num_threads(threads_before)
        options = {"num_envs": 6, "threads": 2, "network": RECURRENT, "overrides": {"eval.episodes": 0}}
        run = simbridge.train("connect4", steps=1, out=tmp_path / str(threads_before), progress=False, **options)
        torch.set_num_threads(1)
        return simbridge.load_policy(run).network.parameters

    assert np.array_equal(weights_after(1), weights_after(2))
