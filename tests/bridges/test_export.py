import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces

import simbridge
from simbridge import ActMode, AgentEnvLoop, NetworkConfig

BRIEFLY = {"steps": 1500, "num_envs": 8, "progress": False}


def seen_in(game, policy):
    steps = AgentEnvLoop(simbridge.make_env(game, 8), policy).run_steps(600)
    return np.array([step.observation for step in steps]), None if steps[0].mask is None else np.array(
        [step.mask for step in steps]
    )


@pytest.mark.parametrize(
    ("game", "options"),
    [
        ("connect4", None),
        ("soccer", None),
        ("racer", None),
        ("pendulum", {"algo": "sac"}),
        ("snake", {"algo": "dqn", "network": NetworkConfig(kind="conv", channels=(2,))}),
    ],
)
def test_onnx_and_torch_give_the_same_greedy_actions(game, options, tmp_path):
    shipped = simbridge.App.of(simbridge.load_game(game)).trained
    run = (
        simbridge.train(game, out=tmp_path / "run", overrides={"eval.episodes": 0}, **BRIEFLY, **options)
        if options
        else shipped
    )
    policy, file = simbridge.load_policy(run), simbridge.export(run, tmp_path / "brain.onnx")
    seen, masks = seen_in(game, policy)
    inputs = {"observation": seen} | ({} if masks is None else {"mask": masks})
    expected = policy.act_batch(seen, ActMode.EXPLOIT, masks=masks)
    assert len(np.unique(expected)) > 2
    np.testing.assert_allclose(onnxruntime.InferenceSession(file).run(None, inputs)[0], expected, atol=1e-4)
    in_torch = simbridge.load_module(run)(**{name: torch.tensor(rows) for name, rows in inputs.items()})
    np.testing.assert_allclose(in_torch.detach(), expected, atol=1e-4)
    assert b"simbridge/" not in file.read_bytes()


def test_a_recurrent_brain_carries_its_memory_through_onnx(tmp_path, cli):
    overrides = {"network.kind": "recurrent", "network.memory": 8, "eval.episodes": 0}
    policy = simbridge.load_policy(simbridge.train("pendulum", out=tmp_path / "run", overrides=overrides, **BRIEFLY))
    cli("export", "run", "--out", "brain.onnx")
    session, memory = onnxruntime.InferenceSession(tmp_path / "brain.onnx"), np.zeros((5, 8), np.float32)
    for seen in np.random.default_rng(0).normal(size=(4, 5, 3)).astype(np.float32):
        actions, memory = session.run(None, {"observation": seen, "memory": memory})
        np.testing.assert_allclose(actions, policy.act_batch(seen, ActMode.EXPLOIT), atol=1e-5)
    np.testing.assert_allclose(memory, policy.memories.table, atol=1e-5)


@pytest.mark.parametrize(
    ("game", "algo"), [("connect4", "ppo"), ("connect4", "dqn"), ("racer", "ppo"), ("racer", "sac")]
)
def test_a_brain_that_samples_does_so_in_onnx_too(game, algo, tmp_path):
    run = simbridge.train(game, algo=algo, out=tmp_path / "run", overrides={"eval.episodes": 0}, **BRIEFLY)
    policy = simbridge.load_policy(run, acting="sampled")
    seen, masks = seen_in(game, policy)
    inputs = {"observation": seen[-1:].repeat(8000, 0)}
    if masks is not None:
        inputs["mask"] = np.tile(np.arange(7) != 2, (8000, 1))
    session = onnxruntime.InferenceSession(simbridge.export(run, tmp_path / "brain.onnx", acting="sampled"))
    exported, again = (session.run(None, inputs)[0] for _ in range(2))
    own = policy.act_batch(inputs["observation"], ActMode.EXPLOIT, masks=inputs.get("mask"))
    assert not np.array_equal(exported, again)
    for cut in np.linspace(own.min(), own.max(), 13)[1:-1]:
        np.testing.assert_allclose((exported < cut).mean(axis=0), (own < cut).mean(axis=0), atol=0.03)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(0, 1, (3, 3, 2), np.int8),
        spaces.Dict({"view": spaces.Box(0, 255, (2, 6, 6, 3), np.uint8), "holding": spaces.Discrete(3, start=-1)}),
    ],
    ids=["a board", "stacked pictures and a choice"],
)
def test_onnx_takes_an_imported_observation_flattened_as_it_comes(space, tmp_path):
    class Anything(gymnasium.Env):
        observation_space, action_space = space, spaces.Box(-1, 1, (2,))

        def reset(self, seed=None, options=None):
            return space.sample(), {}

        def step(self, action):
            return space.sample(), 0.0, True, False, {}

    space.seed(0)
    overrides = {"eval.episodes": 0, "ppo.n_steps": 8, "network.kind": "mlp"}
    run = simbridge.train(Anything, steps=1, overrides=overrides, out=tmp_path / "run", progress=False)
    seen, policy = [space.sample() for _ in range(20)], simbridge.load_policy(run)
    flattened = np.array([spaces.flatten(space, one) for one in seen], np.float32)
    session = onnxruntime.InferenceSession(simbridge.export(run, tmp_path / "brain.onnx"))
    expected = np.array([policy.act(one) for one in seen])
    np.testing.assert_allclose(session.run(None, {"observation": flattened})[0], expected, atol=1e-3 * expected.std())
