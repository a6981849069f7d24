"""examples/pqn.py, copied elsewhere, stands for a whole algorithm that someone else has written."""

import ast
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import simbridge
from probing import probes
from simbridge import AgentEnvLoop, rl, testing
from simbridge.rl.registry import find_algorithm

EXAMPLE = Path(__file__).parents[2] / "examples/pqn.py"


@pytest.fixture
def pqn(tmp_path):
    return shutil.copy(EXAMPLE, tmp_path / "my algorithm.py")


def trained_on(probe, ticks, network=None, **settings):
    algorithm, envs = find_algorithm(EXAMPLE), probes(probe, "pqn")
    config = algorithm.config_class(n_steps=7, batch_size=56, schedule_steps=8 * ticks, **settings)
    agent = algorithm.agent_class(envs[0].encoder, envs[0].action_mapper, config, network=network, threads=1)
    AgentEnvLoop(envs, agent).run_steps(8 * ticks)
    return agent


def test_it_is_short_and_uses_only_public_names():
    tree = ast.parse(source := EXAMPLE.read_text("utf-8"))
    assert len(source.splitlines()) <= 150
    assert {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)} == {"typing", "simbridge"}
    used = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
    assert not [node.attr for node in used if node.attr.startswith("_")]
    assert {node.attr for node in used if getattr(node.value, "id", "") == "rl"} <= set(rl.__all__)


def test_it_solves_cartpole_and_its_run_is_used_without_its_file(pqn, cli):
    cli("train", "cartpole", "--algo", pqn, "--threads", "1", "--out", "run")
    pqn.unlink()
    assert json.loads(cli("eval", "run", "--json").stdout)["mean_return"] >= 475
    match = simbridge.open_match(pqn.with_name("run"), players=0)
    match.tick()
    policy = simbridge.load_policy(pqn.with_name("run"))
    assert (policy.head.label, "LayerNorm" in str(policy.network.graph)) == ("Q-values", True)


def test_it_resumes_bit_for_bit_in_the_middle_of_a_rollout_with_masks(pqn, tmp_path):
    options = {"algo": pqn, "steps": 30_000, "threads": 1, "progress": False, "overrides": {"eval.episodes": 0}}
    whole = simbridge.train("snake", out=tmp_path / "whole", **options)

    class StopSoon(simbridge.Interrupter):
        looks = 0

        @property
        def should_stop(self):
            self.looks += 1
            return self.looks > 8

        should_stop = should_stop.setter(lambda self, _: None)

    part = simbridge.train("snake", out=tmp_path / "parts", interrupter=StopSoon(), **options)
    assert 0 < part.steps < whole.steps
    simbridge.resume(part, progress=False)
    first, second = (load_file(next(max(run.run.glob("checkpoints/*")).glob("[!t]*"))) for run in (whole, part))
    np.testing.assert_equal(first, second)


def test_its_targets_ignore_a_masked_action():
    agent = trained_on(testing.MaskedFutureProbe, 6000, gamma=0.9, q_lambda=0.0)
    assert agent.policy.values([[0], [1]], masks=[[1, 0], [1, 1]]) == pytest.approx([0.9, 10], abs=0.3)


def test_a_time_out_bootstraps():
    agent = trained_on(testing.TimeLimitProbe, 6000, gamma=0.9)
    assert (agent.value([0]), agent.value([1])) == pytest.approx((9, 10), abs=0.2)


def test_the_same_file_trains_a_torch_network_and_exports_it():
    torch = pytest.importorskip("torch")

    class Linear(torch.nn.Linear):
        def __init__(self, spec, outputs):
            super().__init__(spec.size, outputs["q"])

        def forward(self, parts):
            return super().forward(*parts.values())

    agent = trained_on(testing.BanditProbe, 1400, Linear, learning_rate=0.05)
    assert agent.policy.preferences(np.zeros(1, np.float32))[0][0] == pytest.approx([0, 1], abs=0.1)
    assert simbridge.load_module(agent.policy)(torch.zeros(1, 1)).item() == 1
